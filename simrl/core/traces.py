"""Traces: recorded episodes, kept as JSON Lines of OpenAI chats, `{"tools": [...], "messages": [...]}`.

Other frameworks' messages are read too (`chats`), and so are logs of requests (`logs`) and spans (`telemetry`).
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from simrl.core.calls import Call, Tool, to_json
from simrl.core.chats import (
    Asked,
    Event,
    Replied,
    Said,
    events_of,
    first,
    mappings,
    parsed,
    text_of,
    with_calls_in_text,
)
from simrl.core.console import err
from simrl.core.errors import InputError, Place, Problem, refuse_newer
from simrl.core.log_files import read_records
from simrl.core.logs import Chat, Events, as_chat, conversations
from simrl.core.telemetry import NO_CONTENT, Telemetry
from simrl.core.text import printable_line

FORMAT_VERSION = 1
VERSION_KEY = "simrl_format"
"""Not `version`, which the chats of other programs may have for their own ends."""

_MESSAGE_KEYS = (("messages",), ("conversations",), ("conversation",), ("contents",), ("traj",))
_MESSAGE_KEY_PAIRS = (("prompt", "completion"), ("input", "output"))
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction", "system_prompt")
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
    time: float | None = field(default=None, compare=False)
    """In seconds, where a log tells."""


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
    system: str = ""
    says: tuple[str, ...] = ()
    """The user's turns, the first included."""
    scenario: str | None = None


def read_traces(path: Path) -> list[Trace]:
    """From a file or a folder. A bad chat is refused. A log has other things in it too, which are skipped aloud."""
    provided: Counter[str] = Counter()
    telemetry, is_log, chats, traces = Telemetry(), False, [], []
    problems = telemetry.problems

    def read(record: Any, place: Place) -> bool:
        with _noting(problems, place):
            chats.append(_chat(pair := as_chat(record, provided) or record, place, is_pair=pair is not record))
            return pair is not record
        return False

    for place, record in read_records(path, problems):
        if telemetry.takes(record):
            is_log = True
            with _noting(problems, place):
                telemetry.add(record, place)
        else:
            is_log |= read(record, place)
    for place, record in telemetry.requests():
        read(record, place)
    for chat in conversations(chats):
        with _noting(problems, chat.place):
            traces.append(_trace(chat))
    if not traces or (problems and not is_log):
        nothing = Problem(NO_CONTENT if is_log else "the file holds no traces", Place(str(path)))
        raise InputError(*sorted(problems, key=lambda each: astuple(each.place or Place("")))[:20] or [nothing])
    _say_left_out(problems, +provided)
    return traces


@contextmanager
def _noting(problems: list[Problem], place: Place) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        problems.append(Problem(str(error), place))


def _say_left_out(problems: list[Problem], provided: Counter[str]) -> None:
    lines = [f"Left out, as unreadable: {len(problems):,} of the log's records."] if problems else []
    lines += [f"  {problem}" for problem in list({each.cause: each for each in reversed(problems)}.values())[-5:]]
    if provided:
        counted = ", ".join(f"{name} ({count:,})" for name, count in provided.most_common())
        lines.append(f"Left out: the calls to the provider's own tools: {counted}.")
    for line in lines:
        err.print(printable_line(line), soft_wrap=True)


def _chat(record: Any, place: Place, *, is_pair: bool) -> Chat:
    if isinstance(record, list):
        record = {"messages": record}
    if isinstance(record, dict):
        refuse_newer("trace format", record.get(VERSION_KEY), FORMAT_VERSION, place)
    events = _events(record)
    if system := first(record, *_SYSTEM_KEYS):
        events.insert(0, (0, Said("system", text_of(system.get("parts") if isinstance(system, dict) else system))))
    # A whole chat may name its model too, but it ends with the model's words.
    last = events[-1][1] if events else None
    is_request = "model" in record and (isinstance(last, Replied) or (isinstance(last, Said) and last.role == "user"))
    # Several records may come from one line, and each needs a place of its own to keep its order by.
    return Chat(replace(place), events, record, VERSION_KEY not in record and (is_pair or is_request))


def _trace(chat: Chat) -> Trace:
    record, events, task = chat.record, chat.events, chat.record.get("task")
    listed = parsed(record.get("tools") or record.get("functions") or None)
    tools = tuple(_tools(listed)) if listed else None
    said = [event for _, event in events if isinstance(event, Said)]
    exchanges, last = _exchanges(events), events[-1][1] if events else None
    probes = mappings(record.get("probes") or [], "probes") if VERSION_KEY in record else []
    return Trace(
        place=chat.place,
        prompt="\n\n".join(event.text for event in said if event.role == "user"),
        tools=tools,
        exchanges=exchanges if VERSION_KEY in record else tuple(_unpadded(each, tools or ()) for each in exchanges),
        answer=last.text if isinstance(last, Said) and last.role == "assistant" else "",
        task=str(task) if isinstance(task, str | int) else None,
        seed=_value(_SEED, record.get("seed"), "seed must be a whole number"),
        perturbations=_value(_NAMES, record.get("perturbations"), "perturbations must be a list of names"),
        probes=tuple(_exchanges(_events({VERSION_KEY: FORMAT_VERSION} | probe)) for probe in probes),
        system="\n\n".join(dict.fromkeys(event.text for event in said if event.role == "system")),
        scenario=name if isinstance(name := record.get("scenario"), str) else None,
        says=_user_turns(event for _, event in events),
    )


def _user_turns(events: Iterable[Event]) -> tuple[str, ...]:
    """Messages with nothing of the agent's between them are one turn."""
    heard = (event for event in events if not (isinstance(event, Said) and event.role == "system"))
    runs = groupby(heard, lambda event: isinstance(event, Said) and event.role == "user")
    turns = ("\n\n".join(event.text for event in run if isinstance(event, Said)) for is_user, run in runs if is_user)
    return tuple(turn for turn in turns if turn.strip())


def _events(record: Any) -> Events:
    choices = _MESSAGE_KEYS + _MESSAGE_KEY_PAIRS if isinstance(record, dict) else ()
    keys = next((keys for keys in choices if all(record.get(key) for key in keys)), None)
    if keys is None or not isinstance(parsed(record[keys[-1]]), list):
        raise ValueError('expected an OpenAI chat on each line: {"messages": [...]}')
    messages = []
    for key in keys:
        is_prompt = isinstance(record[key], str) and not isinstance(parsed(record[key]), list)
        messages += [{"role": "user", "content": record[key]}] if is_prompt else mappings(record[key], key)
    events: Events = []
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


def _exchanges(events: Events) -> tuple[Exchange, ...]:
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
                replies[at] = Exchange(waiting.pop(at).call, event.text, mark, event.time)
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
