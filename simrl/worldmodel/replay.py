"""Replaying real traces against a simulator, under the perturbations that they say they were recorded under."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from simrl.core.calls import Call, Observation
from simrl.core.concurrency import together
from simrl.core.errors import EnvironmentFailure, InputError
from simrl.core.status import reads_as_error
from simrl.core.traces import Exchange, Trace
from simrl.effects.protocol import Draft
from simrl.envs.environment import ScenarioEnvironment
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment, Meter
from simrl.envs.twin import Twin
from simrl.envs.world_model.narrator import WorldModel
from simrl.models.chat import ChatModel
from simrl.models.opening import open_model
from simrl.scenario.builtin_tools import builtin_tools
from simrl.scenario.hidden_state import WORKSPACE
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task, make_task
from simrl.scenario.tools import offer
from simrl.worldmodel.similarity import canonical

_AT_ONCE = 32


@dataclass(frozen=True)
class Replay:
    trace: Trace
    simulated: Sequence[Observation | None]
    """For each exchange of the trace. None where the simulator gave no observation."""
    failure: str | None = None
    """Why the simulator stopped before the end, if it did."""


def task_of(trace: Trace, scenario: Scenario, task_id: str | None, seed: int | None) -> Task:
    """The task that was asked for, or else the one that the trace was recorded on, with every tool offered."""
    recorded = trace.task if any(task.id == trace.task for task in scenario.tasks) else None
    task = make_task(scenario, task_id or recorded, (trace.seed or 0) if seed is None else seed)
    known = [perturbation.name for perturbation in scenario.perturbations]
    for name in trace.perturbations or ():
        if name not in known:
            cause = (
                f"this was recorded under {name!r}, which {scenario.name!r} lacks; add its pack with --perturbations"
            )
            raise InputError.at(trace.place, cause)
    task = task.under(p for p in scenario.perturbations if p.name in (trace.perturbations or ()))
    return replace(task, tools=(*(offer(tool, scenario) for tool in scenario.tools), *builtin_tools(scenario)))


def relocated(trace: Trace, folder: str) -> Trace:
    """The trace as if the folder that it was recorded in had been the workspace."""

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(child) for key, child in value.items()}
        if isinstance(value, list):
            return list(map(moved, value))
        return value.replace(folder, WORKSPACE) if isinstance(value, str) else value

    exchanges = (
        Exchange(Call(e.call.name, moved(e.call.arguments)), moved(e.observation), e.is_error) for e in trace.exchanges
    )
    return replace(trace, exchanges=tuple(exchanges))


def real_observation(exchange: Exchange) -> Observation:
    is_error = reads_as_error(exchange.observation) if exchange.is_error is None else exchange.is_error
    return Observation(exchange.observation, is_error)


async def replay_all(spec: EnvironmentSpec, traces: Sequence[Trace], tasks: Sequence[Task]) -> list[Replay]:
    slots = asyncio.Semaphore(spec.capacity or _AT_ONCE)

    async def replay(trace: Trace, task: Task) -> Replay:
        async with slots:
            return await _replay(spec, trace, task)

    return await together(replay(trace, task) for trace, task in zip(traces, tasks, strict=True))


class _Examinee(WorldModel):
    """Predicts each turn once, with no guard, and is then told what really came: one miss does not cause the next."""

    def __init__(self, scenario: Scenario, model: ChatModel) -> None:
        super().__init__(scenario, model, Meter(), every_turn=True)
        self.real = Observation("")
        self.prediction: Observation | None = None

    async def narrate(self, draft: Draft) -> Observation:
        if not draft.valid:
            self.prediction = await super().narrate(draft)
            return self.prediction
        text = await self.predict(draft)
        self.prediction = None if text is None else Observation(text, reads_as_error(text))
        self.remember(draft, self.real)
        return self.real


async def _replay(spec: EnvironmentSpec, trace: Trace, task: Task) -> Replay:
    examinee = None
    if spec.kind == "llm" and spec.world_model:
        scenario = _without_demonstrations_from(trace, spec.scenario)
        examinee = _Examinee(scenario, open_model(spec.world_model))
        # The facts that a fault hands the model, such as the next cursor, come from the twin where there is one.
        shadow = Twin(scenario) if task.perturbations and scenario.has_twin else None
        environment: Environment = ScenarioEnvironment(scenario, shadow, examinee, Meter())
    else:
        environment = spec.build()
    simulated: list[Observation | None] = []
    try:
        await environment.reset(task)
        for exchange in trace.exchanges:
            if examinee:
                examinee.real = real_observation(exchange)
            turn = await environment.step(exchange.call)
            simulated.append(examinee.prediction if examinee else Observation(turn.observation, turn.is_error))
    except EnvironmentFailure as failure:
        return Replay(trace, simulated + [None] * (len(trace.exchanges) - len(simulated)), str(failure))
    finally:
        await environment.close()
    return Replay(trace, simulated)


def _without_demonstrations_from(trace: Trace, scenario: Scenario) -> Scenario:
    """A demonstration may have been shortened or moved, so it is enough that its call or its reply is the trace's."""
    calls = [exchange.call for exchange in trace.exchanges]
    replies = {(exchange.call.name, canonical(exchange.observation)) for exchange in trace.exchanges}
    kept = (
        d for d in scenario.demonstrations if d.call not in calls and (d.name, canonical(d.observation)) not in replies
    )
    return scenario.model_copy(update={"demonstrations": tuple(kept)})
