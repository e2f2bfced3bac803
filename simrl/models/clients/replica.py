"""One endpoint: a single try at a request, what its failure means, and whether the endpoint is fit to use."""

import asyncio
import json
import math
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx2
import openai
from pydantic import BaseModel

from simrl.core.errors import EnvironmentFailure, RunFailure
from simrl.core.text import printable_line
from simrl.models.chat import ContextOverflow, ModelSettings
from simrl.models.clients.bodies import error_message
from simrl.models.clients.keys import find_key, is_openai, without_key, without_traces_of_key

M = TypeVar("M", bound=BaseModel)

COOL_DOWN_S = 5.0
"""How long a broken replica is passed over, before one request tries it again."""

_ERRORS_BEFORE_COOL_DOWN = 3
_LONGEST_PAUSE_S = 300
_CONNECT_TIMEOUT_S = 10
# Below uvicorn's 5 s, or a request sent just as the server drops an idle connection would look like its death.
_KEEP_ALIVE_S = 4
_PLAIN_HEADERS = {"accept", "accept-encoding", "content-length", "content-type", "host", "user-agent"}
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|max_model_len|maximum model length|(prompt|input) is too long|too many tokens",
    re.IGNORECASE,
)
_QUOTED_REQUEST = re.compile(r""",\s*['"]input['"]:""")


class RetryableError(Exception):
    """A try failed, and another may not."""

    is_final = False
    """The server says that no further try would help."""


class Rejection(EnvironmentFailure):
    """The server will not take this request, though it may take others."""

    reason = ""
    """In the server's words."""


class Replica:
    def __init__(self, url: str, settings: ModelSettings) -> None:
        self.url = url
        self._settings = settings
        self._key = find_key(settings.api_key_env, url)
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._client: openai.AsyncOpenAI | None = None
        self._errors = 0
        self._cools_until = 0.0
        self._paused_until = 0.0

    @property
    def is_cooling_down(self) -> bool:
        return time.monotonic() < self._cools_until

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait for a free slot, and then for any pause that the server has asked for."""
        async with self._slots:
            while (pause := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            yield

    async def ask(self, path: str, body: Mapping[str, Any] | None, shape: type[M]) -> M:
        """A POST of `body`, or else a GET. `path` is relative to the base URL."""
        timeout_s = self._settings.timeout_s
        if self._cools_until:
            self._cools_until = time.monotonic() + timeout_s  # The others stay away until this one is back.
        try:
            async with asyncio.timeout(timeout_s):
                response = await self._send(str(httpx2.URL(f"{self.url}/").join(path)), body)
        except TimeoutError:
            raise self._broke(f"gave no answer in {timeout_s:g} s", _ERRORS_BEFORE_COOL_DOWN) from None
        except openai.APIConnectionError as error:
            cause = self._quote(str(error.__cause__ or error))
            raise self._broke(f"cannot be reached: {cause}", _ERRORS_BEFORE_COOL_DOWN) from None
        if not response.is_success:
            failure = self._failure(response)
            if isinstance(failure, RetryableError):
                failure.is_final = response.headers.get("x-should-retry") == "false"
            raise failure
        try:
            reply = shape.model_validate(json.loads(without_key(response.text, self._key)))
        except (ValueError, RecursionError):
            raise self._broke(f"sent what is not an OpenAI reply: {self._quote(response.text)}") from None
        self._errors, self._cools_until = 0, 0.0
        return reply

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    async def _send(self, url: str, body: Mapping[str, Any] | None) -> httpx2.Response:
        client = self._client = self._client or self._connect()
        try:
            # Not chat.completions.create, which walks the whole history in Python on every turn.
            if body is None:
                return await client.get(url, cast_to=httpx2.Response)
            return await client.post(url, content=json.dumps(body).encode(), cast_to=httpx2.Response)
        except openai.APIStatusError as error:
            return error.response

    def _connect(self) -> openai.AsyncOpenAI:
        async def keep_plain_headers(request: httpx2.Request) -> None:
            # The SDK adds an organisation, a project and further headers from OPENAI_* variables.
            for name in set(request.headers) - _PLAIN_HEADERS:
                del request.headers[name]
            if self._key:
                request.headers["authorization"] = f"Bearer {self._key}"

        http = openai.DefaultAioHttpClient(
            limits=httpx2.Limits(max_connections=self._settings.concurrency, keepalive_expiry=_KEEP_ALIVE_S),
            follow_redirects=False,
            event_hooks={"request": [] if is_openai(self.url) else [keep_plain_headers]},
        )
        timeout = httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_S)
        return openai.AsyncOpenAI(
            base_url=self.url, api_key=self._key or "none", max_retries=0, timeout=timeout, http_client=http
        )

    def _broke(self, what: str, errors: int = 1) -> RetryableError:
        self._errors += errors
        if self._errors >= _ERRORS_BEFORE_COOL_DOWN:
            self._cools_until = time.monotonic() + COOL_DOWN_S
        return RetryableError(f"{self.url} {what}")

    def _failure(self, response: httpx2.Response) -> Exception:
        status = response.status_code
        # A server that validates a request quotes it back, and what a prompt says must not pass for the reason.
        said = _QUOTED_REQUEST.split(response.text, maxsplit=1)[0]
        reason = self._quote(_QUOTED_REQUEST.split(error_message(response.text), maxsplit=1)[0])
        # With 501, vLLM turns down a request for what it cannot do. The server is sound.
        if (status >= 500 and status != 501) or status in (408, 409):
            self._pause(response)
            return self._broke(f"answered {status}: {reason}")
        self._errors, self._cools_until = 0, 0.0
        what = f"{self.url} answered {status}: {reason}"
        if status in (401, 403):
            variable = self._settings.api_key_env or "OPENAI_API_KEY"
            advice = "no key was sent: set the variable that --help names or, in a run, name one in api_key_env"
            return RunFailure(f"{what}; {f'check the key in {variable}' if self._key else advice}")
        if status == 402 or (status == 429 and "insufficient_quota" in response.text):
            return RunFailure(what)
        if status == 429:
            if (pause := self._pause(response)) > _LONGEST_PAUSE_S:
                return EnvironmentFailure(f"{what}; it asks for a wait of {pause:.0f} s, which is too long")
            return RetryableError(what)
        if status < 400 or status in (404, 405):
            return RunFailure(f"{what}; check the model's name and the base URL, which usually ends in /v1")
        if status == 413 or _OVERFLOW.search(said):
            return ContextOverflow(f"the model's context overflowed: {what}")
        rejection = Rejection(what)
        rejection.reason = reason
        return rejection

    def _pause(self, response: httpx2.Response) -> float:
        """Hold back all requests for as long as the server asks, within reason. Returns what it asked for."""
        pause = retry_after(response.headers)
        if pause <= _LONGEST_PAUSE_S:
            self._paused_until = max(self._paused_until, time.monotonic() + pause)
        return pause

    def _quote(self, text: str) -> str:
        return without_traces_of_key(printable_line(text[:2000]), self._key).strip()[:400] or "(nothing)"


def retry_after(headers: Mapping[str, str]) -> float:
    """In seconds; 0 where there is none that can be read."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0)
    with suppress(KeyError, ValueError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return 0
