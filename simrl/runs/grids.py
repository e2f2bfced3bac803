"""The episodes of one condition, as a grid of seeds by test tasks, and the estimates that come from it."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from simrl.core.episode import Episode
from simrl.runs.finished import ByCondition, FinishedRun
from simrl.runs.intervals import Estimate, Grid, difference, estimate
from simrl.runs.outcomes import OUTCOMES

SUCCESS = "success"

K = TypeVar("K")
TaskKeys = Mapping[tuple[str, str, int], Hashable]
"""By scenario, task id and task seed, a key that the repeats of one task share."""


def task_keys(runs: Iterable[FinishedRun]) -> TaskKeys:
    """A run of format 1 holds no fingerprints, so each of its draws counts as a task unless another run has them."""
    episodes = (episode for run in runs for batch in run.scored.values() for episode in batch)
    return {(e.scenario, e.task, e.seed): (e.scenario, e.fingerprint) for e in episodes if e.fingerprint}


@dataclass(frozen=True)
class EpisodeGrid:
    seeds: Sequence[Sequence[Episode]]
    """For each seed of training, an episode on each of the same tasks."""
    keys: TaskKeys

    @property
    def episodes(self) -> list[Episode]:
        return [episode for episodes in self.seeds for episode in episodes]

    @cached_property
    def tasks(self) -> list[Hashable]:
        draws = ((episode.scenario, episode.task, episode.seed) for episode in self.seeds[0])
        return [self.keys.get(draw, draw) for draw in draws]

    def estimate(self, metric: str, where: Callable[[Episode], bool] = lambda episode: True) -> Estimate | None:
        """`metric` is success, an outcome, or one of the checks' scores."""
        return estimate(self._values(metric, where), self.tasks)

    def minus(self, other: Self, metric: str) -> Estimate | None:
        return difference(self._values(metric), other._values(metric), self.tasks)

    def split(self, key: Callable[[Episode], K]) -> dict[K, "EpisodeGrid"]:
        """By something that the episodes of a column share, such as their scenario."""
        return self._parts(lambda column: [key(column[0])])

    def by_fault(self) -> dict[str, "EpisodeGrid"]:
        """For each fault, the tasks on which it fired under any seed. One pass, since a mixture may have thousands."""
        return self._parts(lambda column: {name for e in column if e.grade for name in e.perturbations})

    def _parts(self, keys_of: Callable[[Sequence[Episode]], Iterable[K]]) -> dict[K, "EpisodeGrid"]:
        columns: dict[K, list[tuple[Episode, ...]]] = {}
        for column in zip(*self.seeds, strict=True):
            for key in keys_of(column):
                columns.setdefault(key, []).append(column)
        return {key: EpisodeGrid(list(zip(*own, strict=True)), self.keys) for key, own in columns.items()}

    def _values(self, metric: str, where: Callable[[Episode], bool] = lambda episode: True) -> Grid:
        rows = [[_value(episode, metric) if where(episode) else None for episode in row] for row in self.seeds]
        return np.array(rows, dtype=np.float64)  # None becomes NaN.


Grids = Mapping[str, EpisodeGrid]
"""By condition."""


def grids(seeds: Iterable[ByCondition], keys: TaskKeys) -> Grids:
    gathered: dict[str, list[Sequence[Episode]]] = {}
    for evaluation in seeds:
        for condition, episodes in evaluation.items():
            gathered.setdefault(condition, []).append(episodes)
    return {condition: EpisodeGrid(rows, keys) for condition, rows in gathered.items()}


def split(whole: Grids, key: Callable[[Episode], K]) -> dict[K, Grids]:
    """Each part has the conditions in which it has episodes."""
    parts: dict[K, dict[str, EpisodeGrid]] = {}
    for condition, grid in whole.items():
        for name, part in grid.split(key).items():
            parts.setdefault(name, {})[condition] = part
    return dict(parts)


def _value(episode: Episode, metric: str) -> float | None:
    if (grade := episode.grade) is None:
        return None
    if metric == SUCCESS:
        return grade.success
    return OUTCOMES[metric](grade) if metric in OUTCOMES else grade.scores.get(metric)
