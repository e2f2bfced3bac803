"""Finished runs, found from the folders that a user names and read for comparing."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from simrl.core.episode import Episode
from simrl.core.errors import InputError, Place, Problem
from simrl.runs.store import FILE_NAME, Phase, RunStore

Evaluation = Mapping[tuple[str, str], Sequence[Episode]]
"""By environment and condition."""

ByCondition = Mapping[str, Sequence[Episode]]

STAND_IN = "stand-in"
"""Where a result was measured, if what the scenario calls `real` is its own twin."""
_UNFINISHED = "this run has not finished; the command that began it resumes it, and `simrl report` shows it"


@dataclass(frozen=True)
class StoredRun:
    """What is known of a run from its first step on."""

    path: Path
    store: RunStore
    identity: Mapping[str, Any]

    @property
    def arm(self) -> str:
        return str(self.identity["arm"])

    @property
    def variant(self) -> str | None:
        return self.identity.get("variant")

    @property
    def seed(self) -> int:
        return int(self.identity["seed"])

    @property
    def trained_on(self) -> str:
        return "real" if self.arm in ("real", "real_perturbed") else str(self.identity["simulator"])

    @property
    def is_perturbed(self) -> bool:
        """Faults were injected in its training."""
        return self.arm in ("controlled", "real_perturbed")


@dataclass(frozen=True)
class FinishedRun(StoredRun):
    start: str
    """Identifies the starting weights."""
    summary: Mapping[str, Any]
    before: Evaluation
    after: Evaluation
    metrics: Mapping[int, Mapping[str, float]]

    @classmethod
    def read(cls, store: RunStore) -> Self:
        facts = store.facts()
        steps = facts["summary"]["steps"]
        return cls(
            store.path.parent,
            store,
            facts["identity"],
            facts["start"],
            facts["summary"],
            read_evaluation(store, "before", 0),
            read_evaluation(store, "after", steps),
            # A run that is being extended has steps beyond its last summary.
            {step: metrics for step, metrics in store.metrics().items() if step <= steps},
        )

    @property
    def evaluated_on(self) -> str:
        return str(self.summary["evaluated_on"])

    @property
    def stand_in(self) -> bool:
        """What this run calls `real` was a twin, in one of its scenarios or more."""
        return STAND_IN in self.measured_on.values()

    @cached_property
    def measured_on(self) -> dict[str, str]:
        """By scenario, where its result comes from: `real`, `stand-in`, `grounded` or `llm`."""
        return {name: measured_on(about) for name, about in self.scenarios.items()}

    @cached_property
    def scenarios(self) -> Mapping[str, Mapping[str, Any]]:
        """What the summary says of each. A run of format 1 has one, which its whole summary describes."""
        episodes = (episode for batch in self.after.values() for episode in batch)
        return self.summary.get("scenarios") or {episode.scenario: self.summary for episode in episodes}

    @cached_property
    def scored(self) -> ByCondition:
        """The episodes that are this run's result."""
        return self._scored(self.after)

    @cached_property
    def scored_before(self) -> ByCondition:
        return self._scored(self.before)

    @cached_property
    def simulated(self) -> ByCondition:
        """The trained policy in its own simulator, on the scenarios whose result was measured elsewhere."""
        same = ("llm",) if self.trained_on == "llm" else (self.trained_on, STAND_IN)  # A stand-in is the twin.
        return self._select(self.after, lambda name: None if self.measured_on[name] in same else self.trained_on)

    def _scored(self, evaluation: Evaluation) -> ByCondition:
        return self._select(evaluation, lambda name: self.scenarios[name]["evaluated_on"])

    def _select(self, evaluation: Evaluation, environment_of: Callable[[str], str | None]) -> ByCondition:
        """In the order of the scenarios' names, so that a position is the same task in every run."""
        selected: dict[str, list[Episode]] = {}
        for (environment, condition), episodes in evaluation.items():
            if wanted := [episode for episode in episodes if environment_of(episode.scenario) == environment]:
                selected.setdefault(condition, []).extend(wanted)
        return {name: sorted(episodes, key=lambda episode: episode.scenario) for name, episodes in selected.items()}

    @property
    def spent(self) -> Counter[str]:
        """In training, by the names of `Episode.counts`."""
        total: Counter[str] = Counter()
        for metrics in self.metrics.values():
            total.update({key.removeprefix("spent/"): n for key, n in metrics.items() if key.startswith("spent/")})
        return total

    @property
    def world_model_trained(self) -> bool:
        return self.trained_on == "llm" or _narrated(self.spent)

    @property
    def world_model_evaluated(self) -> bool:
        episodes = (episode for episodes in self.scored.values() for episode in episodes)
        return "llm" in self.measured_on.values() or any(_narrated(episode.counts) for episode in episodes)


def read_evaluation(store: RunStore, phase: Phase, step: int) -> Evaluation:
    return {(batch.environment, batch.condition): batch.episodes for batch in store.batches(phase, step)}


def measured_on(about: Mapping[str, Any]) -> str:
    """From what a run stores about one of its scenarios."""
    return STAND_IN if about["evaluated_on"] == "real" and about.get("stand_in") else str(about["evaluated_on"])


def read_runs(folders: Iterable[Path], *, each_has_finished: bool = True) -> tuple[list[FinishedRun], list[Path]]:
    """The finished runs in these folders, and the unfinished ones. By default, a folder needs a finished one."""
    runs: dict[Path, FinishedRun] = {}
    unfinished: dict[Path, Path] = {}
    for folder in folders:
        stores = [RunStore(path) for path in _run_folders(folder)]
        if not stores:
            cause = f"there is no run here: no {FILE_NAME} in or below it" if folder.exists() else "no such folder"
            raise InputError.at(Place(str(folder)), cause)
        finished = [store for store in stores if "summary" in store.facts()]
        if each_has_finished and not finished:
            raise InputError(*(Problem(_UNFINISHED, Place(str(store.path.parent))) for store in stores))
        for store in stores:
            if store not in finished:
                unfinished[store.path.resolve()] = store.path.parent
            elif store.path.resolve() not in runs:
                runs[store.path.resolve()] = FinishedRun.read(store)
    return list(runs.values()), list(unfinished.values())


def _run_folders(folder: Path) -> Iterator[Path]:
    if folder.is_file() and folder.name in (FILE_NAME, "summary.json"):
        folder = folder.parent
    seen = set()
    for parent, children, files in os.walk(folder, followlinks=True):
        path = Path(parent)
        children.sort()
        if FILE_NAME in files or path.resolve() in seen:
            children.clear()
        if FILE_NAME in files:
            yield path
        seen.add(path.resolve())


def _narrated(counts: Mapping[str, float]) -> bool:
    return counts.get("simulator_requests", 0) > 0
