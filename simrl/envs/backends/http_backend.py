"""A REST API as a backend. Any status is an observation; no answer at all is a failure."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, quote

from simrl.core.calls import Call, Observation, text_or_json, to_json
from simrl.core.errors import EnvironmentFailure, ToolError
from simrl.core.http_reply import HttpReply
from simrl.core.state import State
from simrl.envs.backends.http_client import HttpClient
from simrl.envs.backends.http_server import POLL_S, HttpServer
from simrl.envs.backends.launch import without_secrets
from simrl.envs.http_request import HttpRequest, request_for, request_on
from simrl.envs.protocol import Backend
from simrl.scenario.real import RealHttp
from simrl.scenario.real.http import Route
from simrl.scenario.schema import ToolSpec
from simrl.scenario.tasks import Task

MAX_PAGES = 1000


class HttpBackend(Backend):
    def __init__(self, real: RealHttp, tools: Mapping[str, ToolSpec]) -> None:
        self._real = real
        self._tools = tools
        self._open: tuple[HttpServer, HttpClient] | None = None
        self._unanswered = 0
        self._state = State()

    async def reset(self, task: Task) -> None:
        if not self._restored_in_place(task):
            await self.close()
            server = HttpServer(self._real)
            self._open = server, HttpClient(self._real, server.placeholders)
            self._unanswered = 1
            server.workspace.restore(task.initial_state)
            if self._real.command:
                server.start()
                await self._until_ready()
            self._unanswered = 0
        await self._server.run("load")

    async def call(self, call: Call) -> Observation:
        tool = self._tools[call.name]
        assert tool.http is not None
        try:
            request = request_for(tool, self._server.workspace.to_server(call.arguments), self._real)
        except ToolError as error:
            return Observation(str(error), is_error=True)
        reply, _ = await self._send(request, call.name)
        return reply.observation(tool.http.fields)

    async def own_call(self, call: Call) -> Observation:
        """For `reset` and `snapshot`: the bare body, untrimmed. A list comes with all the pages that it links to."""
        route = self._tools[call.name].http if call.name in self._tools else Route.written_as(call.name)
        assert route is not None
        try:
            request = request_on(route, self._server.workspace.to_server(call.arguments), self._real)
        except ToolError as error:
            return Observation(str(error), is_error=True)
        rows: list[Any] = []
        for _ in range(MAX_PAGES):
            reply, next_query = await self._send(request, call.name)
            if reply.is_error:
                return reply.observation()
            is_paged = next_query is not None and route.method == "GET"
            if not isinstance(reply.body, list):
                if is_paged:
                    return Observation("it has more pages, and only those of a bare list can be joined", is_error=True)
                return Observation(text_or_json(reply.body))
            rows += reply.body
            if not (is_paged and reply.body):
                return Observation(to_json(rows))
            # Only the link's query is taken, so that it cannot lead anywhere else.
            pairs = (pair for pair in parse_qsl(next_query, keep_blank_values=True) if pair[0] not in self._real.query)
            request = replace(request, query=tuple((quote(str(k), safe=""), quote(str(v), safe="")) for k, v in pairs))
        return Observation(f"its list goes on past {MAX_PAGES:,} pages", is_error=True)

    async def state(self) -> State:
        await self._server.run("dump")
        self._state.close()
        self._state = self._server.workspace.read()
        return self._state

    async def write_back(self, state: State) -> None:
        self._server.workspace.restore(state.snapshot())
        await self._server.run("load")

    async def close(self) -> None:
        self._state.close()
        opened, self._open = self._open, None
        if opened:
            await opened[1].close()
            await opened[0].close()

    @property
    def _server(self) -> HttpServer:
        assert self._open is not None
        return self._open[0]

    def _restored_in_place(self, task: Task) -> bool:
        """A server that left a request unanswered might still carry it out, in the next episode."""
        is_kept = self._real.reuse or not self._real.command
        if not (is_kept and self._open) or self._unanswered or self._server.has_exited:
            return False
        with suppress(EnvironmentFailure):  # The server holds a lock, say. A new one will not.
            self._server.workspace.restore(task.initial_state)
            return True
        return False

    async def _send(self, request: HttpRequest, name: str) -> tuple[HttpReply, str | None]:
        assert self._open is not None
        server, client = self._open
        if server.has_exited:  # Its port may be another program's by now.
            raise self._failure(f"had exited before a call to {name!r}")
        self._unanswered += 1
        try:
            reply, next_query = await client.send(request)
        except EnvironmentFailure as failure:
            raise self._failure(f"{failure} on a call to {name!r}") from None
        self._unanswered -= 1
        return replace(reply, body=server.workspace.to_policy(reply.body)), next_query

    async def _until_ready(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._real.timeout_s):
                while not await self._is_ready():
                    if self._server.has_exited:
                        raise self._failure("exited while starting")
                    await asyncio.sleep(POLL_S)
                return
        raise self._failure(f"was not ready in {self._real.timeout_s:g} s (real.timeout_s)")

    async def _is_ready(self) -> bool:
        if not (listens := self._server.listens()) or not self._real.ready:
            return listens
        with suppress(EnvironmentFailure):
            reply, _ = await self._send(request_on(Route(method="GET", path=self._real.ready), {}, None), "ready")
            return not reply.is_error
        return False

    def _failure(self, what: str) -> EnvironmentFailure:
        return self._server.failure(
            f"the real server ({' '.join(self._real.command) or without_secrets(self._real.http)}) {what}"
        )
