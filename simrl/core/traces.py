"""Traces: recorded episodes, kept as JSON Lines of OpenAI chats, `{"tools": [...], "messages": [...]}`.

Other frameworks' messages are read too: see `chats`.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from simrl.core.calls import Call, Tool, to_json
from simrl.core.chats import Asked, Event, Replied, Said, events_of, mappings, parsed, with_calls_in_text
from simrl.core.errors import InputError, Place, Problem, refuse_newer
from simrl.core.files import read_json_lines

FORMAT_VERSION = 1
VERSION_KEY = "simrl_format"
"""Not `version`, which the chats of other programs may have for their own ends."""

_MESSAGE_KEYS = (("messages",), ("conversations",), ("conversation",), ("contents",), ("traj",))
_MESSAGE_KEY_PAIRS = (("prompt", "completion"), ("input", "output"))
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")

T = TypeVar("T")
_SEED = TypeAdapter(int)
_MARK = TypeAdapter(bool)
_NAMES = TypeAdapter(tuple[str, ...])


@dataclass(frozen=True)
class Exchange:
    call: Call
    observation: str
    is_error: bool | None = None
    """None where the trace does not say, which is usual: the chat format has no such field."""


@dataclass(frozen=True)
class Trace:
    place: Place
    prompt: str
    """All that the user said."""
    tools: tuple[Tool, ...] | None
    """None where they were not recorded."""
    exchanges: tuple[Exchange, ...]
    """In the order of the calls. Calls that the recording ends on, unanswered, are left out."""
    answer: str = ""
    task: str | None = None
    seed: int | None = None
    """With `task`, it gives back the initial state of a trace that simrl recorded."""
    perturbations: tuple[str, ...] | None = None
    """The names of those that were on. None where the trace does not say."""
    probes: tuple[tuple[Exchange, ...], ...] = ()
    """The episode's calls again, repeated, reordered or wrong: each from the same initial state, with no fault."""


def read_traces(path: Path) -> list[Trace]:
    traces, problems = [], []
    for place, record in read_json_lines(path):
        try:
            traces.append(_trace(record, place))
        except ValueError as error:
            problems.append(Problem(str(error), place))
    if problems or not traces:
        raise InputError(*problems[:20] or [Problem("the file holds no traces", Place(str(path)))])
    return traces


def _trace(record: Any, place: Place) -> Trace:
    if isinstance(record, list):
        if any(isinstance(item, dict) and "messages" in item for item in record):
            raise ValueError("this is a list of chats; put each on a line of its own, with no [ ] around them")
        record = {"messages": record}
    if isinstance(record, dict):
        refuse_newer("trace format", record.get(VERSION_KEY), FORMAT_VERSION, place)
    events, task = _events(record), record.get("task")
    listed = parsed(record.get("tools") or record.get("functions") or None)
    tools = tuple(_tools(listed)) if listed else None
    said = [event for _, event in events if isinstance(event, Said)]
    exchanges, last = _exchanges(events), events[-1][1] if events else None
    probes = mappings(record.get("probes") or [], "probes") if VERSION_KEY in record else []
    return Trace(
        place=place,
        prompt="\n\n".join(event.text for event in said if event.role == "user"),
        tools=tools,
        exchanges=exchanges if VERSION_KEY in record else tuple(_unpadded(each, tools or ()) for each in exchanges),
        answer=last.text if isinstance(last, Said) and last.role == "assistant" else "",
        task=str(task) if isinstance(task, str | int) else None,
        seed=_value(_SEED, record.get("seed"), "seed must be a whole number"),
        perturbations=_value(_NAMES, record.get("perturbations"), "perturbations must be a list of names"),
        probes=tuple(_exchanges(_events({VERSION_KEY: FORMAT_VERSION} | probe)) for probe in probes),
    )


def _events(record: Any) -> list[tuple[int, Event]]:
    """Each with the number of its message."""
    choices = _MESSAGE_KEYS + _MESSAGE_KEY_PAIRS if isinstance(record, dict) else ()
    keys = next((keys for keys in choices if all(record.get(key) for key in keys)), None)
    if keys is None or not isinstance(parsed(record[keys[-1]]), list):
        raise ValueError('expected an OpenAI chat on each line: {"messages": [...]}')
    messages = []
    for key in keys:
        is_prompt = isinstance(record[key], str) and not isinstance(parsed(record[key]), list)
        messages += [{"role": "user", "content": record[key]}] if is_prompt else mappings(record[key], key)
    events: list[tuple[int, Event]] = []
    number = 0
    try:
        for number, message in enumerate(messages, 1):
            events += [(number, event) for event in events_of(message)]
        if VERSION_KEY in record or any(isinstance(event, Asked) for _, event in events):
            return events
        written, events = events, []
        for number, event in written:
            events += [(number, part) for part in with_calls_in_text(event)]
    except ValueError as error:
        raise ValueError(f"message {number} {error}") from None
    return events


def _exchanges(events: list[tuple[int, Event]]) -> tuple[Exchange, ...]:
    waiting: dict[int, Asked] = {}
    replies: dict[int, Exchange] = {}
    for position, (number, event) in enumerate(events):
        match event:
            case Said(role="assistant") if waiting:
                raise ValueError(
                    f"the call to {waiting[min(waiting)].call.name!r} has no reply before message {number}"
                )
            case Asked():
                waiting[position] = event
            case Replied():
                fitting = [at for at, asked in waiting.items() if None in (asked.id, event.id) or asked.id == event.id]
                if not fitting:
                    raise ValueError(f"message {number} answers no call; check its tool_call_id")
                # Without ids, a reply is to the first call of its tool, or else to the first call.
                at = next((at for at in fitting if waiting[at].call.name == event.name), fitting[0])
                mark = _value(_MARK, event.is_error, "is_error must be true or false")
                replies[at] = Exchange(waiting.pop(at).call, event.text, mark)
    return tuple(replies[at] for at in sorted(replies))


def _tools(listed: Any) -> Iterator[Tool]:
    for entry in mappings(listed, "tools"):
        function = parsed(entry.get("function") or entry.get("toolSpec") or entry)
        if declared := entry.get("functionDeclarations") or entry.get("function_declarations"):
            yield from _tools(declared)
        elif isinstance(function, dict) and isinstance(name := function.get("name"), str):
            yield Tool(name, function.get("description") or "", _schema(function))
        elif entry.get("type", "function") == "function":  # A provider's built-in tool has only a type.
            raise ValueError(f"expected a function with a name, not {to_json(entry)[:80]}")


def _schema(function: dict[str, Any]) -> dict[str, Any]:
    schema = next(filter(None, (parsed(function.get(key)) for key in _SCHEMA_KEYS)), None)
    for key, value in () if schema else function.items():
        if isinstance(value, dict) and value and re.search("arg|param|propert|input|^schema", key):
            raise ValueError(f"tool {function['name']!r} has its arguments under {key!r}; put them under `parameters`")
    if not isinstance(schema, dict | None):
        raise ValueError(f"the parameters of {function['name']!r} must be a JSON Schema")
    return _without_nulls(schema) if schema else {"type": "object", "properties": {}}


def _without_nulls(schema: dict[str, Any]) -> dict[str, Any]:
    """Arrow and Parquet give every tool's schema the keys of all the others, as nulls."""
    return {
        key: _without_nulls(value) if isinstance(value, dict) and key not in ("default", "const") else value
        for key, value in schema.items()
        if value is not None or key in ("default", "const")
    }


def _unpadded(exchange: Exchange, tools: Iterable[Tool]) -> Exchange:
    """They do the same to arguments. A null that the tool's schema does not list is taken for such a one."""
    name, arguments = exchange.call.name, exchange.call.arguments
    known = next((tool.parameters.get("properties") for tool in tools if tool.name == name), None)
    if not (isinstance(known, dict) and isinstance(arguments, dict)):
        return exchange
    return replace(exchange, call=Call(name, {k: v for k, v in arguments.items() if v is not None or k in known}))


def _value(kind: TypeAdapter[T], value: Any, rule: str) -> T | None:
    """Also as an export from a table or a database leaves it: 3.0 or "3", and 1 or "true"."""
    try:
        return None if value is None else kind.validate_python(value)
    except ValidationError:
        raise ValueError(f"{rule}, not {to_json(value)[:80]}") from None
