"""One MCP session, over stdio or streamable HTTP, which any task may use and close."""

import asyncio
import logging
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client import MCPMessage, SendNext
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from simrl.core.calls import Call, Observation, to_json
from simrl.core.errors import EnvironmentFailure
from simrl.envs.backends.launch import address, command_line, environment, guarded, resolve
from simrl.envs.backends.mcp_replies import observe
from simrl.envs.backends.secrets import Mask
from simrl.envs.backends.workspace import Workspace
from simrl.scenario.real import RealMcp

MAX_MESSAGE_BYTES = 64 * 2**20
_MAX_TOOL_PAGES = 1000
_MCP_TYPES = ("application/json", "text/event-stream")

# The SDK logs a traceback for each stray line on a server's stdout. What matters comes back as a failure.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Connection:
    """Every method but `close` ends within `timeout_s`, and raises `EnvironmentFailure` if the server is at fault."""

    def __init__(self, real: RealMcp, workspace: Workspace) -> None:
        self._real = real
        self._workspace = workspace
        self._stderr = tempfile.TemporaryFile("a+")  # noqa: SIM115 (`close` closes it)
        self._scope = anyio.CancelScope()
        self._holder: asyncio.Task[None] | None = None
        self._ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._one_at_a_time = asyncio.Lock()
        self._stdout: Any = None
        self._unanswered = 0
        self._listed: list[Any] = []
        self._http_status = 200
        self._speaks_mcp = True
        self._has_overflowed = False

    @property
    def is_idle(self) -> bool:
        """It is open and has answered all that it was asked, so no late write can reach another episode."""
        hung_up = self._stdout is not None and not self._stdout.statistics().open_send_streams
        return self._holder is not None and not (self._holder.done() or hung_up or self._unanswered)

    async def open(self) -> None:
        async with self._asking("while starting"):
            self._holder = asyncio.create_task(self._hold())
            await self._ready

    async def call(self, call: Call) -> Observation:
        try:
            to_json(call.arguments).encode()
        except UnicodeEncodeError:
            return Observation(f"Invalid arguments for {call.name}: the text is not valid Unicode.", is_error=True)
        async with self._asking(f"on a call to {call.name!r}"):
            try:
                result = await self._ready.result().call_tool(call.name, call.arguments)
            except MCPError as error:
                if not self._is_a_refusal(error):
                    raise
                return Observation(error.message, is_error=True)
            return observe(result)

    async def list_tools(self) -> list[dict[str, Any]]:
        async with self._asking("while listing its tools"):
            return await self._all_pages()

    def forget_stderr(self) -> None:
        self._stderr.truncate(0)

    async def close(self) -> None:
        self._scope.cancel()
        if self._holder:
            await asyncio.wait([self._holder])
        self._stderr.close()

    async def _all_pages(self) -> list[Any]:
        """An empty cursor is a cursor. Some servers mean "no more" by it, and then refuse it or start again."""
        tools: list[Any] = []
        cursor = None
        for _ in range(_MAX_TOOL_PAGES):
            try:
                page = await self._ready.result().list_tools(cursor=cursor)
            except MCPError as error:
                if cursor == "" and self._is_a_refusal(error):
                    return tools
                raise
            if cursor == "" and all(tool in tools for tool in self._listed):
                return tools
            tools += self._listed
            if (cursor := page.next_cursor) is None:
                return tools
        raise RuntimeError(f"the list goes on past {_MAX_TOOL_PAGES} pages")

    async def _set_tools_aside(self, message: MCPMessage[Any], send: SendNext) -> dict[str, Any]:
        """The SDK would refuse a whole page for one tool's sloppy schema, so it is shown none."""
        result = await send(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        self._listed = result["tools"]
        return result | {"tools": []}

    async def _hold(self) -> None:
        """The SDK's client must be closed by the task that opened it, so it has this one to itself."""
        try:
            with self._scope:
                # The handshake comes first, since older servers may ignore the newer probe, or die of it.
                try:
                    await self._stay_connected("legacy")
                except* MCPError as errors:
                    if self._ready.done() or not self._is_a_refusal(_innermost(errors)):
                        raise
                await self._stay_connected("auto")
        except Exception as error:
            if not self._ready.done():
                self._ready.set_exception(_innermost(error))

    async def _stay_connected(self, mode: str) -> None:
        async with AsyncExitStack() as stack:
            transport = await self._http(stack) if self._real.url else self._stdio()
            # A reply that breaks the server's own output schema is still what the real system says.
            client = await stack.enter_async_context(
                Client(transport, mode=mode, validate_tool_results=False, middleware=[self._set_tools_aside])
            )
            if not self._ready.done():
                self._ready.set_result(client)
            await anyio.sleep_forever()

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        paths = {"workdir": str(self._workspace.workdir), "database": str(self._workspace.database)}
        program, *arguments = guarded(command_line(self._real, paths), self._workspace.root, MAX_MESSAGE_BYTES)
        server = StdioServerParameters(
            command=program, args=arguments, env=environment(self._real, paths), cwd=self._workspace.command_folder()
        )
        async with stdio_client(server, errlog=self._stderr) as streams:
            self._stdout = streams[0]
            yield streams

    async def _http(self, stack: AsyncExitStack) -> Any:
        async def note_status(response: httpx2.Response) -> None:
            kind = response.headers.get("content-type", "").lower()
            if response.request.method == "POST":
                self._http_status, self._speaks_mcp = response.status_code, kind.startswith(_MCP_TYPES)
            if not (response.is_success and kind.startswith("text/event-stream")):  # The SDK limits each event.
                assert isinstance(response.stream, httpx2.AsyncByteStream)
                response.stream = _LimitedBody(response.stream, self._note_overflow)

        assert self._real.url is not None
        headers = {name: resolve(value).strip() for name, value in self._real.headers.items()}
        headers = {"Accept-Encoding": "identity"} | headers  # So that the size of a body is the size of its message.
        # No read timeout, since a server may hold a quiet stream open. `_asking` bounds each request.
        timeout = httpx2.Timeout(self._real.timeout_s, read=None)
        http = httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks={"response": [note_status]})
        return streamable_http_client(
            resolve(self._real.url),
            http_client=await stack.enter_async_context(http),
            max_sse_event_size=MAX_MESSAGE_BYTES,
            keep_open_on_network_error=True,
        )

    def _note_overflow(self) -> None:
        self._has_overflowed, self._speaks_mcp = True, False

    def _is_a_refusal(self, error: BaseException) -> bool:
        """The server itself said no, as opposed to the connection, a gateway or the credentials failing."""
        if not isinstance(error, MCPError) or isinstance(error, ConnectionClosedError | SessionNotFoundError):
            return False
        if self._http_status == 400:
            # Once connected, servers also answer 400 to a session that they have lost.
            return error.code == types.INVALID_PARAMS or not self._ready.done()
        # The SDK words a gateway's sign-in page, or a garbled reply, as an error of the server's.
        return self._http_status < 300 and self._speaks_mcp and error.code != types.PARSE_ERROR

    @asynccontextmanager
    async def _asking(self, when: str) -> AsyncIterator[None]:
        async with self._one_at_a_time:
            self._unanswered += 1
            try:
                async with asyncio.timeout(self._real.timeout_s):
                    yield
            except TimeoutError:
                raise self._failure(f"gave no answer in {self._real.timeout_s:g} s (real.timeout_s) {when}") from None
            except Exception as error:  # Whatever the SDK makes of a broken server, it ends this episode only.
                if self._has_overflowed:
                    raise self._failure(f"sent over {MAX_MESSAGE_BYTES >> 20} MiB in one reply {when}") from None
                status = f"HTTP {self._http_status}: " if self._http_status >= 300 else ""
                raise self._failure(f"failed {when}: {status}{str(error) or type(error).__name__}") from None
            self._unanswered -= 1

    def _failure(self, what: str) -> EnvironmentFailure:
        self._scope.cancel()
        mask = Mask(self._real)
        tail = mask.log_tail(self._stderr)
        message = mask.message(f"the real server ({address(self._real)}) {what}")
        return EnvironmentFailure(f"{message}. Its stderr ends:\n{tail}" if tail else message)


class _LimitedBody(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream, on_overflow: Callable[[], None]) -> None:
        self._body = body
        self._on_overflow = on_overflow

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._body:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                self._on_overflow()
                raise httpx2.ReadError("the reply is too long")
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
