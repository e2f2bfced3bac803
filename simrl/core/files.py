"""Reading users' files, writing ours whole, and finding the bundled ones."""

import json
import math
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from simrl.core.calls import MAX_DEPTH, is_too_deep, json_or_text
from simrl.core.errors import InputError, Place, Problem

MAX_FILE_BYTES = 64 * 2**20

_PACKAGE = Path(__file__).parents[1]
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
"""Holds conf, scenarios and fictional_worlds: inside the package in a wheel, beside it in a checkout."""


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise InputError.at(Place(str(path)), f"the file is over the limit of {max_bytes >> 20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError.at(Place(str(path)), f"cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError.at(Place(str(path), line), "this is not UTF-8; save the file as UTF-8") from None


def read_json_lines(path: Path) -> list[tuple[Place, Any]]:
    text, records, problems = read_text(path), [], []
    # Not splitlines(), which also breaks at the U+2028 that a JSON string may hold.
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        place = Place(str(path), number)
        try:
            records.append((place, _record(line)))
        except ValueError as error:
            cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            problems.append(Problem(f"expected one JSON value a line: {cause}", place))
    if len(problems) > 1 and isinstance(json_or_text(text), list | dict):
        cause = "this is one JSON value over many lines; put each record on a line of its own, with no [ ] around them"
        raise InputError.at(problems[0].place, cause)
    if problems:
        raise InputError(*problems[:20])
    return records


def _record(line: str) -> Any:
    with suppress(RecursionError):
        value = json.loads(line, parse_float=_finite, parse_constant=_finite, object_pairs_hook=_without_repeats)
        if not is_too_deep(value):
            return value
    raise ValueError(f"this is nested more than {MAX_DEPTH} levels deep")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a number that JSON can hold")
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is repeated")
    return mapping


def is_file(path: Path) -> bool:
    """False, too, for text that could not be a path at all."""
    return os.path.isfile(path)  # noqa: PTH113


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Give a scratch name for a file or a new folder, which becomes `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    remove(scratch)
    try:
        yield scratch
        if scratch.is_dir():
            remove(path)
        scratch.replace(path)
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
