"""A world's facts: rows drawn from a theme, derived until they agree, and stored under enforced keys."""

import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from functools import cache, lru_cache
from random import Random
from typing import Any

import sqlalchemy

from simrl.core.errors import InputError, Place
from simrl.core.snapshots import column_type, create_statement
from simrl.core.state import Row, SqlError, State, quote
from simrl.worlds.columns import deal
from simrl.worlds.theme import Selection, Table, Theme

Tables = dict[str, list[Row]]


class BadDraw(InputError):
    """What was drawn will not do, though another draw might."""


def shown(value: Any) -> str:
    """A value as pages and answers write it: on one line, and safe in a Markdown table."""
    if isinstance(value, float):
        return f"{value:.15g}"
    return " ".join(str(value).replace("|", "/").split())


class Facts:
    """The rows of one world, as pages and questions walk them."""

    def __init__(self, theme: Theme, tables: Tables, state: State) -> None:
        self.theme = theme
        self.tables = tables
        self.state = state
        self._by_key = {name: {row[theme.tables[name].key]: row for row in rows} for name, rows in tables.items()}

    def name(self, table: str, row: Row) -> str:
        return shown(row[self.theme.tables[table].name])

    def follow(self, table: str, row: Row, column: str) -> tuple[str, Row | None]:
        target = self.theme.tables[table].references[column]
        return target, self._by_key[target].get(row[column])

    def cell(self, table: str, row: Row, column: str) -> str:
        """Empty where there is no value. A reference reads as the name of the row that it leads to."""
        if column in self.theme.tables[table].references:
            target, found = self.follow(table, row, column)
            return self.name(target, found) if found else ""
        return "" if row[column] is None else shown(row[column])

    def select(self, selection: Selection, link: str | None, order: str | None = None) -> dict[Any, list[Row]]:
        """The rows that `where` holds for, in order, by their value of `link`."""
        table = self.theme.tables[selection.of]
        sql = f"SELECT {quote(table.key)} AS k FROM {quote(selection.of)} WHERE ({selection.where or 1}\n)"
        sql += f" ORDER BY {order or 'NULL'}\n, {quote(table.name)}"
        groups = defaultdict(list)
        for found in run(self.state, sql, selection.place("where")):
            row = self._by_key[selection.of][found["k"]]
            groups[row[link] if link else None].append(row)
        return groups


def run(state: State, sql: str, place: Place | None) -> list[Row]:
    """Run SQL that holds a piece of a theme."""
    try:
        return state.query(sql)
    except SqlError as error:
        raise InputError.at(place, f"this SQL cannot run: {error}") from None


def blank_state() -> State:
    return State(_blank_snapshot())


def draw_facts(theme: Theme, state: State, rng: Random) -> Facts:
    """Draw the rows, and write them into a blank state."""
    tables = {name: _keys(table, rng) for name, table in theme.tables.items()}
    for name, table in theme.tables.items():
        for column_name, column in table.columns.items():
            rows = tables[name]
            if column_name in table.given or column.sql:
                continue
            if column.references:
                keys = [row[theme.tables[column.references].key] for row in tables[column.references]]
                if column.unique and len(keys) < len(rows):
                    raise BadDraw.at(column.place(), f"{len(rows)} rows need a row each of {column.references!r}")
                values = deal(keys, len(rows), rng)
            else:
                values = column.draw(len(rows), rng, unique=column_name == table.name)
            for row, value in zip(rows, values, strict=True):
                row[column_name] = value
    tables = _derived(theme, tables)
    _store(theme, tables, state)
    for table, constraint in broken_constraints(theme, state):
        raise BadDraw.at(table.place("constraints"), f"a row breaks the constraint `{constraint}`")
    return Facts(theme, tables, state)


def broken_constraints(theme: Theme, state: State) -> list[tuple[Table, str]]:
    return [
        (table, constraint)
        for name, table in theme.tables.items()
        for constraint in table.constraints
        if run(
            state,
            f"SELECT 1 FROM (SELECT ({constraint}\n) AS holds FROM {quote(name)}) WHERE holds IS NOT TRUE LIMIT 1",
            table.place("constraints"),
        )
    ]


def _keys(table: Table, rng: Random) -> list[Row]:
    given = table.rows if isinstance(table.rows, list) else [{}] * rng.randint(*table.rows)
    return [dict.fromkeys(table.column_names) | {table.key: number} | row for number, row in enumerate(given, 1)]


def _derived(theme: Theme, tables: Tables) -> Tables:
    """Work out every `sql` column again until none changes, so that they may use each other in any order."""
    updates = [
        (
            f"UPDATE {quote(name)} SET {quote(column_name)} = simrl_value"
            f" FROM (SELECT rowid AS simrl_row, ({column.sql}\n) AS simrl_value FROM {quote(name)})"
            f" WHERE {quote(name)}.rowid = simrl_row AND {quote(column_name)} IS NOT simrl_value RETURNING 1",
            column.place("sql"),
        )
        for name, table in theme.tables.items()
        for column_name, column in table.columns.items()
        if column.sql
    ]
    if not updates:
        return tables
    with State() as draft:
        for name, table in theme.tables.items():
            run(draft, f"CREATE TABLE {quote(name)} ({', '.join(map(quote, table.column_names))})", table.place())
            for column in (table.key, *table.references):
                draft.define(f"CREATE INDEX {quote(f'simrl_{name}.{column}')} ON {quote(name)} ({quote(column)})")
            draft.insert(name, tables[name])
        for _ in range(len(updates) + 1):
            if not (changed := [place for sql, place in updates if run(draft, sql, place)]):
                return {name: draft.query(f"SELECT * FROM {quote(name)} ORDER BY rowid") for name in tables}
    raise InputError.at(changed[0], "this column never settles: it depends on itself")


def _store(theme: Theme, tables: Tables, state: State) -> None:
    layout = tuple(
        (name, tuple(_layout(theme, table, column, tables[name]) for column in table.column_names))
        for name, table in theme.tables.items()
    )
    for name, table in theme.tables.items():
        names = Counter(shown(row[table.name] if row[table.name] is not None else "").lower() for row in tables[name])
        if "" in names or len(names) < len(tables[name]):
            clash = "one has none" if "" in names else f"{names.most_common(1)[0][0]!r} is repeated"
            raise BadDraw.at(table.place("name"), f"each row of {name!r} needs a {table.name} of its own: {clash}")
    place = theme.place("tables")
    try:
        with state.transaction():
            state.query("PRAGMA defer_foreign_keys = ON")
            for statement in _ddl(layout):
                state.define(statement)
            for name, rows in tables.items():
                place = theme.tables[name].place()
                state.insert(name, rows)
            for broken in state.query("PRAGMA foreign_key_check"):
                cause = f"a row of {broken['table']!r} refers to a row that {broken['parent']!r} does not have"
                raise InputError.at(theme.tables[broken["table"]].place(), cause)
    except SqlError as error:
        raise BadDraw.at(place, f"the rows cannot be stored: {error}") from None


def _layout(theme: Theme, table: Table, column: str, rows: list[Row]) -> tuple[Any, ...]:
    types = {type(row[column]) for row in rows}
    nullable = type(None) in types
    kind = column_type(types - {type(None)})
    spec, target = table.columns.get(column), table.references.get(column)
    unique = column != table.key and (column == table.name or bool(spec and spec.unique))
    return column, kind, column == table.key, unique, nullable, target and (target, theme.tables[target].key)


@lru_cache(maxsize=64)
def _ddl(layout: tuple[tuple[str, tuple[tuple[Any, ...], ...]], ...]) -> list[str]:
    metadata = sqlalchemy.MetaData()
    for name, columns in layout:
        definitions = [
            sqlalchemy.Column(column, kind, primary_key=is_key, unique=unique, nullable=nullable)
            for column, kind, is_key, unique, nullable, _ in columns
        ]
        sqlalchemy.Table(name, metadata, *definitions)
    for name, columns in layout:
        for column, *_, target in columns:
            if target:
                key = metadata.tables[target[0]].columns[target[1]]
                metadata.tables[name].append_constraint(sqlalchemy.ForeignKeyConstraint([column], [key]))
    return list(map(create_statement, metadata.tables.values()))


@cache
def _blank_snapshot() -> bytes:
    """With small pages: a world has a dozen tables, and every task carries a copy of it."""
    with State() as default, closing(sqlite3.connect(":memory:")) as small:
        small.execute("PRAGMA page_size = 1024")
        for row in default.query("SELECT sql FROM sqlite_master"):
            small.execute(row["sql"])
        return small.serialize()
