"""The scenarios of a run, and which of them each training task is drawn from."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby, islice
from pathlib import Path
from typing import Any, Self

from simrl.core.documents import read_yaml
from simrl.core.draws import digest, uniform
from simrl.core.episode import Episode
from simrl.core.errors import InputError, Place, Problem, suggest
from simrl.core.files import YAML_SUFFIXES
from simrl.scenario.assembly import find
from simrl.scenario.loading import load_with_notes
from simrl.scenario.schema import Scenario
from simrl.scenario.splits import TaskSource
from simrl.scenario.tasks import Task, make_task

Weights = Sequence[float] | Mapping[str, float] | None
"""One for each entry of `scenario`, or by a scenario's name. The default is 1."""

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Part:
    scenario: Scenario
    tasks: TaskSource
    weight: float
    path: Path


class Mixture:
    """Its parts are in the order of their names, so that `[A,B]` and `[B,A]` are one run."""

    def __init__(self, parts: Sequence[Part], notes: Sequence[Problem] = ()) -> None:
        self.parts = {part.scenario.name: part for part in sorted(parts, key=lambda part: part.scenario.name)}
        self.notes = notes
        self._turns: dict[int, tuple[list[tuple[str, int]], Iterator[tuple[float, str, int]]]] = {}

    @classmethod
    def load(cls, references: Sequence[str], packs: Sequence[str], weights: Weights, test_tasks: int) -> Self:
        """Each reference is a scenario's path or name, or a folder of scenarios. The packs are added to each."""
        if not references:
            raise InputError("scenario is an empty list; name at least one")
        if isinstance(weights, Sequence) and len(weights) != len(references):
            raise InputError(f"weights has {len(weights)} entries, and scenario has {len(references)}")
        parts, notes, files = [], [], dict[str, Path]()
        for position, reference in enumerate(references):
            for path in (paths := _files(reference)):
                scenario, its_notes = load_with_notes(path, packs)
                if scenario.name in files:
                    cause = f"this scenario and {files[scenario.name]} are both named {scenario.name!r}"
                    raise InputError.at(Place(str(path)), f"{cause}; list it once, or give each a `name` of its own")
                if isinstance(weights, Sequence):
                    weight = weights[position] / len(paths)
                else:
                    weight = (weights or {}).get(scenario.name, 1)
                parts.append(Part(scenario, TaskSource(scenario, test_tasks), weight, path))
                files[scenario.name] = path
                notes += its_notes
        for name in weights if isinstance(weights, Mapping) else ():
            if name not in files:
                raise InputError(f"weights: the run has no scenario named {name!r}{suggest(name, files)}")
        return cls(parts, notes)

    def tested_as_in(self, episodes: Sequence[Episode]) -> "Mixture":
        """A run keeps the test tasks that it began with, even where a later release would draw others."""
        parts = dict(self.parts)
        for name, its in groupby(episodes, key=lambda episode: episode.scenario):
            drawn, scenario = [(episode.task, episode.seed) for episode in its], parts[name].scenario
            if drawn != [(task.id, task.seed) for task in parts[name].tasks.evaluation]:
                stored = [make_task(scenario, task, seed) for task, seed in drawn]
                parts[name] = replace(parts[name], tasks=TaskSource(scenario, len(stored), stored))
        return Mixture(list(parts.values()), self.notes)

    @property
    def scenarios(self) -> list[Scenario]:
        return [part.scenario for part in self.parts.values()]

    @property
    def name(self) -> str:
        names = list(self.parts)
        return "+".join(names if len(names) <= _NAMES_SHOWN else [names[0], f"{len(names) - 1} more"])

    @property
    def shares(self) -> dict[str, float]:
        """By scenario, its share of the training tasks."""
        total = sum(part.weight for part in self.parts.values())
        return {name: round(part.weight / total, 9) for name, part in self.parts.items()}

    def identity(self) -> dict[str, Any]:
        fingerprints = [scenario.fingerprint() for scenario in self.scenarios]
        if len(fingerprints) == 1:
            return {"scenario": fingerprints[0]}
        return {"scenario": digest(fingerprints), "weights": self.shares}

    def training(self, purpose: str, seed: int, start: int, size: int) -> list[Task]:
        """A slice of an endless sequence, in every stretch of which each scenario has close to its share."""
        turns = self._turns_until(seed, start + size)[start : start + size]
        first = dict(reversed(turns))
        drawn = {
            name: iter(self.parts[name].tasks.training(purpose, seed, first[name], number))
            for name, number in Counter(name for name, _ in turns).items()
        }
        return [next(drawn[name]) for name, _ in turns]

    def _turns_until(self, seed: int, end: int) -> list[tuple[str, int]]:
        """Whose turn each position is, and how many turns that scenario has had before."""
        if seed not in self._turns:
            self._turns[seed] = [], heapq.merge(*(_ticks(name, share, seed) for name, share in self.shares.items()))
        turns, ticks = self._turns[seed]
        turns += [(name, number) for _, name, number in islice(ticks, max(0, end - len(turns)))]
        return turns


def _ticks(name: str, share: float, seed: int) -> Iterator[tuple[float, str, int]]:
    """Evenly spaced from a seeded offset, or a short run on many scenarios would see only those early in the order."""
    offset = uniform("mixture", seed, name)
    return (((number + offset) / max(share, 1e-9), name, number) for number in count())


def _files(reference: str) -> list[Path]:
    folder = Path(reference).expanduser()
    try:
        return [find(reference)]
    except InputError:
        if not folder.is_dir():
            raise
    visible = (path for path in sorted(folder.iterdir()) if not path.name.startswith("."))
    if paths := [path for path in visible if path.suffix in YAML_SUFFIXES and _is_scenario(path)]:
        return paths
    raise InputError.at(Place(reference), "this folder holds no scenario: no YAML file in it has `tasks` or `extends`")


def _is_scenario(path: Path) -> bool:
    """Packs, themes and lists of tools or tasks often lie beside the scenarios that use them."""
    document = read_yaml(path)
    return isinstance(document, dict) and ("extends" in document or {"tools", "tasks"} <= document.keys())
