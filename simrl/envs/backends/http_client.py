"""Sending a request to a REST API, and reading its reply."""

import asyncio
import logging
from collections.abc import Mapping
from fnmatch import fnmatchcase
from urllib.parse import quote

import httpx2

from simrl.core.calls import is_too_deep, json_or_text
from simrl.core.errors import EnvironmentFailure
from simrl.core.http_reply import HttpReply
from simrl.envs.backends.launch import resolve
from simrl.envs.http_request import HttpRequest, joined
from simrl.scenario.real import RealHttp

MAX_REPLY_BYTES = 16 * 2**20

_DEFAULT_HEADERS = {"Accept": "application/json, */*;q=0.8", "Accept-Encoding": "identity", "User-Agent": "simrl"}
_LOOPBACK = ("127.0.0.1", "localhost", "::1")

# It logs each URL, and a query may hold a secret.
logging.getLogger("httpx2").setLevel(logging.WARNING)


class HttpClient:
    """It follows no redirect, keeps no cookie, and sends nothing twice."""

    def __init__(self, real: RealHttp, placeholders: Mapping[str, str]) -> None:
        self._real = real
        self._base = resolve(real.http, placeholders).strip().rstrip("/")
        self._headers = {name: resolve(value, placeholders).strip() for name, value in real.headers.items()}
        values = {name: resolve(value, placeholders).strip() for name, value in real.query.items()}
        self._query = [(quote(name, safe=""), quote(value, safe="")) for name, value in values.items()]
        self._own_host = f"127.0.0.1:{placeholders['port']}" if real.command else None
        self._client: httpx2.AsyncClient | None = None

    async def send(self, request: HttpRequest) -> tuple[HttpReply, str | None]:
        """The reply, and the query of its next page. Raises `EnvironmentFailure` with the end of a sentence."""
        try:
            async with asyncio.timeout(self._real.timeout_s):
                response, content = await self._exchange(request)
            following = response.links.get("next", {}).get("url")
            next_query = httpx2.URL(following).query.decode() if following else None
        except TimeoutError:
            raise EnvironmentFailure(f"gave no answer in {self._real.timeout_s:g} s (real.timeout_s)") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            raise EnvironmentFailure(f"failed ({str(error) or type(error).__name__})") from None
        return HttpReply(response.status_code, self._body(response, content), self._shown(response)), next_query

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def _exchange(self, request: HttpRequest) -> tuple[httpx2.Response, bytes]:
        query = joined([*request.query, *self._query])
        url = httpx2.URL(self._base + request.path + (f"?{query}" if query else ""))
        headers = httpx2.Headers(_DEFAULT_HEADERS)
        headers.update(request.headers)
        cookies = [*httpx2.Headers(self._headers).get_list("Cookie"), *headers.get_list("Cookie")]
        headers.update(self._headers)
        if cookies:
            headers["Cookie"] = "; ".join(cookies)
        if self._client is None:
            # Servers drop an idle connection after a few seconds, and a request sent just then would be lost.
            limits = httpx2.Limits(keepalive_expiry=1)
            self._client = httpx2.AsyncClient(timeout=None, limits=limits, trust_env=url.host not in _LOOPBACK)
        # Not the client's own `build_request`, which would add the cookies of earlier episodes.
        built = httpx2.Request(request.method, url, headers=headers, content=request.content)
        response, content = await self._client.send(built, stream=True), bytearray()
        try:
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    raise EnvironmentFailure(f"sent over {MAX_REPLY_BYTES >> 20} MiB in one reply")
        finally:
            await response.aclose()
        return response, bytes(content)

    def _body(self, response: httpx2.Response, content: bytes) -> object:
        kind = response.headers.get("content-type", "").lower()
        errors = "replace" if kind.startswith("text/") or "json" in kind else "strict"
        try:
            text = content.decode(response.encoding or "utf-8", errors).removeprefix("\ufeff")
        except (UnicodeError, LookupError):
            text = "\0"
        if "\0" in text:
            return f"[{response.headers.get('content-type', 'binary')}, {len(content)} bytes]"
        body = json_or_text(text := self._without_port(text))
        # Servers often send JSON under another type, but the text 1.10 is not the number 1.1.
        is_json = isinstance(body, dict | list) or "json" in kind
        return (body if is_json and not is_too_deep(body) else text) if text.strip() else None

    def _shown(self, response: httpx2.Response) -> dict[str, str]:
        names = {name.decode("latin-1").lower(): name.decode("latin-1") for name, _ in response.headers.raw}
        return {
            names[name]: self._without_port(response.headers[name])
            for pattern in self._real.show_headers
            for name in sorted(names)
            if fnmatchcase(name, pattern.lower())
        }

    def _without_port(self, text: str) -> str:
        """A started server's port is drawn by chance, and replies should not differ by it."""
        return text.replace(self._own_host, "localhost") if self._own_host else text
