"""What a reply says, whatever its layout."""

import re
from collections.abc import Iterator
from typing import Any

from simrl.core.calls import json_or_text

FAILURE_KEY = re.compile(
    r"fail|error|reject|skip|missing|not_?found|unprocessed|invalid|unknown|already", re.IGNORECASE
)
"""Finds the field under which a reply lists what it did not do."""


def same_content(one: str, other: str) -> bool:
    """Equal but for the layout of JSON, and white space at the ends."""
    return bool(json_or_text(one.strip()) == json_or_text(other.strip()))


def scalars(value: Any) -> Iterator[str]:
    """The strings and numbers anywhere in a JSON value, as text, so that 7 and "7" are one."""
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from scalars(child)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def mentions(text: str, value: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text) is not None
