"""Calls in Hermes's notation, which the tiny policy writes, and which a model with none of its own is taught."""

from simrl.core.calls import Call, to_json


def format_call(call: Call) -> str:
    return f"<tool_call>\n{to_json({'name': call.name, 'arguments': call.arguments})}\n</tool_call>"
