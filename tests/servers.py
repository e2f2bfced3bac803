"""OpenAI-compatible servers on loopback: a scripted one, and real ones for SmolLM2."""

import asyncio
import inspect
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from aiohttp import web

from simrl.models.chat import LaunchSettings, ModelSettings

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass
class Request:
    body: dict
    headers: dict
    number: int
    """Counts this server's chat requests, from 0."""
    at: float = field(default_factory=time.monotonic)

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def last(self):
        return self.messages[-1]["content"]


@dataclass
class Reply:
    """A well-formed completion. A script may also return just its text."""

    content: str | list | None = None
    calls: tuple = ()
    """Pairs of a name and arguments: an object, or any text."""
    finish_reason: str = "stop"
    extra: dict = field(default_factory=dict)
    """Further fields of the message, such as `reasoning`."""
    usage: dict | None = None
    """By default, a token for each word."""


@dataclass
class Raw:
    """Any response at all."""

    status: int
    body: str | dict | list = ""
    headers: dict = field(default_factory=dict)


def error(status, message="something broke", **headers):
    return Raw(status, {"error": {"message": message}}, {k.replace("_", "-"): str(v) for k, v in headers.items()})


def rate_limited(retry_after):
    return error(429, "slow down", retry_after=retry_after)


HANG = object()
GARBAGE = Raw(200, "<html>not what you asked for</html>")
NULL_CONTENT = Reply(None)
LENGTH_STOP = Reply("half a rep", finish_reason="length")
OVERFLOW = error(400, "This model's maximum context length is 100 tokens. However, your prompt has 190 input tokens.")


def in_turn(*replies):
    """A script that gives these replies in order, and then the last one for ever."""
    return lambda request: replies[min(request.number, len(replies) - 1)]


def _words(messages):
    return sum(len(str(message.get("content") or "").split()) for message in messages)


@contextmanager
def reserved_port():
    """A server may listen on it. While none does, it refuses connections, and the system gives it to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


class ScriptedServer:
    """Answers each chat request with `script(request)`, which may be async. It runs on a thread of its own.

    With a `context_length` it reports one and offers `/tokenize`, as vLLM does; a word is a token.
    """

    def __init__(self, script, *, models=("scripted",), context_length=None, record=True):
        self.script = script if callable(script) else lambda request: script
        self.models = models
        self.context_length = context_length
        self.requests = []
        self.most_in_flight = 0
        self._record = record
        self._count = self._in_flight = self._port = 0
        self._runner = None
        self._held = ExitStack()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    @property
    def url(self):
        return f"http://127.0.0.1:{self._port}/v1"

    def settings(self, **changes):
        """Settings for this server, which retry without waiting."""
        return ModelSettings(**{"urls": self.url, "backoff_s": 0, "retries": 2} | changes)

    def __enter__(self):
        self._port = self._held.enter_context(reserved_port())
        self._thread.start()
        self.revive()
        return self

    def __exit__(self, *exception):
        self.kill()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._held.close()

    def kill(self):
        """Drop every connection, with its request unanswered, and refuse new ones. Not for a script to call."""
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()

    def revive(self):
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_get("/v1/models", self._list_models)
        app.router.add_post("/v1/chat/completions", self._chat)
        if self.context_length:
            app.router.add_post("/tokenize", self._tokenize)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=2048).start()

    async def _stop(self):
        runner, self._runner = self._runner, None
        if runner:
            for site in runner.sites:
                await site.stop()
            for connection in runner.server.connections:
                if connection.transport:
                    connection.transport.abort()
            await runner.cleanup()

    async def _list_models(self, http):
        if isinstance(self.models, Raw):
            return _response(self.models)
        data = [{"id": name, "object": "model", "max_model_len": self.context_length} for name in self.models]
        return web.json_response({"object": "list", "data": data})

    async def _tokenize(self, http):
        messages = (await http.json())["messages"]
        if not any(message["role"] == "user" for message in messages):  # As the templates of Qwen do.
            return _response(error(400, "no user speaks"))
        return web.json_response({"count": _words(messages)})

    async def _chat(self, http):
        body = await http.json()
        request = Request(body, {name.lower(): value for name, value in http.headers.items()}, self._count)
        self._count += 1
        if self._record:
            self.requests.append(request)
        self._in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self._in_flight)
        try:
            reply = self.script(request)
            reply = await reply if inspect.isawaitable(reply) else reply
            if reply is HANG:
                await asyncio.Event().wait()
        finally:
            self._in_flight -= 1
        reply = Reply(reply) if isinstance(reply, str) else reply
        return _response(reply if isinstance(reply, Raw) else Raw(200, _completion(request, reply)))


def _response(raw):
    if isinstance(raw.body, str):
        return web.Response(status=raw.status, text=raw.body, headers=raw.headers)
    return web.json_response(raw.body, status=raw.status, headers=raw.headers)


def _completion(request, reply):
    message = {"role": "assistant", "content": reply.content, **reply.extra}
    for index, (name, arguments) in enumerate(reply.calls):
        function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
        call = {"id": f"call_{request.number}_{index}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    usage = reply.usage or {"prompt_tokens": _words(request.messages), "completion_tokens": _words([message])}
    choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason}
    return {"object": "chat.completion", "model": request.body["model"], "choices": [choice], "usage": usage}


@pytest.fixture
def serve():
    """serve(script) is a running `ScriptedServer`, which stops with the test."""
    with ExitStack() as servers:
        yield lambda script, **options: servers.enter_context(ScriptedServer(script, **options))


@pytest.fixture(scope="session")
def smollm_port():
    with reserved_port() as port:
        yield port


@pytest.fixture(scope="session")
def smollm(smollm_port, tmp_path_factory):
    """The settings of a real server for SmolLM2. It does plain chat only: no tools and no JSON schemas."""
    port, log = smollm_port, tmp_path_factory.mktemp("smollm") / "server.log"
    command = [Path(sys.executable).with_name("transformers"), "serve", SMOLLM, "--device", "cpu", "--dtype", "float32"]
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)], stdout=output, stderr=subprocess.STDOUT
        )
    try:
        deadline = time.monotonic() + 600
        while not _listens(port):
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"transformers serve did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.25)
        yield ModelSettings(urls=f"http://127.0.0.1:{port}/v1", name=SMOLLM, max_tokens=48, temperature=0)
    finally:
        server.kill()
        server.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def small_vllm():
    """Settings that launch SmolLM2 on the `vllm` on PATH, or the one in SIMRL_VLLM: on a GPU if there is one."""
    on_cpu = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "TORCHDYNAMO_DISABLE": "1"}
    launch = LaunchSettings(
        model=SMOLLM,
        gpus=1 if shutil.which("nvidia-smi") else 0,
        executable=os.environ.get("SIMRL_VLLM", "vllm"),
        arguments=("--dtype=float32", "--enforce-eager", "--max-model-len=4096"),
        env=on_cpu,
    )
    return ModelSettings(launch=launch, temperature=0, max_tokens=32)
