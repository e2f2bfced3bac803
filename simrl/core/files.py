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
from simrl.core.errors import InputError, Place, Problem, suggest

MAX_FILE_BYTES = 64 * 2**20
MAX_JSON_LINES_BYTES = 2**30
YAML_SUFFIXES = (".yaml", ".yml")

_PACKAGE = Path(__file__).parents[1]
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
"""Holds conf, scenarios and fictional_worlds: inside the package in a wheel, beside it in a checkout."""


@contextmanager
def reading(path: Path, max_bytes: int = MAX_FILE_BYTES) -> Iterator[None]:
    """Around the reading of a user's file: one that is too large or cannot be read is an InputError."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError.at(Place(str(path)), f"the file is over the limit of {max_bytes >> 20:,} MiB")
        yield
    except OSError as error:
        raise InputError.at(Place(str(path)), f"cannot read the file: {error.strerror}") from None


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    try:
        with reading(path, max_bytes):
            return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError.at(Place(str(path), line), "this is not UTF-8; save the file as UTF-8") from None


def read_json_lines(path: Path) -> list[tuple[Place, Any]]:
    text, records, problems = read_text(path, MAX_JSON_LINES_BYTES), [], []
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


def find_yaml(reference: str | Path, kind: str, library: str, named_at: Place | None = None) -> Path:
    """A path, or a name: beside the file that names it, in the folder `library` here, or in the bundled one."""
    here, name = Path(named_at.file).parent if named_at else Path(), str(reference)
    if is_file(path := here / os.path.expanduser(name)):  # noqa: PTH111 (pathlib's raises on ~nobody)
        return path
    libraries = [Path(library), BUNDLED / library]
    for folder in [here, *libraries] if named_at else libraries:
        for path in (folder / f"{name}{suffix}" for suffix in YAML_SUFFIXES):
            # A file may use the bundled one whose name it shares.
            if is_file(path) and not (named_at and path.samefile(named_at.file)):
                return path
    if Path(name).suffix or len(Path(name).parts) > 1:
        raise InputError.at(named_at or Place(name), f"there is no {kind} file {name!r}")
    if named_at and Path(named_at.file).stem == name:
        raise InputError.at(named_at, f"this goes in a circle: there is no {kind} {name!r} but this file")
    known = {path.stem for folder in libraries for path in folder.glob("*.yaml")}
    known |= {name + suffix for suffix in YAML_SUFFIXES if is_file(Path(name + suffix))}
    raise InputError.at(named_at, f"there is no {kind} {name!r}{suggest(name, known)}")


def refuse_existing(path: Path, advice: str) -> None:
    """Before any work whose result would take the place of a user's file."""
    if os.path.lexists(path):
        raise InputError.at(Place(str(path)), f"this file exists; {advice}")


def write_text(path: Path, text: str) -> None:
    with written_whole(path) as scratch:
        # Half of a character can only come from a JSON or YAML escape, and goes back as one.
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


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
