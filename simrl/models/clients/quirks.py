"""What one server will not take, learned from its refusals."""

import re
from typing import Any

from simrl.models.chat import Message

# What a request can do without, by the words in which servers turn it down.
_OPTIONAL = {
    "seed": r"\bseed\b",
    "response_format": r"response_format|json_schema",
    "max_tokens": "max_completion_tokens",
}
_NOT_TAKEN = re.compile(
    r"unsupported|not (supported|permitted|allowed)|unknown|unrecogni[sz]ed|unexpected|extra_forbidden"
    r"|(extra|additional) (input|field|propert)|(is|was) included",
    re.IGNORECASE,
)
_ESSENTIAL = {"role", "content", "tool_calls", "id", "type", "function"}


class Quirks:
    def __init__(self) -> None:
        self._request_fields: set[str] = set()
        self._message_fields: set[str] = set()
        self._null_content = False

    def applied(self, request: dict[str, Any]) -> dict[str, Any]:
        body = {field: value for field, value in request.items() if field not in self._request_fields}
        if "max_tokens" in self._request_fields and "max_tokens" in request:
            body["max_completion_tokens"] = request["max_tokens"]
        if self._message_fields or self._null_content:
            body["messages"] = list(map(self._as_taken, request["messages"]))
        return body

    def learn(self, reason: str, body: dict[str, Any]) -> bool:
        """Whether the reason names something in `body` that can be left out from now on."""
        for field, words in _OPTIONAL.items():
            if field in body and re.search(words, reason):
                self._request_fields.add(field)
                return True
        # A reply goes back as it came, and some servers refuse a field that they sent themselves.
        replies = [message for message in body["messages"] if message["role"] == "assistant"]
        holders = [*replies, *(call for reply in replies for call in reply.get("tool_calls") or ())]
        named = set(re.findall(r"\w+", reason))
        spare = {field for holder in holders for field in holder} - _ESSENTIAL
        if spare & named and _NOT_TAKEN.search(reason):
            self._message_fields |= spare & named
            return True
        if "content" in named and any(reply.get("content") is None for reply in replies):
            self._null_content = True
            return True
        return False

    def _as_taken(self, message: Message) -> Message:
        if message["role"] != "assistant":
            return message
        taken = self._without_refused(message)
        if calls := taken.get("tool_calls"):
            taken["tool_calls"] = list(map(self._without_refused, calls))
        return taken | {"content": ""} if self._null_content and taken.get("content") is None else taken

    def _without_refused(self, fields: Message) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name not in self._message_fields}
