"""A search through SearXNG's JSON API."""

import re
from functools import cache

import aiohttp
from pydantic import BaseModel, Field, ValidationError

from simrl.core.console import warn
from simrl.core.errors import EnvironmentFailure
from simrl.core.text import encodable, printable_line
from simrl.envs.backends.extractor import read_up_to
from simrl.envs.backends.launch import resolve, without_secrets
from simrl.scenario.real import Secret
from simrl.worlds.results import Result

_MAX_REPLY_BYTES = 16 * 2**20
_COMMAND_MARKS = re.compile(r"(?<!\S)[!:<?]+")
"""Before a word, these pick an engine, a language or a timeout, or send the search to another site."""
_COMMON = "weather"
"""A query for which any working engine has results."""
_HINTS = {403: "; add json to search.formats in its settings.yml", 429: "; turn off server.limiter in its settings.yml"}


class _Hit(BaseModel):
    url: str | None = None
    title: str | None = None
    content: str | None = None
    date: str | None = Field(None, alias="publishedDate")


class _Reply(BaseModel):
    results: list[_Hit]
    unresponsive_engines: list[list[str | None]] = []


async def search(instance: str | Secret, query: str, timeout_s: float) -> list[Result]:
    """Raises `EnvironmentFailure` if the instance is at fault."""
    if not (words := _COMMAND_MARKS.sub("", query).strip()):
        return []
    reply = await _ask(instance, words, timeout_s)
    # Most instances always have an engine down. But told that nothing was found, a policy would learn from an outage.
    if reply.unresponsive_engines and not reply.results and not (await _ask(instance, _COMMON, timeout_s)).results:
        broken = [": ".join(filter(None, engine)) for engine in reply.unresponsive_engines]
        cause = f"SearXNG ({without_secrets(instance)}) found nothing, even for {_COMMON!r}, and these engines failed"
        if not all("suspended" in engine.lower() for engine in broken):
            raise EnvironmentFailure(f"{cause}: {', '.join(broken)}")
        _warn_once(printable_line(f"{cause}: {', '.join(sorted(broken))}"))
    return [
        Result(hit.url, hit.title or "", hit.content or "", (hit.date or "")[:10]) for hit in reply.results if hit.url
    ]


_warn_once = cache(warn)


async def _ask(instance: str | Secret, words: str, timeout_s: float) -> _Reply:
    def failure(what: str) -> EnvironmentFailure:
        return EnvironmentFailure(f"SearXNG ({without_secrets(instance)}) {what}")

    endpoint = resolve(instance).strip().rstrip("/").removesuffix("/search") + "/search"
    form = {"q": encodable(words), "format": "json"}
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=timeout_s)) as session,
            session.post(endpoint, data=form, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise failure(f"answered with HTTP {response.status}{_HINTS.get(response.status, '')}")
            return _Reply.model_validate_json(await read_up_to(response, _MAX_REPLY_BYTES) or b"")
    except TimeoutError:
        raise failure(f"gave no answer in {timeout_s:g} s (real.timeout_s)") from None
    except ValidationError:
        raise failure("did not answer with search results in JSON; give the instance's base URL") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise failure(f"cannot be reached ({type(error).__name__})") from None  # The message may hold a secret URL.
