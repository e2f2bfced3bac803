"""The values of arguments, in notations that are not JSON: Python's and Gemma's literals, and untyped text."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from jsonschema.exceptions import ValidationError

from simrl.core.calls import is_too_deep
from simrl.scenario.dialects import validator

_SPACE = re.compile(r"\s*")
_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_SCALAR = re.compile(rf"{'|'.join(_WORDS)}|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_STRING = re.compile(r"""(["'])((?:(?!\1)[^\\]|\\.)*+)\1""", re.DOTALL)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPED = dict(zip("nrtbf\\'\"/", "\n\r\t\b\f\\'\"/", strict=True))
_BARE_KEY = re.compile(r"""[^:=,(){}\[\]<"'\n]+""")
_ASSIGNMENT = re.compile(r"\s*[:=]")
_CLOSING = {"{": "}", "[": "]", "(": ")"}

# Which branch of a schema is meant shows first in its constants and keys, then in its types, and last in its limits.
_WEIGHTS = {"const": 10_000, "enum": 10_000, "required": 10_000, "additionalProperties": 10_000, "type": 100}


def read_members(text: str, at: int, quote: str = "") -> tuple[dict[str, Any], int]:
    """`{key: value, ...}` or `(key=value, ...)`, and where it ends. `quote` is a notation's own mark around strings."""
    closing, members = _CLOSING[text[at]], {}
    at = skip_space(text, at + 1)
    while not text.startswith(closing, at):
        if bare := _BARE_KEY.match(text, at):
            key, at = bare[0].strip(), bare.end()
        else:
            key, at = _read_string(text, at, quote)
        if not (assignment := _ASSIGNMENT.match(text, at)):
            raise ValueError("a key with no value")
        members[key], at = _read_value(text, assignment.end(), quote)
        at = _next_item(text, at, closing)
    return members, at + 1


def _read_value(text: str, at: int, quote: str) -> tuple[Any, int]:
    at = skip_space(text, at)
    if scalar := _SCALAR.match(text, at):
        return _WORDS[scalar[0]] if scalar[0] in _WORDS else json.loads(scalar[0]), scalar.end()
    if text.startswith("{", at):
        return read_members(text, at, quote)
    if not text.startswith(("[", "("), at):
        return _read_string(text, at, quote)
    closing, items = _CLOSING[text[at]], []
    at = skip_space(text, at + 1)
    while not text.startswith(closing, at):
        item, at = _read_value(text, at, quote)
        items.append(item)
        at = _next_item(text, at, closing)
    return items, at + 1


def _read_string(text: str, at: int, quote: str) -> tuple[str, int]:
    if quote and text.startswith(quote, at):
        end = text.index(quote, at + len(quote))
        return text[at + len(quote) : end], end + len(quote)
    if not (string := _STRING.match(text, at)):
        raise ValueError("no value")
    value = _ESCAPE.sub(lambda e: chr(int(e[1][1:], 16)) if e[1][1:] else _ESCAPED.get(e[1], e[0]), string[2])
    # JSON spells some characters as two halves. A lone half is a ValueError.
    return value.encode("utf-16", "surrogatepass").decode("utf-16"), string.end()


def _next_item(text: str, at: int, closing: str) -> int:
    at = skip_space(text, at)
    if not text.startswith((",", closing), at):
        raise ValueError("a missing comma")
    return skip_space(text, at + text.startswith(",", at))


def skip_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def literal_or_text(text: str) -> Any:
    """The value that the whole text spells in JSON or Python, or else the text."""
    with suppress(ValueError, RecursionError):
        value, end = _read_value(text, 0, "")
        if not text[end:].strip() and not is_too_deep(value):
            return value
    return text


def typed(texts: Mapping[str, str], known: Mapping[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """Tags carry no types, so `7` is a number or a string, whichever fits the tool's schema better.

    The judge is the validator that the call will meet, so every keyword that it knows counts here too.
    """
    arguments, checker = {**texts, **known}, validator(schema)

    def misfit(key: str, value: Any) -> int:
        return _weight(checker.iter_errors(arguments | {key: value}))

    for key, text in texts.items():
        if key in known or (value := literal_or_text(text)) is text:
            continue
        as_text, as_value = misfit(key, text), misfit(key, value)
        if as_value != as_text:
            is_value = as_value < as_text
        elif isinstance(value, int | float):
            # Text stays text where the schema names both, but not where it names none.
            is_value = misfit(key, []) == as_value
        else:
            is_value = not isinstance(value, str)
        if is_value:
            arguments[key] = value
    return arguments


def _weight(errors: Iterable[ValidationError]) -> int:
    total = 0
    for error in errors:
        branches = defaultdict(list)
        for cause in error.context or ():
            branches[cause.relative_schema_path[0] if cause.relative_schema_path else None].append(cause)
        is_about_an_argument = len(error.absolute_path) <= (error.validator in ("const", "enum", "type"))
        own = _WEIGHTS.get(str(error.validator), 1) if is_about_an_argument else 1
        total += min(map(_weight, branches.values()), default=own)
    return total
