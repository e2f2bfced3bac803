"""When perturbations fire.

A draw is a hash of the seed, the task, the perturbation, the tool, and how often that tool was called.
So the rollouts of a group meet the same faults, however their calls to other tools differ.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from simrl.core.draws import seed_for, uniform
from simrl.effects.protocol import Fault
from simrl.scenario.perturbation import Lasts, Perturbation
from simrl.scenario.tasks import Task

# The rollouts of a group ask for the same draws.
_uniform = lru_cache(maxsize=4096)(uniform)
_seed_for = lru_cache(maxsize=4096)(seed_for)


@dataclass
class _Incident:
    """A perturbation with `lasts`, from the call on which it fired."""

    ends_at: float = math.inf
    calls_left: float = math.inf

    def goes_on(self, now: float) -> bool:
        return self.calls_left > 0 and now < self.ends_at


class Schedule:
    """For each valid call, `draw` and then `record`."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._calls: Counter[str] = Counter()
        self._refusals_in_a_row: Counter[str] = Counter()
        self._firings_in_a_row: Counter[tuple[str, str]] = Counter()
        self._incidents: dict[str, _Incident] = {}

    def draw(self, tool: str, now: float) -> list[Fault]:
        """The faults that are due, in the scenario's order. Their conditions and their effects have the last word."""
        self._calls[tool] += 1
        due = (
            p for p in self._task.perturbations if p.covers(tool) and (self._lasting(p, now) or self._fires(p, tool))
        )
        return [self._fault(perturbation, tool, now) for perturbation in due]

    def record(self, tool: str, faults: Sequence[Fault], now: float) -> None:
        """Note the faults that took hold. A drawn one may not: there is nothing to page in a number."""
        fired = {fault.perturbation.name for fault in faults}
        refused = any(fault.stops_the_call for fault in faults)
        self._refusals_in_a_row[tool] = self._refusals_in_a_row[tool] + 1 if refused else 0
        for perturbation in (p for p in self._task.perturbations if p.covers(tool)):
            if perturbation.name in fired:
                self._firings_in_a_row[perturbation.name, tool] += 1
            elif not refused:
                self._firings_in_a_row[perturbation.name, tool] = 0
            incident = self._lasting(perturbation, now)
            if perturbation.lasts and not incident and perturbation.name in fired:
                incident = self._incidents[perturbation.name] = _starting(perturbation, now)
            if incident:
                incident.calls_left -= 1

    def succeeded(self, tool: str) -> None:
        for perturbation in self._task.perturbations:
            if perturbation.name in self._incidents and tool in perturbation.until:
                self._incidents[perturbation.name].calls_left = 0

    def _lasting(self, perturbation: Perturbation, now: float) -> _Incident | None:
        incident = self._incidents.get(perturbation.name)
        return incident if incident and incident.goes_on(now) else None

    def _fires(self, perturbation: Perturbation, tool: str) -> bool:
        if perturbation.name in self._incidents and not perturbation.recurs:
            return False
        streak = max(self._refusals_in_a_row[tool], self._firings_in_a_row[perturbation.name, tool])
        if perturbation.max_in_a_row is not None and streak >= perturbation.max_in_a_row:
            return False
        if perturbation.on_calls is not None:
            return self._calls[tool] in perturbation.on_calls
        if perturbation.per == "episode":
            return _uniform(self._task.seed, self._task.id, perturbation.name) < perturbation.chance
        return _uniform(*self._key(perturbation, tool)) < perturbation.chance

    def _fault(self, perturbation: Perturbation, tool: str, now: float) -> Fault:
        key, retry_after = self._key(perturbation, tool), None
        if perturbation.seconds:
            ends_at = (self._lasting(perturbation, now) or _starting(perturbation, now)).ends_at
            retry_after = math.ceil(round(ends_at - now, 6))
        executes = _uniform(*key, "executes") < perturbation.execution_chance
        return Fault(perturbation, executes, _seed_for(*key, "facts"), retry_after=retry_after)

    def _key(self, perturbation: Perturbation, tool: str) -> tuple[int | str, ...]:
        return self._task.seed, self._task.id, perturbation.name, tool, self._calls[tool]


def _starting(perturbation: Perturbation, now: float) -> _Incident:
    if not isinstance(lasts := perturbation.lasts, Lasts):
        return _Incident()
    return _Incident(round(now + lasts.seconds, 6) if lasts.seconds else math.inf, lasts.calls or math.inf)
