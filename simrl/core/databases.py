"""SQLite databases of the user's own, which are only ever read."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from simrl.core.errors import InputError, Place, suggest
from simrl.core.files import reading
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


@dataclass(frozen=True)
class StoredTable:
    rows: list[Row]
    ddl: tuple[str, ...]
    """What creates it, and then its indexes and triggers."""


@contextmanager
def read_only(path: Path) -> Iterator[Connection]:
    address = f"{path.resolve().as_uri()}?mode=ro"
    engine = create_engine("sqlite://", creator=lambda: sqlite3.connect(address, uri=True), poolclass=NullPool)
    with engine.connect() as database:
        yield database


def read_sqlite(path: Path, only: str | None = None) -> dict[str, StoredTable]:
    """Every table and view, or `only` one. A view has no rows, and a BLOB becomes hexadecimal text."""
    place = Place(str(path))
    try:
        with reading(path), read_only(path) as database:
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
