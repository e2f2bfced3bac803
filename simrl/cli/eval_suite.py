"""What `simrl eval` plays: tasks from one scenario or from a folder of them, and an environment for any of those."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby

from simrl.core.calls import Call
from simrl.core.draws import digest
from simrl.core.episode import ONLY, Grade, Turn
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment, user_of
from simrl.scenario.mixtures import sample_order
from simrl.scenario.tasks import Task
from simrl.train.evaluation import at_rates, conditions
from simrl.train.parts import Part

_IN_A_ROW = 2
"""Tasks from each scenario. They share its tool list, which a checkpoint then computes once."""


class Suite:
    """The scenarios take turns in a fixed order, so that more tasks begin with the same ones as fewer."""

    def __init__(self, parts: Sequence[Part], size: int, spec: EnvironmentSpec) -> None:
        """`spec` has the kind of environment and the models, for any one of the scenarios."""
        by_name = {part.scenario.name: part for part in parts}
        parts = [by_name[name] for name in sample_order(by_name)]
        self.scenarios = [part.scenario for part in parts]
        self.specs = {scenario.name: replace(spec, scenario=scenario) for scenario in self.scenarios}
        turns = [number // _IN_A_ROW % len(parts) for number in range(size)]
        sources = {turn: replace(parts[turn], test_tasks=len(list(own))).tasks for turn, own in groupby(sorted(turns))}
        drawn = {turn: iter(source.evaluation) for turn, source in sources.items()}
        self.tasks = [next(drawn[turn]) for turn in turns]
        self.played = [self.specs[parts[turn].scenario.name] for turn in sources]
        self.evaluated_on = " and ".join(sorted({source.evaluated_on for source in sources.values()}))

    @property
    def name(self) -> str:
        first, *others = sorted(self.specs)
        return f"{first} and {len(others):,} more" if others else first

    @property
    def fingerprint(self) -> str:
        return digest([scenario.fingerprint() for scenario in self.scenarios])

    @property
    def simulator(self) -> str:
        first, *others = dict.fromkeys(spec.describe() for spec in self.specs.values())
        return f"{first}; and on {len(others):,} more" if others else first

    @cached_property
    def unrated(self) -> tuple[str, ...]:
        """The perturbations that have no `probability`."""
        every = (each for scenario in self.scenarios for each in scenario.perturbations)
        return tuple(dict.fromkeys(each.name for each in every if each.probability is None))

    def conditions(self, per_perturbation: int, rates: Sequence[float]) -> dict[str, list[Task]]:
        planned: dict[str, list[Task]] = {"clean": [], "perturbed": []}
        for name, group in groupby(self.tasks, key=lambda task: task.scenario):
            scenario, tasks = self.specs[name].scenario, list(group)
            its = conditions(scenario, tasks, per_perturbation) | at_rates(scenario, tasks, rates)
            for condition, own in its.items():
                planned.setdefault(condition, []).extend(own)
        # The faults alone come last, since a budget may end the evaluation early.
        alone = {name: tasks[:per_perturbation] for name, tasks in planned.items() if name.startswith(ONLY)}
        return {name: tasks for name, tasks in planned.items() if name not in alone} | alone

    async def preflight(self, planned: Mapping[str, Sequence[Task]]) -> None:
        every = sorted((task for tasks in planned.values() for task in tasks), key=lambda task: task.scenario)
        for name, tasks in groupby(every, key=lambda task: task.scenario):
            await self.specs[name].preflight(tasks)


class AnyScenario:
    """An environment that is, for each episode, that of the task's scenario."""

    def __init__(self, specs: Mapping[str, EnvironmentSpec]) -> None:
        self._specs = specs
        self._scenario: str | None = None
        self._inner: Environment

    async def reset(self, task: Task) -> None:
        if task.scenario != self._scenario:
            # Built before the last one closes, so that a model's connections and its budget carry over.
            built = self._specs[task.scenario].build()
            await self.close()
            self._scenario, self._inner = task.scenario, built
        self._user_reply = user_of(self._inner, task)
        await self._inner.reset(task)

    async def step(self, call: Call) -> Turn:
        return await self._inner.step(call)

    async def user_reply(self, answer: str) -> str | None:
        return await self._user_reply(answer)

    async def grade(self, answer: str) -> Grade:
        return await self._inner.grade(answer)

    async def close(self) -> None:
        if self._scenario is not None:
            self._scenario = None
            await self._inner.close()
