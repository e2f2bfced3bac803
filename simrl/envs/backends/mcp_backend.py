"""A real MCP server as a backend. Each episode finds it in the task's state, with no trace of the last."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from simrl.core.calls import Call, Observation
from simrl.core.errors import EnvironmentFailure
from simrl.core.state import State
from simrl.envs.backends.mcp_connection import Connection
from simrl.envs.backends.workspace import Workspace
from simrl.envs.protocol import Backend
from simrl.scenario.real import RealMcp
from simrl.scenario.tasks import Task


class McpBackend(Backend):
    def __init__(self, real: RealMcp) -> None:
        self._real = real
        self._server: tuple[Workspace, Connection] | None = None
        self._state = State()

    async def reset(self, task: Task) -> None:
        if not self._restored_in_place(task):
            await self.close()
            workspace = Workspace(self._real)
            connection = Connection(self._real, workspace)
            self._server = workspace, connection
            workspace.restore(task.initial_state)
            await connection.open()

    async def call(self, call: Call) -> Observation:
        assert self._server is not None
        workspace, connection = self._server
        reply = await connection.call(Call(call.name, workspace.to_server(call.arguments)))
        return Observation(workspace.to_policy(reply.text), reply.is_error, workspace.to_policy(reply.structured))

    async def state(self) -> State:
        assert self._server is not None
        self._state.close()
        self._state = self._server[0].read()
        return self._state

    async def write_back(self, state: State) -> None:
        assert self._server is not None
        self._server[0].restore(state.snapshot())

    async def close(self) -> None:
        self._state.close()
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


@asynccontextmanager
async def connected(real: RealMcp) -> AsyncIterator[Connection]:
    """The server outside any episode, with no files and no tables."""
    workspace = Workspace(real)
    connection = Connection(real, workspace)
    try:
        await connection.open()
        yield connection
    finally:
        await connection.close()
        workspace.remove()
