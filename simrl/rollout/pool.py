"""The simulator pool: Ray actors that host the environments of any number of scenarios, apart from the learner.

The pool is used through remote environments. Each forwards its calls to a worker in the pool, which lends it an
environment of the task's scenario from `reset` until the episode ends.
"""

import asyncio
import itertools
import os
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar, cast
from uuid import uuid4
from weakref import WeakKeyDictionary

import ray

from simrl.core.calls import Call
from simrl.core.concurrency import Batcher
from simrl.core.episode import Grade, Turn
from simrl.core.errors import EnvironmentFailure, RunFailure
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment
from simrl.rollout.actors import Actor
from simrl.rollout.concurrent import SimulatorLost
from simrl.rollout.packed import PackedSpecs
from simrl.rollout.requests import (
    AbandonRequest,
    Addressed,
    GradeRequest,
    Refusal,
    Request,
    ResetRequest,
    StepRequest,
    UserRequest,
)
from simrl.rollout.worker import Client, EnvironmentWorker
from simrl.scenario.tasks import Task

Reply = TypeVar("Reply", bound=Turn | Grade | str | None)

_RETURN_TIMEOUT_S = 300
_CLOSE_TIMEOUT_S = 10

_numbers = itertools.count(os.getpid())  # So that processes do not all begin at the same actor.


@dataclass(frozen=True)
class SimulatorPool:
    """A small handle on the actors, which any number of processes may use at once."""

    workers: tuple[Actor[EnvironmentWorker], ...]
    slots: Mapping[str, range]
    """For each scenario with a limit, a number for each episode that may run at once, over all processes.

    The numbers are dealt to the actors in turn. One more episode waits in its `reset`.
    """
    capacity: int | None
    """The sum of the scenarios' limits, if each has one."""
    answers_at_once: bool
    real: frozenset[str]
    """The scenarios that run on their real system."""
    default_scenario: str
    """For a task that names none: the pool's scenario, if it has only one."""
    stored_specs: Any = None
    """Ray restarts a worker from a large argument only while someone holds a reference to it."""

    @classmethod
    def start(
        cls,
        specs: EnvironmentSpec | Sequence[EnvironmentSpec],
        size: int,
        labels: Mapping[str, str] | None = None,
        name: str | None = None,
    ) -> Self:
        """`size` actors, spread over the nodes that have these labels. A task runs on the spec of `task.scenario`.

        Processes of one job that give the same `name` get the same pool, for where no handle can be passed.
        """
        specs = [specs] if isinstance(specs, EnvironmentSpec) else list(specs)
        scenarios = Counter(spec.scenario.name for spec in specs)
        if repeated := [scenario for scenario, count in scenarios.items() if count > 1]:
            raise RunFailure(f"a simulator pool tells scenarios apart by name, and two are named {repeated[0]!r}")
        options = _worker_options(dict(labels or {}))
        slots, total = {}, 0
        for spec in specs:
            if limit := spec.capacity:
                slots[spec.scenario.name] = range(total, total := total + limit)
        capacity = total if len(slots) == len(specs) else None
        size = min(size, capacity or size)
        workers, packed = [], PackedSpecs(specs)
        stored = ray.put(packed) if packed.is_too_large_to_inline else None
        for number in range(size):
            shares = {scenario: sum(slot % size == number for slot in own) for scenario, own in slots.items()}
            named = {"name": f"{name}-{number}", "get_if_exists": True} if name else {}
            workers.append(Actor.start(EnvironmentWorker, options | named, stored or packed, shares))
        return cls(
            tuple(workers),
            slots,
            capacity,
            answers_at_once=all(spec.answers_at_once for spec in specs),
            real=frozenset(spec.scenario.name for spec in specs if spec.kind == "real"),
            default_scenario=specs[0].scenario.name if len(specs) == 1 else "",
            stored_specs=stored,
        )

    @property
    def actors(self) -> tuple[Any, ...]:
        """Ray's own handles on the workers."""
        return tuple(worker.handle for worker in self.workers)

    def environments(self, count: int) -> list[Environment]:
        """Up to `count` remote environments, spread evenly over the actors.

        `run_episodes` keeps them within each scenario's limit, so none waits while they have the pool to themselves.
        """
        taken: Counter[int] = Counter()
        count = min(count, self.capacity or count)
        # Neighbours play one group, and on one actor they share the replies to the calls that they have in common.
        numbers = (index if self.slots else index * len(self.workers) // count for index in range(count))
        return [_RemoteEnvironment(self, number, taken) for number in numbers]

    @asynccontextmanager
    async def environment(self) -> AsyncIterator[Environment]:
        """One for the length of the block. What it holds is given back, even in the middle of an episode."""
        environment = _RemoteEnvironment(self, next(_numbers), Counter())
        try:
            yield environment
        finally:
            await environment.close()

    def close(self) -> None:
        try:
            closing = [worker.call(EnvironmentWorker.close).reference for worker in self.workers]
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_TIMEOUT_S)
        finally:
            for actor in self.actors:
                ray.kill(actor)


def _worker_options(labels: dict[str, str]) -> dict[str, Any]:
    if not any(node["Alive"] and labels.items() <= node["Labels"].items() for node in ray.nodes()):
        wanted = ",".join(f"{key}={value}" for key, value in labels.items())
        raise RunFailure(f"no node has pool.labels; start one with `ray start --labels={wanted}`, or change them")
    # They take no CPU from Ray: they mostly wait, and must be placeable beside the learner on any machine.
    return {
        "num_cpus": 0,
        "memory": 1,  # An actor that asks for nothing at all is placed at random, whatever its strategy.
        "max_restarts": -1,
        "max_concurrency": 100_000,
        "enable_task_events": False,  # Ray would report every call to the head.
        "scheduling_strategy": "SPREAD",
        "label_selector": labels,
    }


class _RemoteEnvironment:
    """After a loss it repeats the episode's calls, and if the replies repeat too, the agent never knows."""

    def __init__(self, pool: SimulatorPool, number: int, taken: Counter[int]) -> None:
        """`taken` counts the episodes in each slot, for the remote environments that were made together."""
        self._pool = pool
        self._number = number
        self._taken = taken
        self._name = uuid4().hex
        self._scenario: str | None = None
        """Of the episode that it is in."""
        self._slot: int | None = None
        self._so_far: list[tuple[Request[Turn | Grade | str | None], object]] = []
        self._has_failed = False

    def capacity(self, scenario: str) -> int | None:
        return len(self._pool.slots.get(scenario, ())) or None

    async def reset(self, task: Task) -> None:
        scenario = task.scenario or self._pool.default_scenario
        if scenario != self._scenario:
            await self.close()
            self._begin(scenario)
        self._so_far = []
        await self._ask(ResetRequest(scenario, task))

    async def step(self, call: Call) -> Turn:
        return await self._ask(StepRequest(call))

    async def user_reply(self, answer: str) -> str | None:
        return await self._ask(UserRequest(answer))

    async def grade(self, answer: str) -> Grade:
        grade = await self._ask(GradeRequest(answer))
        self._end()
        return grade

    async def close(self) -> None:
        if self._scenario is not None:
            try:
                with suppress(SimulatorLost):
                    await self._send(AbandonRequest())
            finally:
                self._end()
                self._name = uuid4().hex

    def _begin(self, scenario: str) -> None:
        self._scenario = scenario
        if slots := self._pool.slots.get(scenario):
            self._slot = min(slots, key=lambda slot: (self._taken[slot], (slot - self._number) % len(slots)))
            self._taken[self._slot] += 1

    def _end(self) -> None:
        if self._slot is not None:
            self._taken[self._slot] -= 1
        self._scenario, self._slot, self._has_failed = None, None, False

    async def _ask(self, request: Request[Reply]) -> Reply:
        try:
            reply = await self._send(request)
        except SimulatorLost:
            if not (self._pool.answers_at_once and await self._replay()):
                raise
            reply = await self._send(request)
        self._so_far.append((request, reply))
        return reply

    async def _replay(self) -> bool:
        for request, before in self._so_far:
            now = await self._send(request)
            if isinstance(now, Turn | Grade) and isinstance(before, Turn | Grade):
                now = replace(now, counts=before.counts)
            if now != before:
                return False
        return True

    async def _send(self, request: Request[Reply]) -> Reply:
        workers = self._pool.workers
        worker = workers[(self._number if self._slot is None else self._slot) % len(workers)]
        reply = await _Connection.of(self._pool, worker).ask(self._name, request)
        if isinstance(reply, EnvironmentFailure):
            # A server that dies once is bad luck. One that dies twice in an episode is killed by the episode.
            self._has_failed = self._scenario in self._pool.real and not self._has_failed
            if self._has_failed:
                raise SimulatorLost(str(reply))
            self._end()
        if isinstance(reply, Exception):
            raise reply
        return cast(Reply, reply)  # The worker returns what `request.apply` did.


class _Connection:
    """An event loop's line to one worker. It batches requests, since a round trip costs more than a twin's answer.

    A batch returns with its slowest member, so requests that may wait for a model travel alone.
    """

    def __init__(self, pool: SimulatorPool, worker: Actor[EnvironmentWorker]) -> None:
        self._worker = worker
        self._batches_all = pool.answers_at_once
        self._client = Client(ray.put(None)) if pool.slots else None
        self._batcher = Batcher(self._deliver, overlap=True)

    @classmethod
    def of(cls, pool: SimulatorPool, worker: Actor[EnvironmentWorker]) -> "_Connection":
        connections = _connections.setdefault(asyncio.get_running_loop(), {})
        if worker not in connections:
            connections[worker] = cls(pool, worker)
        return connections[worker]

    async def ask(self, name: str, request: Request[object]) -> object:
        is_batched = self._batches_all or isinstance(request, ResetRequest)
        if is_batched and (reply := await self._batcher.ask((name, request))) is not Refusal.FULL:
            return reply
        return (await self._deliver([(name, request)]))[0]

    async def _deliver(self, requests: list[Addressed]) -> list[object]:
        try:
            return await self._worker.call(EnvironmentWorker.serve, requests, self._client)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except ray.exceptions.RayError as error:  # The actor died, or a large reply did with its node.
            await self._wait_for_return()
            return [SimulatorLost(f"a simulator actor died: {str(error).splitlines()[-1]}") for _ in requests]

    async def _wait_for_return(self) -> None:
        try:
            async with asyncio.timeout(_RETURN_TIMEOUT_S):
                await self._worker.handle.__ray_ready__.options(max_task_retries=-1).remote()
        except TimeoutError:
            raise RunFailure(
                f"a simulator actor died, and no node took it back within {_RETURN_TIMEOUT_S} s; see `ray status`"
            ) from None
        except ray.exceptions.RayError as error:
            raise RunFailure(f"a simulator actor cannot be started: {error}") from None


_connections: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Actor[EnvironmentWorker], _Connection]] = (
    WeakKeyDictionary()
)
