"""Tools as people keep them: MCP's `tools/list`, OpenAI, Anthropic, BFCL and verl, in JSON, JSON Lines or YAML.

Schemas are carried over whole. Only the names that BFCL has for types are changed, to JSON Schema's.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from simrl.core.documents import LocatedDict, LocatedList, read_yaml
from simrl.core.errors import InputError, Place, Problem, suggest
from simrl.core.files import YAML_SUFFIXES
from simrl.core.json_documents import read_json_values
from simrl.core.validation import Model, Name
from simrl.scenario.tools import subschemas

_WRAPPERS = ("result", "tools", "tool_schema", "function", "functions")
_SPELLINGS = {
    "name": ("name",),
    "description": ("description",),
    "parameters": ("parameters", "inputSchema", "input_schema"),
    "output_schema": ("output_schema", "outputSchema", "response"),
}
_TYPES = {
    **dict.fromkeys(("object", "dict", "hashmap", "hashtable"), "object"),
    **dict.fromkeys(("array", "list", "tuple", "arraylist"), "array"),
    **dict.fromkeys(("number", "float", "double"), "number"),
    **dict.fromkeys(("integer", "int", "long", "bigint"), "integer"),
    **dict.fromkeys(("string", "str", "char"), "string"),
    **dict.fromkeys(("boolean", "bool"), "boolean"),
}


class ToolImport(Model):
    """Tools from a file: all of them, `only` some, or all but those to `exclude`."""

    source: Name = Field(alias="from")
    only: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    exclude: tuple[Name, ...] = ()


def read_tools(path: Path, wanted: ToolImport | None = None) -> LocatedList:
    """The tools of a file, as entries of a scenario's `tools`."""
    content = read_yaml(path) if path.suffix.lower() in YAML_SUFFIXES else read_json_values(path)
    return tools_in(content, Place(str(path)), wanted)


def tools_in(content: Any, place: Place, wanted: ToolImport | None = None) -> LocatedList:
    entries = list(_entries(content, place))
    names = {_name(entry) for entry in entries}
    problems = [
        Problem(f"{Path(place.file).name} has no tool {name!r}{suggest(name, names)}", wanted.place(key))
        for key in ("only", "exclude")
        if wanted
        for name in getattr(wanted, key) or ()
        if name not in names
    ]
    tools: dict[str, LocatedDict] = {}
    for entry in entries:
        name = _name(entry)
        if wanted and (name in wanted.exclude or (wanted.only and name not in wanted.only)):
            continue
        if cause := _obstacle(entry):
            problems.append(Problem(f"tool {name!r} {cause}", entry.place))
        # Traces and BFCL's questions list the same tool on many lines.
        elif (first := tools.setdefault(name, tool := _tool(entry))) != tool:
            problems.append(Problem(f"{name!r} is also defined, differently, on line {first.place.line}", tool.place))
    if problems or not tools:
        raise InputError(*problems[:20] or [Problem("no tools are listed", place)])
    result = LocatedList(place)
    for tool in tools.values():
        result.add(tool, tool.place)
    return result


def _entries(value: Any, place: Place) -> Iterator[LocatedDict]:
    if isinstance(value, LocatedList):
        for item, at in value.located():
            yield from _entries(item, at)
    elif not isinstance(value, LocatedDict):
        raise InputError.at(place, "expected a tool, which is a mapping with a name, or a list of tools")
    elif wrapper := next((key for key in _WRAPPERS if isinstance(value.get(key), dict | list)), None):
        yield from _entries(value[wrapper], value.places[wrapper])
    elif "name" in value or value.get("type", "function") not in ("function", "object"):
        yield value
    elif "error" in value:
        raise InputError.at(value.places["error"], f"this is an error, not a list of tools: {value['error']}")
    elif "class_name" in value:
        raise InputError.at(place, "this verl tool has no tool_schema to import")
    else:
        raise InputError.at(place, "expected a tool with a `name`, or a list of them under `tools`")


def _name(entry: LocatedDict) -> str:
    return str(entry.get("name", entry.get("type")))


def _obstacle(entry: LocatedDict) -> str | None:
    """Why importing the entry would give a tool that has lost its arguments."""
    if any(key in entry for key in _SPELLINGS["parameters"]) and "name" in entry:
        return None
    if entry.get("type", "function") != "function":
        return f"is of the provider's type {entry['type']!r} and has no schema; name it under `exclude`"
    for key, value in entry.items():
        holds_schema = isinstance(value, dict) and "properties" in value and key not in _SPELLINGS["output_schema"]
        if holds_schema or key in ("args", "arguments", "params", "properties"):
            return f"has its arguments under {key!r}; put their JSON Schema under `parameters`"
    return None


def _tool(entry: LocatedDict) -> LocatedDict:
    tool = LocatedDict(entry.place)
    for key, spellings in _SPELLINGS.items():
        if spelling := next((name for name in spellings if entry.get(name) not in (None, {})), None):
            tool.put(key, entry[spelling], entry.places[spelling])
    hints = entry.get("annotations")
    if isinstance(hints, LocatedDict) and isinstance(hints.get("readOnlyHint"), bool):
        tool.put("read_only", hints["readOnlyHint"], hints.places["readOnlyHint"])
    for _, node in list(subschemas([tool.get("parameters"), tool.get("output_schema")])):
        if isinstance(kind := node.get("type"), str):
            node["type"] = _TYPES.get(kind.lower(), kind)
            if kind == "any":
                del node["type"]
    return tool
