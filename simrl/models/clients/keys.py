"""API keys: which one a server may be sent, and keeping it out of what the server says back."""

import os
import re
from urllib.parse import urlsplit

from simrl.core.errors import RunFailure

_HIDDEN = "[key]"
# Shorter keys are placeholders such as "EMPTY", and shorter pieces of a key turn up by chance.
_TELLING_LENGTH = 8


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


def without_key(reply: str, key: str) -> str:
    return reply.replace(key, _HIDDEN) if len(key) >= _TELLING_LENGTH else reply


def without_traces_of_key(message: str, key: str) -> str:
    """For error messages, in which servers also quote a key shortened, masked or escaped."""
    if len(key) < _TELLING_LENGTH:
        return re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", _HIDDEN, message) if key else message
    pieces = {key[start : start + _TELLING_LENGTH] for start in range(len(key) - _TELLING_LENGTH + 1)}
    return " ".join(_HIDDEN if any(piece in word for piece in pieces) else word for word in message.split())
