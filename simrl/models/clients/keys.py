"""API keys: which one a server may be sent, and keeping it out of what the server says back."""

import os
import re
from urllib.parse import urlsplit

from simrl.core.errors import RunFailure

_HIDDEN = "[key]"
# Shorter keys, and shorter pieces of a key, turn up by chance.
_TELLING_LENGTH = 8
_SECRET_LENGTH = 20
_WORDS_OR_A_NUMBER = re.compile(r"(?!sk-)([A-Z]?[a-z_-]+|[A-Z_-]+|[0-9]+)")


def is_openai(url: str) -> bool:
    """Whether the `OPENAI_*` variables of this environment are meant for this server."""
    meant = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com"
    return urlsplit(url)[:2] == urlsplit(meant)[:2]


def find_key(variable: str | None, url: str) -> str:
    """The empty string where the server is to get no key."""
    name = variable or "OPENAI_API_KEY"
    key = os.environ.get(name, "").strip() if variable or is_openai(url) else ""
    if variable and not key:
        raise RunFailure(f"the environment variable {name} is not set; export the key for {url} there, on every node")
    if not re.fullmatch(r"[!-~]*", key):
        raise RunFailure(f"the environment variable {name} holds spaces or characters that no key has")
    return key


def without_key(reply: str, key: str, request: object = None) -> str:
    """A placeholder is left alone, and so is a key that the request itself holds: the model may have to copy it."""
    is_echoed = key in reply and not _is_placeholder(key) and key not in str(request)
    return reply.replace(key, _HIDDEN) if is_echoed else reply


def without_traces_of_key(message: str, key: str) -> str:
    """For error messages, in which servers also quote a key shortened, masked or escaped."""
    if _is_placeholder(key):
        quoted = rf"((?i:bearer|key|token)(?: provided)?\W{{1,3}}){re.escape(key)}(?!\w)"
        return re.sub(quoted, rf"\1{_HIDDEN}", message) if key else message
    pieces = {key[start : start + _TELLING_LENGTH] for start in range(len(key) - _TELLING_LENGTH + 1)}
    # The key `sk-development-41` says nothing of the word "development".
    telling = {piece for piece in pieces if not (piece.isalpha() and piece.islower())} | {key}
    return " ".join(_HIDDEN if any(piece in word for piece in telling) else word for word in message.split())


def _is_placeholder(key: str) -> bool:
    """Such as `EMPTY`, `anything`, `not-needed` or `12345678`, which people set for a server that checks none."""
    return len(key) < _TELLING_LENGTH or (len(key) < _SECRET_LENGTH and bool(_WORDS_OR_A_NUMBER.fullmatch(key)))
