"""Repairs to an imported tool's schema. Someone else wrote it, so a mistake in it should not stop a scenario."""

import re
from collections.abc import Iterator
from typing import Any

from simrl.core.calls import to_json
from simrl.core.documents import LocatedDict, located, scalar
from simrl.core.errors import Place, Problem
from simrl.scenario.dialects import schema_faults
from simrl.scenario.parameters import SCHEMA_MARKS, Keys, subschemas

_TYPE_NAMES = {
    **dict.fromkeys(("object", "dict", "hashmap", "hashtable"), "object"),
    **dict.fromkeys(("array", "list", "tuple", "arraylist"), "array"),
    **dict.fromkeys(("number", "float", "double"), "number"),
    **dict.fromkeys(("integer", "int", "long", "bigint"), "integer"),
    **dict.fromkeys(("string", "str", "char"), "string"),
    **dict.fromkeys(("boolean", "bool"), "boolean"),
    **dict.fromkeys(("null", "none"), "null"),
}


def standardise_types(schema: Any) -> None:
    """BFCL has Python's and Java's names for types, and Gemini has capitals. Neither is a mistake."""
    for _, node in list(subschemas(schema)):
        if (kind := node.get("type")) == "any":
            del node["type"]
        elif isinstance(kind, str):
            node["type"] = _TYPE_NAMES.get(kind.lower(), kind)
        elif isinstance(kind, list):
            kind[:] = [_TYPE_NAMES.get(name.lower(), name) if isinstance(name, str) else name for name in kind]


def mend(schema: LocatedDict) -> Iterator[Problem]:
    """Changes it until it is valid, and says what was changed. What cannot be understood is no longer checked."""
    if _is_bare_properties(schema):
        properties = located(schema, schema.place)
        schema.clear()
        schema.put("type", "object", schema.place)
        schema.put("properties", properties, schema.place)
        standardise_types(schema)
        yield Problem("these are bare properties. They are read as those of an object", schema.place)
    while faults := list(schema_faults(schema)):
        nodes: dict[Keys, Any] = dict(subschemas(schema))
        repaired = set()
        # Outer faults go first, since the repair of an inner `required: true` writes to the schema around it.
        for keys, cause in sorted(faults, key=lambda fault: len(fault[0])):
            # The fault may lie deep in a keyword's value. It is the keyword, or the one property, that is mended.
            above = next(keys[:end] for end in reversed(range(len(keys))) if keys[:end] in nodes)
            node, (keyword, *inside) = nodes[above], map(str, keys[len(above) :])
            name = inside[0] if inside and keyword == "properties" else None
            if (above, keyword, name) not in repaired:
                repaired.add((above, keyword, name))
                place = node.places.get(keyword, node.place)
                done = _repair(nodes, above, keyword, place) if name is None else _retype(node[keyword], name, place)
                yield Problem(f"{'.'.join(map(str, keys))}: {cause}. {done}", place)


def _is_bare_properties(schema: LocatedDict) -> bool:
    """As in the xLAM data set. One of them may be named `type`."""
    are_schemas = (isinstance(value, dict) and value.keys() & {"type", "description"} for value in schema.values())
    return bool(schema) and all(are_schemas) and not schema.keys() & (SCHEMA_MARKS - {"type"})


def _retype(properties: dict[str, Any], name: str, place: Place) -> str:
    kind = _type_named(properties[name])
    properties[name] = located({"type": kind} if kind else {}, place)
    return f"It now takes {f'the type {kind}' if kind else 'any value'}"


def _repair(nodes: dict[Keys, Any], above: Keys, keyword: str, place: Place) -> str:
    node = nodes[above]
    value = node[keyword]
    if (meant := _meant(keyword, value)) is not None and meant != value:
        node[keyword] = located(meant, place)
        return f"It is read as {to_json(meant)}"
    del node[keyword]
    if keyword == "required" and value is True and above[-2:-1] == ("properties",) and above[:-2] in nodes:
        owner = nodes[above[:-2]]
        names = [*(_meant(keyword, owner.get(keyword)) or ()), above[-1]]
        owner.put(keyword, located(list(dict.fromkeys(names)), place), place)
        return "It was moved there"
    return f"`{keyword}` is left out"


def _meant(keyword: str, value: Any) -> Any:
    """The valid value that a mistaken one plainly stands for, or None."""
    if keyword == "required" and isinstance(value, str | list):
        names = [value] if isinstance(value, str) else value
        return None if value in ("true", "false") else list(dict.fromkeys(map(str, names)))
    if keyword == "type":
        kinds = list(dict.fromkeys(map(_type_named, value if isinstance(value, list) else [value])))
        return None if None in kinds or not kinds else kinds if isinstance(value, list) else kinds[0]
    if keyword == "properties":
        return {}  # PHP writes an empty object as [], and Go as null.
    if keyword in ("items", "additionalProperties") and (kind := _type_named(value)):
        return {"type": kind}
    if isinstance(value, str) and keyword.startswith(("min", "max", "exclusive", "multipleOf", "additional", "unique")):
        return scalar(value)
    return None


def _type_named(value: Any) -> str | None:
    """Also from `List[int]` or `str, optional`."""
    return _TYPE_NAMES.get(re.split(r"[\[<,]", value.lower())[0].strip()) if isinstance(value, str) else None
