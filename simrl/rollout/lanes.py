"""Many episodes over a fixed number of environments."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from simrl.core.episode import Episode
from simrl.core.errors import RunFailure
from simrl.envs.protocol import Environment
from simrl.rollout.episode import Agent, run_episode
from simrl.scenario.tasks import Task

A = TypeVar("A", bound=Agent)

_RETRY_DELAYS_S = (0.5, 2.0, 8.0)


class SimulatorLost(Exception):
    """The lane's process died. Its state is gone and its last call may have run, so the episode starts again."""


class Rollout(NamedTuple, Generic[A]):
    episode: Episode
    agent: A


async def run_episodes(
    lanes: Sequence[Environment],
    tasks: Sequence[Task],
    make_agent: Callable[[int, Task], A],
    *,
    on_episode: Callable[[Episode], object] = lambda episode: None,
    on_lane_end: Callable[[], object] = lambda: None,
) -> list[Rollout[A]]:
    """One episode for each task, in the order of `tasks`. A lane takes the next task as soon as it is free."""
    waiting = iter(enumerate(tasks))
    done: dict[int, Rollout[A]] = {}

    async def attempt(lane: Environment, index: int, task: Task) -> Rollout[A]:
        delays = iter(_RETRY_DELAYS_S)
        while True:
            agent = make_agent(index, task)
            try:
                return Rollout(await run_episode(lane, agent, task), agent)
            except SimulatorLost as loss:
                if (delay := next(delays, None)) is None:
                    raise RunFailure(f"{loss}, on each of {len(_RETRY_DELAYS_S) + 1} tries") from None
                await asyncio.sleep(delay)

    async def work(lane: Environment) -> None:
        for index, task in waiting:
            done[index] = await attempt(lane, index, task)
            on_episode(done[index].episode)
        on_lane_end()

    try:
        async with asyncio.TaskGroup() as group:
            for lane in lanes:
                group.create_task(work(lane))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [done[index] for index in range(len(tasks))]
