"""When perturbations fire.

A draw is a hash of the seed, the task, the perturbation, the tool, and how often that tool was called.
So the rollouts of a group meet the same faults, however their calls to other tools differ.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from simrl.core.draws import seed_for, uniform
from simrl.effects.protocol import Fault
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.tasks import Task

# The rollouts of a group ask for the same draws.
_uniform = lru_cache(maxsize=4096)(uniform)
_seed_for = lru_cache(maxsize=4096)(seed_for)


class Schedule:
    """For each valid call, `draw` and then `record`."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._calls: Counter[str] = Counter()
        self._refusals_in_a_row: Counter[str] = Counter()
        self._firings_in_a_row: Counter[tuple[str, str]] = Counter()

    def draw(self, tool: str) -> list[Fault]:
        """The faults that are due, in the scenario's order. Whether each takes hold is for its effect to say."""
        self._calls[tool] += 1
        return [self._fault(p, tool) for p in self._task.perturbations if p.covers(tool) and self._fires(p, tool)]

    def record(self, tool: str, faults: Sequence[Fault]) -> None:
        """Note the faults that took hold. A drawn one may not: there is nothing to page in a number."""
        fired = {fault.perturbation.name for fault in faults}
        refused = any(fault.stops_the_call for fault in faults)
        self._refusals_in_a_row[tool] = self._refusals_in_a_row[tool] + 1 if refused else 0
        for perturbation in (p for p in self._task.perturbations if p.covers(tool)):
            if perturbation.name in fired:
                self._firings_in_a_row[perturbation.name, tool] += 1
            elif not refused:
                self._firings_in_a_row[perturbation.name, tool] = 0

    def _fires(self, perturbation: Perturbation, tool: str) -> bool:
        streak = max(self._refusals_in_a_row[tool], self._firings_in_a_row[perturbation.name, tool])
        if perturbation.max_in_a_row is not None and streak >= perturbation.max_in_a_row:
            return False
        if perturbation.on_calls is not None:
            return self._calls[tool] in perturbation.on_calls
        if perturbation.per == "episode":
            return _uniform(self._task.seed, self._task.id, perturbation.name) < perturbation.chance
        return _uniform(*self._key(perturbation, tool)) < perturbation.chance

    def _fault(self, perturbation: Perturbation, tool: str) -> Fault:
        key = self._key(perturbation, tool)
        return Fault(perturbation, _uniform(*key, "executes") < perturbation.execution_chance, _seed_for(*key, "facts"))

    def _key(self, perturbation: Perturbation, tool: str) -> tuple[int | str, ...]:
        return self._task.seed, self._task.id, perturbation.name, tool, self._calls[tool]
