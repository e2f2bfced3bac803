"""What a scenario's Python returns, checked before a run stores it or learns from it."""

import json
from dataclasses import replace
from typing import Any

from simrl.core.calls import Observation, text_or_json, to_json
from simrl.core.episode import Grade, Turn
from simrl.core.errors import EnvironmentFailure
from simrl.scenario.code import Code


def as_observation(reply: Any) -> Observation:
    """From text, an `Observation`, or data to be sent as JSON. Raises `TypeError` or `ValueError`."""
    if not isinstance(reply, Observation):
        return Observation(text_or_json(reply))
    if not isinstance(reply.text, str):
        raise TypeError(f"the text of an Observation must be a str, not {type(reply.text).__name__}")
    return reply


def checked_turn(turn: Any, code: Code) -> Turn:
    if not isinstance(turn, Turn) or not isinstance(turn.observation, str):
        raise _wrong(code, "step must return a simrl.Turn whose observation is text", turn)
    try:
        to_json(vars(turn))
    except (TypeError, ValueError):
        raise _wrong(code, "a Turn must hold only JSON, since runs store it", turn) from None
    return turn


def checked_reply(reply: Any, code: Code) -> str | None:
    if not isinstance(reply, str | None):
        raise _wrong(code, "user_reply must return text or None", reply)
    return reply


def checked_grade(grade: Any, code: Code) -> Grade:
    """With Python's own numbers in place of, say, NumPy's."""
    if not isinstance(grade, Grade):
        raise _wrong(code, "grade must return a simrl.Grade", grade)
    try:
        scores = {name: float(score) for name, score in grade.scores.items()}
        plain = replace(grade, reward=float(grade.reward), success=bool(grade.success), scores=scores)
        json.dumps(vars(plain), allow_nan=False)
    except (AttributeError, TypeError, ValueError):
        raise _wrong(code, "a Grade must hold only JSON, with finite numbers", grade) from None
    return plain


def _wrong(code: Code, rule: str, found: Any) -> EnvironmentFailure:
    return EnvironmentFailure(f"{code.file}: in {code.name}, {rule}; got {repr(found)[:200]}")
