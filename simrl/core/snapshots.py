"""Building the snapshot of a state from DDL, rows and files."""

import re
import sqlite3
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from sqlalchemy import REAL, Column, Integer, MetaData, Table, Text
from sqlalchemy.dialects import sqlite
from sqlalchemy.schema import CreateTable
from sqlalchemy.types import UserDefinedType

from simrl.core.draws import seed_for
from simrl.core.state import Row, SqlError, State, quote

_TRIGGER = re.compile(r"(\s|--[^\n]*|/\*.*?\*/)*+CREATE\s+TRIGGER\b", re.IGNORECASE | re.DOTALL)


_Columns = tuple[tuple[str, Any], ...]


class FixedRows(list[Row]):
    """A large table that many states share. It is never changed, so caches know it by identity."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    @cached_property
    def columns(self) -> _Columns:
        return _columns(self)


class FixedPart(NamedTuple):
    """What many states have in common, where that is large."""

    snapshot: bytes
    lacks: tuple[str, ...]
    """The tables that may hold more in the whole state, and the views and virtual tables, which may read those."""

    def answers(self, sql: str) -> bool:
        """Whether the query gives the same here as on the whole state."""
        return not re.search(rf"(?<!\w)({'|'.join(map(re.escape, self.lacks))})(?!\w)|sqlite_|pragma_", sql, re.I)


class Built(NamedTuple):
    snapshot: bytes
    used_seed: bool
    """The schema asked for random values, so the rows and files alone do not say what the state holds."""
    fixed_part: FixedPart | None = None


def build_snapshot(schema: str, tables: Mapping[str, list[Row]], files: Mapping[str, str | None]) -> bytes:
    """Tables that `schema` does not create get their types from their rows. Raises SqlError."""
    return build_state(schema, tables, files).snapshot


def build_state(schema: str, tables: Mapping[str, list[Row]], files: Mapping[str, str | None], seed: int = 0) -> Built:
    """As `build_snapshot`, with a seed for the schema's `random()`. The schema and `FixedRows` are built only once."""
    layout = tuple(
        (name, rows.columns if isinstance(rows, FixedRows) else _columns(rows)) for name, rows in tables.items()
    )
    fixed = tuple((name, rows) for name, rows in tables.items() if isinstance(rows, FixedRows))
    foundation = _foundation(schema, layout, fixed, 0)
    if foundation.used_seed:
        foundation = _foundation(schema, layout, fixed, seed_for("schema", seed))
    with State(foundation.snapshot, seed_for("rows", seed)) as state:
        with state.transaction():
            state.query("PRAGMA defer_foreign_keys = ON")  # Tables may come in any order.
            for name, rows in tables.items():
                if not isinstance(rows, FixedRows):
                    _fill(state, name, rows)
            for orphan in state.query("PRAGMA foreign_key_check"):
                raise SqlError(f"table {orphan['table']!r} refers to a row that {orphan['parent']!r} does not have")
            state.files.update(files)
            # Triggers come last: they describe what calls do, and the rows are the state as given.
            for statement in filter(_TRIGGER.match, split_statements(schema)):
                state.define(statement)
        list(state.files)  # Listing refuses a path outside the workspace, which the schema's SQL may have written.
        part = FixedPart(foundation.snapshot, _varying(state, tables)) if fixed else None
        return Built(state.snapshot(), foundation.used_seed or state.used_seed, part)


def _varying(state: State, tables: Mapping[str, list[Row]]) -> tuple[str, ...]:
    derived = (row["name"] for row in state.query("SELECT name FROM sqlite_master WHERE rootpage = 0"))
    return "simrl_files", *derived, *(name for name, rows in tables.items() if not isinstance(rows, FixedRows))


@lru_cache(maxsize=8)
def _foundation(
    schema: str, layout: tuple[tuple[str, _Columns], ...], fixed: tuple[tuple[str, FixedRows], ...], seed: int
) -> Built:
    """All the tables, with the rows of the fixed ones."""
    with State(seed=seed) as state:
        state.ignore_foreign_keys()  # These rows may refer to rows that are yet to be drawn.
        with state.transaction():
            for statement in split_statements(schema):
                if not _TRIGGER.match(statement):
                    state.define(statement)
            declared = {row["name"].lower() for row in state.query("SELECT name FROM sqlite_master")}
            for name, columns in layout:
                if name.lower() not in declared:
                    state.define(_create_table(name, columns))
            for name, rows in fixed:
                _fill(state, name, rows)
        return Built(state.snapshot(), state.used_seed)


def split_statements(script: str) -> Iterator[str]:
    pending = ""
    for piece in re.split(r"(?<=;)", script):
        pending += piece
        if sqlite3.complete_statement(pending):
            yield pending.strip()
            pending = ""
    if pending.strip():
        yield pending.strip()


def _fill(state: State, table: str, rows: list[Row]) -> None:
    count = f"SELECT count(*) AS n FROM {quote(table)}"
    before = state.query(count)[0]["n"]
    try:
        state.insert(table, rows)
    except SqlError as error:
        # The rows before the bad one went in.
        stored = state.query(count)[0]["n"] - before
        raise SqlError(f"table {table!r}, row {stored + 1}: {error}{_taken_by(rows[:stored], str(error))}") from None


def _taken_by(earlier: list[Row], error: str) -> str:
    """SQLite numbers a row that lacks its key, and a later row may then seem to repeat that number."""
    if clash := re.fullmatch(r"UNIQUE constraint failed: [^.,]+\.([^,]+)", error):
        for number, row in enumerate(earlier, 1):
            if row.get(clash[1]) is None:
                return f"; row {number} has no {clash[1]}, and may have been given this one"
    return ""


class _Untyped(UserDefinedType[Any]):
    """Keeps what is written as it comes: 7 a number, and "007" text."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return ""


def _columns(rows: list[Row]) -> _Columns:
    """Each column's name, and the type that its values suggest."""
    kinds: dict[str, set[type]] = {}
    for row in rows:
        for column, value in row.items():
            kinds.setdefault(column, set()).update(() if value is None else [type(value)])
    return tuple((column, column_type(types) if types else _Untyped) for column, types in kinds.items())


def column_type(types: set[type]) -> type:
    """For values of these types."""
    if types <= {int, bool}:
        return Integer
    return REAL if types <= {int, float} else Text


@lru_cache(maxsize=256)
def _create_table(name: str, columns: _Columns) -> str:
    if not columns:
        raise SqlError(f"table {name!r} has no rows to take its columns from; create it in state.schema")
    if not name or "" in dict(columns):
        raise SqlError(f"table {name!r}: every table and column needs a name")
    definitions = [Column(column, kind, primary_key=column == "id" and kind is Integer) for column, kind in columns]
    return create_statement(Table(name, MetaData(), *definitions))


_DIALECT = sqlite.dialect()
# SQLite reserves these too, which SQLAlchemy does not know.
_DIALECT.identifier_preparer.reserved_words = {*_DIALECT.identifier_preparer.reserved_words, "nothing", "returning"}


def sql_name(name: str) -> str:
    """In quotes only where SQL needs them."""
    return _DIALECT.identifier_preparer.quote(name)


def create_statement(table: Table) -> str:
    """On one line, as a world model is shown it."""
    ddl = CreateTable(table).compile(dialect=_DIALECT)
    return str(ddl).replace("\n\t", "").replace("\n)", ")").strip()
