"""A robustness profile: how one agent, or several on the same tasks, fare as faults become more frequent."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np

from simrl.core.episode import Episode, Grade
from simrl.core.errors import InputError, Place
from simrl.runs.evaluation_file import Evaluation, EvaluationFile
from simrl.runs.faults import Impact, impacts
from simrl.runs.grids import grids
from simrl.runs.intervals import Estimate, Grid, difference, estimate
from simrl.runs.passes import score_tries
from simrl.runs.summary import RATE

_SHARED = {
    "scenario": "scenario",
    "scenario_fingerprint": "version of the scenario",
    "env": "--env",
    "tries": "--tries",
}


@dataclass(frozen=True)
class Tries:
    """An agent's episodes under one condition: `k` in a row for each task."""

    episodes: Sequence[Episode]
    k: int

    @cached_property
    def success(self) -> Estimate | None:
        scores = score_tries(self.episodes, self.k)
        return None if scores["success"] is None else Estimate(scores["success"], scores["low"], scores["high"], 1)

    @cached_property
    def always(self) -> Estimate | None:
        """pass^k, over the tasks whose tries were all graded."""
        passed = self._by_task(lambda grades: all(g.success for g in grades) if len(grades) == self.k else None)
        return estimate(passed, self.tasks)

    @cached_property
    def false_success(self) -> Estimate | None:
        """None where the scenario has no way to tell."""
        told = np.array([[e.grade.false_success if e.grade else None for e in self.episodes]], dtype=np.float64)
        return estimate(told, [task for task in self.tasks for _ in range(self.k)])

    @cached_property
    def tasks(self) -> list[Hashable]:
        return [
            (first.scenario, first.fingerprint or position) for position, first in enumerate(self.episodes[:: self.k])
        ]

    @cached_property
    def success_by_task(self) -> Grid:
        return self._by_task(lambda grades: fmean(grade.success for grade in grades))

    def _by_task(self, value: Callable[[list[Grade]], float | None]) -> Grid:
        starts = range(0, len(self.episodes), self.k)
        tasks = ([e.grade for e in self.episodes[start : start + self.k] if e.grade] for start in starts)
        return np.array([[value(grades) if grades else None for grades in tasks]], dtype=np.float64)


def paired(ours: Sequence[Tries], theirs: Sequence[Tries]) -> tuple[float, float, Estimate] | None:
    """Each side's success over its conditions, and the first minus the second, on the tasks that all have scored."""
    shared = min(len(tries.tasks) for tries in (*ours, *theirs))
    first, second = (np.mean([own.success_by_task[:, :shared] for own in side], axis=0) for side in (ours, theirs))
    if (change := difference(first, second, ours[0].tasks[:shared])) is None:
        return None
    both = ~np.isnan(first - second)
    return float(first[both].mean()), float(second[both].mean()), change


@dataclass(frozen=True)
class Profile:
    agents: Mapping[str, Evaluation]
    """By label."""

    @cached_property
    def tries(self) -> dict[str, dict[str, Tries]]:
        """By agent and condition."""
        return {
            label: {condition: Tries(episodes, own.setup.tries) for condition, episodes in own.conditions.items()}
            for label, own in self.agents.items()
        }

    @cached_property
    def rates(self) -> dict[str, float]:
        """By condition, lowest first."""
        names = {name for own in self.agents.values() for name in own.conditions if name.startswith(RATE)}
        return dict(sorted(((name, float(name.removeprefix(RATE))) for name in names), key=lambda item: item[1]))

    @cached_property
    def impacts(self) -> dict[str, dict[str, Impact]]:
        """By agent and fault."""
        return {label: fault_impacts(own.conditions) for label, own in self.agents.items()}


def fault_impacts(conditions: Mapping[str, Sequence[Episode]]) -> dict[str, Impact]:
    every = (episode for episodes in conditions.values() for episode in episodes)
    keys = {(e.scenario, e.task, e.seed): (e.scenario, e.fingerprint) for e in every}
    return impacts(grids([conditions], keys))


def read_profile(paths: Sequence[Path]) -> Profile:
    """From files of `simrl eval --out`. An agent goes by its model's name or, where that repeats, by its file's."""
    evaluations = {path: EvaluationFile.read(path).evaluation() for path in dict.fromkeys(paths)}
    first = evaluations[paths[0]].setup
    for path, evaluation in evaluations.items():
        for key, what in _SHARED.items():
            if getattr(evaluation.setup, key) != getattr(first, key):
                raise InputError.at(Place(str(path)), f"not comparable: it has another {what} than {paths[0]}")
    namings = ([own.setup.agent for own in evaluations.values()], [p.stem for p in evaluations], map(str, evaluations))
    labels = next(names for names in map(list, namings) if len(set(names)) == len(names))
    return Profile(dict(zip(labels, evaluations.values(), strict=True)))
