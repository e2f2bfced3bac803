"""MCP's `structuredContent`, for a policy that reads only text."""

from dataclasses import replace
from typing import Any

from simrl.core.calls import STRICT_JSON, Observation, to_json

_MEDIA = ("image", "audio", "resource", "resource_link")
_SUCCESS_FLAGS = ("success", "ok")


def with_structured_data(reply: Observation) -> Observation:
    """With the fields that its text does not already give, as a last line of JSON.

    Most servers send the same data twice, the text inside an object of one key, and those replies stay as they are.
    """
    if not reply.structured:
        return reply
    values = _json_values(reply.text)
    fields = values[0] if len(values) == 1 and isinstance(values[0], dict) else {}

    def is_given(key: str, value: Any) -> bool:
        readings = [reply.text, *(values if len(values) == 1 else ()), *([fields[key]] if key in fields else ())]
        if any(value == reading and (value is True) == (reading is True) for reading in readings):
            return True
        if value is True:
            return key in _SUCCESS_FLAGS and not reply.is_error
        # A list may come as one block of content for each item, or be the blocks themselves.
        return isinstance(value, list) and bool(value) and (value == values or _are_blocks_of(reply.text, value))

    missing = {key: value for key, value in reply.structured.items() if not is_given(key, value)}
    return replace(reply, text=f"{reply.text}\n{to_json(missing)}".removeprefix("\n")) if missing else reply


def _json_values(text: str) -> list[Any]:
    """Those that the whole text is made of, or none."""
    values, position = [], len(text) - len(text.lstrip())
    while position < len(text):
        try:
            value, position = STRICT_JSON.raw_decode(text, position)
        except (ValueError, RecursionError):
            return []
        values.append(value)
        while text[position : position + 1].isspace():
            position += 1
    return values


def _are_blocks_of(text: str, items: list[Any]) -> bool:
    if all(isinstance(item, str) for item in items):
        return "\n".join(items) == text
    return all(isinstance(item, dict) and _is_block_of(text, item) for item in items)


def _is_block_of(text: str, block: dict[str, Any]) -> bool:
    if block.get("type") in _MEDIA:
        return not block.keys().isdisjoint(("data", "resource")) or str(block.get("uri")) in text
    return block.get("type") == "text" and block.keys() == {"type", "text"} and str(block["text"]) in text
