"""Plumbing that belongs in core/files.py."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from simrl.core.errors import InputError, Place


def stream_json_lines(path: Path) -> Iterator[tuple[Place, Any]]:
    place = Place(str(path))
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                place = Place(str(path), number)
                if (text := line.decode("utf-8-sig")).strip():
                    yield place, json.loads(text)
    except OSError as error:
        raise InputError.at(place, f"cannot read the file: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError.at(place, f"expected one JSON value a line, in UTF-8: {error}") from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    except OSError as error:
        raise InputError.at(Place(str(folder)), f"cannot use this folder: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError.at(Place(str(folder)), "another command is using this folder") from None
        yield
