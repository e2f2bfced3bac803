"""Tools that simrl itself offers. They are never perturbed, and reach neither the backend nor a world model."""

from collections.abc import Iterable

from simrl.core.calls import Tool
from simrl.effects.base import MAX_SECONDS
from simrl.scenario.schema import Scenario

WAIT = Tool(
    "wait",
    "Let some seconds pass.",
    {
        "type": "object",
        "properties": {"seconds": {"type": "number", "minimum": 0, "maximum": MAX_SECONDS}},
        "required": ["seconds"],
    },
)
GIVE_UP = Tool(
    "give_up",
    "End the task without finishing it, when it cannot be done. Say why.",
    {"type": "object", "properties": {"reason": {"type": "string"}}, "required": ["reason"]},
)
BUILT_IN = (WAIT, GIVE_UP)
EPISODE_IS_OVER = "You gave up, and the task is over."


def builtin_tools(scenario: Scenario) -> tuple[Tool, ...]:
    """Those that every task of the scenario is offered, in every arm. The environment answers them."""
    has_clock = any(p.uses_clock for p in scenario.perturbations) or bool(scenario.real and scenario.real.max_wait_s)
    return (WAIT,) * has_clock + (GIVE_UP,) * (scenario.reward.give_up is not None)


def own_tools(offered: Iterable[Tool]) -> list[Tool]:
    """Without the built-in ones: those of the system that the scenario describes."""
    return [tool for tool in offered if tool not in BUILT_IN]
