"""The episodes that the tiny policy's warm start imitates: the teacher's, or else the careful agent's."""

from dataclasses import dataclass

from simrl.core.calls import Call
from simrl.core.draws import stream
from simrl.core.episode import Episode, Grade, Turn, describe_failures
from simrl.core.errors import InputError, RunFailure
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment, WithUser
from simrl.rollout.episode import Agent, run_episode
from simrl.rollout.scripted import CarefulAgent, TeacherAgent
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task

CARE = 0.4
"""How often the careful agent bothers with a fault here. RL can only strengthen what a policy sometimes does."""


def check_demonstrable(scenario: Scenario, tasks: list[Task]) -> None:
    if scenario.teacher is None and not any(task.solution for task in tasks):
        raise InputError.at(
            scenario.place("tasks"),
            "the tiny policy needs a teacher or a solution to start from; "
            "give one, or train a pretrained model with policy.model=<hub name or folder>",
        )


async def demonstrations(spec: EnvironmentSpec, tasks: list[Task]) -> list[Episode]:
    """On the twin where there is one, whatever the arm, so that all arms start from the same weights."""
    scenario, tasks = spec.scenario, [task.without_user_model() for task in tasks]
    if scenario.has_twin:
        spec = EnvironmentSpec(scenario)
        tasks = [task.under(p for p in task.perturbations if p.effect) for task in tasks]
    # A perturbation that always fires is off in half of the examples, or the start would know no clean episode.
    tasks = [task.under(p for p in task.perturbations if task.seed % 2 or p.chance < 1 or p.on_calls) for task in tasks]
    if not scenario.teacher:
        tasks = [task for task in tasks if task.solution]
        if not scenario.has_twin:  # Each episode is paid for, so each task is played once.
            tasks = list({task.fingerprint: task for task in tasks}.values())
    async with spec.opened() as environment:
        episodes = [await run_episode(Ungraded(environment), demonstrator(scenario, task), task) for task in tasks]
    if all(episode.failure for episode in episodes):
        raise RunFailure(f"there is nothing to warm up on: {describe_failures(episodes)}")
    return [episode for episode in episodes if not episode.failure]


def demonstrator(scenario: Scenario, task: Task) -> Agent:
    if scenario.teacher:
        return TeacherAgent(scenario.teacher, task)
    rng = stream("care", task.id, task.seed)
    return CarefulAgent(scenario, task, lambda: rng.random() < CARE)


@dataclass(frozen=True)
class Ungraded:
    """Imitation needs no reward, and grading may need a judge."""

    environment: Environment

    async def reset(self, task: Task) -> None:
        await self.environment.reset(task)

    async def step(self, call: Call) -> Turn:
        return await self.environment.step(call)

    async def user_reply(self, answer: str) -> str | None:
        assert isinstance(self.environment, WithUser), "it is one of simrl's own"
        return await self.environment.user_reply(answer)

    async def grade(self, answer: str) -> Grade:
        return Grade(0.0, success=False)

    async def close(self) -> None:
        await self.environment.close()
