"""The records of a trace file or a log: JSON Lines, a JSON list, indented values in a row, or a folder of these."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from simrl.core.documents import LocatedList
from simrl.core.errors import InputError, Place, Problem
from simrl.core.files import MAX_JSON_LINES_BYTES, is_file, json_record, reading, text_lines
from simrl.core.json_documents import read_json_values

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_MOST_BAD_LINES = 200
"""So many in a row are no stack trace in a log, but another kind of file."""
_INDENTED = re.compile(rb"(\xef\xbb\xbf)?\s*(\[\s*)?[\[{] *[\r\n]")
_ONLY_IN_RECORDS = {"messages", "conversations", "contents", "request", "request_body", "attributes", "resourceSpans"}


def read_records(path: Path, problems: list[Problem]) -> Iterator[tuple[Place, Any]]:
    """A line that is no JSON, such as the last of a log that is still being written, is added to `problems`."""
    with reading(path, None):
        files = sorted(file for file in path.rglob("*") if file.suffix in _SUFFIXES) if path.is_dir() else [path]
    for file in files:
        for place, value in _placed(read_json_values(file)) if _is_indented(file) else _sound_lines(file, problems):
            if not (isinstance(value, list) and any(map(_is_record, value))):
                yield place, value
            else:
                yield from _placed(value) if isinstance(value, LocatedList) else ((place, item) for item in value)


def _sound_lines(path: Path, problems: list[Problem]) -> Iterator[tuple[Place, Any]]:
    in_a_row = 0
    for place, line in text_lines(path, MAX_JSON_LINES_BYTES):
        try:
            record, in_a_row = json_record(line, place), 0
        except InputError as error:
            problems += error.problems
            if (in_a_row := in_a_row + 1) == _MOST_BAD_LINES:
                raise InputError(*problems[-_MOST_BAD_LINES:][:20]) from None
        else:
            yield place, record


def _placed(values: LocatedList) -> list[tuple[Place, Any]]:
    return [(place, value) for value, place in values.located()]


def _is_indented(path: Path) -> bool:
    if not is_file(path):
        return False  # A pipe can be read only once.
    with reading(path, None), path.open("rb") as file:
        return bool(_INDENTED.match(file.read(100)))


def _is_record(item: Any) -> bool:
    """As opposed to a message, in a chat that is a bare list."""
    return isinstance(item, dict) and (bool(item.keys() & _ONLY_IN_RECORDS) or item.keys() >= {"input", "output"})
