"""An HTTP reply as the policy reads it: one JSON object of `status`, `headers` and `body`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from simrl.core.calls import Observation, to_json
from simrl.core.text import whole_characters

_SEE_OTHER, _NOT_MODIFIED = 303, 304


@dataclass(frozen=True)
class HttpReply:
    """What a REST API answers. A twin's method may return one, to choose its status and headers."""

    status: int
    body: Any = None
    """JSON data or text. None where there is no body."""
    headers: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_error(self) -> bool:
        """Redirects are not followed, so most of them leave the request undone."""
        return not (200 <= self.status < 300 or self.status in (_SEE_OTHER, _NOT_MODIFIED))

    def observation(self, fields: Sequence[str] = ()) -> Observation:
        """With only those `fields` of a success. An error is shown whole."""
        shown: dict[str, Any] = {"status": self.status}
        if self.headers:
            shown["headers"] = {name: str(value) for name, value in self.headers.items()}
        if self.body is not None:
            shown["body"] = _trimmed(self.body, fields) if fields and not self.is_error else self.body
        return Observation(whole_characters(to_json(shown)), self.is_error)


def body_of(reply: Any) -> Any:
    """Of an observation that was read as JSON. One that is no HTTP reply is all body."""
    return reply["body"] if _has_body(reply) else reply


def with_body(reply: Any, body: Any) -> Any:
    return reply | {"body": body} if _has_body(reply) else body


def _has_body(reply: Any) -> bool:
    is_http = isinstance(reply, dict) and reply.keys() - {"headers"} == {"status", "body"}
    return is_http and isinstance(reply["status"], int)


def _trimmed(value: Any, fields: Sequence[str]) -> Any:
    """`labels.name` keeps the name of each label. Fields come in the order that they are named in."""
    if isinstance(value, list):
        return [_trimmed(item, fields) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name in fields:
        key = name if name in value else name.partition(".")[0]
        if key in value and key not in kept:
            inner = [other.removeprefix(f"{key}.") for other in fields if other.startswith(f"{key}.")]
            kept[key] = value[key] if key in fields else _trimmed(value[key], inner)
    return kept
