"""The simulator pool: Ray actors that host environments, apart from the learner.

The pool is used through *lanes*. A lane is an `Environment` that lives on one of the actors, and runs
one episode after another.
"""

import asyncio
from dataclasses import dataclass
from typing import Any, Literal

import ray

from simrl.core.calls import Call
from simrl.core.episode import Grade, Turn
from simrl.core.errors import EnvironmentFailure
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment
from simrl.rollout.lanes import SimulatorLost
from simrl.scenario.tasks import Task

Request = tuple[int, Literal["reset", "step", "grade"], Any]


class Simulator:
    """The actor."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._spec = spec
        self._lanes: dict[int, Environment] = {}

    async def serve(self, requests: list[Request]) -> list[Any]:
        return await asyncio.gather(*(self._serve(*request) for request in requests))

    async def close(self) -> None:
        lanes, self._lanes = self._lanes, {}
        await asyncio.gather(*(environment.close() for environment in lanes.values()))

    async def _serve(self, lane: int, method: str, argument: Any) -> Any:
        if lane not in self._lanes:
            if method != "reset":
                return SimulatorLost("a simulator actor restarted in the middle of an episode")
            self._lanes[lane] = self._spec.build()
        try:
            return await getattr(self._lanes[lane], method)(argument)
        except EnvironmentFailure as failure:
            return failure  # Raised, it would fail the other requests of its batch.


@dataclass(frozen=True)
class SimulatorPool:
    """A handle on the actors, which may be passed to another actor."""

    spec: EnvironmentSpec
    actors: tuple[Any, ...]

    @classmethod
    def start(cls, spec: EnvironmentSpec, size: int) -> "SimulatorPool":
        # They take no CPU from Ray: they mostly wait, and must be placeable beside the learner on any machine.
        actor = ray.remote(Simulator).options(num_cpus=0, max_restarts=-1, max_task_retries=0, max_concurrency=100_000)
        return cls(spec, tuple(actor.remote(spec) for _ in range(size)))

    def lanes(self, count: int) -> list[Environment]:
        """Up to `count` lanes, spread evenly over the actors."""
        mailboxes = [_Mailbox(actor, batched=self.spec.answers_at_once) for actor in self.actors]
        return [
            _Lane(lane, mailboxes[lane % len(mailboxes)]) for lane in range(min(count, self.spec.capacity or count))
        ]

    def close(self) -> None:
        ray.wait([actor.close.remote() for actor in self.actors], num_returns=len(self.actors), timeout=30)
        for actor in self.actors:
            ray.kill(actor)


class _Mailbox:
    """Sends the requests of one moment to an actor together, since a round trip costs more than a twin's answer.

    A batch returns with its slowest member, so requests that wait for a model travel alone.
    """

    def __init__(self, actor: Any, *, batched: bool) -> None:
        self._actor = actor
        self._batched = batched
        self._waiting: list[Request] = []
        self._delivery: asyncio.Task[list[Any]] | None = None

    async def ask(self, request: Request) -> Any:
        if self._delivery is None or not self._batched:
            self._waiting = []
            self._delivery = asyncio.create_task(self._deliver(self._waiting))
        position = len(self._waiting)
        self._waiting.append(request)
        reply = (await self._delivery)[position]
        if isinstance(reply, EnvironmentFailure | SimulatorLost):
            raise reply
        return reply

    async def _deliver(self, requests: list[Request]) -> list[Any]:
        self._delivery = None
        try:
            replies: list[Any] = await self._actor.serve.remote(requests)
        except ray.exceptions.RayActorError as error:
            return [SimulatorLost(f"a simulator actor died: {str(error).splitlines()[-1]}") for _ in requests]
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        return replies


@dataclass(frozen=True)
class _Lane:
    number: int
    mailbox: _Mailbox

    async def reset(self, task: Task) -> None:
        await self.mailbox.ask((self.number, "reset", task))

    async def step(self, call: Call) -> Turn:
        turn: Turn = await self.mailbox.ask((self.number, "step", call))
        return turn

    async def grade(self, answer: str) -> Grade:
        grade: Grade = await self.mailbox.ask((self.number, "grade", answer))
        return grade

    async def close(self) -> None:
        """The pool closes the environment, with its actor."""
