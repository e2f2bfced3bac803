"""A first scenario, with comments, from what a user already has: tools, a server, traces."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from jsonschema import Draft202012Validator

from simrl.core.calls import Call, to_json
from simrl.core.documents import scalar
from simrl.core.traces import Exchange, Trace
from simrl.scenario.json_schema import SCHEMA_FILE
from simrl.scenario.parameters import subschemas
from simrl.scenario.schema import ToolSpec

MAX_TASKS = 20
MAX_DEMONSTRATION_CHARS = 1_500

_SOUNDS_FAILED = re.compile(
    r"\b(error|failed|invalid|cannot|could not|not found|no such|denied|already exists|E[A-Z]{4,}:)", re.IGNORECASE
)
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


@dataclass(frozen=True)
class Starter:
    name: str
    tools_file: str
    """As the scenario will name it."""
    tools: Sequence[ToolSpec]
    real: dict[str, Any] | None = None
    traces: Sequence[Trace] = ()
    notes: str = ""

    def text(self) -> str:
        templates = Environment(
            loader=PackageLoader("simrl.scenario"),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        templates.filters |= {"yaml": as_yaml, "block": as_yaml_block}
        known = {tool.name for tool in self.tools}
        return templates.get_template("starter.yaml.j2").render(
            vars(self),
            schema_url=SCHEMA_FILE.as_uri(),
            demonstrations=_demonstrations(self.traces, known),
            tasks=_tasks(self.traces, known),
        )

    def remarks(self) -> Iterator[str]:
        """What its author should know about it."""
        return doubtful_keywords(self.tools)


def tools_in_traces(traces: Sequence[Trace]) -> tuple[list[dict[str, Any]], list[str]]:
    """The tools that the traces record, and the names of those whose schemas had to be guessed from their calls."""
    tools: dict[str, dict[str, Any]] = {}
    for tool in (tool for trace in traces for tool in trace.tools or ()):
        tools.setdefault(tool.name, tool.signature())
    unlisted: dict[str, list[Exchange]] = {}
    for exchange in (exchange for trace in traces if trace.tools is None for exchange in trace.exchanges):
        if exchange.call.name and exchange.call.name not in tools:
            unlisted.setdefault(exchange.call.name, []).append(exchange)
    for name, exchanges in unlisted.items():
        sound = [exchange for exchange in exchanges if not _seems_failed(exchange)] or exchanges
        tools[name] = {"name": name, "parameters": _guessed_schema([exchange.call for exchange in sound])}
    return list(tools.values()), list(unlisted)


def doubtful_keywords(tools: Iterable[ToolSpec]) -> Iterator[str]:
    """JSON Schema ignores a keyword that it does not know, so a misspelt one checks nothing."""
    known = {*Draft202012Validator.VALIDATORS, "description", "default", "definitions", "$defs", "additionalItems"}
    for tool in tools:
        for keyword in dict.fromkeys(
            key for _, node in subschemas(tool.parameters) for key in node if key not in known
        ):
            for meant in get_close_matches(keyword, known, 1, 0.85):
                yield f"{tool.name!r} has the keyword {keyword!r}, which JSON Schema ignores; is it {meant!r}?"


def as_yaml(value: Any) -> str:
    """On one line, and read back as the same value wherever it stands."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_yaml(key)}: {as_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_yaml, value))}]"
    if not isinstance(value, str):
        return to_json(value)
    if re.fullmatch(r"[\w/.]([\w ./@-]*[\w./])?", value) and value.isprintable() and scalar(value) == value:
        return value
    if '"' in value and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in to_json(value))


def as_yaml_block(text: str, indent: int) -> str:
    """Text of several lines as a block, where one can hold it."""
    lines = text.removesuffix("\n").split("\n")
    if len(lines) < 2 or not all(map(str.isprintable, lines)) or not lines[0][:1].strip() or not lines[-1].strip():
        return as_yaml(text)
    return "\n".join(["|" if text.endswith("\n") else "|-", *(line and " " * indent + line for line in lines)])


def _seems_failed(exchange: Exchange) -> bool:
    """Most traces do not mark errors. A wrong guess only picks a poorer example."""
    if exchange.is_error is not None:
        return exchange.is_error
    return bool(_SOUNDS_FAILED.search(exchange.observation.partition("\n")[0][:200]))


def _demonstrations(traces: Sequence[Trace], known: set[str]) -> list[Exchange]:
    """For each tool, a success and a failure: the fullest that are short enough, and never one that was cut."""
    chosen: dict[tuple[str, bool], Exchange] = {}
    for exchange in (exchange for trace in traces for exchange in trace.exchanges):
        size = len(exchange.observation) + len(to_json(exchange.call.arguments))
        if exchange.call.name in known and size <= MAX_DEMONSTRATION_CHARS:
            key = (exchange.call.name, _seems_failed(exchange))
            chosen[key] = max(chosen.get(key, exchange), exchange, key=lambda shown: len(shown.observation))
    return [chosen[key] for key in sorted(chosen)]


def _tasks(traces: Sequence[Trace], known: set[str]) -> list[tuple[str, list[str]]]:
    """Each different prompt, with the tools that its trace called with success."""
    tasks: dict[str, list[str]] = {}
    for trace in traces:
        called = [each.call.name for each in trace.exchanges if each.call.name in known and not _seems_failed(each)]
        if called and trace.prompt.strip():
            tasks.setdefault(trace.prompt, list(dict.fromkeys(called)))
    return list(tasks.items())[:MAX_TASKS]


def _guessed_schema(calls: Sequence[Call]) -> dict[str, Any]:
    samples = [call.arguments for call in calls if isinstance(call.arguments, dict)]
    uses = Counter(name for sample in samples for name in sample)
    properties = {}
    for name in uses:
        kinds = {_JSON_TYPES.get(type(sample[name]), "null") for sample in samples if name in sample}
        first, *others = sorted(kinds - {"integer"} if "number" in kinds else kinds)
        properties[name] = {"type": [first, *others] if others else first}
    return {"type": "object", "properties": properties, "required": [n for n in uses if uses[n] == len(samples)]}
