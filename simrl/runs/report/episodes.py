"""The episodes that go into the page: which of them, and in what form."""

import gzip
import json
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from simrl.core.calls import to_json
from simrl.core.episode import Episode, Message
from simrl.runs.comparison import Comparison
from simrl.runs.finished import STAND_IN, FinishedRun
from simrl.runs.outcomes import OUTCOME_LABELS, OUTCOMES
from simrl.runs.store import Batch

MOST_CHARACTERS = 20_000
"""Of any one text. A page of a website would otherwise make the report too large to open."""


@dataclass(frozen=True)
class Selection:
    packs: Sequence[str]
    """A batch each, as gzipped JSON in base64, which no text within can break out of."""
    included: int
    total: int


def select_episodes(comparison: Comparison, limit: int) -> Selection:
    """Past the limit: the same first tasks of every evaluation, and whole training steps at even distances."""
    evaluations = list(_evaluations(comparison))
    sizes = np.array([len(batch.episodes) for *_, batch in evaluations])
    trained = sum(_step_size(run) * len(_sampled_steps(run)) for run in comparison.runs)

    room = limit - min(trained, limit // 2)
    tasks = max(count for count in range(sizes.max() + 1) if np.minimum(sizes, count).sum() <= room)
    chosen = [(label, seed, replace(batch, episodes=_first(batch, tasks))) for label, seed, batch in evaluations]
    each = (limit - int(np.minimum(sizes, tasks).sum())) // len(comparison.runs)

    packs, included = [], 0
    for label, seed, batch in chain(chosen, _training(comparison, each)):
        if batch.episodes:
            packs.append(_pack(label, seed, batch, comparison.example.measured_on))
            included += len(batch.episodes)
    return Selection(packs, included, int(sizes.sum()) + trained)


def _first(batch: Batch, count: int) -> list[Episode]:
    """From each scenario in turn, so that none is left out for coming last."""
    scenarios: dict[str, list[Episode]] = {}
    for episode in batch.episodes:
        scenarios.setdefault(episode.scenario, []).append(episode)
    return list(filter(None, chain.from_iterable(zip_longest(*scenarios.values()))))[:count]


def _evaluations(comparison: Comparison) -> Iterator[tuple[str, int, Batch]]:
    for label, arm in comparison.arms.items():
        for seed, run in arm.items():
            for (environment, condition), episodes in run.after.items():
                yield label, seed, Batch("after", run.summary["steps"], environment, condition, episodes)
    # The arms of a seed share their start, so it is shown once.
    for label in (label for label in comparison.rows if label not in comparison.arms):
        seeds = {run.seed: run.start for run in comparison.rows[label].runs}
        runs = [run for run in reversed(comparison.runs) if seeds.get(run.seed) == run.start]
        starts = {(run.seed, *key): episodes for run in runs for key, episodes in run.before.items()}
        for seed, environment, condition in sorted(starts, key=lambda key: key[0]):
            yield label, seed, Batch("before", 0, environment, condition, starts[seed, environment, condition])


def _training(comparison: Comparison, each: int) -> Iterator[tuple[str, int, Batch]]:
    for label, arm in comparison.arms.items():
        for seed, run in arm.items():
            steps = _sampled_steps(run)
            count = min(len(steps), max(1, each // _step_size(run)))
            for place in sorted(np.linspace(len(steps), 1, count).round().astype(int).tolist()):
                for batch in run.store.batches("train", steps[place - 1]):
                    yield label, seed, replace(batch, episodes=batch.episodes[:each])


def _sampled_steps(run: FinishedRun) -> list[int]:
    """Without those of a warm-up."""
    return sorted(step for step, metrics in run.metrics.items() if any(name.startswith("train/") for name in metrics))


def _step_size(run: FinishedRun) -> int:
    return int(run.identity["train.groups"] * run.identity["train.group_size"])


def _pack(label: str, seed: int, batch: Batch, measured_on: Mapping[str, str]) -> str:
    def environment(episode: Episode) -> str:
        stood_in = batch.environment == "real" and measured_on.get(episode.scenario) == STAND_IN
        return STAND_IN if stood_in else batch.environment

    place = {"arm": label, "phase": batch.phase, "step": batch.step}
    # Seeds are text, because JavaScript would round a large one.
    place |= {"seed": str(seed), "condition": batch.condition}
    records = [_record(episode) | {"environment": environment(episode)} for episode in batch.episodes]
    text = json.dumps({"place": place, "episodes": records})
    return b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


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
        "reasons": [_clipped(reason) for reason in (grade.failed_checks if grade else [episode.failure or ""])],
        "faults": episode.perturbations,
        "answer": _clipped(episode.answer),
        "turns": [
            {
                "tool": _clipped(turn.name),
                "arguments": _clipped(turn.arguments if isinstance(turn.arguments, str) else to_json(turn.arguments)),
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
    return f"{text[:MOST_CHARACTERS]}\n[{over:,} more characters are in run.sqlite]" if over > 0 else text
