"""The routes: `/ws` for `GenericEnvClient`, `/mcp` beside it for `MCPToolClient`, and what describes the server."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from aiohttp import WSCloseCode, WSMessage, WSMsgType, web
from aiohttp.typedefs import Handler
from pydantic import TypeAdapter

from simrl.core.calls import MAX_DEPTH, Call, is_too_deep
from simrl.core.errors import InputError
from simrl.core.validation import validate
from simrl.rollout.openenv import messages
from simrl.rollout.openenv.messages import Refusal
from simrl.rollout.openenv.sessions import Sessions
from simrl.scenario.schema import Scenario

MAX_MESSAGE_BYTES = 4 * 2**20
_FRAMES_AHEAD = 4
_RPC_CODES = {"INVALID_JSON": -32700, "UNKNOWN_TYPE": -32601, "VALIDATION_ERROR": -32602, "EXECUTION_ERROR": -32603}
_RPC_SERVER_ERROR = -32000


@asynccontextmanager
async def listening(scenario: Scenario, sessions: Sessions, host: str, port: int) -> AsyncIterator[str]:
    """Serves for the length of the block, and gives the URL."""
    routes = _Routes(sessions)
    app = web.Application(client_max_size=MAX_MESSAGE_BYTES, middlewares=[_no_web_pages])
    app.add_routes([web.get("/ws", routes.socket), web.post("/mcp", routes.rpc)])
    app.add_routes([web.get(path, partial(_constant, page)) for path, page in _descriptions(scenario).items()])
    app.on_shutdown.append(routes.hang_up)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot listen on {host}:{port}: {error}; choose another --host or --port") from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
        await sessions.close_all()


class _Routes:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._sockets: set[web.WebSocketResponse] = set()

    async def socket(self, request: web.Request) -> web.WebSocketResponse:
        """One session, which ends with the socket. `MCPToolClient` instead names one, which it also closes."""
        socket = web.WebSocketResponse(max_msg_size=MAX_MESSAGE_BYTES)
        await socket.prepare(request)
        self._sockets.add(socket)
        named, own = request.query.get("session_id"), ""
        try:
            with suppress(ConnectionError):
                try:
                    own = "" if named else await self._sessions.open()
                except Refusal as refusal:
                    # A client that finds its socket closed connects again in silence, so wait until it asks.
                    await socket.receive()
                    await socket.send_json(_error(refusal))
                else:
                    await self._converse(socket, named or own)
        finally:
            self._sockets.discard(socket)
            await self._sessions.close(own)
        return socket

    async def rpc(self, request: web.Request) -> web.Response:
        return web.json_response(await self._rpc_reply(_decoded((await request.read()).decode(errors="replace"))))

    async def hang_up(self, _: web.Application) -> None:
        for socket in list(self._sockets):
            await socket.close(code=WSCloseCode.GOING_AWAY)

    async def _converse(self, socket: web.WebSocketResponse, session_id: str) -> None:
        """The socket is read all the while: only then are pings answered, and a client hangs up without that."""
        frames: asyncio.Queue[WSMessage | None] = asyncio.Queue(_FRAMES_AHEAD)

        async def read() -> None:
            with suppress(ConnectionError):
                async for frame in socket:
                    await frames.put(frame)
            await frames.put(None)

        reading = asyncio.create_task(read())
        try:
            # After a frame that was too large, the socket has been closed.
            while (frame := await frames.get()) and frame.type is not WSMsgType.ERROR:
                try:
                    message = _object(_decoded(frame.data) if frame.type is WSMsgType.TEXT else None)
                    if message.get("type") == "close":
                        return
                    await socket.send_json(await self._reply(session_id, message.get("type"), message.get("data", {})))
                except Refusal as refusal:
                    await socket.send_json(_error(refusal))
        finally:
            reading.cancel()
            await asyncio.wait([reading])

    async def _reply(self, session_id: str, kind: Any, data: Any) -> dict[str, Any]:
        if kind == "mcp":
            return {"type": "mcp", "data": await self._rpc_reply(data, session_id)}
        async with self._sessions.using(session_id) as session:
            observation: messages.Observation
            if kind == "state":
                return {"type": "state", "data": session.state.model_dump()}
            if kind == "reset":
                observation = await session.reset(validate(messages.Reset, data))
            elif kind == "step":
                observation = await session.step(validate(messages.Step, data).root)
            else:
                raise Refusal("UNKNOWN_TYPE", "A message's type is reset, step, state, mcp or close.")
            return {"type": "observation", "data": {"observation": observation.model_dump()} | _outcome(session.state)}

    async def _rpc_reply(self, request: Any, session_id: str = "") -> dict[str, Any]:
        reply = {"jsonrpc": "2.0", "id": None}
        try:
            reply["id"] = _object(request).get("id")
            parameters = _object(request.get("params", {}))
            session_id = session_id or str(parameters.get("session_id") or "")
            return reply | {"result": await self._rpc_result(request.get("method"), parameters, session_id)}
        except Refusal as refusal:
            return reply | {"error": {"code": _RPC_CODES.get(refusal.code, _RPC_SERVER_ERROR), "message": str(refusal)}}

    async def _rpc_result(self, method: Any, parameters: dict[str, Any], session_id: str) -> dict[str, Any]:
        match method:
            case "openenv/session/create":
                return {"session_id": session_id or await self._sessions.open()}
            case "openenv/session/close":
                await self._sessions.close(session_id)
                return {"session_id": session_id, "closed": True}
            case "tools/list" if not session_id:
                return self._sessions.unopened().tools().model_dump()
            case "tools/list":
                async with self._sessions.using(session_id) as session:
                    return session.tools().model_dump()
            case "tools/call":
                async with self._sessions.using(session_id) as session:
                    reply = await session.call(Call.parse(str(parameters.get("name", "")), parameters.get("arguments")))
                    return reply.result.model_dump() | _outcome(session.state)
        raise Refusal("UNKNOWN_TYPE", "The method is tools/list, tools/call, openenv/session/create or .../close.")


def _decoded(text: str) -> Any:
    """Python's clients send NaN where a policy wrote it. As text, it is that policy's wrong argument."""
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return None


def _object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict) or is_too_deep(value):
        raise Refusal("INVALID_JSON", f"Expected a JSON object, nested at most {MAX_DEPTH} deep.")
    return value


def _error(refusal: Refusal) -> dict[str, Any]:
    return {"type": "error", "data": {"message": str(refusal), "code": refusal.code}}


def _outcome(state: messages.SessionState) -> dict[str, Any]:
    return {"reward": state.reward, "done": state.status is not None}


def _descriptions(scenario: Scenario) -> dict[str, dict[str, Any]]:
    """By path. `openenv validate` reads them all."""
    pages: dict[str, dict[str, Any]] = {
        "/health": {"status": "healthy"},
        "/metadata": {"name": scenario.name, "description": scenario.description, "version": version("simrl")},
        "/schema": {
            "action": messages.Step.model_json_schema(),
            "observation": TypeAdapter(messages.Observation).json_schema(),
            "reset_observation": messages.Opening.model_json_schema(),
            "state": messages.SessionState.model_json_schema(),
        },
    }
    answers = {"responses": {"200": {"description": "JSON"}}}
    paths = {path: {"get": answers} for path in pages} | {"/mcp": {"post": answers}}
    # This version is that of OpenEnv's HTTP profile.
    info = {"title": scenario.name, "version": "1.0.0"}
    return pages | {"/openapi.json": {"openapi": "3.1.0", "info": info, "paths": paths}}


async def _constant(page: dict[str, Any], _: web.Request) -> web.Response:
    return web.json_response(page)


@web.middleware
async def _no_web_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A browser lets any site open a socket to loopback, where this server may stand before a real system."""
    if "Origin" in request.headers:
        raise web.HTTPForbidden(text="Requests from web pages are refused; send no Origin header.")
    return await handler(request)
