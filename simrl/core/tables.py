"""Tables that users keep in files of their own: CSV, and SQLite databases."""

import csv
import io
import re
import sqlite3
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from simrl.core.documents import scalar
from simrl.core.errors import InputError, Place, Problem, suggest
from simrl.core.files import MAX_FILE_BYTES, read_text
from simrl.core.state import MAX_ROWS, Row, as_row, quote

_CATALOGUE = """
    SELECT owner.name, item.sql FROM sqlite_master AS item
    JOIN pragma_table_list AS owner ON owner.name = item.tbl_name COLLATE NOCASE
    WHERE item.sql IS NOT NULL AND owner.type != 'shadow'
    AND owner.name NOT GLOB 'sqlite_*' AND owner.name NOT GLOB 'simrl_*'
    ORDER BY item.type IN ('index', 'trigger'), item.rowid
"""
_COLUMNS = """
    SELECT field.name FROM sqlite_master AS item, pragma_table_info(item.name) AS field
    WHERE item.name = ? AND item.type = 'table' ORDER BY field.cid
"""


def read_csv(path: Path) -> list[Row]:
    """Rows under a header. An empty cell is None, and a column is numbers only if all of it is: `007` is text."""
    return typed_rows(read_csv_columns(path))


def typed_rows(columns: Mapping[str, list[str]], as_text: Collection[str] = ()) -> list[Row]:
    cells = (
        _typed(texts) if name not in as_text else [text or None for text in texts] for name, texts in columns.items()
    )
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def read_csv_columns(path: Path) -> dict[str, list[str]]:
    """Each column's cells, as typed."""
    (place, header), *records = _records(path)
    if twice := [name for name, count in Counter(map(str.lower, header)).items() if name and count > 1]:
        raise InputError.at(place, f"two columns are named {twice[0]!r}")
    problems = [
        Problem(f"{len(cells)} cells, but the header on line {place.line} has {len(header)}", at)
        for at, cells in records
        if any(header[len(cells) :]) or any(cells[len(header) :])
    ]
    if problems:
        raise InputError(*problems[:20])
    columns = {}
    for index, name in enumerate(header):
        cells = [cells[index] if index < len(cells) else "" for _, cells in records]
        if name:
            columns[name] = cells
        elif any(cells):
            raise InputError.at(place, f"column {index + 1} has no name; the first line must name every column")
    return columns


@dataclass(frozen=True)
class StoredTable:
    rows: list[Row]
    ddl: tuple[str, ...]
    """What creates it, and then its indexes and triggers."""


def read_sqlite(path: Path, only: str | None = None) -> dict[str, StoredTable]:
    """Every table and view, or `only` one. A view has no rows, and a BLOB becomes hexadecimal text."""
    place = Place(str(path))
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError.at(place, f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    address = f"{path.resolve().as_uri()}?mode=ro"
    engine = create_engine("sqlite://", creator=lambda: sqlite3.connect(address, uri=True), poolclass=NullPool)
    try:
        with engine.connect() as database:
            ddl: dict[str, list[str]] = {}
            for table, sql in database.exec_driver_sql(_CATALOGUE):
                ddl.setdefault(table, []).append(sql)
            wanted = [name for name in ddl if only is None or name.lower() == only.lower()]
            if not wanted:
                cause = f"there is no table {only!r}{suggest(only, ddl)}" if only else "the database has no tables"
                raise InputError.at(place, cause)
            return {name: StoredTable(_stored_rows(database, name, place), tuple(ddl[name])) for name in wanted}
    except DBAPIError as error:
        raise InputError.at(
            place, f"cannot read this as SQLite: {error.orig}; a CSV file's name ends in .csv"
        ) from None


def _stored_rows(database: Connection, table: str, place: Place) -> list[Row]:
    # table_info leaves out generated columns, which cannot be written.
    columns = database.exec_driver_sql(_COLUMNS, (table,)).scalars().all()
    if not columns:
        return []
    select = f"SELECT {', '.join(map(quote, columns))} FROM {quote(table)} LIMIT {MAX_ROWS + 1}"
    rows = database.exec_driver_sql(select).all()
    if len(rows) > MAX_ROWS:
        raise InputError.at(place, f"table {table!r} is over the limit of {MAX_ROWS:,} rows")
    return [as_row(columns, row) for row in rows]


def _records(path: Path) -> list[tuple[Place, list[str]]]:
    # Excel's `sep=;` line names the delimiter, which the header shows as well.
    text = re.sub(r"\Asep=[,;\t]$", "", read_text(path), flags=re.MULTILINE)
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
