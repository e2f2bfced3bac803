"""Building the snapshot of a state from DDL, rows and files."""

import re
import sqlite3
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from sqlalchemy import REAL, Column, Integer, MetaData, Table, Text
from sqlalchemy.dialects import sqlite
from sqlalchemy.schema import CreateTable
from sqlalchemy.types import UserDefinedType

from simrl.core.state import Row, SqlError, State, quote

_TRIGGER = re.compile(r"(\s|--[^\n]*|/\*.*?\*/)*+CREATE\s+TRIGGER\b", re.IGNORECASE | re.DOTALL)


def build_snapshot(schema: str, tables: Mapping[str, list[Row]], files: Mapping[str, str | None]) -> bytes:
    """Tables that `schema` does not create get their types from their rows. Raises SqlError."""
    statements = list(split_statements(schema))
    with State() as state:
        with state.transaction():
            for statement in statements:
                if not _TRIGGER.match(statement):
                    state.define(statement)
            declared = {row["name"].lower() for row in state.query("SELECT name FROM sqlite_master")}
            for name, rows in tables.items():
                if name.lower() not in declared:
                    state.define(_infer_table(name, rows))
            state.query("PRAGMA defer_foreign_keys = ON")  # Tables may come in any order.
            for name, rows in tables.items():
                _fill(state, name, rows)
            for orphan in state.query("PRAGMA foreign_key_check"):
                raise SqlError(f"table {orphan['table']!r} refers to a row that {orphan['parent']!r} does not have")
            state.files.update(files)
            # Triggers come last: they describe what calls do, and the rows are the state as given.
            for statement in filter(_TRIGGER.match, statements):
                state.define(statement)
        list(state.files)  # Listing refuses a path outside the workspace, which the schema's SQL may have written.
        return state.snapshot()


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


def _infer_table(name: str, rows: list[Row]) -> str:
    kinds: dict[str, set[type]] = {}
    for row in rows:
        for column, value in row.items():
            kinds.setdefault(column, set()).update(() if value is None else [type(value)])
    if not kinds:
        raise SqlError(f"table {name!r} has no rows to take its columns from; create it in state.schema")
    if not name or "" in kinds:
        raise SqlError(f"table {name!r}: every table and column needs a name")
    return _create_table(
        name, tuple((column, column_type(types) if types else _Untyped) for column, types in kinds.items())
    )


def column_type(types: set[type]) -> type:
    """For values of these types."""
    if types <= {int, bool}:
        return Integer
    return REAL if types <= {int, float} else Text


@lru_cache(maxsize=256)
def _create_table(name: str, columns: tuple[tuple[str, Any], ...]) -> str:
    definitions = [Column(column, kind, primary_key=column == "id" and kind is Integer) for column, kind in columns]
    return create_statement(Table(name, MetaData(), *definitions))


def create_statement(table: Table) -> str:
    """On one line, as a world model is shown it."""
    ddl = CreateTable(table).compile(dialect=sqlite.dialect())
    return str(ddl).replace("\n\t", "").replace("\n)", ")").strip()
