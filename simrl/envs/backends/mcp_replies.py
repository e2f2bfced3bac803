"""An MCP tool result as an observation."""

from typing import assert_never

from mcp import types

from simrl.core.calls import Observation, json_or_text, to_json


def observe(result: types.CallToolResult) -> Observation:
    text = "\n".join(map(_as_text, result.content))
    structured = result.structured_content
    if structured is not None and not result.content:
        text = to_json(structured)
    if structured is None or structured == json_or_text(text):
        return Observation(text, bool(result.is_error))
    return Observation(
        text, bool(result.is_error), structured if isinstance(structured, dict) else {"result": structured}
    )


def _as_text(block: types.ContentBlock) -> str:
    """The policy reads text only, so other content is named and not shown."""
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return f"[{block.type}: {block.mime_type}, {_size(block.data)} bytes]"
        case types.ResourceLink():
            return f"[link: {block.uri}]"
        case types.EmbeddedResource():
            resource = block.resource
            if isinstance(resource, types.TextResourceContents):
                return resource.text
            return f"[resource: {resource.uri}, {_size(resource.blob)} bytes]"
    assert_never(block)


def _size(base64: str) -> int:
    return len(base64.rstrip("=")) * 3 // 4
