"""When two calls ask for the same thing, so that a policy cannot escape a fault by spelling a call another way."""

import posixpath
import re
from decimal import MAX_PREC, Context, Decimal
from typing import Any

from simrl.core.draws import digest
from simrl.scenario.parameters import Schema, parts, resolved
from simrl.scenario.schema import ToolSpec
from simrl.worlds.pages import address

_NUMBER = re.compile(r"\s*[+-]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})([eE][+-]?\d{1,3})?\s*")
_EXACT = Context(prec=MAX_PREC)
_PATH = re.compile(r"\S*/\S*")


def declared(tool: ToolSpec, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that the tool reads: with its defaults, and without those that it does not declare."""
    is_free_form = not (tool.properties or tool.sql or "properties" in tool.parameters)
    return tool.defaults | {name: value for name, value in given.items() if is_free_form or name in tool.properties}


def with_numbers(tool: ToolSpec, given: dict[str, Any]) -> dict[str, Any]:
    """With "5" as 5 wherever the schema allows both, and no number too large for SQLite."""

    def read(value: Any, schema: Any) -> Any:
        if isinstance(value, list):
            return [read(item, _element(schema, tool.parameters)) for item in value]
        is_text = _is_text(schema, tool.parameters)
        if type(value) is int or (isinstance(value, str) and not is_text and _NUMBER.fullmatch(value)):
            number = Decimal(value)
            return int(number) if abs(number) < 2**63 and number == int(number) else float(number)
        return value

    return {name: read(value, tool.properties.get(name)) for name, value in given.items()}


def call_key(tool: ToolSpec, given: dict[str, Any]) -> str:
    """The same whatever the order of lists, repeats in them, nulls, and the spelling of numbers, paths and URLs."""
    read = declared(tool, {name: value for name, value in given.items() if value is not None})
    return digest(tool.name, _fields(read, tool.properties, tool.parameters, loosely=False))


def item_keys(tool: ToolSpec, argument: str, items: list[Any]) -> list[str]:
    """For each item of a batch. Here case does not count either: two items that fail together do no harm."""
    schema = _element(tool.properties.get(argument), tool.parameters)
    return [digest(_plain(item, schema, tool.parameters, loosely=True)) for item in items]


def _plain(value: Any, schema: Any, root: Schema, *, loosely: bool) -> Any:
    if isinstance(value, dict):
        known = {name: part for form in _forms(schema, root) for name, part in form.get("properties", {}).items()}
        defaults = {name: resolved(part, root).get("default") for name, part in known.items()}
        given = {name: part for name, part in value.items() if part is not None and (name in known or not known)}
        return _fields(defaults | given, known, root, loosely=loosely)
    if isinstance(value, list):
        element = _element(schema, root)
        return sorted({digest(_plain(item, element, root, loosely=loosely)) for item in value})
    if isinstance(value, str):
        # Where only text will do, "007" is not "7".
        if not (_NUMBER.fullmatch(value) and (loosely or not _is_text(schema, root))):
            return _text(value.strip().casefold() if loosely else value)
    elif value is None:
        return None
    return {"number": str(Decimal(int(value) if isinstance(value, bool) else str(value)).normalize(_EXACT) or 0)}


def _fields(given: dict[str, Any], known: dict[str, Any], root: Schema, *, loosely: bool) -> dict[str, Any]:
    """A field that is null or an empty list says no more than one that is left out."""
    fields = {name: _plain(part, known.get(name), root, loosely=loosely) for name, part in given.items()}
    return {name: part for name, part in fields.items() if part not in (None, [], {})}


def _is_text(schema: Any, root: Schema) -> bool:
    types = " ".join(str(form.get("type", "")) for form in _forms(schema, root))
    return "string" in types and "integer" not in types and "number" not in types


def _element(schema: Any, root: Schema) -> Any:
    return next((form["items"] for form in _forms(schema, root) if "items" in form), None)


def _forms(schema: Any, root: Schema) -> list[Schema]:
    return [schema, *parts(schema, root)] if isinstance(schema, dict) else []


def _text(text: str) -> str:
    if text.startswith(("http://", "https://")):
        return address(text)
    return posixpath.normpath(text) if _PATH.fullmatch(text) else text
