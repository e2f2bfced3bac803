"""Hidden state: a SQLite database in memory, on which SQL from a scenario can be run safely.

An *image* is a database as bytes. A task holds one, and each episode opens a copy of it.
"""

import math
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Self

from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import DBAPIError, StatementError

from simrl.core.calls import to_json

Row = dict[str, Any]

MAX_SQL_STEPS = 50_000_000
"""SQLite instructions for one statement, about a second. A count, so that a slow machine gets the same result."""
MAX_ROWS = 1_000_000
MAX_VALUE_BYTES = 16 * 2**20

_FORBIDDEN = "not authorized: SQL may not attach files, set pragmas or control transactions"
_STEPS_A_TICK = 100_000
_HARMLESS_PRAGMAS = {"data_version", "defer_foreign_keys", "foreign_key_check", "page_size", "table_info"}
_SQL_PIECE = re.compile(r"""'(?:[^']|'')*'|--[^\n]*|/\*.*?\*/|`[^`]*`|\[[^\]]*\]|"((?:[^"]|"")*)\"""", re.DOTALL)

_ENGINE = create_engine(
    "sqlite://", poolclass=NullPool, isolation_level="AUTOCOMMIT", connect_args={"check_same_thread": False}
)


class SqlError(Exception):
    """A statement failed. The message is SQLite's."""


class SqlLimitError(SqlError):
    """A statement ran too long or gave too many rows."""


class State:
    def __init__(self, image: bytes = b"") -> None:
        self._connection = _ENGINE.connect()
        driver = self._connection.connection.driver_connection
        assert isinstance(driver, sqlite3.Connection)
        self._sqlite = driver
        self._ticks = 0
        self._in_control = False
        if image:
            driver.deserialize(image)
        driver.execute("PRAGMA foreign_keys = ON")
        driver.execute("PRAGMA temp_store = MEMORY")
        driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        driver.set_authorizer(self._authorize)
        driver.set_progress_handler(self._tick, _STEPS_A_TICK)
        if not image:
            self.define("CREATE TABLE simrl_files (path TEXT PRIMARY KEY, content TEXT) WITHOUT ROWID")

    def query(self, sql: str, values: Mapping[str, Any] | None = None, /) -> list[Row]:
        """Run one statement. `:name` is bound from `values`, lists and mappings as JSON."""
        return self._run(_strict_identifiers(sql), {key: storable(value) for key, value in (values or {}).items()})

    def define(self, sql: str) -> None:
        """Run one statement of DDL, which the database keeps as it was written."""
        self._run(sql, {})

    def insert(self, table: str, rows: list[Row]) -> None:
        batches: list[tuple[tuple[str, ...], list[tuple[Any, ...]]]] = []
        for row in rows:
            if not batches or batches[-1][0] != tuple(row):
                batches.append((tuple(row), []))
            batches[-1][1].append(tuple(map(storable, row.values())))
        for columns, values in batches:
            names, marks = ", ".join(map(quote, columns)), ", ".join("?" * len(columns))
            row_sql = f"({names}) VALUES ({marks})" if columns else "DEFAULT VALUES"
            self._run(f"INSERT INTO {quote(table)} {row_sql}", values)

    @contextmanager
    def transaction(self, *, commit: bool = True) -> Iterator[None]:
        """All or nothing; without `commit`, always nothing."""
        self._control("BEGIN")
        try:
            yield
            if commit:
                self._control("COMMIT")
        finally:
            if self._sqlite.in_transaction:
                self._control("ROLLBACK")

    @property
    def files(self) -> "Files":
        return Files(self)

    def schema(self) -> list[str]:
        """The DDL of the scenario's own tables, indexes, views and triggers."""
        return [row["sql"] for row in self._catalogue()]

    def tables(self) -> dict[str, list[Row]]:
        names = [row["name"] for row in self._catalogue() if row["type"] == "table"]
        return {name: self.query(f"SELECT * FROM {quote(name)}") for name in names}

    def image(self) -> bytes:
        with self._controlling():
            return self._sqlite.serialize()

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _catalogue(self) -> list[Row]:
        return self.query(
            "SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL"
            " AND tbl_name NOT GLOB 'simrl_*' AND tbl_name NOT GLOB 'sqlite_*' ORDER BY rowid"
        )

    def _run(self, sql: str, values: Any) -> list[Row]:
        self._ticks = 0
        try:
            result = self._connection.exec_driver_sql(sql, values)
            if not result.returns_rows:
                return []
            with result:
                columns, rows = list(result.keys()), result.fetchmany(MAX_ROWS + 1)
        except (StatementError, OverflowError, UnicodeEncodeError) as error:
            if self._ticks * _STEPS_A_TICK > MAX_SQL_STEPS:
                raise SqlLimitError(f"the statement ran past the limit of {MAX_SQL_STEPS:,} steps") from None
            cause = str(error.orig if isinstance(error, DBAPIError) else error)
            raise SqlError(_FORBIDDEN if cause in ("not authorized", "authorization denied") else cause) from None
        if len(rows) > MAX_ROWS:
            raise SqlLimitError(f"the statement gave more than {MAX_ROWS:,} rows")
        if len(set(columns)) < len(columns):
            raise SqlError(f"two columns have one name in {', '.join(columns)}; rename one with AS")
        return [as_row(columns, row) for row in rows]

    @contextmanager
    def _controlling(self) -> Iterator[None]:
        self._in_control = True
        try:
            yield
        finally:
            self._in_control = False

    def _control(self, sql: str) -> None:
        # The comment keeps a scenario's own BEGIN from finding ours, already authorized, in the statement cache.
        with self._controlling():
            self._run(f"{sql} -- {id(self)}", {})

    def _authorize(self, action: int, subject: str | None, *_: str | None) -> int:
        # ATTACH is SQL's only way to a file: VACUUM INTO goes through it too.
        forbidden = action in (
            sqlite3.SQLITE_ATTACH,
            sqlite3.SQLITE_TRANSACTION,
            sqlite3.SQLITE_SAVEPOINT,
        ) or (action == sqlite3.SQLITE_PRAGMA and str(subject).lower() not in _HARMLESS_PRAGMAS)
        return sqlite3.SQLITE_DENY if forbidden and not self._in_control else sqlite3.SQLITE_OK

    def _tick(self) -> bool:
        self._ticks += 1
        return self._ticks * _STEPS_A_TICK > MAX_SQL_STEPS


class Files(MutableMapping[str, str | None]):
    """The state's files, by path relative to /workspace. None is the content of a folder."""

    def __init__(self, state: State) -> None:
        self._query = state.query

    def __getitem__(self, path: str) -> str | None:
        for row in self._query("SELECT content FROM simrl_files WHERE path = :path", {"path": path}):
            content: str | None = row["content"]
            return content
        raise KeyError(path)

    def __setitem__(self, path: str, content: str | None) -> None:
        self._query("REPLACE INTO simrl_files VALUES (:path, :content)", {"path": path, "content": content})

    def __delitem__(self, path: str) -> None:
        if not self._query("DELETE FROM simrl_files WHERE path = :path RETURNING path", {"path": path}):
            raise KeyError(path)

    def __iter__(self) -> Iterator[str]:
        return (row["path"] for row in self._query("SELECT path FROM simrl_files ORDER BY path"))

    def __len__(self) -> int:
        return int(self._query("SELECT count(*) AS n FROM simrl_files")[0]["n"])


def as_row(columns: Iterable[str], cells: Iterable[Any]) -> Row:
    return {name: _as_json(cell) for name, cell in zip(columns, cells, strict=True)}


def _as_json(cell: Any) -> Any:
    """JSON has no bytes and no infinity, so they become text."""
    if isinstance(cell, bytes):
        return cell.hex()
    return str(cell) if isinstance(cell, float) and math.isinf(cell) else cell


def storable(value: Any) -> Any:
    return to_json(value) if isinstance(value, list | tuple | dict) else value


def quote(identifier: str) -> str:
    return "`" + identifier.replace("`", "``") + "`"


@lru_cache(maxsize=1024)
def _strict_identifiers(sql: str) -> str:
    """SQLite reads a misspelt "column" as a string, but reports a misspelt `column`."""
    return _SQL_PIECE.sub(lambda m: m[0] if m[1] is None else quote(m[1].replace('""', '"')), sql)
