"""A chat's messages as frameworks and data sets write them, read into one form.

What may hold a call or a reply and is not understood raises ValueError, so that no trace is silently emptied.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from simrl.core.calls import Call, is_too_deep, json_or_text, to_json

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "model", "reasoning"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "call"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "tool_response", "function_call_output"), "tool"),
}
_CALL_BLOCKS = ("tool_use", "tool-call", "tool_call", "toolCall", "function_call", "toolUse", "functionCall")
_REPLY_BLOCKS = ("tool_result", "tool-result", "toolResult", "functionResponse", "function_response")
_TEXT_BLOCKS = (None, "text", "input_text", "output_text")
_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters")
_CONTENT_KEYS = ("content", "value", "parts", "output", "result", "response", "text")
_ID_KEYS = ("tool_call_id", "call_id", "tool_use_id", "toolUseId", "toolCallId")
_NAME_KEYS = ("name", "toolName", "tool_name")
_TIME_KEYS = ("timestamp", "created_at", "time")
_ABOUT_A_CALL = {"id", "type", "role", "index", "status", "function", "extra_content", *_ID_KEYS, *_NAME_KEYS}
_MAY_HOLD_CALLS = re.compile(r"tool|function|call|invocation", re.IGNORECASE)
_OTHER_NOTATIONS = re.compile(
    r"<function[=_]|<functioncall>|<invoke |\[TOOL_CALLS\]|<\|python_tag\|>|^Action Input:", re.M
)


@dataclass(frozen=True)
class Said:
    role: str
    """`system`, `user` or `assistant`."""
    text: str


@dataclass(frozen=True)
class Asked:
    call: Call
    id: Any = None


@dataclass(frozen=True)
class Replied:
    text: str
    id: Any = None
    name: Any = None
    is_error: Any = None
    time: float | None = None


Event = Said | Asked | Replied


def events_of(message: dict[str, Any]) -> list[Event]:
    """An assistant's message always begins with what it said, even if that is nothing."""
    message = _flattened(message)
    written = first(message, "role", "from", "type")
    role, content = _ROLES.get(str(written).lower()), first(message, *_CONTENT_KEYS)
    if role is None:
        raise ValueError(f"has the role {written!r}; expected system, user, assistant or tool")
    if role == "call":
        calls = mappings(content, "its calls") if content and not first(message, *_NAME_KEYS) else [message]
        return list(map(_asked, calls))
    blocks = [_block(block) for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    replies = [_replied(fields, message) for kind, fields in blocks if kind in _REPLY_BLOCKS]
    if role == "tool":
        return list(replies or [_replied(message, message)])
    for kind in (kind for kind, _ in blocks if kind not in _CALL_BLOCKS + _REPLY_BLOCKS):
        if _MAY_HOLD_CALLS.search(str(kind)):
            raise ValueError(f"has a block of the type {kind!r}, which cannot be read; export it as an OpenAI chat")
    # LangChain and others give the same calls twice, as blocks and as a list.
    calls = _listed_calls(message) or [fields for kind, fields in blocks if kind in _CALL_BLOCKS]
    if calls and role != "assistant":
        raise ValueError(f"has calls, though its role is {written!r}")
    said = "\n".join(_texts(content)) if blocks else text_of(content)
    return [*replies, *([Said(role, said)] if said or not replies else []), *map(_asked, calls)]


def with_calls_in_text(event: Event) -> Iterator[Event]:
    """For a chat that has no other calls: Hermes' and Qwen's tags, which many data sets keep in the text."""
    if isinstance(event, Asked) or (isinstance(event, Said) and event.role == "system"):
        yield event
    elif isinstance(event, Replied) or event.role == "user":
        replies = _tagged("tool_response", event.text) if event.text.lstrip().startswith("<tool_response>") else []
        yield from map(_tagged_reply, replies) if replies else [event]
    else:
        text = event.text.rpartition("</think>")[2]
        calls = [json_or_text(call) for call in _tagged("tool_call", text)]
        if text.count("<tool_call>") > sum(isinstance(call, dict) for call in calls) or _OTHER_NOTATIONS.search(text):
            raise ValueError("has a call in a model's own notation; export it with `tool_calls`")
        yield event
        yield from map(_asked, calls)


def mappings(value: Any, what: str) -> list[dict[str, Any]]:
    """A list of objects, or one alone. Tables keep either, or each item, as JSON text."""
    value = parsed(value)
    items = [parsed(item) for item in (value if isinstance(value, list) else [value])]
    if not all(isinstance(item, dict) for item in items):
        raise ValueError(f"{what} must be a list of objects")
    return items


def parsed(value: Any) -> Any:
    inner = json_or_text(value) if isinstance(value, str) else value
    return value if inner is not value and is_too_deep(inner) else inner


def first(fields: Mapping[str, Any], *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def seconds(stamp: Any) -> float | None:
    """A time in ISO 8601, or since 1970 in any unit from seconds to nanoseconds. None if it is neither."""
    number = parsed(stamp)
    if isinstance(number, int | float) and 0 <= number < 10**20:
        return next(number / unit for unit in (1, 10**3, 10**6, 10**9) if number / unit <= 10**11)
    with suppress(TypeError, ValueError, OverflowError):
        return datetime.fromisoformat(stamp).timestamp()
    return None


def text_of(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    is_blocks = isinstance(content, list) and all(map(_is_block, content))
    return "\n".join(_texts(content)) if is_blocks and _texts(content) else to_json(content)


def _flattened(message: dict[str, Any]) -> dict[str, Any]:
    """LangChain keeps a message's fields one level down, and a table's export fills absent ones with null."""
    match message:
        case {"lc": _, "id": [*_, str(name)], "kwargs": dict(fields)}:
            message = {"type": re.sub(r"Message(Chunk)?$", "", name)} | fields
        case {"type": kind, "data": dict(fields)}:
            message = {"type": kind} | fields
    further = message.get("additional_kwargs")
    calls = {key: further.get(key) for key in ("tool_calls", "function_call")} if isinstance(further, dict) else {}
    return calls | {key: value for key, value in message.items() if value is not None and (value or key not in calls)}


def _listed_calls(message: dict[str, Any]) -> list[dict[str, Any]]:
    keys = ("tool_calls", "toolCalls", "function_call", "invalid_tool_calls")
    calls = [call for key in keys if message.get(key) and parsed(message[key]) for call in mappings(message[key], key)]
    for key, value in () if calls else message.items():
        if key not in ("tools", "functions") and _MAY_HOLD_CALLS.search(key) and _holds_objects(parsed(value)):
            raise ValueError(f"seems to have its calls under {key!r}; put them under `tool_calls`")
    return calls


def _holds_objects(value: Any) -> bool:
    return any(item and isinstance(item, dict) for item in (value if isinstance(value, list) else [value]))


def _block(block: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Its type and its fields. Gemini and Bedrock give the type as the key that holds the fields."""
    key = next((key for key, value in block.items() if _MAY_HOLD_CALLS.search(key) and isinstance(value, dict)), None)
    if not block.get("type") and block.get("name"):
        return "tool_call", block
    return (key, block[key]) if key and not block.get("type") else (block.get("type"), block)


def _is_block(value: Any) -> bool:
    """As opposed to a record of the tool's own, which may well have a `type` and a `text`."""
    if not isinstance(value, dict):
        return False
    if value.get("type") is None:
        return [key for key in value if value[key] is not None] in (["text"], ["json"])
    return value["type"] in (*_TEXT_BLOCKS, "image", "image_url", "audio", "resource", "resource_link")


def _texts(blocks: list[Any]) -> list[str]:
    """Without thoughts and images."""
    texts = []
    for block in blocks:
        match block:
            case str(text):
                texts.append(text)
            case {"text": str(text)} if block.get("type") in _TEXT_BLOCKS and not block.get("thought"):
                texts.append(text)
            case {"resource": {"text": str(text)}}:
                texts.append(text)
            case {"json": value} if value is not None:
                texts.append(to_json(value))
    return texts


def _asked(entry: dict[str, Any]) -> Asked:
    inner = parsed(entry.get("function"))
    fields = (
        entry | {key: value for key, value in inner.items() if value is not None} if isinstance(inner, dict) else entry
    )
    if not isinstance(name := first(fields, *_NAME_KEYS, "function"), str):
        raise ValueError(f"has a call with no name: {to_json(entry)[:80]}")
    given = [fields[key] for key in _ARGUMENT_KEYS if fields.get(key) is not None]
    for key in () if given else fields.keys() - _ABOUT_A_CALL:
        if fields[key]:
            raise ValueError(f"may have the arguments of {name!r} under {key!r}; put them under `arguments`")
    arguments = next(filter(None, given), given[0] if given else None)
    return Asked(Call.parse(name, arguments), first(entry, *_ID_KEYS, "id") or None)


def _replied(fields: dict[str, Any], message: dict[str, Any]) -> Replied:
    content, mark = first(fields, *_CONTENT_KEYS), first(fields, "is_error", "isError")
    for key in fields.keys() - _ABOUT_A_CALL - {"from", "is_error", "isError", *_TIME_KEYS} if content is None else ():
        if fields[key]:
            raise ValueError(f"may have its reply under {key!r}; put it under `content`")
    match fields.get("output"):
        case {"type": str(kind), "value": content}:  # Vercel's AI SDK.
            mark = kind.startswith("error")
    if mark is None and fields.get("status") == "error":
        mark = True
    time = seconds(first(fields, *_TIME_KEYS) or first(message, *_TIME_KEYS))
    return Replied(text_of(content), first(fields, *_ID_KEYS) or None, first(fields, *_NAME_KEYS), mark, time)


def _tagged(tag: str, text: str) -> list[str]:
    pieces = (piece.partition(f"</{tag}>") for piece in text.split(f"<{tag}>")[1:])
    return [inside.strip() for inside, closed, _ in pieces if closed]


def _tagged_reply(text: str) -> Replied:
    fields = parsed(text)
    is_labelled = isinstance(fields, dict) and fields.keys() - {"tool_call_id"} == {"name", "content"}
    return Replied(text_of(fields["content"]), name=fields["name"]) if is_labelled else Replied(text)
