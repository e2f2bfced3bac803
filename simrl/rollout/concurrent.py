"""Many episodes over a fixed number of environments."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from simrl.core.concurrency import together
from simrl.core.episode import Episode
from simrl.core.errors import RunFailure
from simrl.envs.protocol import Environment
from simrl.rollout.episode import Agent, run_episode
from simrl.scenario.tasks import Task

A = TypeVar("A", bound=Agent)

_TRIES = 4


class SimulatorLost(Exception):
    """Something under an environment died and is back, without the state of its episode, which starts again."""


class Rollout(NamedTuple, Generic[A]):
    episode: Episode
    agent: A


async def run_to_end(environment: Environment, make_agent: Callable[[], A], task: Task) -> Rollout[A]:
    """One episode. If its simulator is lost it starts again with a new agent, and only the last try counts."""
    for _ in range(_TRIES):
        agent = make_agent()
        try:
            return Rollout(await run_episode(environment, agent, task), agent)
        except SimulatorLost as loss:
            cause = str(loss)
    raise RunFailure(f"task {task.id!r}, seed {task.seed}: {cause}, in the last of {_TRIES} tries that were all lost")


async def run_episodes(
    environments: Sequence[Environment],
    tasks: Sequence[Task],
    make_agent: Callable[[int, Task], A],
    *,
    on_episode: Callable[[Episode], object] = lambda episode: None,
    on_environment_end: Callable[[], object] = lambda: None,
) -> list[Rollout[A]]:
    """One episode for each task, in the order of `tasks`. An environment takes the next task as soon as it is free."""
    waiting = iter(enumerate(tasks))
    done: dict[int, Rollout[A]] = {}

    async def work(environment: Environment) -> None:
        for index, task in waiting:
            done[index] = await run_to_end(environment, partial(make_agent, index, task), task)
            on_episode(done[index].episode)
        on_environment_end()

    await together(map(work, environments))
    return [done[index] for index in range(len(tasks))]
