"""An actor of the simulator pool. It lends an environment to a lane for the length of one episode."""

import asyncio
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Literal

import ray

from simrl.core.errors import EnvironmentFailure
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment
from simrl.rollout.concurrent import SimulatorLost
from simrl.rollout.launch import Launched, Replicas

Method = Literal["reset", "step", "grade", "close"]
Request = tuple[str, Method, Any]
"""The lane's name, and what it asks."""

_ROLL_CALL_S = 1


class Refusal(Enum):
    FULL = "full"
    """Ask again alone. To wait in a batch would hold up the very episodes that are to make room."""


@dataclass(frozen=True)
class Borrower:
    """A process with lanes. Ray's objects die with the process that made them, so this one tells if it is alive."""

    pulse: "ray.ObjectRef[None]"

    async def is_dead(self) -> bool:
        try:
            await self.pulse
        except ray.exceptions.ObjectLostError:
            return True
        return False


@dataclass
class _Place:
    """Room for one episode. Its environment serves the next one too, unless a model has moved."""

    spec: EnvironmentSpec
    environment: Environment
    borrower: Borrower | None = None


class Simulator:
    def __init__(self, spec: EnvironmentSpec, capacity: int | None) -> None:
        self._spec = spec
        models = {"world_model": spec.world_model, "judge": spec.judge}
        self._replicas = {role: Replicas(model) for role, model in models.items() if isinstance(model, Launched)}
        self._room = asyncio.Semaphore(capacity) if capacity else None
        self._free: list[_Place] = []
        self._lent: dict[str, _Place] = {}
        self._working: dict[str, asyncio.Task[Any]] = {}
        self._closed: set[str] = set()
        self._roll_call: asyncio.Task[None] | None = None

    async def serve(self, requests: list[Request], borrower: Borrower | None) -> list[Any]:
        alone = len(requests) == 1
        return await asyncio.gather(*(self._serve(request, borrower, may_wait=alone) for request in requests))

    async def close(self) -> None:
        await asyncio.gather(*map(self._interrupt, list(self._working)))
        places, self._free, self._lent = [*self._free, *self._lent.values()], [], {}
        await asyncio.gather(*(place.environment.close() for place in places))

    async def _serve(self, request: Request, borrower: Borrower | None, *, may_wait: bool) -> Any:
        """Failures are returned. Raised, one would fail the other requests of its batch."""
        lane, method, argument = request
        await self._interrupt(lane)
        if method == "close":
            self._closed.add(lane)
            return self._take_back(lane)
        if lane in self._closed:  # Ray does not keep the order of an async actor's calls.
            return SimulatorLost("the episode was given up")
        if lane not in self._lent and method != "reset":
            return SimulatorLost("a simulator actor restarted in the middle of an episode")
        if lane not in self._lent and self._room and self._room.locked() and not may_wait:
            return Refusal.FULL
        self._working[lane] = asyncio.current_task()  # type: ignore[assignment]
        try:
            if lane not in self._lent:
                await self._lend(lane, borrower)
            reply = await self._answer(self._lent[lane], method, argument)
        except asyncio.CancelledError:
            return SimulatorLost("the episode was given up")
        finally:
            del self._working[lane]
        if method == "grade" or isinstance(reply, Exception):
            self._take_back(lane)
        return reply

    async def _answer(self, place: _Place, method: Method, argument: Any) -> Any:
        if method == "reset" and place.spec is not (spec := self._current_spec()):
            outdated, place.spec, place.environment = place.environment, spec, spec.build()
            await outdated.close()
        try:
            return await getattr(place.environment, method)(argument)
        except EnvironmentFailure as failure:
            outages = [await replicas.waited_out_an_outage() for replicas in self._replicas.values()]
            if any(outages) or place.spec is not self._current_spec():
                return SimulatorLost(f"a model's replicas were down: {failure}")
            return failure

    def _current_spec(self) -> EnvironmentSpec:
        for role, replicas in self._replicas.items():
            replicas.glance()
            if getattr(self._spec, role) is not replicas.settings:
                self._spec = replace(self._spec, **{role: replicas.settings})  # type: ignore[arg-type]
        return self._spec

    async def _interrupt(self, lane: str) -> None:
        """A lane asks one thing at a time, so it has given up on what is still being done for it."""
        while work := self._working.get(lane):
            work.cancel()
            await asyncio.wait([work])

    async def _lend(self, lane: str, borrower: Borrower | None) -> None:
        if self._room:
            self._roll_call = self._roll_call or asyncio.create_task(self._take_back_from_the_dead(self._room))
            await self._room.acquire()
        self._lent[lane] = self._free.pop() if self._free else _Place(self._spec, self._spec.build())
        self._lent[lane].borrower = borrower

    def _take_back(self, lane: str) -> None:
        if place := self._lent.pop(lane, None):
            self._free.append(place)
            if self._room:
                self._room.release()

    async def _take_back_from_the_dead(self, room: asyncio.Semaphore) -> None:
        while True:
            await asyncio.sleep(_ROLL_CALL_S)
            for borrower in {place.borrower for place in self._lent.values() if place.borrower and room.locked()}:
                if await borrower.is_dead():
                    for lane in [lane for lane, place in self._lent.items() if place.borrower == borrower]:
                        await self._interrupt(lane)
                        self._take_back(lane)
