"""Episodes as the page's script reads them."""

import gzip
import json
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from simrl.core.calls import text_or_json
from simrl.core.draws import digest
from simrl.core.episode import Episode, Message
from simrl.runs.finished import STAND_IN
from simrl.runs.outcomes import OUTCOME_LABELS, OUTCOMES

MOST_CHARACTERS = 20_000
"""Of any one text. A page of a website would otherwise make the report too large to open."""


@dataclass(frozen=True)
class Origin:
    """Who played a batch of episodes, when and where. The page has a filter for each field."""

    arm: str
    seed: str
    """As text, because JavaScript would round a large one."""
    phase: str
    step: int
    environment: str
    condition: str


@dataclass(frozen=True)
class Pack:
    origin: Origin
    episodes: Sequence[Episode]
    baseline: Origin | None = None
    """Where the same tasks were played before training, or without faults."""
    measured_on: Mapping[str, str] = field(default_factory=dict)
    """By scenario, where a run is scored. An evaluation anywhere else only repeats those tasks, to show the gap."""

    def packed(self) -> str:
        seen: Counter[tuple[str, str, int]] = Counter()
        records = []
        for episode in self.episodes:
            seen[draw := (episode.scenario, episode.task, episode.seed)] += 1
            records.append(_record(episode) | self._placed(episode, (*draw, seen[draw])))
        return packed({"origin": asdict(self.origin), "episodes": records})

    def first(self, count: int) -> "Pack":
        """From each scenario in turn, so that none is left out for coming last."""
        seen: Counter[str] = Counter()
        turns = []
        for position, episode in enumerate(self.episodes):
            seen[episode.scenario] += 1
            turns.append((seen[episode.scenario], position))
        return replace(self, episodes=[self.episodes[position] for _, position in sorted(turns)[:count]])

    def _placed(self, episode: Episode, attempt: tuple[str, str, int, int]) -> dict[str, Any]:
        """An id says what the episode is, so that a link to it holds in a later report on the same runs."""
        environment = self.origin.environment
        scored_in = self.measured_on.get(episode.scenario, environment)
        if environment == "real" and scored_in == STAND_IN:
            environment = STAND_IN
        own, baseline = (at and digest(*vars(at).values(), attempt)[:12] for at in (self.origin, self.baseline))
        is_repeat = self.origin.phase != "train" and environment != scored_in
        return {"id": own, "baseline": baseline, "environment": environment, "repeat": is_repeat, "try": attempt[-1]}


def packed(data: Any) -> str:
    """Gzipped JSON in base64, which no text within can break out of."""
    return b64encode(gzip.compress(json.dumps(data, default=vars).encode(), compresslevel=6, mtime=0)).decode()


def _record(episode: Episode) -> dict[str, Any]:
    grade = episode.grade
    return {
        "scenario": episode.scenario,
        "task": episode.task,
        "taskSeed": str(episode.seed),
        "prompt": _clipped(episode.prompt),
        "outcome": "environment failed" if grade is None else "success" if grade.success else "failure",
        "flags": ["truncated"] * (episode.status == "truncated")
        + [label for name, label in OUTCOME_LABELS.items() if grade and OUTCOMES[name](grade)],
        "metrics": {name: f"{value:.2f}" for name, value in {"reward": grade.reward, **grade.scores}.items()}
        if grade
        else {},
        "reasons": list(map(_clipped, (grade.reasons or grade.failed_checks) if grade else [episode.failure or ""])),
        "faults": episode.perturbations,
        "answer": _clipped(episode.answer),
        "turns": [
            {
                "tool": _clipped(turn.name),
                "arguments": _clipped(text_or_json(turn.arguments)),
                "shown": _clipped(turn.observation),
                "truth": turn.truth and _clipped(turn.truth),
                "error": turn.is_error,
                "executed": turn.executed,
                "faults": turn.perturbations,
                "waited": turn.time - before,
                "time": turn.time,
            }
            for turn, before in zip(episode.turns, [0, *(turn.time for turn in episode.turns)], strict=False)
        ],
        "messages": [_message(message) for message in episode.messages],
    }


def _message(message: Message) -> dict[str, Any]:
    return {"role": message.role, "text": _clipped(message.text), "after": message.after}


def _clipped(text: str) -> str:
    over = len(text) - MOST_CHARACTERS
    return f"{text[:MOST_CHARACTERS]}\n[{over:,} more characters are not in this page]" if over > 0 else text
