"""What `real` asks of every kind of system: reset and read-back by its own calls, marked errors and masked secrets."""

import re
from asyncio import sleep
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from simrl.core.calls import Call, Observation
from simrl.core.episode import Grade
from simrl.core.errors import EnvironmentFailure
from simrl.core.state import State
from simrl.envs.backends.secrets import Mask
from simrl.envs.backends.snapshots import placeholders, with_snapshots
from simrl.envs.protocol import Backend, Meter
from simrl.envs.structured import with_structured_data
from simrl.scenario.real import OwnCall, Real
from simrl.scenario.tasks import Task
from simrl.scenario.variables import fill

_Send = Callable[[Call], Awaitable[Observation]]


class Managed(Backend):
    """A real call cannot be taken back, so one that must leave no trace is not sent."""

    def __init__(self, system: Backend, real: Real, meter: Meter, own_call: _Send | None = None) -> None:
        """`own_call` sends the calls of `reset` and `snapshot`, where they differ from the policy's."""
        self._system = system
        self._send_own = own_call or system.call
        self._real = real
        self._meter = meter
        self._mask = Mask(real)
        self._placeholders: dict[str, Any] = {}
        self._read_back = State()
        self._masked: State | None = None

    async def reset(self, task: Task) -> None:
        self._task = task
        # To mask what the task itself holds would change the verdict of its checks.
        known = task.initial_state + repr((task.prompt, task.vars, task.checks)).encode() if self._real.secrets else b""
        self._state_mask = Mask(self._real, known)
        await self._system.reset(task)
        if self._real.reset or self._real.snapshot:
            self._placeholders = placeholders(task)
        for call in self._real.reset:
            await self._own_call(call, "reset")

    async def call(self, call: Call) -> Observation:
        return with_structured_data(await self.reply_to(call))

    async def reply_to(self, call: Call) -> Observation:
        """For code that reads the text and the structured data apart."""
        self._meter["real_calls"] += 1
        return self._mask.observation(self._marked(await self._system.call(call)))

    async def state(self) -> State:
        """Masked, since what checks find there is stored with the grade, and a judge or a twin may read it."""
        replies = [(call, await self._own_call(call, "snapshot")) for call in self._real.snapshot]
        state = await self._system.state()
        self._close_copies()
        if replies:
            state = self._read_back = with_snapshots(state, replies, self._task, self._real)
        self._masked = self._state_mask.state(state)
        return self._masked or state

    async def write_back(self, state: State) -> None:
        if state is self._masked:
            raise EnvironmentFailure("another actor's SQL would erase a secret in the state; give its effect `calls`")
        await self._system.write_back(state)

    async def wait(self, seconds: float) -> None:
        await sleep(min(seconds, self._real.max_wait_s))

    async def end_turn(self, answer: str) -> None:
        await self._system.end_turn(answer)

    async def verdict(self, answer: str) -> Grade | None:
        return await self._system.verdict(answer)

    async def close(self) -> None:
        self._close_copies()
        await self._system.close()

    def _close_copies(self) -> None:
        for state in filter(None, (self._read_back, self._masked)):
            state.close()

    def _marked(self, reply: Observation) -> Observation:
        if self._real.error_pattern and re.match(self._real.error_pattern, reply.text):
            return replace(reply, is_error=True)
        return reply

    async def _own_call(self, call: OwnCall, key: str) -> Observation:
        self._meter["real_upkeep_calls"] += 1
        reply = self._marked(await self._send_own(Call(call.name, fill(call.arguments, self._placeholders))))
        if reply.is_error:
            said = self._mask.message(reply.text)[:500]
            raise EnvironmentFailure(f"real.{key}: {call.name!r} answered with an error: {said}")
        return reply
