"""Many episodes over a fixed number of environments."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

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


@runtime_checkable
class Limited(Protocol):
    """An environment that shares real systems with others."""

    def capacity(self, scenario: str) -> int | None:
        """How many episodes of the scenario may run at once, over all of them."""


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
    limited = environments[0] if environments and isinstance(environments[0], Limited) else None
    queue = _TaskQueue(tasks, limited.capacity if limited else lambda scenario: None)
    done: dict[int, Rollout[A]] = {}

    async def work(environment: Environment) -> None:
        for index, task in queue.one_at_a_time():
            done[index] = await run_to_end(environment, partial(make_agent, index, task), task)
            on_episode(done[index].episode)
        on_environment_end()

    await together(map(work, environments))
    return [done[index] for index in range(len(tasks))]


class _TaskQueue:
    """Gives out the first task whose scenario has room, so that a full real system holds up no other scenario.

    An environment that finds none stops and does not wait, as that would deadlock a policy in lockstep. The tasks that
    are left go to the environments that are running their scenarios. Which tasks follow the end of several episodes
    does not depend on the order in which those end, so a run in lockstep repeats.
    """

    def __init__(self, tasks: Sequence[Task], capacity: Callable[[str], int | None]) -> None:
        self._waiting = deque(enumerate(tasks))
        self._capacity = capacity
        self._running: Counter[str] = Counter()

    def one_at_a_time(self) -> Iterator[tuple[int, Task]]:
        """A task counts as running until the next is asked for."""
        while (position := self._first_with_room()) is not None:
            index, task = self._waiting[position]
            del self._waiting[position]
            self._running[task.scenario] += 1
            yield index, task
            self._running[task.scenario] -= 1

    def _first_with_room(self) -> int | None:
        for position, (_, task) in enumerate(self._waiting):
            if self._running[task.scenario] != self._capacity(task.scenario):
                return position
        return None
