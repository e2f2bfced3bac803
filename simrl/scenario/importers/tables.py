"""Tables that a scenario names by path become rows, and DDL in `state.schema`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from simrl.core.databases import read_sqlite
from simrl.core.documents import LocatedDict
from simrl.core.errors import Place, Problem
from simrl.core.snapshots import split_statements
from simrl.core.state import Row, SqlError, State, quote
from simrl.core.tables import CsvTable, is_number, read_csv_table
from simrl.scenario.code import beside

# Such as 1,5, $1 200.50, or (40) and 40- in accounts. A leading zero marks a code, which is text on purpose.
_FIGURE = re.compile(r"(?!0\d)[-+(\u2212]?[$€£¥]?-?\s?\d+([.,'\s]\d{3})*([.,\uff0e]\d+)?\s?[%€]?[-)]?")
# Such as 31/01/2026, 31.1.2026 or 31 Jan 2026.
_LOCAL_DATE = re.compile(r"\d\d?(/\d\d?/|[- ][A-Za-z]{3,9}[- ])\d\d(\d\d)?|\d\d?[.-]\d\d?[.-]\d{4}|\d{4}/\d\d?/\d\d?")


@dataclass(frozen=True)
class ImportedTable:
    """Stands for a table until every file is merged, since a later `state.schema` may declare it."""

    ddl: tuple[str, ...] = ()
    rows: list[Row] = field(default_factory=list)
    csv: CsvTable | None = None


def read_table(name: str, reference: str, place: Place) -> ImportedTable:
    path = beside(place, reference)
    if path.suffix.lower() not in (".csv", ".tsv"):
        (table,) = read_sqlite(path, only=name).values()
        return ImportedTable(table.ddl, table.rows)
    csv = read_csv_table(path)
    has_rows = any(csv.columns.values())
    ddl = () if has_rows else (f"CREATE TABLE {quote(name)} ({', '.join(map(quote, csv.columns))})",)
    return ImportedTable(ddl, csv=csv)


def read_database(reference: str, place: Place) -> LocatedDict:
    tables = LocatedDict(place)
    for name, table in read_sqlite(beside(place, reference)).items():
        tables.put(name, ImportedTable(table.ddl, table.rows), place)
    return tables


def settle_tables(state: Any, task_states: list[Any], notes: list[Problem]) -> None:
    """Put rows in place of each imported table, and add its DDL wherever the schema does not declare it."""
    shared, schema = _imported(state), state.get("schema") if isinstance(state, dict) else None
    for holder in (state, *task_states):
        own = _imported(holder)
        # A task's schema stands in for the scenario's, so it must create the scenario's imported tables too.
        if not (own or (shared and isinstance(holder, dict) and holder.get("schema"))):
            continue
        written = holder.get("schema") or schema or ""
        declared = _text_columns(written) if isinstance(written, str) else {}
        added = [sql for name, table in (shared | own).items() if name.lower() not in declared for sql in table.ddl]
        if added and isinstance(written, str):
            # On a line of its own, since a statement may end in a comment.
            ddl = "\n;\n".join([*added, written])
            holder.put("schema", ddl, holder.places.get("schema") or holder.places["tables"])
        for name, table in own.items():
            columns = table.csv.columns if table.csv else {}
            as_text = [column for column in columns if column.lower() in declared.get(name.lower(), ())]
            holder["tables"][name] = table.csv.rows(as_text) if table.csv else table.rows
            for column in (column for column in columns if column not in as_text):
                notes += _misleading_text(holder["tables"], name, column)


def _misleading_text(tables: LocatedDict, name: str, column: str) -> Iterator[Problem]:
    """One `n/a` makes text of a column of numbers, and SQL then holds that 9 is more than 10. So it is with dates."""
    cells = [row[column] for row in tables[name] if isinstance(row[column], str)]
    if all(re.fullmatch("[0-9]+", cell) for cell in cells):
        return  # Codes, such as postcodes, of which only some may start with a zero.
    if all(map(_LOCAL_DATE.fullmatch, cells)):
        cause = f"has dates like {cells[0]!r}, which SQL cannot compare; write them as 2026-01-31"
    elif 2 * sum(cell.upper() in ("TRUE", "FALSE") for cell in cells) > len(cells):
        odd = next((cell for cell in cells if cell not in ("TRUE", "FALSE")), cells[0])
        cause = f"is text, since {odd!r} is neither TRUE nor FALSE; leave unknown values empty"
    elif 2 * sum(bool(_FIGURE.fullmatch(cell)) for cell in cells) > len(cells):
        odd = next((cell for cell in cells if not is_number(cell)), cells[0])
        cause = f"is text, since {odd!r} is not a plain number; write numbers as 1200.5 and leave unknown ones empty"
    else:
        return
    yield Problem(
        f"column {column!r} of table {name!r} {cause}, or declare it TEXT in state.schema", tables.places[name]
    )


def _imported(state: Any) -> dict[str, ImportedTable]:
    tables = state.get("tables") if isinstance(state, dict) else None
    if not isinstance(tables, dict):
        return {}
    return {name: table for name, table in tables.items() if isinstance(table, ImportedTable)}


def _text_columns(schema: str) -> dict[str, set[str]]:
    """Each table that the schema creates, with the columns in which `1.50` must stay `1.50`."""
    with State() as state:
        for statement in split_statements(schema):
            # It may need a table that is yet to be added. A real mistake is reported when the state is built.
            with suppress(SqlError):
                state.define(statement)
        names = [row["name"] for row in state.query("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {
            name.lower(): {
                column["name"].lower()
                for column in state.query(f"PRAGMA table_info({quote(name)})")
                if any(word in column["type"].upper() for word in ("CHAR", "CLOB", "TEXT"))
            }
            for name in names
        }
