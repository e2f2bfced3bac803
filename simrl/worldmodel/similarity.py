"""How alike a simulated observation and the real one are. Timestamps and hashes are not held against it."""

import json
import re
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any

from simrl.core.calls import json_or_text

_DAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? +)?"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_CLOCK = r"\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?"
_ZONE = r"(?:Z| ?(?:GMT|UTC)(?:[+-]\d{4})?(?: \([A-Za-z ]+\))?| ?[+-]\d\d:?\d\d)?"
_TIMESTAMP = re.compile(
    rf"\b\d{{4}}-\d\d-\d\d[T ]{_CLOCK}{_ZONE}"
    rf"|\b{_DAY}(?:{_MONTH} +\d\d?|\d\d? {_MONTH})(?:,? \d{{4}})? +{_CLOCK}{_ZONE}(?: \d{{4}}\b{_ZONE})?"
    r"|\b\d\d:\d\d:\d\d(?:[.,]\d+)?\b"
    r"|(?<![\w.])1[4-9]\d{8}(?:\d{3})?(?:\.\d+)?\b"  # Unix time, from 2014 to 2033.
)
_HASH = re.compile(
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|(?<![a-z0-9])(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{7,128}\b",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"(?P<path>[\w.~-]*(?:/[\w.~-]+)+)|(?P<number>\d[\d.,]*\b)|(?P<word>\w[\w.,'-]*)|\S")
_COMPARED_WORDS = 500
"""Similarity only ranks the misses, and takes quadratic time."""


def canonical(text: str) -> str:
    """Without what no simulator could know, and without the layout of JSON."""
    body = _masked(json_or_text(text.strip()))
    if isinstance(body, str):
        return "\n".join(line.rstrip() for line in body.split("\n"))
    return json.dumps(body, sort_keys=True, ensure_ascii=False)


def exact_match(simulated: str | None, real: str) -> bool:
    """The same reply, but for timestamps, hashes and the layout of JSON. None stands for no reply."""
    return simulated is not None and canonical(simulated) == canonical(real)


def same_structure(simulated: str, real: str) -> bool:
    """JSON with the same keys and types, or text whose lines mostly follow the same patterns."""
    one, other = (json_or_text(canonical(text)) for text in (simulated, real))
    if not (isinstance(one, str) and isinstance(other, str)):
        return _same_shape(one, other)
    patterns, real_patterns = _line_patterns(one), _line_patterns(other)
    return 2 * len(patterns & real_patterns) >= len(patterns | real_patterns)


def similarity(simulated: str, real: str) -> float:
    one, other = (canonical(text).split()[:_COMPARED_WORDS] for text in (simulated, real))
    return SequenceMatcher(None, one, other, autojunk=False).ratio()


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(_masked, value))
    if isinstance(value, str):
        return _HASH.sub("HASH", _TIMESTAMP.sub("TIME", value))
    if isinstance(value, bool) or value is None:
        return value
    if _TIMESTAMP.fullmatch(str(value)):
        return 1e9
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _same_shape(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        # Any field may be null.
        return one.keys() == other.keys() and all(
            one[key] is None or other[key] is None or _same_shape(one[key], other[key]) for key in one
        )
    if isinstance(one, list) and isinstance(other, list):
        return not other or all(any(_same_shape(item, model) for model in other) for item in one)
    return type(one) is type(other) or {type(one), type(other)} == {int, float}


def _line_patterns(text: str) -> set[tuple[str, ...]]:
    """Each line as its punctuation and its runs of words, numbers and paths."""
    lines = ([token.lastgroup or token[0] for token in _TOKEN.finditer(line)] for line in text.split("\n"))
    return {tuple(kind for kind, _ in groupby(line)) for line in lines if line}
