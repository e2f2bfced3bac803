"""A file of results that grows a line at a time, survives a kill, and ends in the order of its input.

It is its own checkpoint: a result is the input record plus some fields, so the record that it answers can be told
from it. Only a fingerprint and an offset are held for each.
"""

import json
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from simrl.core.calls import json_or_text, to_json
from simrl.core.draws import digest
from simrl.core.errors import InputError, Place, Problem, refuse_newer
from simrl.core.files import is_file, read_text, write_text, written_whole

FORMAT = 1
ERROR = "error_message"
"""The field that marks a result as failed, and so as one to try again."""

_ELSEWHERE = "choose another --output-dir"


def fingerprint(record: Mapping[str, Any], added: Collection[str]) -> str:
    """The same for a record and for its result, however either was spaced, escaped or ordered."""
    return digest({name: value for name, value in record.items() if name not in added})


def expected_records(path: Path) -> int:
    """How many results this file is to hold in the end. 0 if it is not ours."""
    records = (_noted(path) or {}).get("records")
    return records if isinstance(records, int) else 0


class Results:
    """Takes up what `path` holds, provided that it answers these records under these settings."""

    def __init__(
        self, path: Path, inputs: Sequence[str], added: Collection[str], settings: Mapping[str, Any], expected: int
    ) -> None:
        self._path = path
        self._offsets: dict[int, int] = {}
        """Where in the file the result for each position of the input begins."""
        if path.exists() and path.stat().st_size:
            if (noted := _noted(path)) is None:
                cause = f"simrl did not write this, or {_note(path).name} is gone, so it cannot be resumed"
                raise InputError.at(Place(str(path)), f"{cause}; {_ELSEWHERE}")
            finished = list(self._finished(added))
            if finished:
                self._check_settings(noted["settings"], settings)
            self._match(finished, inputs)
            self.put_in_order()
        note = {"version": FORMAT, "records": expected, "settings": settings}
        write_text(_note(path), json.dumps(note, indent=2) + "\n")

    def __contains__(self, position: int) -> bool:
        return position in self._offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def add(self, position: int, result: Mapping[str, Any]) -> None:
        with self._path.open("ab") as file:
            self._offsets[position] = file.tell()
            file.write(to_json(result).encode(errors="backslashreplace") + b"\n")

    def put_in_order(self) -> None:
        """Also drops each line that was not taken up: failed, blank or torn."""
        with self._path.open("rb") as old, written_whole(self._path) as scratch, scratch.open("wb") as new:
            for position, offset in sorted(self._offsets.items()):
                old.seek(offset)
                self._offsets[position] = new.tell()
                new.write(old.readline().removeprefix(BOM_UTF8).strip() + b"\n")

    def _finished(self, added: Collection[str]) -> Iterator[tuple[str, int, int]]:
        """The fingerprint, line number and offset of each result that need not be asked for again."""
        offset, torn = 0, None
        with self._path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    if torn:
                        raise InputError.at(torn, "this line is damaged; delete it, and its record is done again")
                    if not isinstance(result := json_or_text(line.decode("utf-8-sig", "replace")), dict):
                        torn = Place(str(self._path), number)
                    elif ERROR not in result:
                        yield fingerprint(result, added), number, offset
                offset += len(line)

    def _check_settings(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
        changes = [
            f"{name} was {to_json(old[name])} for these results, and is now {to_json(new[name])}"
            for name in old
            if name in new and old[name] != new[name]
        ]
        if changes:
            causes = [*changes, f"restore what changed to resume, or {_ELSEWHERE}"]
            raise InputError(*(Problem(cause, Place(str(self._path))) for cause in causes))

    def _match(self, finished: Sequence[tuple[str, int, int]], inputs: Sequence[str]) -> None:
        unanswered = defaultdict(list)
        for position in reversed(range(len(inputs))):
            unanswered[inputs[position]].append(position)
        for record, number, offset in finished:
            if not unanswered[record]:
                cause = "the input has changed: the record of this result is no longer in it"
                raise InputError.at(Place(str(self._path), number), f"{cause}; restore the input, or {_ELSEWHERE}")
            self._offsets[unanswered[record].pop()] = offset


def _note(path: Path) -> Path:
    return path.parent / f"{path.stem}.settings.json"


def _noted(path: Path) -> dict[str, Any] | None:
    if not is_file(_note(path)) or not isinstance(note := json_or_text(read_text(_note(path))), dict):
        return None
    refuse_newer("benchmark results format", note.get("version"), FORMAT, Place(str(_note(path))))
    return note if isinstance(note.get("settings"), dict) else None
