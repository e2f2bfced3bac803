"""A real MCP server as a backend. Each episode finds it in the task's state, with no trace of the last."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from simrl.core.calls import Call, Observation
from simrl.core.errors import EnvironmentFailure
from simrl.core.state import State
from simrl.envs.backends.mcp_connection import Connection
from simrl.envs.backends.snapshots import placeholders, with_snapshots
from simrl.envs.backends.workspace import Workspace
from simrl.envs.protocol import Meter
from simrl.scenario.real import OwnCall, Real
from simrl.scenario.tasks import Task
from simrl.scenario.variables import fill


class McpBackend:
    def __init__(self, real: Real, meter: Meter) -> None:
        self._real = real
        self._meter = meter
        self._server: tuple[Workspace, Connection] | None = None
        self._placeholders: dict[str, Any] = {}
        self._state: State | None = None

    async def reset(self, task: Task) -> None:
        self._task = task
        if not self._restored_in_place(task):
            await self.close()
            workspace = Workspace(self._real)
            connection = Connection(self._real, workspace)
            self._server = workspace, connection
            workspace.restore(task.initial_state)
            await connection.open()
        if self._real.reset or self._real.snapshot:
            self._placeholders = placeholders(task)
        for call in self._real.reset:
            await self._own_call(call, "reset")

    async def call(self, call: Call) -> Observation:
        self._meter["real_calls"] += 1
        return await self._send(call)

    async def rehearse(self, call: Call) -> None:
        """A real call cannot be taken back, so it is not sent."""

    async def state(self) -> State:
        assert self._server is not None
        replies = [(call, await self._own_call(call, "snapshot")) for call in self._real.snapshot]
        state = self._server[0].read()
        if replies:
            with state as on_disk:
                state = with_snapshots(on_disk, replies, self._task, self._real)
        self._keep(state)
        return state

    async def close(self) -> None:
        self._keep(None)
        server, self._server = self._server, None
        if server:
            await server[1].close()
            server[0].remove()

    def _restored_in_place(self, task: Task) -> bool:
        if not (self._real.reuse and self._server and self._server[1].is_idle):
            return False
        try:
            self._server[0].restore(task.initial_state)
        except EnvironmentFailure:
            return False  # The server holds a lock, say. A new one will not.
        self._server[1].forget_stderr()
        return True

    async def _send(self, call: Call) -> Observation:
        assert self._server is not None
        workspace, connection = self._server
        reply = await connection.call(Call(call.name, workspace.to_server(call.arguments)))
        return Observation(workspace.to_policy(reply.text), reply.is_error, workspace.to_policy(reply.structured))

    async def _own_call(self, call: OwnCall, key: str) -> Observation:
        self._meter["real_upkeep_calls"] += 1
        reply = await self._send(Call(call.name, fill(call.arguments, self._placeholders)))
        if reply.is_error:
            raise EnvironmentFailure(f"real.{key}: {call.name!r} answered with an error: {reply.text[:500]}")
        return reply

    def _keep(self, state: State | None) -> None:
        if self._state:
            self._state.close()
        self._state = state


@asynccontextmanager
async def connected(real: Real) -> AsyncIterator[Connection]:
    """The server outside any episode, with no files and no tables."""
    workspace = Workspace(real)
    connection = Connection(real, workspace)
    try:
        await connection.open()
        yield connection
    finally:
        await connection.close()
        workspace.remove()
