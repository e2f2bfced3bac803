"""The shape of a tool's JSON Schema: its subschemas, and the arguments that it takes however it is composed."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any, NamedTuple

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from simrl.core.calls import to_json

Keys = tuple[str | int, ...]
Schema = dict[str, Any]

SCHEMA_MARKS = {"type", "properties", "additionalProperties", "$ref", "$schema", "allOf", "anyOf", "oneOf"}
"""A tool's parameters with none of these keys are something other than a schema."""

_NAME_SCHEMAS = {"$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"}
_HOLD_SCHEMAS = {
    *("additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "else", "if", "items", "not", "oneOf"),
    *("prefixItems", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties"),
}
_ALTERNATIVES = ("anyOf", "oneOf")
_COMPOSING = {"$ref", "allOf", *_ALTERNATIVES, "if", "then", "else", "not", "dependencies", "dependentSchemas"}


class Arguments(NamedTuple):
    properties: dict[str, Any]
    """Each argument that any part of the schema describes."""
    required: list[str]
    """Those that every valid call has."""


def subschemas(schema: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Schema]]:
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


def with_subschemas(schema: Schema, change: Callable[[Any], Any]) -> Schema:
    """A copy in which each schema that is directly inside it is changed."""

    def each(value: Any) -> Any:
        return list(map(each, value)) if isinstance(value, list) else change(value)

    changed = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLD_SCHEMAS:
            changed[keyword] = each(value)
        elif keyword in _NAME_SCHEMAS and isinstance(value, dict):
            changed[keyword] = {name: each(item) for name, item in value.items()}
    return changed


def target(reference: Any, root: Schema) -> Any:
    """What a `$ref` points at. None if that is not inside `root`: nothing is ever fetched."""
    try:
        return Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(reference).contents
    except (Unresolvable, ValueError, TypeError, AttributeError):
        return None


def parts(schema: Schema, root: Schema) -> list[Schema]:
    """The other schemas that may apply to the same value, at any remove. `schema` is among them if it is circular."""
    found: dict[int, Schema] = {}
    pending = [schema]
    while pending:
        node = pending.pop(0)
        alternatives = [part for key in _ALTERNATIVES for part in _schemas(node.get(key))]
        for part in (*_always(node, root), *alternatives, *_conditional(node)):
            if id(part) not in found:
                found[id(part)] = part
                pending.append(part)
    return list(found.values())


def resolved(schema: Any, root: Schema, above: tuple[int, ...] = ()) -> Schema:
    """With the keywords of its `$ref` and its `allOf` beside its own, so that `type` or `default` can be looked up."""
    if not isinstance(schema, dict) or id(schema) in above:
        return {}
    whole: Schema = schema
    for part in _always(schema, root):
        whole = resolved(part, root, (*above, id(schema))) | whole
    return whole


def arguments(parameters: Schema) -> Arguments:
    return _own(parameters) if _COMPOSING.isdisjoint(parameters) else _composed(parameters, parameters, {})


def with_argument(parameters: Schema, name: str, schema: Schema) -> Schema:
    """It is also added to each part that would refuse an argument which it does not list."""
    copy = deepcopy(parameters)
    for part in (copy, *(part for part in parts(copy, copy) if "additionalProperties" in part)):
        part["properties"] = _own(part).properties | {name: schema}
    return copy


def as_one_object(parameters: Schema) -> Schema:
    """For chat APIs, which refuse a combinator at the root, an object with no `properties`, or a list with no `items`.

    Rules that a plain object cannot express go into its description, for the model to read.
    """
    copy = deepcopy(parameters)
    properties, required = arguments(copy)
    moved = {key: copy.pop(key) for key in list(copy) if key in _COMPOSING | {"enum", "const"}}
    flat: Schema = copy | {"type": "object", "properties": properties} | ({"required": required} if required else {})
    if rules := {key: value for key, value in moved.items() if key != "$ref"}:
        flat["description"] = f"{flat.get('description', '')} The arguments must also fit: {to_json(rules)}".strip()
    for node in [node for _, node in subschemas(flat)]:
        if "array" in str(node.get("type")):
            node.setdefault("items", {})
        if (reference := str(node.get("$ref"))).startswith(tuple(f"#/{key}/" for key in moved)):
            flat.setdefault("$defs", {})["arguments"] = moved
            node["$ref"] = reference.replace("#", "#/$defs/arguments", 1)
    return flat


def _composed(schema: Schema, root: Schema, done: dict[int, Arguments]) -> Arguments:
    if id(schema) in done:
        return done[id(schema)]
    own = done[id(schema)] = _own(schema)  # What a circular reference finds.
    properties, required = dict(own.properties), list(own.required)
    for part in (_composed(part, root, done) for part in _always(schema, root)):
        required += part.required
        for name, more in part.properties.items():
            known = properties.get(name)
            properties[name] = more | known if isinstance(known, dict) and isinstance(more, dict) else more
    optional = [_composed(part, root, done) for part in _conditional(schema)]
    for key in _ALTERNATIVES:
        if branches := [_composed(part, root, done) for part in _schemas(schema.get(key))]:
            required += [name for name in branches[0].required if all(name in other.required for other in branches)]
            optional += branches
    for name in [name for part in optional for name in part.properties if name not in properties]:
        forms = {to_json(part.properties[name]): part.properties[name] for part in optional if name in part.properties}
        first, *others = forms.values()
        properties[name] = {"anyOf": [first, *others]} if others else first
    done[id(schema)] = Arguments(properties, list(dict.fromkeys(required)))
    return done[id(schema)]


def _own(schema: Schema) -> Arguments:
    """The schema may not have been checked yet."""
    properties, required = schema.get("properties"), schema.get("required")
    names = [name for name in required if isinstance(name, str)] if isinstance(required, list) else []
    return Arguments(properties if isinstance(properties, dict) else {}, names)


def _always(schema: Schema, root: Schema) -> list[Schema]:
    return _schemas([target(schema["$ref"], root)] if "$ref" in schema else []) + _schemas(schema.get("allOf"))


def _conditional(schema: Schema) -> list[Schema]:
    by_name = (schema.get(key) for key in ("dependencies", "dependentSchemas"))
    dependent = [part for named in by_name if isinstance(named, dict) for part in named.values()]
    return _schemas([schema.get("then"), schema.get("else"), *dependent])


def _schemas(values: Any) -> list[Schema]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []
