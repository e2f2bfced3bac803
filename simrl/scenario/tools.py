"""Tool schemas: what the policy is offered, and whether a value fits one."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator, FormatChecker
from jsonschema.exceptions import ValidationError, best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from simrl.core.calls import Tool, to_json
from simrl.core.errors import suggest
from simrl.scenario.effects import Paginate
from simrl.scenario.schema import Scenario, ToolSpec

Keys = tuple[str | int, ...]

_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
_NAME_SCHEMAS = {"$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"}
_HOLD_SCHEMAS = {
    *("additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "else", "if", "items", "not", "oneOf"),
    *("prefixItems", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties"),
}
_CURSOR = {"type": ["string", "null"], "description": "To continue a paged reply, the cursor that it gave."}


def offer(tool: ToolSpec, scenario: Scenario) -> Tool:
    """The tool as every arm and every environment shows it, whichever perturbations are on."""
    parameters = tool.parameters
    if (paging := pagination_of(tool, scenario)) and paging.cursor_argument not in tool.properties:
        parameters = parameters | {"properties": tool.properties | {paging.cursor_argument: _CURSOR}}
    reshaped = any(p.covers(tool.name) and (p.effect is None or p.effect.reshapes) for p in scenario.perturbations)
    # SQL answers with a list of rows, whatever the tool that it stands in for promised.
    return Tool(tool.name, tool.description, parameters, None if reshaped or tool.sql else tool.output_schema)


def pagination_of(tool: ToolSpec, scenario: Scenario) -> Paginate | None:
    effects = (p.effect for p in scenario.perturbations if p.covers(tool.name))
    return next((effect for effect in effects if isinstance(effect, Paginate)), None)


def sql_names(arguments: dict[str, Any]) -> dict[str, Any]:
    """SQL cannot say `:page-size`, so such an argument is also bound as `:page_size`."""
    return {re.sub(r"\W", "_", name): value for name, value in arguments.items()} | arguments


def method_name(tool: str) -> str:
    return re.sub(r"\W", "_", tool)


def validator(schema: dict[str, Any]) -> Validator:
    # With an empty registry, a $ref is never fetched from the network.
    return _dialect(schema)(schema, registry=Registry())


def violation(schema_validator: Validator, value: Any) -> str | None:
    """How a value breaks a schema, if it does."""
    error = best_match(schema_validator.iter_errors(value))
    if error is None:
        return None
    path = ".".join(map(str, error.absolute_path))
    return f"{path}: {error.message}" if path else error.message


def schema_faults(schema: dict[str, Any]) -> Iterator[tuple[Keys, str]]:
    """Where a schema is not JSON Schema, and why."""
    dialect = _dialect(schema)
    faults: list[tuple[Keys, str]] = []
    # The tools of one server often repeat the same definitions, and checking is slow.
    for key, value in schema.items():
        faults += _keyword_faults(dialect, to_json({key: value}))
    yield from faults
    if faults:
        return
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for keys, node in subschemas(schema):
        try:
            resolver.lookup(node.get("$ref", "#"))
        except (Unresolvable, ValueError, TypeError):
            yield (*keys, "$ref"), f"{node['$ref']!r} is not inside this schema"


def subschemas(schema: Any, keys: Keys = ()) -> Iterator[tuple[Keys, dict[str, Any]]]:
    """A schema and those inside it, but not its defaults and examples, which may look like schemas."""
    if isinstance(schema, list):
        for index, item in enumerate(schema):
            yield from subschemas(item, (*keys, index))
    elif isinstance(schema, dict):
        yield keys, schema
        for keyword, value in schema.items():
            if keyword in _HOLD_SCHEMAS:
                yield from subschemas(value, (*keys, keyword))
            elif keyword in _NAME_SCHEMAS and isinstance(value, dict):
                for name, item in value.items():
                    yield from subschemas(item, (*keys, keyword, name))


@lru_cache(maxsize=4096)
def _keyword_faults(dialect: type[Validator], keyword_json: str) -> tuple[tuple[Keys, str], ...]:
    checker = dialect(dialect.META_SCHEMA, format_checker=FormatChecker(["regex"]))
    errors = (best_match([error]) for error in checker.iter_errors(json.loads(keyword_json)))
    return tuple(dict.fromkeys((tuple(error.absolute_path), _explained(error)) for error in errors))


def _explained(error: ValidationError) -> str:
    keyword, value = error.absolute_path[-1], error.instance
    if keyword == "type" and isinstance(value, str) and error.validator != "type":
        return f"there is no type {value!r}{suggest(value, _TYPES)}"
    if keyword == "required" and isinstance(value, bool):
        return "`required` is a list of names, and stands beside `properties`"
    return error.message


def _dialect(schema: dict[str, Any]) -> type[Validator]:
    # MCP's default is 2020-12. Many servers write draft 7 without saying so, which shows in a list of `items`.
    uses_tuples = any(isinstance(node.get("items"), list) for _, node in subschemas(schema))
    default = Draft7Validator if uses_tuples else Draft202012Validator
    return validator_for({"$schema": str(schema.get("$schema"))}, default=default)
