"""Reading users' files, writing ours whole, and finding the bundled ones."""

import fcntl
import json
import math
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from simrl.core.calls import MAX_DEPTH, is_too_deep, json_or_text
from simrl.core.errors import InputError, Place, Problem, suggest

MAX_FILE_BYTES = 64 * 2**20
MAX_JSON_LINES_BYTES = 2**30
YAML_SUFFIXES = (".yaml", ".yml")

CODE_FENCE = "remove the ``` lines that it was copied with"
NO_BREAK_SPACE = "a no-break space (U+00A0), as in text copied from a web page; type a plain space"
_NOT_UTF8 = "this is not UTF-8; save the file as UTF-8"
_ONE_VALUE = "this is one JSON value over many lines; put each record on a line of its own, with no [ ] around them"
_MOST_PROBLEMS = 20

_PACKAGE = Path(__file__).parents[1]
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
"""Holds conf, scenarios and fictional_worlds: inside the package in a wheel, beside it in a checkout."""


@contextmanager
def reading(path: Path, max_bytes: int | None = MAX_FILE_BYTES) -> Iterator[None]:
    """Around the reading of a user's file: one that is too large or cannot be read is an InputError."""
    try:
        if max_bytes and path.stat().st_size > max_bytes:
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
        raise InputError.at(Place(str(path), line), _NOT_UTF8) from None


def read_json_lines(path: Path) -> list[tuple[Place, Any]]:
    """Every record at once, or else the first mistakes."""
    records: list[tuple[Place, Any]] = []
    problems: list[Problem] = []
    for place, line in text_lines(path, MAX_JSON_LINES_BYTES):
        try:
            records.append((place, json_record(line, place)))
        except InputError as error:
            problems += error.problems
        if len(problems) == _MOST_PROBLEMS:
            break
    if problems:
        _refuse_one_value(path, problems[0].place)
        raise InputError(*problems)
    return records


def stream_json_lines(path: Path) -> Iterator[tuple[Place, Any]]:
    """A record at a time, from a file of any size. It stops at the first mistake."""
    for index, (place, line) in enumerate(text_lines(path, None)):
        try:
            record = json_record(line, place)
        except InputError:
            if index == 0:
                _refuse_one_value(path, place)
            raise
        yield place, record


def _refuse_one_value(path: Path, place: Place | None) -> None:
    """Where the lines are no records because the whole file is one, however it is laid out."""
    if is_file(path) and path.stat().st_size <= MAX_JSON_LINES_BYTES:
        text = read_text(path, MAX_JSON_LINES_BYTES).strip()
        if "\n" in text and isinstance(json_or_text(text), list | dict):
            raise InputError.at(place, _ONE_VALUE) from None


def text_lines(path: Path, max_bytes: int | None) -> Iterator[tuple[Place, str]]:
    """Those that are not blank. They are split as bytes: text would also break at the U+2028 that JSON may hold."""
    with reading(path, max_bytes), path.open("rb") as file:
        pieces = iter(partial(file.readline, MAX_FILE_BYTES + 1), b"")
        for number, raw in enumerate((line for piece in pieces for line in piece.splitlines()), 1):
            place = Place(str(path), number)
            if len(raw) > MAX_FILE_BYTES:
                raise InputError.at(place, f"the line is over the limit of {MAX_FILE_BYTES >> 20} MiB")
            try:
                line = raw.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise InputError.at(place, _NOT_UTF8) from None
            if line.strip():
                yield place, line


def json_fault(error: json.JSONDecodeError) -> str:
    """In the terms of what people do to JSON, where the parser's own words would not say."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith("```"):
        cause = CODE_FENCE
    elif rest.startswith(("//", "/*", "#")):
        cause = "JSON has no comments"
    elif (before.endswith(",") and rest.startswith(("}", "]"))) or rest.strip() == ",":
        cause = "remove the comma after the last item"
    elif rest.startswith(("'", "\u201c", "\u201d")):
        cause = 'JSON takes only straight double quotes, "'
    elif rest.startswith("\xa0"):
        cause = NO_BREAK_SPACE
    else:
        cause = error.msg
    return f"{cause} (column {error.colno})"


def json_record(line: str, place: Place) -> Any:
    if line.strip() in ("[", "{", "[{"):
        raise InputError.at(place, _ONE_VALUE)
    cause = f"this is nested more than {MAX_DEPTH} levels deep"
    try:
        with suppress(RecursionError):
            value = json.loads(line, parse_float=_finite, parse_constant=_finite, object_pairs_hook=_without_repeats)
            if not is_too_deep(value):
                return value
    except ValueError as error:
        cause = json_fault(error) if isinstance(error, json.JSONDecodeError) else str(error)
    raise InputError.at(place, f"expected one JSON value a line: {cause}")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a number that JSON can hold")
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is repeated")
    return mapping


def is_cut_short(line: bytes, start: bytes) -> bool:
    """Whether this last line is part of a JSON record that begins with `start`, as a kill or a full disk leaves it."""
    is_ours = bool(line) and start.startswith(line[: len(start)])
    return is_ours and isinstance(json_or_text(line.decode(errors="replace")), str)


def is_file(path: Path) -> bool:
    """False, too, for text that could not be a path at all."""
    return os.path.isfile(path)  # noqa: PTH113


def find_yaml(reference: str | Path, kind: str, library: str | Sequence[str], named_at: Place | None = None) -> Path:
    """A path, or a name: beside the file that names it, in the folder `library` here, or in the bundled one."""
    here, name = Path(named_at.file).parent if named_at else Path(), str(reference)
    if is_file(path := here / os.path.expanduser(name)):  # noqa: PTH111 (pathlib's raises on ~nobody)
        return path
    names = [library] if isinstance(library, str) else library
    libraries = [root / each for root in (Path(), BUNDLED) for each in names]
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


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other commands out of it. The lock ends with the process, however that ends."""
    place = Place(str(folder))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    except OSError as error:
        raise InputError.at(place, f"cannot use this folder: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError.at(place, "another command is using this folder") from None
        yield


def write_text(path: Path, text: str) -> None:
    with written_whole(path) as scratch:
        # Half of a character can only come from a JSON or YAML escape, and goes back as one.
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_once(path: Path, content: bytes, advice: str) -> None:
    """A file that holds the same already is left as it is, so an interrupted command can be run again."""
    if not path.exists():
        with written_whole(path) as scratch:
            scratch.write_bytes(content)
    elif path.read_bytes() != content:
        raise InputError.at(Place(str(path)), f"this file holds something else; {advice}")


@contextmanager
def writing(path: Path, what: str = "the file") -> Iterator[None]:
    """For a path that the user chose, and so can change."""
    try:
        yield
    except OSError as error:
        raise InputError.at(Place(str(path)), f"cannot write {what}: {error.strerror}") from None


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
