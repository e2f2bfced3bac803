"""An actor of the simulator pool. It lends an environment to a lane for the length of one episode."""

import asyncio
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

import ray

from simrl.core.errors import EnvironmentFailure
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment
from simrl.rollout.lanes import SimulatorLost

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


class Simulator:
    def __init__(self, spec: EnvironmentSpec, capacity: int | None) -> None:
        self._spec = spec
        self._room = asyncio.Semaphore(capacity) if capacity else None
        self._free: list[Environment] = []
        self._lent: dict[str, tuple[Environment, Borrower | None]] = {}
        self._working: dict[str, asyncio.Task[Any]] = {}
        self._roll_call: asyncio.Task[None] | None = None

    async def spec(self) -> EnvironmentSpec:
        return self._spec

    async def serve(self, requests: list[Request], borrower: Borrower | None) -> list[Any]:
        alone = len(requests) == 1
        return await asyncio.gather(*(self._serve(request, borrower, may_wait=alone) for request in requests))

    async def close(self) -> None:
        await asyncio.gather(*map(self._interrupt, list(self._working)))
        environments = [*self._free, *(environment for environment, _ in self._lent.values())]
        self._free, self._lent = [], {}
        await asyncio.gather(*(environment.close() for environment in environments))

    async def _serve(self, request: Request, borrower: Borrower | None, *, may_wait: bool) -> Any:
        """Failures are returned. Raised, one would fail the other requests of its batch."""
        lane, method, argument = request
        await self._interrupt(lane)
        if method == "close":
            return self._take_back(lane)
        if lane not in self._lent and method != "reset":
            return SimulatorLost("a simulator actor restarted in the middle of an episode")
        if lane not in self._lent and self._room and self._room.locked() and not may_wait:
            return Refusal.FULL
        self._working[lane] = asyncio.current_task()  # type: ignore[assignment]
        try:
            if lane not in self._lent:
                await self._lend(lane, borrower)
            reply = await getattr(self._lent[lane][0], method)(argument)
        except EnvironmentFailure as failure:
            reply = failure
        except asyncio.CancelledError:
            return SimulatorLost("the episode was given up")
        finally:
            del self._working[lane]
        if method == "grade" or isinstance(reply, EnvironmentFailure):
            self._take_back(lane)
        return reply

    async def _interrupt(self, lane: str) -> None:
        """A lane asks one thing at a time, so it has given up on what is still being done for it."""
        while work := self._working.get(lane):
            work.cancel()
            await asyncio.wait([work])

    async def _lend(self, lane: str, borrower: Borrower | None) -> None:
        if self._room:
            self._roll_call = self._roll_call or asyncio.create_task(self._take_back_from_the_dead(self._room))
            await self._room.acquire()
        self._lent[lane] = self._free.pop() if self._free else self._spec.build(), borrower

    def _take_back(self, lane: str) -> None:
        if loan := self._lent.pop(lane, None):
            self._free.append(loan[0])
            if self._room:
                self._room.release()

    async def _take_back_from_the_dead(self, room: asyncio.Semaphore) -> None:
        while True:
            await asyncio.sleep(_ROLL_CALL_S)
            for borrower in {borrower for _, borrower in self._lent.values() if borrower and room.locked()}:
                if await borrower.is_dead():
                    for lane in [lane for lane, loan in self._lent.items() if loan[1] == borrower]:
                        await self._interrupt(lane)
                        self._take_back(lane)
