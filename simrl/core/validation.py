"""From located data to pydantic models, with every mistake reported at its line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum, auto
from functools import cache
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ModelWrapValidatorHandler,
    PrivateAttr,
    StringConstraints,
    ValidationError,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from simrl.core.documents import LocatedDict
from simrl.core.errors import InputError, Place, Problem, suggest

Name = Annotated[
    str,
    StringConstraints(min_length=1),
    BeforeValidator(lambda value: str(value) if type(value) is int else value, json_schema_input_type=str | int),
]


class Affects(Enum):
    """On a setting's field, how much of a run it bears on. A field with no mark bears on all of it."""

    NOTHING = auto()
    """An operational setting: where and how fast a run goes. It may change when the run resumes."""
    TRAINING = auto()
    """Neither the starting policy nor its score."""
    MODELS = auto()
    """Only what a world model or a judge answers."""


_T = TypeVar("_T")
Operational = Annotated[_T, Affects.NOTHING]


@dataclass(frozen=True)
class _UnknownKey:
    """Stands in for the value of an unknown key, so that pydantic's error carries the known ones."""

    known: tuple[str, ...]


class Model(BaseModel):
    """A frozen part of a user's file or config, which knows where it was written."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    _places: dict[str, Place] = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _locate(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return handler(data)
        fields = _fields_by_key(cls)
        written = {
            key: value if key in fields else _UnknownKey(tuple(fields))
            for key, value in data.items()
            if not (value is None and key in fields and _may_be_blank(fields[key]))
        }
        try:
            model = handler(written)
        except InputError as error:
            # A part could not read a file that it names. Pydantic goes on past a ValueError, and no other.
            raise ValueError(error) from None
        if isinstance(data, LocatedDict):
            model._places = {**data.places, "": data.place}
        return model

    def place(self, key: str = "") -> Place | None:
        return self._places.get(key) or self._places.get("")


@cache
def _fields_by_key(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _may_be_blank(field: FieldInfo) -> bool:
    """A key with nothing after it is what is left of a section once its entries are commented out."""
    return field.default_factory is not None or field.default in ("", ())


M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Mistake:
    problem: Problem
    path: tuple[str | int, ...]
    """The keys and indices that lead to it in the data."""
    is_unknown_key: bool
    meant: str | None = None
    """For an unknown key, the known one that it is near."""


def validate(model: type[M], data: Any, place: Place | None = None) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InputError(*(mistake.problem for mistake in mistakes(error, data, place))) from None


def mistakes(error: ValidationError, data: Any, place: Place | None = None) -> Iterator[Mistake]:
    details = error.errors(include_url=False)
    misspelt = {(*detail["loc"][:-1], _meant(detail)) for detail in details}
    for detail in details:
        if detail["type"] == "missing" and detail["loc"] in misspelt:
            continue  # One misspelling, already reported as an unknown key.
        if detail["type"] == "too_short" and detail["input"] and not detail["ctx"]["actual_length"]:
            continue  # It only seems empty because each of its entries has a mistake.
        path, found = _follow(data, detail["loc"])
        if detail["type"] == "value_error":
            inner = next(iter(detail["ctx"]["error"].args), None)
            if isinstance(inner, InputError):
                yield from (Mistake(problem, path, is_unknown_key=False) for problem in inner.problems)
                continue
        cause = _cause(detail)
        unknown = detail["type"] == "extra_forbidden"
        keys = ".".join(key for key in (path[:-1] if unknown else path) if isinstance(key, str))
        yield Mistake(Problem(f"{keys}: {cause}" if keys else cause, found or place), path, unknown, _meant(detail))


def _meant(detail: ErrorDetails) -> str | None:
    if not isinstance(detail["input"], _UnknownKey):
        return None
    return next(iter(get_close_matches(str(detail["loc"][-1]), detail["input"].known, n=1)), None)


def _follow(data: Any, loc: tuple[str | int, ...]) -> tuple[tuple[str | int, ...], Place | None]:
    """Walk the data as far as it goes. The other parts of `loc` are the tags of unions."""
    path: list[str | int] = []
    place = getattr(data, "place", None)
    for part in loc:
        keys = range(len(data)) if isinstance(data, list) else data if isinstance(data, dict) else ()
        if part in keys:
            path.append(part)
            place = data.places[part] if hasattr(data, "places") else place
            data = data[part]
    return tuple(path), place


def _cause(detail: ErrorDetails) -> str:
    value, context = detail["input"], detail.get("ctx", {})
    match detail["type"]:
        case "extra_forbidden":
            key = str(detail["loc"][-1])
            return f"unknown key {key!r}{suggest(key, getattr(value, 'known', ()))}"
        case "missing" if isinstance(detail["loc"][-1], int):
            return f"the list is too short, with {len(value)}"
        case "missing":
            return f"the key {detail['loc'][-1]!r} is missing"
        case "value_error":
            return str(context["error"])
        case "union_tag_invalid":
            known = [tag.strip("' ") for tag in context["expected_tags"].split(",")]
            return f"unknown kind {context['tag']!r}{suggest(context['tag'], known)}"
        case "literal_error" if isinstance(value, str) and (known := re.findall(r"'([^']*)'", context["expected"])):
            return f"unknown value {value!r}{suggest(value, known)}"
        case "float_parsing" | "float_type":
            return f"expected a number, not {_describe(value)}"
        case "int_parsing" | "int_type" | "int_from_float":
            return f"expected a whole number, not {_describe(value)}"
        case "union_tag_not_found":
            return f"the key {context['discriminator']} is missing"
        case "too_short" | "string_too_short" if not value:
            return "must not be empty"
        case "string_type" if isinstance(value, list):
            return "expected text, not a list"
        case "string_type" if value is not None:
            return f"expected text, not {_describe(value)}; put quotes around it"
        case "model_type" | "dict_type" | "model_attributes_type":
            return f"expected a mapping of keys to values, not {_describe(value)}"
        case "tuple_type" | "list_type" if isinstance(value, str | int) and re.fullmatch(r"[\w.-]+", str(value)):
            return f"expected a list, not {_describe(value)}; write [{value}]"
        case "tuple_type" | "list_type":
            return f"expected a list, not {_describe(value)}"
    if isinstance(value, dict) and (kinds := detail["msg"].partition("one of these keys: ")[2]):
        for key in (key for key in value if get_close_matches(key, kinds.split(", "), cutoff=0.75)):
            return f"unknown key {key!r}{suggest(key, kinds.split(', '))}"
    if not detail["msg"].startswith("Input "):
        return detail["msg"]
    return f"{detail['msg'].removeprefix('Input ')}, not {_describe(value)}"


def _describe(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "an empty value" if value is None else repr(value)[:60]
