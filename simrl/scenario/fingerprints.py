"""What makes two tasks the same task: their prompts and their initial states, whatever order rows were drawn in."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from simrl.core.draws import digest
from simrl.core.snapshots import FixedRows
from simrl.core.state import Row, State

Description = tuple[bytes, ...]
"""A state as JSON, which is the same on any version of SQLite. It is in pieces, so that large ones are shared."""

_ENCODER = json.JSONEncoder(sort_keys=True)


def fingerprint(prompt: str, state: Description) -> str:
    """Equal to `digest(prompt, state)` for the state as data. Splits and exported datasets rest on that."""
    hashed = blake2b(digest_size=8)
    for piece in (b"[", _encoded(prompt), b", ", *state, b"]"):
        hashed.update(piece)
    return hashed.hexdigest()


def describe(value: Any) -> Description:
    return (_encoded(value),)


def describe_state(schema: str, tables: Mapping[str, list[Row]], files: Mapping[str, str | None]) -> Description:
    pieces = [b"[", _encoded(schema), b", {"]
    for index, (name, rows) in enumerate(sorted(tables.items())):
        encoded = _encoded_once(rows) if isinstance(rows, FixedRows) else _encoded(rows)
        pieces += [b", " if index else b"", _encoded(name), b": ", encoded]
    return (*pieces, b"}, ", _encoded(files), b"]")


def in_order(rows: Iterable[Row]) -> list[Row]:
    """Any one order would serve, but another would move tasks between the splits."""
    return sorted(rows, key=_ENCODER.encode, reverse=True)


@lru_cache(maxsize=16)
def content_digest(snapshot: bytes) -> str:
    """Of the rows and files that a database holds, however they were written or came about."""
    with State(snapshot) as state:
        return digest({name: in_order(rows) for name, rows in state.tables().items()}, dict(state.files))


def _encoded(value: Any) -> bytes:
    return _ENCODER.encode(value).encode()


_encoded_once = lru_cache(maxsize=32)(_encoded)
