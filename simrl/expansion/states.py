"""New states for a seed: generated tables are drawn larger, and given ones lose rows and gain others.

A given row is never edited, so whatever a task says about it stays true.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random
from typing import Any

from simrl.core.calls import to_json
from simrl.core.state import Row, SqlError, State, quote
from simrl.expansion.plans import Unfit
from simrl.expansion.variety import Content, content_of
from simrl.expansion.verifiers import is_now
from simrl.scenario.hidden_state import DrawnState, GeneratedTable, StateSpec
from simrl.scenario.schema import Scenario, TaskSpec
from simrl.scenario.tasks import state_of
from simrl.scenario.variables import Choice, placeholders

MAX_VARIED_ROWS = 200
"""Each environment carries its own copy of a varied table, so a larger given one stays in the source."""

_FEW_ROWS = 5
_NAMING_ROWS = 4
"""From this many rows on, a column of words that all differ is taken for names, and not for kinds."""

Tables = dict[str, list[Row]]


@dataclass(frozen=True)
class ValuePool:
    """What the new rows of a given table are made from."""

    cells: dict[str, list[Any]]
    unique: tuple[str, ...]


@dataclass(frozen=True)
class NewState:
    spec: StateSpec | None
    """A task's `state`, with nothing left to draw."""
    values: dict[str, Any]
    """Of the variables that the state uses, which all goals on it must share."""
    built: DrawnState
    content: Content
    rows: int
    """In the tables that were varied."""

    def given_to(self, task: TaskSpec, prompt: str) -> TaskSpec:
        pinned = {name: Choice(choices=(value,)) for name, value in self.values.items()}
        return task.model_copy(update={"prompt": prompt, "state": self.spec, "vars": task.vars | pinned})


def value_pools(state: StateSpec, before: State, after: State) -> dict[str, ValuePool]:
    """`after` is the state once a seed is solved. With its values too, some of the work is found already done."""
    found = {}
    for name, rows in state.tables.items():
        if isinstance(rows, list) and 0 < len(rows) <= MAX_VARIED_ROWS:
            sql = f"SELECT * FROM {quote(name)}"
            initial = before.query(sql)
            solved = [row for row in after.query(sql) if row not in initial and not any(map(is_now, row.values()))]
            columns = dict.fromkeys(column for row in rows for column in row)
            cells = {column: [row[column] for row in (*rows, *solved) if column in row] for column in columns}
            unique = (c for c in columns if _is_unique(before, name, c, [row.get(c) for row in rows]))
            found[name] = ValuePool(cells, tuple(unique))
    return found


def state_variables(state: StateSpec) -> set[str]:
    tables = [table if isinstance(table, list) else table.model_dump() for table in state.tables.values()]
    return placeholders(to_json([tables, state.files, state.notes]))


def vary(scenario: Scenario, spec: TaskSpec, pools: Mapping[str, ValuePool], scale: int, rng: Random) -> NewState:
    """Of the given tables, only those in `pools` change."""
    whole, own = state_of(scenario, spec), spec.state or StateSpec()
    used = state_variables(whole)
    choices = {name: v for name, v in (scenario.vars | spec.vars).items() if name in used and isinstance(v, Choice)}
    values = {name: rng.choice(choice.values) for name, choice in choices.items()}
    tables = _varied_tables(whole, pools, scale, rng)
    own = own.model_copy(update={"tables": own.tables | tables}) if tables else own

    try:
        built = scenario.state.overridden_by(own).draw(values, rng)
    except (SqlError, ValueError):
        raise Unfit("the new state breaks a constraint") from None

    keys = {name: parts.unique for name, parts in pools.items()}
    for name, table in whole.tables.items():
        if isinstance(table, GeneratedTable):
            keys[name] = tuple(key for key, column in table.columns.items() if column.unique)
    # A task's own state may be what a generator has just drawn.
    drawn = {"state": own.model_dump(mode="json", exclude={"tables": set(tables)})} if spec.state else {}
    return NewState(
        spec=own if tables or spec.state else None,
        values=values,
        built=built,
        content=content_of(tables, keys, values | drawn),
        rows=sum(map(len, tables.values())),
    )


def _varied_tables(state: StateSpec, pools: Mapping[str, ValuePool], scale: int, rng: Random) -> Tables:
    drawn = {n: _scaled(t, scale).draw(rng) for n, t in state.tables.items() if isinstance(t, GeneratedTable)}
    tables = {name: table for name, table in state.tables.items() if isinstance(table, list)} | drawn
    for name, parts in pools.items():
        # Of several, some stay as they are, so that one which cannot take new rows does not spoil every state.
        if len(pools) == 1 or rng.random() < 0.75:
            needed = [row for key in parts.unique for row in _referred_to(name, key, tables)]
            drawn[name] = tables[name] = _regrown(tables[name], needed, parts, scale, rng)
    return drawn


def _scaled(table: GeneratedTable, scale: int) -> GeneratedTable:
    fewest, most = table.rows
    if fewest == most:
        return table  # The task may count on that number.
    most = min([most * scale, *(len(column.values) for column in table.columns.values() if column.unique)])
    return table.model_copy(update={"rows": (min(fewest * scale, max(fewest, most // 2)), most)})


def _regrown(rows: list[Row], needed: list[Row], pool: ValuePool, scale: int, rng: Random) -> list[Row]:
    kept = [row for row in rows if row in needed or rng.random() < 0.8] or rows[:1]
    taken = {column: set(map(repr, pool.cells[column])) for column in pool.unique}
    for _ in range(rng.randint(0, max(len(rows), _FEW_ROWS) * scale - len(kept))):
        row = {column: rng.choice(cells) for column, cells in pool.cells.items()}
        for column in pool.unique:
            like, step = row[column], rng.randint(1, 3)
            while repr(row[column]) in taken[column]:
                row[column], step = _further(like, step), step + rng.randint(1, step)
            taken[column].add(repr(row[column]))
        if row not in kept:
            kept.append(row)
    return kept


def _further(value: Any, step: int) -> Any:
    """Another value of the same look."""
    if isinstance(value, int | float):
        return value + step
    text = str(value)
    with suppress(ValueError, OverflowError):
        return f"{datetime.strptime(text[:10], '%Y-%m-%d') + timedelta(step):%Y-%m-%d}{text[10:]}"
    if number := re.search(r"\d+(?=\D*$)", text):
        return f"{text[: number.start()]}{int(number[0]) + step:0{len(number[0])}}{text[number.end() :]}"
    return re.sub(r"^\w*", rf"\g<0>{step + 1}", text)


def _is_unique(state: State, table: str, column: str, cells: list[Any]) -> bool:
    if None in cells or len(set(map(repr, cells))) < len(cells):
        return False
    if column == "id" or (len(cells) >= _NAMING_ROWS and all(isinstance(c, str) and c[:1].isalpha() for c in cells)):
        return True
    try:
        # SQLite knows of keys, constraints and indexes alike.
        with state.transaction(commit=False):
            state.query(f"UPDATE {quote(table)} SET {quote(column)} = :cell", {"cell": cells[0]})
    except SqlError as error:
        return "UNIQUE" in str(error)
    return False


def _referred_to(table: str, key: str, tables: Tables) -> list[Row]:
    """The rows named by any column that holds nothing but values of this key, whether or not a schema says so."""
    keys, named = {repr(row.get(key)) for row in tables[table]}, set()
    for name, rows in tables.items():
        for column in rows[0] if rows else ():
            cells = {repr(row[column]) for row in rows if row.get(column) is not None}
            if column != "id" and (name, column) != (table, key) and cells <= keys:
                named |= cells
    return [row for row in tables[table] if repr(row.get(key)) in named]
