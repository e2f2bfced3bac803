"""A first scenario, with comments, from what a user already has: tools, a server, traces."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from jsonschema import Draft202012Validator

from simrl.core.calls import Call, to_json
from simrl.core.documents import scalar
from simrl.core.traces import Exchange, Trace
from simrl.scenario.builtin_tools import BUILT_IN, GIVE_UP, own_tools
from simrl.scenario.importers.logged import find_faults
from simrl.scenario.importers.logged.calls import Episode, Seen
from simrl.scenario.importers.logged.findings import Findings
from simrl.scenario.json_schema import SCHEMA_FILE
from simrl.scenario.parameters import subschemas
from simrl.scenario.schema import ToolSpec
from simrl.scenario.user import MOST_TURNS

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
        tasks = self._tasks[:MAX_TASKS]
        systems = {trace.system for trace, _ in tasks} or {trace.system for trace in self.traces}
        return templates.get_template("starter.yaml.j2").render(
            vars(self),
            schema_url=SCHEMA_FILE.as_uri(),
            demonstrations=_demonstrations(self._findings.episodes),
            findings=self._findings,
            offers_give_up=self._findings.has_dead_ends and all(tool.name != GIVE_UP.name for tool in self.tools),
            system=systems.pop() if len(systems) == 1 else "",
            tasks=tasks,
        )

    def remarks(self) -> Iterator[str]:
        """What its author should know about it."""
        yield from doubtful_keywords(self.tools)
        if not (findings := self._findings).calls:
            return
        yield f"Conversations: {len(self.traces):,}, with {findings.calls:,} calls."
        yield from findings.remarks()
        if not findings.found:
            yield "They show no fault of the system's, so the scenario has the stock pack flaky_api in their place."
        yield "Not looked for: faults that no reply shows, such as stale reads and writes that silently do nothing."
        if (more := len(self._tasks) - MAX_TASKS) > 0:
            yield f"Left out: {more:,} of {len(self._tasks):,} different requests, since {MAX_TASKS} become tasks."
        if idle := len(self.traces) - len(list(_fulfilled(findings.episodes))):
            yield f"No task is made of {idle:,} of the conversations, which lack a user's words or a successful call."

    @cached_property
    def _findings(self) -> Findings:
        return find_faults(self.traces, self.tools)

    @cached_property
    def _tasks(self) -> list[tuple[Trace, list[str]]]:
        """One for each different thing that a user said, from the trace that got furthest with it."""
        tasks: dict[tuple[str, ...], tuple[Trace, list[str]]] = {}
        for trace, called in _fulfilled(self._findings.episodes):
            if trace.says not in tasks or len(called) > len(tasks[trace.says][1]):
                tasks[trace.says] = trace, called
        return list(tasks.values())


def tools_in_traces(traces: Sequence[Trace]) -> tuple[list[dict[str, Any]], list[str]]:
    """The tools that the traces record, and the names of those whose schemas had to be guessed from their calls."""
    tools: dict[str, dict[str, Any]] = {}
    for tool in (tool for trace in traces for tool in own_tools(trace.tools or ())):
        tools.setdefault(tool.name, tool.signature())
    unlisted: dict[str, list[Exchange]] = {}
    for exchange in (exchange for trace in traces if trace.tools is None for exchange in trace.exchanges):
        if exchange.call.name and exchange.call.name not in tools and not _is_built_in(exchange.call):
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
    """Most traces do not mark errors. A wrong guess only makes a looser schema."""
    if exchange.is_error is not None:
        return exchange.is_error
    return bool(_SOUNDS_FAILED.search(exchange.observation.partition("\n")[0][:200]))


def _is_built_in(call: Call) -> bool:
    """As in a trace that simrl recorded. The environment offers these itself."""
    given = list(call.arguments) if isinstance(call.arguments, dict) else None
    return any(call.name == tool.name and given == tool.parameters["required"] for tool in BUILT_IN)


def _demonstrations(episodes: Sequence[Episode]) -> list[Seen]:
    """For each tool, a success and a failure: the fullest that are short enough, and never one that was cut.

    No fault's error is among them, or a world model would give it where no perturbation is on.
    """
    chosen: dict[tuple[str, bool], Seen] = {}
    for seen in (seen for episode in episodes for seen in episode if seen.is_known and not seen.refusal):
        if len(seen.text) + len(to_json(seen.call.arguments)) <= MAX_DEMONSTRATION_CHARS:
            key = (seen.tool, seen.failed)
            chosen[key] = max(chosen.get(key, seen), seen, key=lambda shown: (not shown.is_altered, len(shown.text)))
    return [chosen[key] for key in sorted(chosen)]


def _fulfilled(episodes: Sequence[Episode]) -> Iterator[tuple[Trace, list[str]]]:
    """The traces that can be tasks, each with the tools that it called with success."""
    for episode in episodes:
        called = [seen.tool for seen in episode if seen.is_known and not seen.failed]
        if called and 0 < len(episode[0].trace.says) <= MOST_TURNS:
            yield episode[0].trace, list(dict.fromkeys(called))


def _guessed_schema(calls: Sequence[Call]) -> dict[str, Any]:
    samples = [call.arguments for call in calls if isinstance(call.arguments, dict)]
    uses = Counter(name for sample in samples for name in sample)
    properties = {}
    for name in uses:
        kinds = {_JSON_TYPES.get(type(sample[name]), "null") for sample in samples if name in sample}
        first, *others = sorted(kinds - {"integer"} if "number" in kinds else kinds)
        properties[name] = {"type": [first, *others] if others else first}
    return {"type": "object", "properties": properties, "required": [n for n in uses if uses[n] == len(samples)]}
