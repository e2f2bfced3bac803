"""Tool schemas: what the policy is offered, and whether a value fits one."""

import re
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from simrl.core.calls import Tool
from simrl.scenario.effects import Paginate
from simrl.scenario.schema import Scenario, ToolSpec

_CURSOR = {"type": ["string", "null"], "description": "To continue a paged reply, the cursor that it gave."}


def offer(tool: ToolSpec, scenario: Scenario) -> Tool:
    """The tool as every arm and every environment shows it, whichever perturbations are on."""
    parameters = tool.parameters
    if (paging := pagination_of(tool, scenario)) and paging.cursor_argument not in tool.properties:
        parameters = parameters | {"properties": tool.properties | {paging.cursor_argument: _CURSOR}}
    reshaped = any(p.covers(tool.name) and (p.effect is None or p.effect.reshapes) for p in scenario.perturbations)
    return Tool(tool.name, tool.description, parameters, None if reshaped else tool.output_schema)


def pagination_of(tool: ToolSpec, scenario: Scenario) -> Paginate | None:
    effects = (p.effect for p in scenario.perturbations if p.covers(tool.name))
    return next((effect for effect in effects if isinstance(effect, Paginate)), None)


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


def check_schema(schema: dict[str, Any]) -> None:
    """Raises jsonschema's SchemaError, or referencing's Unresolvable."""
    _dialect(schema).check_schema(schema)
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for reference in _references(schema):
        resolver.lookup(reference)


def _dialect(schema: dict[str, Any]) -> type[Validator]:
    # MCP's default is 2020-12. Many servers write draft 7 without saying so, which shows in a list of `items`.
    uses_tuples = any(isinstance(node.get("items"), list) for node in _mappings(schema))
    return validator_for(schema, default=Draft7Validator if uses_tuples else Draft202012Validator)


def _references(schema: dict[str, Any]) -> Iterator[str]:
    return (node["$ref"] for node in _mappings(schema) if isinstance(node.get("$ref"), str))


def _mappings(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _mappings(child)
