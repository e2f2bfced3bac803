"""Against replies that real servers and the gateways before them give, and that the SDK's own server does not."""

import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as HttpServer

from simrl.core.calls import Call, Observation
from simrl.core.errors import EnvironmentFailure
from simrl.envs.backends.mcp_backend import connected
from simrl.scenario.real import RealMcp


def rpc_error(code, message, status=200):
    return lambda id: web.json_response(
        {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}, status=status
    )


def rpc_result(result):
    return lambda id: web.json_response({"jsonrpc": "2.0", "id": id, "result": result})


@asynccontextmanager
async def served(answer):
    """`answer(params)` gives a function from a request's id to its response."""

    async def post(http):
        request = json.loads(await http.read())
        if "id" not in request:
            return web.Response(status=202)
        if request["method"] == "initialize":
            about = {"serverInfo": {"name": "s", "version": "1"}, "capabilities": {"tools": {}}}
            return rpc_result(about | {"protocolVersion": request["params"]["protocolVersion"]})(request["id"])
        return answer(request.get("params") or {})(request["id"])

    app = web.Application()
    app.router.add_post("/mcp", post)
    async with HttpServer(app) as server, connected(RealMcp(url=str(server.make_url("/mcp")))) as connection:
        yield connection


def page(name, cursor=None):
    tools = [{"name": name, "inputSchema": {"type": "object"}}]
    return rpc_result({"tools": tools} | ({} if cursor is None else {"nextCursor": cursor}))


@pytest.mark.parametrize(
    "pages",
    [
        {None: page("a", ""), "": page("b")},
        {None: page("a", "1"), "1": page("b", ""), "": page("a", "1")},
        {None: page("a", "1"), "1": page("b", ""), "": rpc_error(-32602, "Invalid cursor")},
    ],
    ids=["it leads on", "it starts again", "it is refused"],
)
async def test_an_empty_cursor_loses_no_tool_and_repeats_none(pages):
    async with served(lambda params: pages[params.get("cursor")]) as connection:
        assert [tool["name"] for tool in await connection.list_tools()] == ["a", "b"]


@pytest.mark.parametrize(
    "reply",
    [
        lambda id: web.Response(text="<h1>Sign in</h1>", content_type="text/html"),
        lambda id: web.Response(text="Header too large", status=400),
        rpc_error(-32000, "Bad Request: no valid session", status=400),
    ],
    ids=["a sign-in page", "a gateway's refusal", "a lost session"],
)
async def test_a_broken_way_to_the_server_is_a_failure_and_no_observation(reply):
    async with served(lambda params: reply) as connection:
        with pytest.raises(EnvironmentFailure, match="failed on a call to 'f'"):
            await connection.call(Call("f"))


@pytest.mark.parametrize(("code", "status"), [(-32602, 400), (-32603, 200)])
async def test_the_servers_own_refusal_is_an_observation(code, status):
    async with served(lambda params: rpc_error(code, "No such issue", status)) as connection:
        assert await connection.call(Call("f")) == Observation("No such issue", is_error=True)


@pytest.mark.parametrize("status", [200, 500])
async def test_a_body_past_the_limit_is_a_failure(monkeypatch, status):
    monkeypatch.setattr("simrl.envs.backends.mcp_connection.MAX_MESSAGE_BYTES", 2**20)
    async with served(lambda params: rpc_error(-32602, "x" * 2**21, status)) as connection:
        with pytest.raises(EnvironmentFailure, match="sent over 1 MiB in one reply"):
            await connection.call(Call("f"))
