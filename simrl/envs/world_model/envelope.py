"""MCP's wrapping around a reply. Qwen-AgentWorld's own prompt teaches it, and a real client takes it off."""

import json
import re
from contextlib import suppress
from typing import Any

from simrl.core.calls import Observation, is_too_deep, text_or_json

_STATUS_LINE = re.compile(r"\W{0,4}status\W{1,6}(success|ok|error)[^\w\n]*\n", re.IGNORECASE)
_BESIDE = {"type", "status", "isError", "is_error", "annotations", "meta", "_meta", "structuredContent"}
_DECODER = json.JSONDecoder(strict=False)  # Models leave line breaks unescaped inside the text.


def unwrapped(text: str) -> Observation | None:
    """What the envelope holds, and whether it is marked as an error. None if the text is no envelope."""
    status = _STATUS_LINE.match(text)
    rest = text[status.end() :].strip() if status else text
    failed = bool(status and status[1].lower() == "error")
    with suppress(ValueError, RecursionError):
        if not is_too_deep(value := _DECODER.decode(rest)) and (inner := _content(value)):
            return Observation(inner.text, inner.is_error or failed)
    return Observation(rest, failed) if status and rest.startswith(("{", "[")) else None


def _content(value: Any) -> Observation | None:
    if isinstance(value, list):
        blocks = [block for item in value if (block := _content(item))]
        if not blocks or len(blocks) < len(value):
            return None
        return Observation("\n".join(block.text for block in blocks), any(block.is_error for block in blocks))
    if not isinstance(value, dict):
        return None
    # A record with further fields, such as a chat message of the type "text", is the tool's own.
    keys, inner = value.keys() - _BESIDE - ({"jsonrpc", "id"} if "jsonrpc" in value else set()), None
    if keys == {"text"} and value.get("type") == "text":
        inner = Observation(text_or_json(value["text"]))
    elif keys in ({"content"}, {"result"}):
        inner = _content(value[keys.pop()])
    failed = bool(value.get("isError") or value.get("is_error")) or str(value.get("status")).lower() == "error"
    return inner and Observation(inner.text, inner.is_error or failed)
