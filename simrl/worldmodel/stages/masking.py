"""Which turns CPT learns from. One whose observation mostly repeats its action is usually context only."""

import re
from typing import Literal

from simrl.core.draws import uniform

Kind = Literal["retrieval", "expansion", "action", "echo", "boilerplate", "transform", "other"]

KEPT: dict[Kind, float] = {
    "retrieval": 1.0,
    "expansion": 1.0,
    "action": 1.0,
    "echo": 0.05,
    "boilerplate": 0.1,
    "transform": 0.5,
    "other": 1.0,
}


def kind_of(action: str, observation: str) -> Kind:
    """The first rule that fits. Every echo is also boilerplate, so it is tested first."""
    asked, told = _words(action), _words(observation)
    overlap = len(asked & told) / max(len(asked), 1)
    novelty = len(told - asked) / max(len(told), 1)
    growth = len(observation) / max(len(action), 1)
    rules: dict[Kind, bool] = {
        "retrieval": novelty >= 0.6 and growth > 1,
        "expansion": overlap >= 0.5 and novelty >= 0.5 and growth > 1.5,
        "action": novelty >= 0.5 and growth <= 1,
        "echo": overlap >= 0.7 and novelty < 0.3,
        "boilerplate": overlap >= 0.5 and novelty < 0.5,
        "transform": novelty < 0.5 and growth < 1,
    }
    return next((kind for kind, fits in rules.items() if fits), "other")


def carries_loss(kind: Kind, trajectory: str, turn: int) -> bool:
    """The same in every run, so that test losses compare."""
    return uniform("loss mask", trajectory, turn) < KEPT[kind]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))
