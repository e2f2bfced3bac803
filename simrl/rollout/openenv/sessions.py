"""The open sessions of a server, and the bound on their number."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from simrl.core.errors import InputError, RunFailure
from simrl.rollout.openenv.messages import Refusal
from simrl.rollout.openenv.session import Session


class Sessions:
    """A client may vanish without closing its session. So an idle one gives way, but only when a new one needs room."""

    def __init__(self, start: Callable[[], Session], most: int, idle_s: float) -> None:
        self._start = start
        self._most = most
        self._idle_s = idle_s
        self._open: dict[str, Session] = {}
        self._changing = asyncio.Lock()
        """A session's place is free only once its environment has closed, as a real system's capacity demands."""

    def unopened(self) -> Session:
        """To ask what a new session would offer, without taking a place."""
        return self._start()

    async def open(self) -> str:
        async with self._changing:
            if len(self._open) >= self._most:
                await self._remove(self._idlest())
            session = self._start()
            self._open[session.id] = session
            return session.id

    @asynccontextmanager
    async def using(self, session_id: str) -> AsyncIterator[Session]:
        async with self._find(session_id).lock:
            session = self._find(session_id)  # It may have closed meanwhile.
            try:
                yield session
            except InputError as error:
                raise Refusal("VALIDATION_ERROR", str(error)) from None
            except RunFailure as error:
                raise Refusal("EXECUTION_ERROR", str(error)) from None
            finally:
                session.last_used = time.monotonic()

    async def close(self, session_id: str) -> None:
        async with self._changing:
            if session_id in self._open:
                await self._remove(self._open[session_id])

    async def close_all(self) -> None:
        for session_id in list(self._open):
            await self.close(session_id)

    def _find(self, session_id: str) -> Session:
        if session_id not in self._open:
            cause = f"It was closed, or was idle for {self._idle_s:g} s on a full server (--idle-timeout)."
            raise Refusal("SESSION_ERROR", f"There is no such session. {cause}")
        return self._open[session_id]

    def _idlest(self) -> Session:
        since = time.monotonic() - self._idle_s
        if idle := [s for s in self._open.values() if s.last_used <= since and not s.lock.locked()]:
            return min(idle, key=lambda session: session.last_used)
        cause = "close one, or raise --max-sessions and any real.concurrency"
        raise Refusal("CAPACITY_REACHED", f"The server is at its capacity of {self._most} sessions; {cause}.")

    async def _remove(self, session: Session) -> None:
        del self._open[session.id]
        await session.close()
