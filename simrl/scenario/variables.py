"""Values that the seed picks: a task's variables, and the cells of generated tables."""

import json
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import lru_cache
from random import Random
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, NonNegativeInt, Tag, model_validator

from simrl.core.calls import text_or_json, to_json
from simrl.core.state import Row, State
from simrl.core.validation import Model, Name

_PLACEHOLDER = re.compile(r"\{(\w+|args\.[\w.-]+)\}")
_Bound = Annotated[int, Field(ge=-(10**18), le=10**18)]


def _usable(name: str) -> str:
    if not re.fullmatch(r"\w+", name):
        raise ValueError("a variable's name is made of letters, digits and underscores")
    return name


VariableName = Annotated[str, AfterValidator(_usable)]


class Choice(Model):
    """One of some values. A bare list is short for `choices`, and a bare value for a list of one."""

    choices: Annotated[tuple[Any, ...], Field(min_length=1)] | None = None
    range: tuple[_Bound, _Bound] | None = None
    """Whole numbers, both ends included."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.choices is None) == (self.range is None):
            raise ValueError("give either choices or range")
        if self.range and self.range[0] > self.range[1]:
            raise ValueError("a range is [lowest, highest]")
        return self

    @property
    def values(self) -> Sequence[Any]:
        return range(self.range[0], self.range[1] + 1) if self.range else self.choices or ()


def expand_choice(value: Any) -> Any:
    if isinstance(value, dict | Model):
        return value
    return {"choices": value if isinstance(value, list) else [value]}


class Lookup(Model):
    """A value read from the initial state. The query may use the variables declared before it."""

    sql: Name
    pick: Literal["one", "all"] = "one"
    at_least: NonNegativeInt = 1
    """With fewer rows, the task is drawn again."""

    def draw(self, snapshot: bytes, values: Mapping[str, Any], rng: Random, seed: int = 0) -> Any:
        """`rng` picks the row, and `seed` is for the query's `random()`."""
        bound = to_json({name: value for name, value in values.items() if name in self.sql})
        rows, used_seed = _looked_up(snapshot, self.sql, bound, 0)
        if used_seed:
            rows, _ = _looked_up(snapshot, self.sql, bound, seed)
        if len(rows) < max(self.at_least, self.pick == "one"):
            raise TooFewRows(self)
        return deepcopy(rows if self.pick == "all" else rng.choice(rows))

    def rows(self, state: State, values: Mapping[str, Any]) -> list[Any]:
        """All that it could pick from in this state."""
        return _values_of(state.query(self.sql, values))


def _values_of(rows: list[Row]) -> list[Any]:
    return [next(iter(row.values())) if len(row) == 1 else row for row in rows]


@lru_cache(maxsize=16)
def _looked_up(snapshot: bytes, sql: str, values_json: str, seed: int) -> tuple[list[Any], bool]:
    """Remembered, since the tasks of one large state ask the same of it."""
    with State(snapshot, seed) as state:
        return _values_of(state.query(sql, json.loads(values_json))), state.used_seed


class TooFewRows(Exception):
    def __init__(self, lookup: Lookup) -> None:
        self.lookup = lookup


def _variable_form(value: Any) -> str:
    return "lookup" if isinstance(value, Lookup) or (isinstance(value, dict) and "sql" in value) else "choice"


Variable = Annotated[
    Annotated[Choice, Tag("choice")] | Annotated[Lookup, Tag("lookup")],
    Discriminator(_variable_form),
    BeforeValidator(expand_choice),
]


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(as_text, value))
    return text_or_json(value)


def placeholders(text: str) -> set[str]:
    """Each `{name}` in it, whether or not a variable is called so."""
    return set(_PLACEHOLDER.findall(text))


def split_placeholders(text: str) -> list[str]:
    """Text and the names between it, by turns."""
    return _PLACEHOLDER.split(text)


def fill_text(text: str, values: Mapping[str, Any]) -> str:
    """Replace each declared `{name}`, in one pass, so that a value is never itself searched."""
    return _PLACEHOLDER.sub(lambda m: as_text(values[m[1]]) if m[1] in values else m[0], text)


def fill(data: Any, values: Mapping[str, Any]) -> Any:
    """As `fill_text`, through lists and mappings. Text that is only `{name}` takes the value's own type."""
    if isinstance(data, str) and "{" in data:
        whole = _PLACEHOLDER.fullmatch(data)
        return values[whole[1]] if whole and whole[1] in values else fill_text(data, values)
    if isinstance(data, dict):
        return {key: fill(item, values) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [fill(item, values) for item in data]
    return data
