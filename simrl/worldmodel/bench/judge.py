"""The five-dimension judge: a model compares a predicted observation with the true one."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from simrl.core.calls import to_json
from simrl.models.chat import ChatModel, Message
from simrl.models.replies import ATTEMPTS, ask, inert_tokens
from simrl.scenario.schema import Domain
from simrl.scenario.wire import OBSERVATION, fenced, observation_message
from simrl.worldmodel.bench.judge_prompts import CLOSING, OWN_PROMPTS

DIMENSIONS = ("format", "factuality", "consistency", "realism", "quality")
LOWEST, HIGHEST = 1, 5

_TAG = re.compile(r"(final)_(evaluation)", re.IGNORECASE)
_BLOCK = re.compile(r"<final_evaluation>[^{<]*(?=\{)", re.IGNORECASE)


@dataclass(frozen=True)
class Case:
    domain: Domain
    history: Sequence[tuple[str, str]]
    """The earlier user and assistant messages, in the wire format."""
    turn: str
    """The user message to be answered."""
    prediction: str
    """The observation alone. A model whose thoughts reach the judge learns to praise itself in them."""
    truth: str
    """With or without the observation marker."""


@dataclass(frozen=True)
class Evaluation:
    scores: Mapping[str, int]
    """From 1 to 5, for each of DIMENSIONS."""
    strengths: tuple[str, ...] = ()
    weaknesses: tuple[str, ...] = ()
    reply: str = ""
    """All that the judge said, less its thoughts."""

    @property
    def total(self) -> int:
        return sum(self.scores.values())


async def judge(
    model: ChatModel,
    case: Case,
    *,
    key: str,
    prompts: Mapping[Domain, str] = OWN_PROMPTS,
    tries: int = ATTEMPTS,
    meter: Counter[str] | None = None,
) -> Evaluation:
    """Raises `UnusableAnswer` if no reply holds a verdict, and any other `EnvironmentFailure` if none came."""
    messages: list[Message] = [
        {"role": "system", "content": prompts[case.domain]},
        {"role": "user", "content": f"{_evidence(case)}\n\n{CLOSING}"},
    ]
    meter = Counter() if meter is None else meter
    return await ask(model, messages, read_evaluation, key=key, meter=meter, role="the judge", tries=tries)


def read_evaluation(reply: str) -> Evaluation:
    """The last verdict in a reply. ValueError if there is none, or it is not five scores on the scale."""
    blocks = list(_BLOCK.finditer(reply))
    if not blocks:
        raise ValueError(f"{reply[-100:]!r} has no <final_evaluation> block")
    try:
        verdict = json.JSONDecoder(strict=False).raw_decode(reply, blocks[-1].end())[0]
    except (ValueError, RecursionError):
        raise ValueError("its <final_evaluation> block is not JSON") from None
    given = verdict.get("scores")
    given = {name.lower(): value for name, value in given.items()} if isinstance(given, dict) else {}
    scores = {dimension: _score(dimension, given.get(dimension)) for dimension in DIMENSIONS}
    return Evaluation(scores, _remarks(verdict.get("strengths")), _remarks(verdict.get("weaknesses")), reply)


def _evidence(case: Case) -> str:
    earlier = [f"{inert_tokens(action)}\n{observation_message(_bare(reply))}" for action, reply in case.history]
    parts = [
        *(["# Earlier turns", *earlier] if earlier else []),
        "# The turn to grade",
        inert_tokens(case.turn),
        f"**Predicted Observation:**\n{fenced(case.prediction)}",
        f"**True Observation:**\n{fenced(_bare(case.truth))}",
    ]
    # A visible change, so that not even a judge that quotes the evidence can pass on a verdict from it.
    return _TAG.sub(r"\1-\2", "\n\n".join(parts))


def _bare(message: str) -> str:
    """Trimmed as a prediction is, so that a perfect one reads the same."""
    return re.sub(rf"\A(\s*{re.escape(OBSERVATION)} *)?(\s*\n)?", "", message).rstrip()


def _score(dimension: str, value: Any) -> int:
    """Judges also write 4.0, "4" and "4/5". A score off the scale is refused: clipped, 60 of 100 would be perfect."""
    with suppress(ValueError):
        if LOWEST <= (number := float(str(value).removesuffix(f"/{HIGHEST}"))) <= HIGHEST:
            return round(number)
    raise ValueError(f"its score for {dimension} is {to_json(value)[:40]}, and not from {LOWEST} to {HIGHEST}")


def _remarks(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value if isinstance(value, list) else [value] if value else []))
