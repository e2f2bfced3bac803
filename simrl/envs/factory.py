"""Which environment to build, in a form that can be checked up front and sent to a worker."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

from simrl.core.errors import InputError, Problem
from simrl.envs.environment import ScenarioEnvironment
from simrl.envs.protocol import Environment, Meter
from simrl.envs.twin import Twin
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.schema import Scenario

Kind = Literal["grounded", "llm", "real"]


@dataclass(frozen=True)
class EnvironmentSpec:
    scenario: Scenario
    kind: Kind = "grounded"

    def check(self, perturbations: tuple[Perturbation, ...]) -> None:
        """Refuse what could not run under these perturbations, before anything is started."""
        problems = [
            Problem(f"tool {tool.name!r} has no sql and there is no twin to answer it", tool.place())
            for tool in self.scenario.tools
            if not tool.sql and self.scenario.twin is None
        ]
        problems += [
            Problem(f"perturbation {p.name!r} has no effect: give it one, or configure a world model", p.place())
            for p in perturbations
            if p.effect is None
        ]
        if problems:
            raise InputError(*problems)

    def build(self) -> Environment:
        return ScenarioEnvironment(self.scenario, Twin(self.scenario), None, Meter())

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Environment]:
        environment = self.build()
        try:
            yield environment
        finally:
            await environment.close()

    @property
    def answers_at_once(self) -> bool:
        """No call waits for a model, so episodes can advance in lockstep and a run repeats exactly."""
        return True

    @property
    def capacity(self) -> int | None:
        """How many episodes may run at once, where the environment sets a limit."""
        return None

    def describe(self) -> str:
        return "grounded: the scenario's twin, with no world model"
