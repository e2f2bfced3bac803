"""Calls in Hermes's notation, which the tiny policy writes, and which a model with none of its own is taught."""

from collections.abc import Sequence

from simrl.core.calls import Call, Tool, to_json
from simrl.rollout.episode import Action
from simrl.rollout.notation.known import PLAIN, THINK


def format_call(call: Call) -> str:
    return f"<tool_call>\n{to_json({'name': call.name, 'arguments': call.arguments})}\n</tool_call>"


def parse_action(text: str, tools: Sequence[Tool], *, thinking: bool = False) -> Action:
    """As the tiny policy's turns are read. `thinking` says that the prompt already opened a <think> block."""
    reading = PLAIN.read(text, tools, THINK if thinking else None)
    return Action(reading.calls, reading.answer)
