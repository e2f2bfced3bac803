"""Traces: recorded episodes, kept as JSON Lines of OpenAI chats, `{"tools": [...], "messages": [...]}`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from simrl.core.calls import Call, Tool, to_json
from simrl.core.episode import Episode
from simrl.core.errors import InputError, Place, Problem, refuse_newer
from simrl.core.files import read_json_lines

FORMAT_VERSION = 1
_VERSION_KEY = "simrl_format"
"""Not `version`, which the chats of other programs may have for their own ends."""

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


def trace_record(episode: Episode, tools: Iterable[Tool]) -> dict[str, Any]:
    """One line of a trace file, as data."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": episode.prompt}]
    for number, turn in enumerate(episode.turns, 1):
        arguments = turn.arguments if isinstance(turn.arguments, str) else to_json(turn.arguments)
        call = {"id": f"call_{number}", "type": "function", "function": {"name": turn.name, "arguments": arguments}}
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": turn.observation, "is_error": turn.is_error},
        ]
    if episode.answer:
        messages.append({"role": "assistant", "content": episode.answer})
    functions = [tool.as_function() for tool in tools]
    return {
        _VERSION_KEY: FORMAT_VERSION,
        "task": episode.task,
        "seed": episode.seed,
        "tools": functions,
        "messages": messages,
    }


def _trace(record: Any, place: Place) -> Trace:
    if isinstance(record, list):
        if any(isinstance(item, dict) and "messages" in item for item in record):
            raise ValueError("this is a list of chats; put each on a line of its own, with no [ ] around them")
        record = {"messages": record}
    if isinstance(record, dict):
        refuse_newer("trace format", record.get(_VERSION_KEY), FORMAT_VERSION, place)
    if not isinstance(record, dict) or not record.get("messages"):
        raise ValueError('expected an OpenAI chat on each line: {"messages": [...]}')
    messages = _mappings(record["messages"], "messages")
    last, task = messages[-1], record.get("task")
    return Trace(
        place=place,
        prompt="\n\n".join(_text(message.get("content")) for message in messages if message.get("role") == "user"),
        tools=tuple(map(_tool, _mappings(record["tools"], "tools"))) if record.get("tools") else None,
        exchanges=_exchanges(messages),
        answer=_text(last.get("content")) if last.get("role") == "assistant" and not last.get("tool_calls") else "",
        task=str(task) if isinstance(task, str | int) else None,
        seed=_value(_SEED, record.get("seed"), "seed must be a whole number"),
        perturbations=_value(_NAMES, record.get("perturbations"), "perturbations must be a list of names"),
    )


def _exchanges(messages: list[dict[str, Any]]) -> tuple[Exchange, ...]:
    calls: list[Call] = []
    waiting: dict[int, Any] = {}
    replies: dict[int, Exchange] = {}
    for number, message in enumerate(messages, 1):
        role = message.get("role")
        if role == "assistant":
            if waiting:
                raise ValueError(f"the call to {calls[min(waiting)].name!r} has no reply before message {number}")
            for entry in _mappings(message.get("tool_calls") or [], "tool_calls"):
                function = _function(entry)
                waiting[len(calls)] = entry.get("id")
                calls.append(Call.parse(function["name"], function.get("arguments")))
        elif role == "tool":
            # Without ids, replies come in the order of the calls.
            reply_to = message.get("tool_call_id")
            index = next(
                (i for i, call_id in waiting.items() if None in (call_id, reply_to) or call_id == reply_to), None
            )
            if index is None:
                raise ValueError(f"message {number} answers no call; check its tool_call_id")
            del waiting[index]
            mark = _value(_MARK, message.get("is_error", message.get("isError")), "is_error must be true or false")
            replies[index] = Exchange(calls[index], _text(message.get("content")), mark)
        elif role not in ("system", "developer", "user"):
            raise ValueError(f"message {number} has the role {role!r}; expected system, user, assistant or tool")
    return tuple(replies[index] for index in sorted(replies))


def _tool(entry: dict[str, Any]) -> Tool:
    function = _function(entry)
    parameters = function.get("parameters") or {"type": "object", "properties": {}}
    return Tool(function["name"], function.get("description") or "", parameters)


def _function(entry: dict[str, Any]) -> dict[str, Any]:
    function = entry.get("function", entry)
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ValueError(f"expected a function with a name, not {to_json(entry)[:80]}")
    return function


def _value(kind: TypeAdapter[T], value: Any, rule: str) -> T | None:
    """Also as an export from a table or a database leaves it: 3.0 or "3", and 1 or "true"."""
    try:
        return None if value is None else kind.validate_python(value)
    except ValidationError:
        raise ValueError(f"{rule}, not {to_json(value)[:80]}") from None


def _mappings(value: Any, key: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(f"{key} must be a list of objects")
    return value


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and content and all(isinstance(part, dict) and "type" in part for part in content):
        if any(part["type"] in ("tool_use", "tool_result") for part in content):
            raise ValueError("this is Anthropic's message format; traces are OpenAI chats, with tool_calls")
        if texts := [part["text"] for part in content if isinstance(part.get("text"), str)]:
            return "\n".join(texts)
    return to_json(content)
