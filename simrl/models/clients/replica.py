"""One endpoint: a single try at a request, what its failure means, and whether the endpoint is fit to use."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import httpx2
import openai
from pydantic import BaseModel

from simrl.core.errors import EnvironmentFailure, RunFailure
from simrl.core.text import printable_line
from simrl.models.chat import ContextOverflow, ModelSettings
from simrl.models.clients.failures import cause_of, error_message, failed_generation, retry_after, status_in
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


class RetryableError(Exception):
    """A try failed, and another may not."""

    is_final = False
    """The server says that no further try would help."""


class RateLimited(RetryableError):
    """The server's window is full, and it does not say for how long. Most windows are a minute."""


class Rejection(EnvironmentFailure):
    """The server will not take this request, though it may take others."""

    reason = ""
    """In the server's words."""
    written = ""
    """What the model wrote, where the server quotes it."""


class BadOutput(Rejection):
    """The server refuses what its own model wrote."""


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
        text = without_key(response.text, self._key, body)
        parsed = _json_or_none(text)
        if status := status_in(parsed) if response.is_success else response.status_code:
            failure = self._failure(status, response.headers, text)
            if isinstance(failure, RetryableError):
                failure.is_final = response.headers.get("x-should-retry") == "false"
            raise failure
        try:
            reply = shape.model_validate(parsed)
        except ValueError:
            raise self._broke(f"sent what is not an OpenAI reply: {self._quote(text)}") from None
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

    def _failure(self, status: int, headers: Mapping[str, str], body: str) -> Exception:
        cause, reason = cause_of(status, body), self._quote(error_message(body))
        if cause == "server":
            self._pause(retry_after(headers))
            return self._broke(f"answered {status}: {reason}")
        self._errors, self._cools_until = 0, 0.0
        what = f"{self.url} answered {status}: {reason}"
        match cause:
            case "key":
                variable = self._settings.api_key_env or "OPENAI_API_KEY"
                advice = "no key was sent: set the variable that --help names or, in a run, name one in api_key_env"
                return RunFailure(f"{what}; {f'check the key in {variable}' if self._key else advice}")
            case "credit":
                return RunFailure(what)
            case "address":
                return RunFailure(f"{what}; check the model's name and the base URL, which usually ends in /v1")
            case "over the cap":
                return EnvironmentFailure(f"{what}; this one request is over the account's rate cap, so no wait helps")
            case "rate limit":
                if (pause := retry_after(headers, body)) > _LONGEST_PAUSE_S:
                    return EnvironmentFailure(f"{what}; it asks for a wait of {pause:.0f} s, which is too long")
                self._pause(pause)
                # A wait that is named in words is the time until one request fits, and others compete for that.
                return RetryableError(what) if retry_after(headers) else RateLimited(what)
            case "overflow":
                return ContextOverflow(f"the model's context overflowed: {what}")
        rejection = BadOutput(what) if cause == "bad output" else Rejection(what)
        rejection.reason, rejection.written = reason, failed_generation(body)
        return rejection

    def _pause(self, seconds: float) -> None:
        """Hold back all requests for as long as the server asks, within reason."""
        if seconds <= _LONGEST_PAUSE_S:
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def _quote(self, text: str) -> str:
        return without_traces_of_key(printable_line(text[:2000]), self._key).strip()[:400] or "(nothing)"


def _json_or_none(text: str) -> Any:
    """Not strictly, since servers write `-Infinity` for a log-probability."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None
