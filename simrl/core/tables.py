"""Tables that users keep in files of their own: CSV, and SQLite databases."""

import csv
import io
from pathlib import Path
from typing import Any

from simrl.core.documents import scalar
from simrl.core.errors import InputError, Place, Problem
from simrl.core.files import read_text
from simrl.core.state import MAX_ROWS, Row


def read_csv(path: Path) -> list[Row]:
    """Rows under a header. An empty cell is None, and a column is numbers only if all of it is: `007` is text."""
    return read_csv_table(path)[1]


def read_csv_table(path: Path) -> tuple[list[str], list[Row]]:
    """The header and the rows."""
    (place, header), *records = _records(path)
    if twice := [name for name in header if [other.lower() for other in header].count(name.lower()) > 1 and name]:
        raise InputError.at(place, f"two columns are named {twice[0]!r}")
    problems = [
        Problem(f"{len(cells)} cells, but the header on line {place.line} has {len(header)}", at)
        for at, cells in records
        if len(cells) < len(header) or any(cells[len(header) :])
    ]
    if problems:
        raise InputError(*problems[:20])
    columns = {}
    for index, name in enumerate(header):
        cells = [cells[index] for _, cells in records]
        if name:
            columns[name] = _typed(cells)
        elif any(cells):
            raise InputError.at(place, f"column {index + 1} has no name; the first line must name every column")
    return list(columns), [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _records(path: Path) -> list[tuple[Place, list[str]]]:
    text = read_text(path)
    first_line = text.lstrip().partition("\n")[0]
    delimiter = max(",;\t", key=lambda mark: len(next(csv.reader([first_line[:10_000]], delimiter=mark), ())))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    records, line = [], 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                records.append((Place(str(path), line), cells))
            if len(records) > MAX_ROWS + 1:
                raise InputError.at(Place(str(path), line), f"over the limit of {MAX_ROWS:,} rows")
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError.at(Place(str(path), line), f"not valid CSV: {error}") from None
    if not records:
        raise InputError.at(Place(str(path)), "the file is empty; its first line must name the columns")
    return records


def _typed(cells: list[str]) -> list[Any]:
    values = [scalar(cell) if cell else None for cell in cells]
    if all(not cell or _is_number(value) for cell, value in zip(cells, values, strict=True)):
        return values
    return [cell or None for cell in cells]


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**63)
