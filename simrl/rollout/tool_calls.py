"""Reading what a policy wrote: its thoughts, its calls in Hermes JSON or Qwen3 XML, and its answer."""

import re
from collections.abc import Sequence
from typing import Any

from simrl.core.calls import STRICT_JSON, Call, Tool, json_or_text, to_json
from simrl.rollout.episode import Action

OPEN, CLOSE = "<tool_call>", "</tool_call>"

_CALL_START = re.compile(rf"{OPEN}\s*")
_CALL_END = re.compile(rf"\s*({CLOSE}|\Z)")
_FUNCTION = re.compile(r"<function=([^>\n]+)>")
_FUNCTION_END = re.compile(r"\s*</function>")
# A value ends only where another parameter or the end of the function follows, so it may hold any tag.
_PARAMETER = re.compile(r"\s*<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|</function>))", re.DOTALL)
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


def parse_action(text: str, tools: Sequence[Tool], *, thinking: bool = False) -> Action:
    """`thinking` says that the prompt already opened a <think> block."""
    if thinking or "<think>" in text.partition(OPEN)[0]:
        text = text.partition("</think>")[2]
    calls, end = [], 0
    while opening := _CALL_START.search(text, end):
        start = opening.end()
        try:
            call, end = _xml_call(text, start, tools) if _FUNCTION.match(text, start) else _json_call(text, start)
            if not _CALL_END.match(text, end):
                raise ValueError("text after the call")
            to_json([call.name, call.arguments]).encode()  # JSON can spell half a character, which nothing can store.
        except (ValueError, RecursionError):
            raw = text[start:].partition(CLOSE)[0]
            call, end = Call("", raw.strip()), start + len(raw)
        calls.append(call)
    return Action(tuple(calls)) if calls else Action(answer=text.strip())


def format_call(call: Call) -> str:
    return f"{OPEN}\n{to_json({'name': call.name, 'arguments': call.arguments})}\n{CLOSE}"


def _json_call(text: str, start: int) -> tuple[Call, int]:
    value, end = STRICT_JSON.raw_decode(text, start)
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise ValueError("no name")
    return Call.parse(value["name"], value.get("arguments", value.get("parameters"))), end


def _xml_call(text: str, start: int, tools: Sequence[Tool]) -> tuple[Call, int]:
    function = _FUNCTION.match(text, start)
    assert function is not None
    name, position, arguments = function[1].strip(), function.end(), {}
    schemas: dict[str, Any] = next((tool.parameters.get("properties", {}) for tool in tools if tool.name == name), {})
    while parameter := _PARAMETER.match(text, position):
        arguments[parameter[1]] = _typed(parameter[2], schemas.get(parameter[1]))
        position = parameter.end()
    if not (end := _FUNCTION_END.match(text, position)):
        raise ValueError("unclosed function")
    return Call(name, arguments), end.end()


def _typed(text: str, schema: Any) -> Any:
    """XML has no types, so the schema says whether `007` is text."""
    value = _PYTHON_WORDS.get(text.strip(), json_or_text(text))
    types = _types(schema)
    return text if "string" in types and not (value is None and "null" in types) else value


def _types(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    declared = schema.get("type", [])
    branches = [*schema.get("anyOf", []), *schema.get("oneOf", [])]
    return set([declared] if isinstance(declared, str) else declared).union(*map(_types, branches))
