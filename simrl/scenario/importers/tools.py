"""Tools as people keep them: MCP, OpenAI, Anthropic, Gemini, Bedrock, BFCL, verl and OpenAPI, in JSON (Lines) or YAML.

A valid schema is carried over whole. A tool with a mistake is mended or else left out, with a note either way.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from simrl.core.calls import is_too_deep, json_or_text
from simrl.core.documents import LocatedDict, LocatedList, located, read_yaml
from simrl.core.errors import InputError, Place, Problem, suggest
from simrl.core.files import YAML_SUFFIXES
from simrl.core.json_documents import read_json_values
from simrl.core.validation import Model, Name, validate
from simrl.scenario.consistency import schema_problems
from simrl.scenario.importers.mending import mend, standardise_types
from simrl.scenario.importers.openapi.document import Document, is_openapi
from simrl.scenario.importers.openapi.operations import operations, picked
from simrl.scenario.importers.openapi.tools import as_tools
from simrl.scenario.schema import ToolSpec

_REPAIRS_NAMED = 3
_WRAPPERS = (
    *("result", "tools", "tool_schema", "function", "functions"),
    *("functionDeclarations", "function_declarations", "toolConfig", "toolSpec"),
)
_SPELLINGS = {
    "name": ("name",),
    "description": ("description",),
    "parameters": ("parameters", "inputSchema", "input_schema", "parametersJsonSchema", "parameters_json_schema"),
    "output_schema": ("output_schema", "outputSchema", "response"),
}


class ToolImport(Model):
    """Tools from a file: all of them, `only` some, or all but those to `exclude`."""

    source: Name = Field(alias="from")
    only: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    exclude: tuple[Name, ...] = ()


def read_tools(path: Path, notes: list[Problem], wanted: ToolImport | None = None) -> LocatedList:
    """The tools of a file, as entries of a scenario's `tools`. They have yet to pass `usable_tools`."""
    content = read_yaml(path) if path.suffix.lower() in YAML_SUFFIXES else read_json_values(path)
    if is_openapi(root := content[0] if isinstance(content, list) and len(content) == 1 else content):
        document = Document(root, Place(str(path)))
        found = operations(document, notes)
        chosen = picked(found, wanted.only or (), wanted.exclude, wanted.place()) if wanted else found
        return as_tools(document, chosen, notes)
    return tools_in(content, Place(str(path)), notes, wanted)


def tools_in(content: Any, place: Place, notes: list[Problem], wanted: ToolImport | None = None) -> LocatedList:
    unread: list[Problem] = []
    entries = list(_entries(content, place, unread))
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
            (problems if wanted and wanted.only else unread).append(Problem(f"tool {name!r} {cause}", entry.place))
        # Traces and BFCL's questions list the same tool on many lines.
        elif (first := tools.setdefault(name, tool := _tool(entry))) != tool:
            unread.append(Problem(f"{name!r} is also defined, differently, on line {first.place.line}", tool.place))
    if problems or not tools:
        raise InputError(*(problems + unread)[:20] or [Problem("no tools are listed", place)])
    notes += map(_left_out, unread)
    result = LocatedList(place)
    for tool in tools.values():
        result.add(tool, tool.place)
    return result


def usable_tools(tools: LocatedList, imported: Mapping[str, LocatedDict], notes: list[Problem]) -> LocatedList:
    """Mends those that were `imported`, and leaves out any that cannot be mended.

    What a scenario has changed is its author's own, and a mistake there stays an error. So is a list in which no
    schema with any arguments can be used: that is a file of another kind.
    """
    usable, problems = LocatedList(tools.place), []
    for tool, place in tools.located():
        original = imported.get(str(tool.get("name"))) if isinstance(tool, LocatedDict) else None
        is_unchanged = original is not None and tool == original
        repairs = list(_mended(tool, original)) if original else []
        if is_unchanged and (found := _problems(tool, place)):
            problems.append(found[0])
        else:
            usable.add(tool, place)
            notes += repairs
    is_of_another_kind = len(problems) > len(usable) and all(
        isinstance(tool, dict) and tool.keys() <= {"name", "description"} for tool in usable
    )
    if is_of_another_kind:
        raise InputError(*problems[:20])
    notes += map(_left_out, problems)
    return usable


def _mended(tool: LocatedDict, original: LocatedDict) -> Iterator[Problem]:
    for key in ("parameters", "output_schema"):
        if isinstance(schema := tool.get(key), LocatedDict) and schema == original.get(key):
            repairs = list(mend(schema))
            for repair in repairs[:_REPAIRS_NAMED]:
                yield Problem(f"tool {tool['name']!r}, in its {key}: {repair.cause}", repair.place)
            if more := repairs[_REPAIRS_NAMED:]:
                yield Problem(f"tool {tool['name']!r}, in its {key}: {len(more)} more were mended", more[0].place)


def _problems(tool: LocatedDict, place: Place) -> list[Problem]:
    try:
        return list(schema_problems(validate(ToolSpec, tool, place)))
    except InputError as error:
        return [Problem(f"tool {tool.get('name')!r}: {problem.cause}", problem.place) for problem in error.problems]


def _left_out(problem: Problem) -> Problem:
    return Problem(f"left out: {problem.cause}", problem.place)


def _entries(value: Any, place: Place, unread: list[Problem]) -> Iterator[LocatedDict]:
    value = _parsed(value, place)
    if isinstance(value, LocatedList):
        for item, at in value.located():
            yield from _entries(item, at, unread)
    elif not isinstance(value, LocatedDict):
        unread.append(Problem("expected a tool, which is a mapping with a name, or a list of tools", place))
    elif wrapper := next((key for key in _WRAPPERS if isinstance(_parsed(value.get(key), place), dict | list)), None):
        yield from _entries(value[wrapper], value.places[wrapper], unread)
    elif "name" in value or value.get("type", "function") not in ("function", "object"):
        yield value
    elif "error" in value:
        raise InputError.at(value.places["error"], f"this is an error, not a list of tools: {value['error']}")
    elif "class_name" in value:
        unread.append(Problem("this verl tool has no tool_schema to import", place))
    else:
        unread.append(Problem("expected a tool with a `name`, or a list of them under `tools`", place))


def _parsed(value: Any, place: Place) -> Any:
    """Data sets keep lists of tools, and schemas, as JSON text."""
    parsed = json_or_text(value) if isinstance(value, str) else None
    return located(parsed, place) if isinstance(parsed, dict | list) and not is_too_deep(parsed) else value


def _name(entry: LocatedDict) -> str:
    return str(entry.get("name", entry.get("type")))


def _obstacle(entry: LocatedDict) -> str | None:
    """Why importing the entry would give a tool that has lost its arguments."""
    if any(key in entry for key in _SPELLINGS["parameters"]) and "name" in entry:
        return None
    if entry.get("type", "function") != "function":
        return f"is of the provider's type {entry['type']!r} and has no schema"
    for key, value in entry.items():
        holds_schema = isinstance(value, dict) and "properties" in value and key not in _SPELLINGS["output_schema"]
        if holds_schema or key in ("args", "arguments", "params", "properties"):
            return f"has its arguments under {key!r}; put their JSON Schema under `parameters`"
    return None


def _tool(entry: LocatedDict) -> LocatedDict:
    tool = LocatedDict(entry.place)
    for key, spellings in _SPELLINGS.items():
        if spelling := next((name for name in spellings if entry.get(name) not in (None, {}, [])), None):
            value, place = entry[spelling], entry.places[spelling]
            tool.put(key, value if key in ("name", "description") else _schema(value, place), place)
    hints = entry.get("annotations")
    if isinstance(hints, LocatedDict) and isinstance(hints.get("readOnlyHint"), bool):
        tool.put("read_only", hints["readOnlyHint"], hints.places["readOnlyHint"])
    if isinstance(route := entry.get("http"), dict) and {"method", "path"} <= route.keys():
        tool.put("http", route, entry.places["http"])
    return tool


def _schema(value: Any, place: Place) -> Any:
    schema = _parsed(value, place)
    if isinstance(schema, dict) and list(schema) == ["json"]:  # Bedrock's.
        schema = _parsed(schema["json"], place)
    standardise_types(schema)
    return schema
