"""The scenarios of a run: which of them each training task is drawn from, and which are evaluated."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count, groupby, islice
from typing import Any, Self

from simrl.core.console import warn
from simrl.core.draws import digest, uniform
from simrl.core.episode import Episode
from simrl.core.errors import InputError, Problem
from simrl.scenario.mixtures import dealt, mixture_name
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task, make_task
from simrl.train.parts import MANY, Part


class Mixture:
    """Its parts are in the order of their names, so that `[A,B]` and `[B,A]` are one run."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self.parts = {part.scenario.name: part for part in sorted(parts, key=lambda part: part.scenario.name)}
        self.trained = {name: part for name, part in self.parts.items() if not part.is_held_out}
        self.evaluated = {name: part for name, part in self.parts.items() if part.test_tasks}
        self.is_large = len(self.parts) > MANY
        if not self.trained:
            cause = "every task has `split: test`; none is left to train on"
            raise InputError.at(self.scenarios[0].place("tasks"), cause)
        self._turns: dict[int, tuple[list[tuple[str, int]], Iterator[tuple[float, str, int]]]] = {}
        self._drawable: dict[str, Part] = {}

    @classmethod
    def of(cls, parts: Sequence[Part], test_tasks: int, total: int) -> Self:
        """Each is evaluated on `test_tasks`. If they are many, on `total` in all, of which held-out ones get half."""
        sizes = dict.fromkeys((part.scenario.name for part in parts), test_tasks)
        if len(parts) > MANY:
            parts = [part.staggered() for part in parts]
            held_out, trained = ([p.scenario.name for p in parts if p.is_held_out is side] for side in (True, False))
            sizes = dealt(total // 2, held_out, test_tasks)
            sizes |= dealt(total - sum(sizes.values()), trained, test_tasks)
        return cls(replace(part, test_tasks=sizes.get(part.scenario.name, 0)) for part in parts)

    def tested_as_in(self, episodes: Sequence[Episode]) -> "Mixture":
        """A run keeps the test tasks that it began with, even where a later release would draw others."""
        parts = dict(self.parts)
        for name, its in groupby(episodes, key=lambda episode: episode.scenario):
            drawn, scenario = [(episode.task, episode.seed) for episode in its], parts[name].scenario
            if drawn != [(task.id, task.seed) for task in parts[name].tasks.evaluation]:
                stored = [make_task(scenario, task, seed) for task, seed in drawn]
                parts[name] = replace(parts[name], test_tasks=len(stored), stored_tasks=stored)
        return Mixture(parts.values())

    @property
    def scenarios(self) -> list[Scenario]:
        return [part.scenario for part in self.parts.values()]

    @cached_property
    def sample(self) -> dict[str, Part]:
        """Of the scenarios that are trained on: all, or of a large mixture always the same few."""
        return {name: self.parts[name] for name in sorted(dealt(MANY, self.trained, 1))}

    @property
    def notes(self) -> list[Problem]:
        return [note for part in self.parts.values() for note in part.notes]

    @property
    def name(self) -> str:
        return mixture_name(list(self.parts))

    @cached_property
    def shares(self) -> dict[str, float]:
        """By scenario that is trained on, its share of the training tasks."""
        total = sum(part.weight for part in self.trained.values())
        return {name: round(part.weight / total, 9) for name, part in self.trained.items()}

    def identity(self) -> dict[str, Any]:
        if len(self._fingerprints) == 1:
            return {"scenario": self._fingerprints[0]}
        return {"scenario": digest(self._fingerprints), "weights": self.shares}

    @cached_property
    def _fingerprints(self) -> list[str]:
        return [scenario.fingerprint() for scenario in self.scenarios]

    def training(self, purpose: str, seed: int, start: int, size: int, in_a_row: int = 1) -> list[Task]:
        """A slice of an endless sequence, in every stretch of which each scenario has close to its share."""
        order = self._turns_until(seed, (start + size) // in_a_row + 1)
        places = (divmod(position, in_a_row) for position in range(start, start + size))
        turns = [(order[turn][0], order[turn][1] * in_a_row + nth) for turn, nth in places]
        first = dict(reversed(turns))
        drawn = {
            name: iter(self.drawable(name).tasks.training(purpose, seed, self.parts[name].offset + first[name], number))
            for name, number in Counter(name for name, _ in turns).items()
        }
        return [next(drawn[name]) for name, _ in turns]

    def drawable(self, name: str) -> Part:
        """The part to train on in this one's turn.

        A mistake in a scenario outside the sample may show hours into a run, which could not resume once the file was
        mended. So one of the sample, which was checked at the start, takes its turns.
        """
        if name in self.sample:
            return self.parts[name]
        if name not in self._drawable:
            try:
                self.parts[name].tasks.training("training", 0, 0, 1)
                self._drawable[name] = self.parts[name]
            except InputError as error:
                warn(f"{name} is left out of training: {error}")
                self._drawable[name] = list(self.sample.values())[int(uniform("left out", name) * len(self.sample))]
        return self._drawable[name]

    def _turns_until(self, seed: int, end: int) -> list[tuple[str, int]]:
        """Whose each turn is, and how many turns that scenario has had before."""
        if seed not in self._turns:
            self._turns[seed] = [], heapq.merge(*(_ticks(name, share, seed) for name, share in self.shares.items()))
        turns, ticks = self._turns[seed]
        turns += [(name, number) for _, name, number in islice(ticks, max(0, end - len(turns)))]
        return turns


def _ticks(name: str, share: float, seed: int) -> Iterator[tuple[float, str, int]]:
    """Evenly spaced from a seeded offset, or a short run on many scenarios would see only those early in the order."""
    offset = uniform("mixture", seed, name)
    return (((number + offset) / max(share, 1e-9), name, number) for number in count())
