"""The simulator pool: Ray actors that host environments, apart from the learner.

The pool is used through *lanes*. A lane is an `Environment` that runs one episode after another, each in an
environment that one of the actors lends it from `reset` until the episode ends.
"""

import asyncio
import itertools
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self
from uuid import uuid4
from weakref import WeakKeyDictionary

import ray

from simrl.core.calls import Call
from simrl.core.episode import Grade, Turn
from simrl.core.errors import EnvironmentFailure, RunFailure
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment
from simrl.rollout.concurrent import SimulatorLost
from simrl.rollout.worker import Borrower, Method, Refusal, Request, Simulator
from simrl.scenario.tasks import Task

_RETURN_TIMEOUT_S = 300
_CLOSE_TIMEOUT_S = 10

_turns = itertools.count(os.getpid())  # So that processes do not all begin at the same actor.


@dataclass(frozen=True)
class SimulatorPool:
    """A small handle on the actors, which any number of processes may use at once."""

    actors: tuple[Any, ...]
    capacity: int | None
    """How many episodes may run at once, over all processes. One more waits in its `reset`."""
    answers_at_once: bool
    is_real: bool

    @classmethod
    def start(
        cls, spec: EnvironmentSpec, size: int, labels: Mapping[str, str] | None = None, name: str | None = None
    ) -> Self:
        """`size` actors, spread over the nodes that have these labels.

        Processes of one job that give the same `name` get the same pool, for where no handle can be passed.
        """
        labels = dict(labels or {})
        if not any(node["Alive"] and labels.items() <= node["Labels"].items() for node in ray.nodes()):
            wanted = ",".join(f"{key}={value}" for key, value in labels.items())
            raise RunFailure(f"no node has pool.labels; start one with `ray start --labels={wanted}`, or change them")
        # They take no CPU from Ray: they mostly wait, and must be placeable beside the learner on any machine.
        actor = ray.remote(
            num_cpus=0,
            memory=1,  # An actor that asks for nothing at all is placed at random, whatever its strategy.
            max_restarts=-1,
            max_concurrency=100_000,
            enable_task_events=False,  # Ray would report every call to the head.
            scheduling_strategy="SPREAD",
            label_selector=labels,
        )(Simulator)
        capacity = spec.capacity
        size = min(size, capacity or size)
        shares = [capacity and len(range(number, capacity, size)) for number in range(size)]
        names = [{"name": f"{name}-{number}", "get_if_exists": True} if name else {} for number in range(size)]
        actors = tuple(actor.options(**named).remote(spec, share) for named, share in zip(names, shares, strict=True))
        return cls(actors, capacity, spec.answers_at_once, spec.kind == "real")

    def environments(self, count: int) -> list[Environment]:
        """Up to `count` lanes, spread evenly over the actors. While they have the pool to themselves, none waits."""
        return [_Lane(self, number) for number in range(min(count, self.capacity or count))]

    @asynccontextmanager
    async def environment(self) -> AsyncIterator[Environment]:
        """A lane for the length of the block. What it holds is given back, even in the middle of an episode."""
        lane = _Lane(self, next(_turns) % (self.capacity or len(self.actors)))
        try:
            yield lane
        finally:
            await lane.close()

    def close(self) -> None:
        try:
            closing = [actor.close.remote() for actor in self.actors]
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_TIMEOUT_S)
        finally:
            for actor in self.actors:
                ray.kill(actor)


class _Lane:
    """After a loss it repeats the episode's calls, and if the replies repeat too, the agent never knows."""

    def __init__(self, pool: SimulatorPool, number: int) -> None:
        self._pool = pool
        self._actor = pool.actors[number % len(pool.actors)]
        self._name = uuid4().hex
        self._so_far: list[tuple[Method, Any, Any]] = []
        self._in_episode = False
        self._has_failed = False

    async def reset(self, task: Task) -> None:
        self._so_far, self._in_episode = [], True
        await self._ask("reset", task)

    async def step(self, call: Call) -> Turn:
        turn: Turn = await self._ask("step", call)
        return turn

    async def grade(self, answer: str) -> Grade:
        grade: Grade = await self._ask("grade", answer)
        self._in_episode = self._has_failed = False
        return grade

    async def close(self) -> None:
        if self._in_episode:
            self._in_episode = self._has_failed = False
            with suppress(SimulatorLost):
                await self._send("close", None)
            self._name = uuid4().hex

    async def _ask(self, method: Method, argument: Any) -> Any:
        try:
            reply = await self._send(method, argument)
        except SimulatorLost:
            if not (self._pool.answers_at_once and await self._replay()):
                raise
            reply = await self._send(method, argument)
        self._so_far.append((method, argument, reply))
        return reply

    async def _replay(self) -> bool:
        for method, argument, before in self._so_far:
            now = await self._send(method, argument)
            if before and replace(now, counts=before.counts) != before:
                return False
        return True

    async def _send(self, method: Method, argument: Any) -> Any:
        reply = await _Mailbox.of(self._pool, self._actor).ask((self._name, method, argument))
        if isinstance(reply, EnvironmentFailure):
            # A server that dies once is bad luck. One that dies twice in an episode is killed by the episode.
            self._has_failed = self._pool.is_real and not self._has_failed
            if self._has_failed:
                raise SimulatorLost(str(reply))
            self._in_episode = False
        if isinstance(reply, Exception):
            raise reply
        return reply


class _Mailbox:
    """Sends the requests of one moment to an actor together, since a round trip costs more than a twin's answer.

    A batch returns with its slowest member, so requests that may wait for a model travel alone.
    """

    def __init__(self, pool: SimulatorPool, actor: Any) -> None:
        self._actor = actor
        self._batched = pool.answers_at_once
        self._borrower = Borrower(ray.put(None)) if pool.capacity else None
        self._waiting: list[Request] = []
        self._delivery: asyncio.Task[list[Any]] | None = None

    @classmethod
    def of(cls, pool: SimulatorPool, actor: Any) -> "_Mailbox":
        mailboxes = _mailboxes.setdefault(asyncio.get_running_loop(), {})
        if actor not in mailboxes:
            mailboxes[actor] = cls(pool, actor)
        return mailboxes[actor]

    async def ask(self, request: Request) -> Any:
        if self._batched or request[1] == "reset":
            if self._delivery is None:
                self._delivery = asyncio.create_task(self._deliver_waiting())
            position = len(self._waiting)
            self._waiting.append(request)
            # Shielded, or one episode that is cancelled would cancel the rest of its batch.
            if (reply := (await asyncio.shield(self._delivery))[position]) is not Refusal.FULL:
                return reply
        return (await self._deliver([request]))[0]

    async def _deliver_waiting(self) -> list[Any]:
        requests, self._waiting, self._delivery = self._waiting, [], None
        return await self._deliver(requests)

    async def _deliver(self, requests: list[Request]) -> list[Any]:
        try:
            replies: list[Any] = await self._actor.serve.remote(requests, self._borrower)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except ray.exceptions.RayError as error:  # The actor died, or a large reply did with its node.
            await self._wait_for_return()
            return [SimulatorLost(f"a simulator actor died: {str(error).splitlines()[-1]}") for _ in requests]
        return replies

    async def _wait_for_return(self) -> None:
        try:
            async with asyncio.timeout(_RETURN_TIMEOUT_S):
                await self._actor.serve.options(max_task_retries=-1).remote([], None)
        except TimeoutError:
            raise RunFailure(
                f"a simulator actor died, and no node took it back within {_RETURN_TIMEOUT_S} s; see `ray status`"
            ) from None
        except ray.exceptions.RayError as error:
            raise RunFailure(f"a simulator actor cannot be started: {error}") from None


_mailboxes: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Any, _Mailbox]] = WeakKeyDictionary()
