"""Checks that no author wrote: for what a trace did, and for goals that share a state."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from simrl.core.sql_functions import NOW
from simrl.core.state import State, quote
from simrl.expansion.plans import Unfit
from simrl.scenario.checks import AllCheck, AnyCheck, Check, SqlCheck, UnchangedCheck

_LATELY = timedelta(minutes=10)


@dataclass(frozen=True)
class _Change:
    """The rows of a query that differ between two states."""

    sql: str
    key: list[str]
    """The first column if it tells the rows apart, or else all of them."""
    touched: list[list[Any]]
    width: int

    def rows(self, test: str, variable: str) -> str:
        inner = self.sql.rstrip().rstrip(";") + ("\n" if "--" in self.sql else "")
        key = f"json_array({', '.join(map(quote, self.key))})"
        return f"SELECT * FROM ({inner}) WHERE {key} {test} (SELECT value FROM json_each(:{variable}))"


def bind(values: dict[str, Any], name: str, value: Any) -> str:
    """Add a variable under this name, or under a numbered one if that is taken."""
    free = next(n for n in (name, *(f"{name}_{i}" for i in range(2, len(values) + 3))) if n not in values)
    values[free] = value
    return free


def is_now(cell: Any) -> bool:
    """Today's date or the Unix time, by SQL's clock or Python's. A check should not hold an agent to either."""
    return any(_is_near(cell, now) for now in (datetime.fromisoformat(f"{NOW}Z"), datetime.now(UTC)))


def _is_near(cell: Any, now: datetime) -> bool:
    if isinstance(cell, int | float):
        return any(abs(cell / unit - now.timestamp()) < _LATELY.total_seconds() for unit in (1, 1000))
    days = {str((now - ago).astimezone(zone).date()) for ago in (timedelta(), _LATELY) for zone in (UTC, None)}
    return isinstance(cell, str) and any(day in cell for day in days)


def checks_of_change(before: State, after: State, values: dict[str, Any], passed: Collection[Any]) -> list[Check]:
    """The rows that changed are to end as they did, and no other is to change. Adds to `values`.

    `passed` holds the values in the calls that made the change.
    """
    checks: list[Check] = []
    for table in [*before.tables(), *(["simrl_files"] if before.files or after.files else [])]:
        sql = _timeless(table, before, after, passed)
        if change := _change(sql, {}, before, after):
            variable = bind(values, "touched", change.touched)
            ordered = f"{change.rows('IN', variable)} ORDER BY {', '.join(map(str, range(1, change.width + 1)))}"
            checks.append(SqlCheck(sql=ordered, equals=after.query(ordered, values)))
            sql = change.rows("NOT IN", variable)
        checks.append(UnchangedCheck(unchanged=sql))
    return checks


def tolerant(check: Check, before: State, after: State, values: dict[str, Any]) -> Check:
    """A goal's "leave the rest alone", less the rows that other goals change. Their own checks watch those."""
    if isinstance(check, AllCheck | AnyCheck):
        return check.mapped(lambda part: tolerant(part, before, after, values))
    if isinstance(check, UnchangedCheck) and (change := _change(check.unchanged, values, before, after)):
        if any(is_now(cell) for key in change.touched for cell in key):
            raise Unfit("a row could be told only by the time at which it was written")
        return UnchangedCheck(unchanged=change.rows("NOT IN", bind(values, "touched", change.touched)))
    return check


def _timeless(table: str, before: State, after: State, passed: Collection[Any]) -> str:
    """A query of the table. Of a column that the calls stamped with the time, it asks only whether it is set."""
    sql = f"SELECT * FROM {quote(table)}"
    rows = after.query(sql)
    old, new = (Counter(cell for row in each for cell in row.items()) for each in (before.query(sql), rows))
    if not (stamped := {column for column, cell in new - old if is_now(cell) and cell not in passed}):
        return sql
    columns = (f"{quote(c)} IS NOT NULL AS {quote(c)}" if c in stamped else quote(c) for c in rows[0])
    return f"SELECT {', '.join(columns)} FROM {quote(table)}"


def _change(sql: str, values: Mapping[str, Any], before: State, after: State) -> _Change | None:
    results = [state.query(sql, values) for state in (before, after)]
    old, new = (Counter(tuple(row.values()) for row in rows) for rows in results)
    if old == new:
        return None
    columns = list((results[0] or results[1])[0])
    is_keyed = all(len({row[0] for row in rows}) == rows.total() for rows in (old, new))
    key = columns[:1] if is_keyed else columns
    touched = dict.fromkeys(row[: len(key)] for row in (old - new) + (new - old))
    return _Change(sql, key, list(map(list, touched)), len(columns))
