"""What an error response means. Providers agree on neither status codes nor words, so both are read."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from simrl.core.calls import json_or_text, text_or_json

Cause = Literal["bad output", "key", "credit", "over the cap", "rate limit", "server", "address", "overflow", "request"]


def _any_of(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(wordings), re.IGNORECASE)


_BAD_OUTPUT = _any_of(
    r"tool_use_failed|output_parse_failed|failed_generation|tool call validation failed",  # Groq, Cerebras
    r"(error parsing|failed to (parse|generate)( a)?) (tool|function)[ _]call|XML syntax error on line",  # Ollama
    r"failed to parse input at pos|model produced output that does not match",  # llama.cpp
    r"invalid sequence as part of ToolUse|malformed_function_call",  # Bedrock, Gemini
    r"invalid[ _]tool[ _]generation",  # Cohere
    r"unexpected tokens remaining in message header",  # vLLM, with gpt-oss
)
_BAD_KEY = _any_of(r"API[ _]key[ _](not valid|invalid|expired)|(invalid|incorrect|valid) API key")
_NO_CREDIT = _any_of(r"insufficient[ _](quota|balance|credit)|credit balance|exceeded_current_quota")
_RATE_LIMIT = _any_of(
    r"rate[ _-]?limit|too many requests|throttl|resource_exhausted|please wait|tokens processed",
    r"(tokens?|requests?)[ _](per|a|/)[ _](sec|min|hour|day)|\b[RT]P[MHD]\b|\bquota\b",
)
_OVERFLOW = _any_of(
    r"context[ _](length|size|window|limit)|max_model_len|max(imum)? (model|prompt|allowed input) length",
    r"(prompt|input)( is)? too long|too many (input )?tokens|prompt exceeds max|input token count.{0,30} exceeds",
    r"reduce the length of the messages|model token limit|range of input length|\+ `max_new_tokens` must be",
)
_QUOTED_REQUEST = re.compile(r""",\s*['"]input['"]:""")
_ASKED_WAIT = re.compile(r'(?:try again in|retry (?:in|after)|retryDelay":) ?"?((?:[\d.]+ ?(?:ms|[hms]))+)', re.I)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def cause_of(status: int, body: str) -> Cause:
    said = _without_the_request(body)
    # First, since such a response quotes what the model wrote, which may hold any of the other words.
    if _BAD_OUTPUT.search(said):
        return "bad output"
    if status == 402 or _NO_CREDIT.search(said):
        return "credit"
    if status == 401 or (status == 400 and _BAD_KEY.search(said)):
        return "key"
    if status < 400 or status in (404, 405):
        return "address"
    if status == 429 or (_RATE_LIMIT.search(said) and (status != 403 or "quota" not in said.lower())):
        return "over the cap" if status == 413 or "request too large" in said.lower() else "rate limit"
    if status == 403:
        return "key"
    # With 501, vLLM turns down a request for what it cannot do. The server is sound.
    if (status >= 500 and status != 501) or status in (408, 409):
        return "server"
    return "overflow" if _OVERFLOW.search(said) else "request"


def status_in(reply: Any) -> int | None:
    """The real status of an error that came with 200, as a gateway sends it once its headers have gone out."""
    error = reply.get("error") if isinstance(reply, dict) and not reply.get("choices") else None
    code = str(error.get("code")) if isinstance(error, dict) else ""
    return None if not error else int(code) if re.fullmatch(r"[45]\d\d", code, re.ASCII) else 502


def error_message(body: str) -> str:
    """What an error response says, out of whichever envelope the server put it in."""
    value = _unwrapped(body)[-1]
    return _without_the_request(value if isinstance(value, str) else body)


def failed_generation(body: str) -> str:
    """What the model wrote, where the server that refused it says."""
    written = next(filter(None, (at.get("failed_generation") for at in _unwrapped(body) if isinstance(at, dict))), "")
    return text_or_json(written)


def retry_after(headers: Mapping[str, str], body: str = "") -> float:
    """In seconds; 0 where there is none that can be read."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0)
    with suppress(KeyError, ValueError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    if asked := _ASKED_WAIT.search(body):
        with suppress(ValueError):
            return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(r"([\d.]+) ?(ms|[hms])", asked[1].lower()))
    return 0


def _unwrapped(body: str) -> list[Any]:
    """Each envelope from the outside in, and last what they hold."""
    layers = [json_or_text(body)]
    while True:
        match layers[-1]:
            # Gemini puts a list around its error, and OpenRouter passes on its provider's as text.
            case [{"error": _} as inner]:
                layers.append(inner)
            case {"metadata": {"raw": str(raw)}}:
                layers.append(json_or_text(raw))
            case dict(envelope) if key := next((k for k in ("error", "message", "detail") if envelope.get(k)), None):
                layers.append(envelope[key])
            case _:
                return layers


def _without_the_request(text: str) -> str:
    """A server that validates a request quotes it back, and what a prompt says must not pass for the reason."""
    return _QUOTED_REQUEST.split(text, maxsplit=1)[0]
