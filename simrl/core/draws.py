"""Chance as a pure function of a key, so that it is the same in every process and every order."""

import json
import random
from hashlib import blake2b
from typing import Any

_ENCODER = json.JSONEncoder(sort_keys=True)


def digest(*key: Any) -> str:
    """A stable hash of JSON values, as 16 hexadecimal digits."""
    return blake2b(_ENCODER.encode(key).encode(), digest_size=8).hexdigest()


def seed_for(*key: Any) -> int:
    """A seed of 48 bits, which JSON readers, SQLite and torch all hold exactly."""
    return int(digest(*key)[:12], 16)


def uniform(*key: Any) -> float:
    """A number in [0, 1)."""
    return seed_for(*key) / 2**48


def stream(*key: Any) -> random.Random:
    return random.Random(seed_for(*key))
