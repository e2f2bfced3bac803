"""OpenTelemetry's GenAI spans and events, as the requests and responses that they describe.

The files are OTLP JSON, or what the Python SDK's console exporters print. The conventions have changed twice, and all
three forms are in use: `gen_ai.input.messages`, an event for each message, and `gen_ai.prompt.0.role`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from simrl.core.calls import to_json
from simrl.core.chats import first, mappings, parsed, seconds
from simrl.core.errors import Place, Problem

NO_CONTENT = (
    "its spans hold no messages and no tool's arguments; record them with the instrumentation's "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT set, and export its logs too"
)

_BATCHES = re.compile(r"resource_?(spans|logs)|batches", re.IGNORECASE)
_NESTS = re.compile(r"(resource|scope)_?(spans|logs)|batches|spans|log_?records", re.IGNORECASE)
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_ARGUMENTS = ("gen_ai.tool.call.arguments", "tool_arguments")
_RESULT = ("gen_ai.tool.call.result", "tool_response")


@dataclass
class _Span:
    """With the events and log records that belong to it."""

    place: Place
    time: float | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    inputs: list[dict[str, Any]] = field(default_factory=list)
    outputs: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None

    def get(self, *names: str) -> Any:
        return first(self.attributes, *names)


class Telemetry:
    """Collects records, since a span and its events may be far apart in a file."""

    def __init__(self) -> None:
        self._traces: defaultdict[str, dict[str, _Span]] = defaultdict(dict)
        self.problems: list[Problem] = []
        """One bad span does not cost the others of its batch."""

    @staticmethod
    def takes(record: Any) -> bool:
        if not isinstance(record, dict) or "messages" in record:
            return False
        return any(map(_BATCHES.fullmatch, record)) or ("attributes" in record and "request" not in record)

    def add(self, record: dict[str, Any], place: Place) -> None:
        for item in _items(record):
            ids = item["context"] if isinstance(item.get("context"), dict) else item
            spans = self._traces[str(first(ids, "traceId", "trace_id"))]
            span = spans.setdefault(str(first(ids, "spanId", "span_id") or len(spans)), _Span(place))
            start = seconds(first(item, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime"))
            logged = first(item, "timeUnixNano", "timestamp", "observedTimeUnixNano", "observed_timestamp")
            span.time = start or span.time or seconds(logged)
            status = item["status"] if isinstance(item.get("status"), dict) else {}
            if first(status, "code", "status_code") in (2, "2", "ERROR", "STATUS_CODE_ERROR"):
                span.error = str(first(status, "message", "description") or "")
            for event in (item, *mappings(item.get("events") or [], "events")):
                try:
                    _take(span, event)
                except ValueError as error:
                    self.problems.append(Problem(str(error), place))

    def requests(self) -> Iterator[tuple[Place, dict[str, Any]]]:
        """Each as `{"request", "response", "timestamp"}`."""
        for spans in self._traces.values():
            ordered = sorted(spans.values(), key=lambda span: span.time or 0)
            ran = [span for span in ordered if span.get("gen_ai.tool.name")]
            by_id = {str(span.get("gen_ai.tool.call.id")): span for span in ran}
            told = [(span, request) for span in ordered if (request := _request(span, by_id))]
            # An agent's own span repeats the first and the last words of the model's spans inside it.
            told = [each for each in told if each[0].get("gen_ai.operation.name") != "invoke_agent"] or told
            ran = [span for span in ran if span.get(*_ARGUMENTS) is not None]
            if ran and len(told) < 2 and not any(_has_a_reply(request) for _, request in told):
                request = told[0][1] if told else {"messages": []}
                calls = [message for span in ran for message in _call_and_reply(span)]
                yield ran[0].place, {"request": request | {"messages": request["messages"] + calls}}
                continue
            for span, request in told:
                outputs = _messages(span, "gen_ai.output.messages", "gen_ai.completion", span.outputs, by_id)
                yield span.place, {"request": request, "response": {"output": outputs}, "timestamp": span.time}


def _items(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The spans and log records, however deep OTLP nests them."""
    if nests := [key for key in record if _NESTS.fullmatch(key)]:
        for inner in (inner for key in nests for inner in mappings(record[key] or [], key)):
            yield from _items(inner)
    else:
        yield record


def _take(span: _Span, event: dict[str, Any]) -> None:
    attributes, body = _attributes(event.get("attributes") or {}), parsed(_plain(event.get("body")))
    name = str(first(event, "eventName", "event_name") or attributes.get("event.name") or event.get("name"))
    # On a span's own event, the body is among the attributes.
    body = body or parsed(attributes.get("gen_ai.event.content")) or attributes
    fields = {key: value for key, value in body.items() if "." not in key} if isinstance(body, dict) else {}
    if role := _MESSAGE_EVENT.fullmatch(name):
        if first(fields, "content", "tool_calls") is not None:
            span.inputs.append({"role": role[1], "tool_call_id": fields.get("id")} | fields)
    elif name == "gen_ai.choice":
        if isinstance(message := parsed(fields.get("message")), dict) and not fields.get("index"):
            span.outputs.append({"role": "assistant"} | message)
    else:
        span.attributes |= attributes | (body if isinstance(body, dict) else {})
    for key in ("gen_ai.input.messages", "gen_ai.output.messages"):
        if key in attributes and not isinstance(parsed(attributes[key]), list):
            span.attributes.pop(key, None)
            raise ValueError(f"{key} is no list, and may be cut short; raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT")


def _attributes(listed: Any) -> dict[str, Any]:
    if isinstance(listed, dict):
        return listed
    return {str(pair.get("key")): _plain(pair.get("value")) for pair in mappings(listed, "attributes")}


def _plain(value: Any) -> Any:
    """OTLP wraps each value in its type, and writes whole numbers as text."""
    if not isinstance(value, dict) or len(value) > 1:
        return value
    kind, inner = next(iter(value.items()), ("stringValue", None))
    match kind.lower().replace("_", ""), inner:
        case "kvlistvalue", dict():
            return _attributes(inner.get("values") or [])
        case "arrayvalue", dict():
            return [_plain(item) for item in mappings(inner.get("values") or [], "values")]
        case "intvalue" | "doublevalue", _:
            return parsed(inner)
        case "stringvalue" | "boolvalue" | "bytesvalue", _:
            return inner
    return value


def _request(span: _Span, tool_spans: dict[str, _Span]) -> dict[str, Any] | None:
    if not (messages := _messages(span, "gen_ai.input.messages", "gen_ai.prompt", span.inputs, tool_spans)):
        return None
    system = parsed(span.get("gen_ai.system_instructions"))
    return {
        "messages": messages,
        "system": _blocks(system, {}) if isinstance(system, list) else system,
        "tools": span.get("gen_ai.tool.definitions") or _numbered(span.attributes, "llm.request.functions"),
    }


def _messages(span: _Span, key: str, old_key: str, events: list[Any], tool_spans: dict[str, _Span]) -> list[Any]:
    listed = parsed(span.get(key, old_key)) or events or _numbered(span.attributes, old_key)
    messages = []
    for message in listed if isinstance(listed, list) else [listed]:
        if isinstance(message, dict) and isinstance(message.get("parts"), list):
            message = {"role": message.get("role"), "content": _blocks(message["parts"], tool_spans)}
        elif isinstance(message, dict) and message.get("role") == "tool":
            message = message | _outcome(tool_spans.get(str(message.get("tool_call_id"))))
        messages.append(message)
    return messages


def _blocks(parts: Iterable[Any], tool_spans: dict[str, _Span]) -> list[Any]:
    blocks = []
    for part in parts:
        match part:
            case {"type": "text", "content": text}:
                part = {"type": "text", "text": text}
            case {"type": "tool_call_response"}:
                reply = {"tool_call_id": part.get("id"), "content": first(part, "response", "result")}
                part = {"type": "tool_result"} | reply | _outcome(tool_spans.get(str(part.get("id"))))
        blocks.append(part)
    return blocks


def _has_a_reply(request: dict[str, Any]) -> bool:
    return bool(re.search(r'"(role": "tool|type": "tool_result)"', to_json(request["messages"])))


def _outcome(span: _Span | None) -> dict[str, Any]:
    """What a tool's own span knows of a reply. One with no status may still have failed."""
    return {"is_error": span.error is not None or None, "timestamp": span.time} if span else {}


def _call_and_reply(span: _Span) -> list[dict[str, Any]]:
    call = {"role": "tool_call", "name": span.get("gen_ai.tool.name"), "arguments": span.get(*_ARGUMENTS)}
    result = span.get(*_RESULT)
    content = span.error or span.get("error.type") if result is None else result
    return [call, {"role": "tool", "content": content} | _outcome(span)]


def _numbered(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """The list that `PREFIX.0.role` and `PREFIX.0.tool_calls.0.name` spell out."""
    items: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for key, value in attributes.items():
        if found := re.fullmatch(rf"{re.escape(prefix)}\.(\d{{1,6}})\.(.+)", key):
            items[int(found[1])][found[2]] = value
    return [_gathered(items[number]) for number in sorted(items)]


def _gathered(fields: dict[str, Any]) -> dict[str, Any]:
    item = {key: value for key, value in fields.items() if "." not in key}
    blocks = parsed(item.get("content")) if item.get("role") != "tool" else None
    if isinstance(blocks, list) and blocks and all(isinstance(block, dict) and "type" in block for block in blocks):
        item["content"] = blocks
    return item | {"tool_calls": calls} if (calls := _numbered(fields, "tool_calls")) else item
