"""Logs of a model's API: a request and its response on each line, every request repeating the conversation so far."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from simrl.core.calls import to_json
from simrl.core.chats import Asked, Event, Replied, Said, first, mappings, parsed, seconds
from simrl.core.errors import Place

Events = list[tuple[int, Event]]
"""Each with the number of its message."""

_REQUEST_KEYS = ("request", "request_body", "requestBody", "kwargs", "body", "input")
_RESPONSE_KEYS = ("response", "response_body", "responseBody", "output")
_BODY_KEYS = ("body", "json", "inputBodyJson", "outputBodyJson")
_TIME_KEYS = ("timestamp", "time", "ts", "start_time", "startTime", "created_at", "created")
_RUN_BY_THE_PROVIDER = re.compile(r"server_tool_\w+|\w+_tool_result|(?!(function|tool)_call$)\w+_call(_output)?")
_COUNTED_ID = re.compile(r".{0,15}|.*[\W_]\d{1,4}", re.DOTALL)
"""One such as `call_1` or `functions.search:0` comes again in other conversations."""


@dataclass(frozen=True)
class Chat:
    """A record, read. In a log, it is a conversation as far as one request knew it."""

    place: Place
    events: Events
    record: dict[str, Any]
    is_request: bool = False


def as_chat(record: Any, provided: Counter[str]) -> dict[str, Any] | None:
    """A request and its response as one chat, or None if the record is no such pair.

    The calls that the provider ran itself, such as its web search, are left out and counted in `provided`.
    """
    if not isinstance(record, dict):
        return None
    wrapped = (_body(record.get(key)) for key in _REQUEST_KEYS)
    request = next((each for each in wrapped if isinstance(each, dict) and first(each, "messages", "input")), record)
    response = record if "choices" in record else _body(first(record, *_RESPONSE_KEYS))
    if request is record:
        is_of_responses = "input" in record and bool(first(record, "model", "previous_response_id"))
        if not (is_of_responses or (isinstance(response, dict) and first(record, "messages", "input"))):
            return None
        response = record if isinstance(response, list) else response
    response = response if isinstance(response, dict) else _completed(response)
    sent = first(request, "messages", "input")
    is_prompt = isinstance(sent, str) and not sent.lstrip().startswith("[{")
    messages = [{"role": "user", "content": sent}] if is_prompt else mappings(sent, "the request's messages")
    inputs = [plain for message in messages for plain in _plain(message, Counter())]
    # Only the replies at its end are new in this request, and they had come just before it was sent.
    time = seconds(first(record, *_TIME_KEYS) or first(request, *_TIME_KEYS) or first(response, *_TIME_KEYS))
    for at in reversed(range(len(inputs))):
        if first(inputs[at], "role", "type") in ("assistant", "function_call"):
            break
        inputs[at] = {"timestamp": time} | {key: value for key, value in inputs[at].items() if value is not None}
    parameters = request.get("model_parameters")
    conversation = request.get("conversation")
    return request | {
        "messages": inputs + [plain for message in _outputs(response) for plain in _plain(message, provided)],
        "tools": request.get("tools") or (parameters.get("tools") if isinstance(parameters, dict) else None),
        "id": response.get("id"),
        "conversation": conversation.get("id") if isinstance(conversation, dict) else conversation,
        "timestamp": time,
    }


def conversations(chats: Sequence[Chat]) -> list[Chat]:
    """Each conversation once, at its full length, in the order of their first lines."""
    requests = [chat for chat in chats if chat.is_request]
    if all(seconds(chat.record.get("timestamp")) for chat in requests):
        requests.sort(key=lambda chat: seconds(chat.record["timestamp"]) or 0)
    order = {id(chat.place): number for number, chat in enumerate(chats)}
    whole = [replace(chat, events=_from_its_first_call(chat.events)) for chat in _spliced(_grown(_chained(requests)))]
    return sorted([*whole, *(chat for chat in chats if not chat.is_request)], key=lambda chat: order[id(chat.place)])


def _body(value: Any) -> Any:
    value = parsed(value)
    inner = parsed(first(value, *_BODY_KEYS)) if isinstance(value, dict) else None
    return value if inner is None else inner


def _completed(stream: Any) -> dict[str, Any]:
    """A stream of the Responses API ends with the whole response. Of other streams, the next request tells."""
    lines = re.findall(r"^data: ?(.*)", stream, re.MULTILINE) if isinstance(stream, str) else stream
    for event in map(parsed, lines if isinstance(lines, list) else ()):
        match event:
            case {"type": "response.completed", "response": dict(response)}:
                return response
    return {}


def _outputs(response: dict[str, Any]) -> list[dict[str, Any]]:
    match response:
        case {"choices": [{"message": dict(message)}, *_]} | {"output": {"message": dict(message)}}:
            return [message]
        case {"output": list(items)}:
            return mappings(items, "the response's output")
    return [response] if response.get("role") else []


def _plain(message: dict[str, Any], provided: Counter[str]) -> Iterator[dict[str, Any]]:
    """With the calls that the provider made to the user's MCP servers as ordinary calls, and its own tools gone."""
    kind, content = str(message.get("type")), message.get("content")
    id = first(message, "call_id", "tool_use_id", "id")
    if kind in ("mcp_call", "mcp_tool_use", "custom_tool_call"):
        arguments = first(message, "arguments", "input")
        yield {"type": "function_call", "call_id": id, "name": message.get("name"), "arguments": arguments}
    if kind in ("mcp_call", "mcp_tool_result", "custom_tool_call_output"):
        reply, is_error = first(message, "error", "output", "content"), message.get("is_error")
        yield {"role": "tool", "call_id": id, "content": reply, "is_error": bool(message.get("error")) or is_error}
    if kind.startswith(("mcp_", "custom_tool_")) or kind in ("reasoning", "item_reference", "compaction"):
        return
    if _RUN_BY_THE_PROVIDER.fullmatch(kind) and kind != "function_call_output":
        provided[str(message.get("name") or kind)] += kind.endswith(("_use", "_call"))
        return
    apart = [block for block in content if _is_the_providers(block)] if isinstance(content, list) else []
    for block in apart:
        yield from _plain(block, provided)
    yield message | {"content": [block for block in content or () if block not in apart]} if apart else message


def _is_the_providers(block: Any) -> bool:
    kind = str(block.get("type")) if isinstance(block, dict) else ""
    return kind == "mcp_tool_use" or bool(_RUN_BY_THE_PROVIDER.fullmatch(kind))


def _chained(requests: list[Chat]) -> list[Chat]:
    """In the Responses API, a request may hold only what is new, and name what came before."""
    by_id = {str(chat.record.get("id")): at for at, chat in enumerate(requests)}
    latest: dict[str, int] = {}
    parents: dict[int, int] = {}
    for at, chat in enumerate(requests):
        name = first(chat.record, "previous_response_id", "conversation")
        if name and (parent := latest.get(str(name), by_id.get(str(name)))) is not None:
            parents[at] = parent
        latest |= {str(chat.record[key]): at for key in ("id", "conversation") if chat.record.get(key)}
    chats, continued = [], set(parents.values())
    for at in (at for at in range(len(requests)) if at not in continued):
        line = {at: requests[at]}
        while at in parents and (at := parents[at]) not in line:
            line[at] = requests[at]
        chat, *later = reversed(line.values())
        for each in later:
            new = [pair for pair in each.events if not (isinstance(pair[1], Said) and pair[1].role == "system")]
            chat = _extended(chat, each, chat.events + new)
        chats.append(chat)
    return chats


def _grown(requests: list[Chat]) -> list[Chat]:
    """A request that begins with all of another continues it. Each is continued once, as two may begin alike."""
    marks = [_marks(chat.events) for chat in requests]
    waiting: defaultdict[int, list[tuple[int, Chat]]] = defaultdict(list)
    for at in sorted(range(len(requests)), key=lambda at: len(marks[at])):
        chat, own = requests[at], marks[at]
        if found := next(((mark, end) for mark, end in reversed(own[:-1]) if waiting[mark]), None):
            _, earlier = waiting[found[0]].pop(0)
            chat = _extended(earlier, chat, earlier.events + chat.events[found[1] :])
        waiting[own[-1][0] if own else 0].append((at, chat))
    return [chat for _, chat in sorted((each for chats in waiting.values() for each in chats), key=lambda e: e[0])]


def _spliced(chats: list[Chat]) -> list[Chat]:
    """Where old messages are trimmed or rewritten, the id of a call still shows which conversation goes on.

    An id that has several replies, or follows other words of the user's, has been used twice and shows nothing.
    """
    replies = {(str(e.id), e.text) for chat in chats for _, e in chat.events if isinstance(e, Replied)}
    uses = Counter(id for id, _ in replies)
    whole: list[Chat] = []
    by_last_call: dict[tuple[str, str], tuple[int, int]] = {}
    for chat in chats:
        number = len(whole)
        known = ((key, end) for key, end in reversed(_calls(chat)) if key in by_last_call and uses[key[0]] <= 1)
        shared = next(known, None)
        if shared and _heard(chat.events[: shared[1]]) <= _heard(whole[by_last_call[shared[0]][0]].events):
            number, cut = by_last_call.pop(shared[0])
            earlier = whole[number]
            whole[number] = _extended(earlier, chat, earlier.events[:cut] + chat.events[shared[1] :])
        else:
            whole.append(chat)
        by_last_call |= {key: (number, end) for key, end in _calls(whole[number])[-1:]}
    return whole


def _heard(events: Events) -> set[str]:
    return {event.text.strip() for _, event in events if isinstance(event, Said) and event.role == "user"}


def _extended(earlier: Chat, later: Chat, events: Events) -> Chat:
    tools = later.record.get("tools") or earlier.record.get("tools")
    return replace(earlier, events=events, record=earlier.record | {"tools": tools})


def _marks(events: Events) -> list[tuple[int, int]]:
    """For each beginning of a chat, a hash of it and where it ends. The system prompt, which may vary, is not in it."""
    marks, mark = [], 0
    for end, (_, event) in enumerate(events, 1):
        match event:
            case Said(role="system") | Said(text=""):
                continue
            case Said(role="assistant"):  # A program may tidy an answer before it sends it back.
                mark = hash((mark, event.role))
            case Said():
                mark = hash((mark, event.text.strip()))
            case Asked():
                mark = hash((mark, str(event.id), event.call.name, to_json(event.call.arguments)))
            case Replied():
                mark = hash((mark, str(event.id), event.text))
        marks.append((mark, end))
    return marks


def _calls(chat: Chat) -> list[tuple[tuple[str, str], int]]:
    """Those with an id of their own, and where each ends."""
    return [
        ((str(event.id), to_json(event.call.arguments)), end)
        for end, (_, event) in enumerate(chat.events, 1)
        if isinstance(event, Asked) and not _COUNTED_ID.fullmatch(str(event.id))
    ]


def _from_its_first_call(events: Events) -> Events:
    """A log may begin in the middle of a conversation, with replies to calls that it does not hold."""
    start = next((at for at, (_, event) in enumerate(events) if isinstance(event, Asked)), len(events))
    return [each for each in events[:start] if not isinstance(each[1], Replied)] + events[start:]
