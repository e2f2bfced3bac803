"""Tools, calls and observations."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

MAX_DEPTH = 64


@dataclass(frozen=True)
class Tool:
    """A tool as the policy sees it."""

    name: str
    description: str
    parameters: dict[str, Any]
    output_schema: dict[str, Any] | None = None

    def signature(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}

    def as_function(self) -> dict[str, Any]:
        """The shape that chat templates and the OpenAI API take."""
        return {"type": "function", "function": self.signature()}


@dataclass(frozen=True)
class Call:
    """What a policy asked for. Nothing about it is known to be valid: `arguments` may be any JSON."""

    name: str
    arguments: Any = field(default_factory=dict)

    @classmethod
    def parse(cls, name: str, arguments: Any) -> "Call":
        """Accept arguments as an object or, as the OpenAI API sends them, as the text of one."""
        if isinstance(arguments, str):
            parsed = json_or_text(arguments.strip() or "{}")
            arguments = arguments if is_too_deep(parsed) else parsed
        return cls(name, {} if arguments is None else arguments)


@dataclass(frozen=True)
class Observation:
    text: str
    is_error: bool = False
    structured: dict[str, Any] | None = None
    """MCP's `structuredContent`, where a tool has an output schema and it is not just `text` parsed."""


_ENCODER = json.JSONEncoder(ensure_ascii=False)


def to_json(value: Any) -> str:
    return _ENCODER.encode(value)


def text_or_json(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


STRICT_JSON = json.JSONDecoder(parse_constant=_refuse_constant)


def is_too_deep(value: Any) -> bool:
    """Whether data is nested past MAX_DEPTH. Any code that walks data recursively relies on that bound."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nests = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        if not (level := [child for nest in nests for child in nest]):
            return False
    return True


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """JSON data with each of its strings changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [each_text(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): each_text(item, change) for key, item in value.items()}
    return value


def json_or_text(text: str) -> Any:
    try:
        return STRICT_JSON.decode(text)
    except (ValueError, RecursionError):
        return text
