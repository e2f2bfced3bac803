"""Hidden state: a SQLite database in memory, on which SQL from a scenario can be run safely.

A *snapshot* is a database as bytes. A task holds one, and each episode opens a copy of it.
"""

import math
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from operator import length_hint
from typing import Any, Self

import psutil

from simrl.core.calls import to_json
from simrl.core.interrupts import raise_swallowed_interrupt
from simrl.core.renames import accepts_old_name
from simrl.core.sql_functions import SeededFunctions

Row = dict[str, Any]

MAX_SQL_STEPS = 50_000_000
"""SQLite instructions for one statement, about a second. A count, so that a slow machine gets the same result."""
MAX_SQL_SECONDS = 10
"""Of processor time, for the statement whose steps are few and slow."""
MAX_SQL_MEMORY = 512 * 2**20
"""For what one statement sorts, queues and writes. The rows that it gives have limits of their own."""
MAX_ROWS = 1_000_000
MAX_VALUE_BYTES = 16 * 2**20
MAX_RESULT_BYTES = 256 * 2**20
MAX_STATE_BYTES = 2**30

_FORBIDDEN = "not authorized: SQL may not attach files, set pragmas or control transactions"
_EXPLAINED = {
    "not authorized": _FORBIDDEN,
    "authorization denied": _FORBIDDEN,
    "string or blob too big": f"a value is over the limit of {MAX_VALUE_BYTES >> 20} MiB",
    "database or disk is full": f"the state is over the limit of {MAX_STATE_BYTES >> 20} MiB",
}
# ATTACH is SQL's only way to a file: VACUUM INTO goes through it too.
_OURS_ALONE = {sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT, sqlite3.SQLITE_PRAGMA}
_STEPS_A_TICK = 200
"""Few enough that a statement which copies the largest values cannot get far past `MAX_SQL_MEMORY`."""
_SECONDS_A_MEMORY_CHECK = 0.005
_ROW_BYTES, _CELL_BYTES = 256, 128
"""What Python needs at most to hold a row and a cell, besides their text."""
_PAGE_BYTES = 4096
_NOT_ALWAYS_JSON = {bytes, float}
_HARMLESS_PRAGMAS = {"data_version", "defer_foreign_keys", "foreign_key_check", "page_size", "table_info"}
_SQL_PIECE = re.compile(r"""'(?:[^']|'')*'|--[^\n]*|/\*.*?\*/|`[^`]*`|\[[^\]]*\]|"((?:[^"]|"")*)\"""", re.DOTALL)


class SqlError(Exception):
    """A statement failed. The message is SQLite's."""


class SqlLimitError(SqlError):
    """A statement ran too long or gave too much."""


@accepts_old_name("image", "snapshot")
class State:
    def __init__(self, snapshot: bytes = b"", seed: int = 0) -> None:
        """`seed` decides what `random()` and `randomblob()` give."""
        self._snapshot = snapshot
        self._functions = SeededFunctions(seed)
        self._in_control = False
        self._budget = _Budget()

    @property
    def used_seed(self) -> bool:
        """Whether any statement so far asked for a random value."""
        return self._functions.draws > 0

    def query(self, sql: str, values: Mapping[str, Any] | None = None, /) -> list[Row]:
        """Run one statement. `:name` is bound from `values`, lists and mappings as JSON."""
        named = {key: storable(value) for key, value in (values or {}).items() if key in sql}
        return self._run(_strict_identifiers(sql), named)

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
        draws = self._functions.draws
        self._control("BEGIN")
        try:
            yield
            if commit:
                self._control("COMMIT")
        finally:
            if self._sqlite.in_transaction:
                self._control("ROLLBACK")
                self._functions.draws = draws

    def ignore_foreign_keys(self) -> None:
        """For a state that is only partly built."""
        self._control("PRAGMA foreign_keys = OFF")

    @property
    def files(self) -> "Files":
        return Files(self)

    def schema(self) -> list[str]:
        """The DDL of the scenario's own tables, indexes, views and triggers."""
        return [row["sql"] for row in self._catalogue()]

    def tables(self) -> dict[str, list[Row]]:
        names = [row["name"] for row in self._catalogue() if row["type"] == "table"]
        return {name: self.query(f"SELECT * FROM {quote(name)}") for name in names}

    def snapshot(self) -> bytes:
        with self._controlling():
            return self._sqlite.serialize()

    image = snapshot
    """Its name in release 0.1."""

    def close(self) -> None:
        if "_sqlite" in vars(self):
            self._sqlite.close()
            self._functions.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _sqlite(self) -> sqlite3.Connection:
        """Opened at the first use, which many a state never has."""
        database = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        if self._snapshot:
            database.deserialize(self._snapshot)  # SQLite holds such a database to MAX_STATE_BYTES by itself.
        else:
            database.execute(f"PRAGMA max_page_count = {MAX_STATE_BYTES // _PAGE_BYTES}")
            database.execute("CREATE TABLE simrl_files (path TEXT PRIMARY KEY, content TEXT) WITHOUT ROWID")
        database.executescript("PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY")
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        self._functions.install(database)
        database.set_authorizer(self._authorize)
        database.set_progress_handler(self._tick, _STEPS_A_TICK)
        return database

    def _catalogue(self) -> list[Row]:
        return self.query(
            "SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL"
            " AND tbl_name NOT GLOB 'simrl_*' AND tbl_name NOT GLOB 'sqlite_*' ORDER BY rowid"
        )

    def _run(self, sql: str, values: dict[str, Any] | list[tuple[Any, ...]]) -> list[Row]:
        self._budget = budget = _Budget()
        cursor = self._sqlite.cursor()
        try:
            if isinstance(values, list):
                budget.memory = MAX_STATE_BYTES * 2  # These rows are given, and so already within their own limits.
                return _rows(cursor.executemany(sql, values), budget)
            return _rows(cursor.execute(sql, values), budget)
        except (sqlite3.Error, OverflowError, UnicodeEncodeError) as error:
            raise_swallowed_interrupt()
            if budget.overrun:
                raise SqlLimitError(f"the statement ran past the limit of {budget.overrun}") from None
            raise SqlError(_EXPLAINED.get(str(error), str(error))) from None
        finally:
            cursor.close()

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
        if action not in _OURS_ALONE or self._in_control:
            return sqlite3.SQLITE_OK
        is_harmless = action == sqlite3.SQLITE_PRAGMA and str(subject).lower() in _HARMLESS_PRAGMAS
        return sqlite3.SQLITE_OK if is_harmless else sqlite3.SQLITE_DENY

    def _tick(self) -> bool:
        return self._budget.is_spent()


class _Budget:
    """What one statement may use. Most end before their first tick, and so never read the clock."""

    def __init__(self) -> None:
        self.memory = MAX_SQL_MEMORY
        self.overrun = ""
        self._steps = 0
        self._started = self._memory_checked = 0.0
        self._memory_at_first = 0

    def is_spent(self) -> bool:
        self._steps += _STEPS_A_TICK
        now = time.thread_time()
        self._started = self._started or now
        if self._steps > MAX_SQL_STEPS:
            self.overrun = f"{MAX_SQL_STEPS:,} steps"
        elif now - self._started > MAX_SQL_SECONDS:
            self.overrun = f"{MAX_SQL_SECONDS} s"
        elif now - (self._memory_checked or self._started) > _SECONDS_A_MEMORY_CHECK:
            # SQLite's own heap limit is one for the whole process, and SQL can only ever lower it.
            self._memory_checked, resident = now, psutil.Process().memory_info().rss
            self._memory_at_first = self._memory_at_first or resident
            if resident - self._memory_at_first > self.memory:
                self.overrun = f"{MAX_SQL_MEMORY >> 20} MiB of memory"
        return bool(self.overrun)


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
        self._query("REPLACE INTO simrl_files VALUES (:path, :content)", {"path": _inside(path), "content": content})

    def __delitem__(self, path: str) -> None:
        if not self._query("DELETE FROM simrl_files WHERE path = :path RETURNING path", {"path": path}):
            raise KeyError(path)

    def __iter__(self) -> Iterator[str]:
        # SQL can write this table too, and whoever lists the files may put them on a disk.
        return (_inside(row["path"]) for row in self._query("SELECT path FROM simrl_files ORDER BY path"))

    def __len__(self) -> int:
        return int(self._query("SELECT count(*) AS n FROM simrl_files")[0]["n"])


def _inside(path: Any) -> str:
    if not isinstance(path, str) or "\0" in path or {"", ".."} & set(path.split("/")):
        raise SqlError(f"a file's path must be relative to /workspace and stay inside it, unlike {path!r}")
    return path


def _rows(cursor: sqlite3.Cursor, budget: _Budget) -> list[Row]:
    if cursor.description is None:
        return []
    columns = [description[0] for description in cursor.description]
    if len(set(columns)) < len(columns):
        raise SqlError(f"two columns have one name in {', '.join(columns)}; rename one with AS")
    rows: list[Row] = []
    size = 0
    for cells in cursor:
        length = sum(map(length_hint, cells))  # Of text and bytes; a number counts as nothing.
        size += length
        budget.memory += _ROW_BYTES + _CELL_BYTES * len(cells) + 4 * length  # A character may take four bytes.
        if size > MAX_RESULT_BYTES:
            raise SqlLimitError(f"the statement gave more than {MAX_RESULT_BYTES >> 20} MiB")
        if len(rows) == MAX_ROWS:
            raise SqlLimitError(f"the statement gave more than {MAX_ROWS:,} rows")
        rows.append(as_row(columns, cells))
    return rows


def as_row(columns: Iterable[str], cells: Sequence[Any]) -> Row:
    is_plain = _NOT_ALWAYS_JSON.isdisjoint(map(type, cells))
    return dict(zip(columns, cells if is_plain else map(_as_json, cells), strict=True))


def _as_json(cell: Any) -> Any:
    """JSON has no bytes and no infinity, so they become text."""
    if isinstance(cell, bytes):
        return cell.hex()
    return str(cell) if isinstance(cell, float) and math.isinf(cell) else cell


def storable(value: Any) -> Any:
    return to_json(value) if isinstance(value, list | tuple | dict) else value


def quote(identifier: str) -> str:
    return "`" + identifier.replace("`", "``") + "`"


def sql_string(text: str) -> str:
    """For SQL that is written out. SQL that only runs has its values bound."""
    return "'" + text.replace("'", "''") + "'"


@lru_cache(maxsize=1024)
def _strict_identifiers(sql: str) -> str:
    """SQLite reads a misspelt "column" as a string, but reports a misspelt `column`."""
    return _SQL_PIECE.sub(lambda m: m[0] if m[1] is None else quote(m[1].replace('""', '"')), sql)
