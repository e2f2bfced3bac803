"""Which episodes go into the page."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from simrl.runs.comparison import Comparison
from simrl.runs.finished import Evaluation, FinishedRun
from simrl.runs.report.packs import Origin, Pack
from simrl.runs.report.parts import Selection
from simrl.runs.unfinished import UnfinishedRun

Run = FinishedRun | UnfinishedRun
Runs = Mapping[str, Sequence[Run]]
"""By label."""


def select_episodes(evaluations: Sequence[Pack], runs: Runs, limit: int) -> Selection:
    """Past the limit: the same first tasks of every evaluation, and whole training steps at even distances."""
    sizes = np.array([len(pack.episodes) for pack in evaluations], dtype=int)
    every_run = [run for own in runs.values() for run in own]
    trained = sum(_step_size(run) * len(_sampled_steps(run)) for run in every_run)

    def held(count: int) -> int:
        return int(np.minimum(sizes, count).sum())

    room = limit - min(trained, limit // 2)
    tasks = bisect_right(range(sizes.max(initial=0) + 1), room, key=held) - 1
    # With more evaluations than room, as in a run with thousands of faults, the first ones get an episode each.
    chosen = [pack.first(tasks) for pack in evaluations] if tasks else [pack.first(1) for pack in evaluations[:room]]
    each = (limit - sum(len(pack.episodes) for pack in chosen)) // max(1, len(every_run))

    packs, included = [], 0
    for pack in chain(chosen, _training(runs, each) if each else ()):
        if pack.episodes:
            packs.append(pack.packed())
            included += len(pack.episodes)
    return Selection(packs, included, int(sizes.sum()) + trained)


def evaluations_of(comparison: Comparison) -> Iterator[Pack]:
    for label, arm in comparison.arms.items():
        for run in arm.values():
            yield from _packs(label, run, "after", run.summary["steps"], run.after, comparison.gain(label).baseline)
    # The arms of a seed share their start, so it is shown once.
    for label in (label for label in comparison.rows if label not in comparison.arms):
        for first in comparison.rows[label].runs:
            alike = [run for run in reversed(comparison.runs) if (run.seed, run.start) == (first.seed, first.start)]
            yield from before_training(label, first, {key: own for run in alike for key, own in run.before.items()})


def before_training(label: str, run: Run, evaluation: Evaluation) -> Iterable[Pack]:
    return _packs(label, run, "before", 0, evaluation)


def _packs(label: str, run: Run, phase: str, step: int, evaluation: Evaluation, start: str = "") -> Iterator[Pack]:
    # Those under the training faults come first, since the page opens on the first episode.
    for key in sorted(evaluation, key=lambda key: key[1] != "perturbed"):
        baseline = Origin(start, str(run.seed), "before", 0, *key) if start else None
        yield Pack(Origin(label, str(run.seed), phase, step, *key), evaluation[key], baseline, run.measured_on)


def _training(runs: Runs, each: int) -> Iterator[Pack]:
    for label, own in runs.items():
        for run in own:
            steps = _sampled_steps(run)
            count = min(len(steps), max(1, each // _step_size(run)))
            for place in sorted(np.linspace(len(steps), 1, count).round().astype(int).tolist()):
                for batch in run.store.batches("train", steps[place - 1]):
                    origin = Origin(label, str(run.seed), "train", batch.step, batch.environment, batch.condition)
                    yield Pack(origin, batch.episodes[:each], measured_on=run.measured_on)


def _sampled_steps(run: Run) -> list[int]:
    """Without those of a warm-up."""
    return sorted(step for step, metrics in run.metrics.items() if any(name.startswith("train/") for name in metrics))


def _step_size(run: Run) -> int:
    return int(run.identity["train.groups"] * run.identity["train.group_size"])
