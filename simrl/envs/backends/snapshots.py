"""State that only calls can reach: the arguments of `real.reset`, and the replies to `real.snapshot`."""

from typing import Any

from simrl.core.calls import Observation, json_or_text
from simrl.core.errors import EnvironmentFailure
from simrl.core.snapshots import build_snapshot
from simrl.core.state import Row, SqlError, State, quote
from simrl.envs.backends.secrets import Mask
from simrl.scenario.checks import FileCheck, simple_checks
from simrl.scenario.hidden_state import workspace_path
from simrl.scenario.real import Real, SnapshotCall
from simrl.scenario.tasks import Task


def placeholders(task: Task) -> dict[str, Any]:
    """What the arguments of such a call may name: `tables`, `files`, each table, and the task's variables."""
    with State(task.initial_state) as state:
        tables = state.tables()
        return {"tables": tables, "files": dict(state.files)} | tables | task.vars


def with_snapshots(state: State, replies: list[tuple[SnapshotCall, Observation]], task: Task, real: Real) -> State:
    """A new state, with the tables and files that the replies hold in place of those of `state`."""
    try:
        tables, files = state.tables(), dict(state.files)
        seen: dict[str, Any] = {}
        for call, reply in replies:
            seen |= _parts(call, reply, list(tables), Mask(real))
        if "files" not in tables and isinstance(seen.get("files"), dict):
            files = {workspace_path(path): content for path, content in seen["files"].items()}
        # What neither a reply nor the server's disk tells of would pass for unchanged.
        needed = [] if real.uses("database") else list(tables)
        if not real.uses("workdir") and any(isinstance(check, FileCheck) for check in simple_checks(task.checks)):
            needed.append("files")
        if missing := [name for name in needed if name not in seen]:
            raise ValueError(f"no reply holds {missing[0]!r}; they hold: {', '.join(seen) or 'nothing'}")
        tables |= {name: _rows(state, name, seen[name]) for name in tables if name in seen}
        return State(build_snapshot(";\n".join(state.schema()), tables, files))
    except (SqlError, ValueError) as error:
        raise EnvironmentFailure(Mask(real).message(f"real.snapshot: {error}")) from None


def _parts(call: SnapshotCall, reply: Observation, tables: list[str], mask: Mask) -> dict[str, Any]:
    body = json_or_text(reply.text)
    if reply.structured and any(isinstance(value, list | dict) for value in reply.structured.values()):
        body = reply.structured
    if isinstance(body, dict) and list(body) == ["result"] and "result" not in tables:
        body = body["result"]  # The Python SDK's wrapper around what a tool returns.
    table = call.table or (tables[0] if len(tables) == 1 and isinstance(body, list) else None)
    if table and isinstance(body, dict):  # Rows in a wrapper, such as {"items": [...], "total": 3}.
        lists = [value for value in body.values() if isinstance(value, list)]
        body = body.get(table, lists[0] if len(lists) == 1 else None)
    if table and isinstance(body, list):
        return {table: body}
    if not table and isinstance(body, dict):
        return body
    wanted = "a JSON array of rows" if table else "a JSON object of tables (or name a `table` for it)"
    raise ValueError(f"{call.name!r} must answer with {wanted}, not {mask.message(reply.text)[:200]!r}")


def _rows(state: State, table: str, rows: Any) -> list[Row]:
    """Without the fields that the scenario does not model, such as timestamps."""
    columns = [column["name"] for column in state.query(f"PRAGMA table_info({quote(table)})")]
    if not isinstance(rows, list) or not all(isinstance(row, dict) and row.keys() & columns for row in rows):
        raise ValueError(f"{table!r} must be an array of objects with the keys {', '.join(columns)}")
    return [{name: row[name] for name in columns if name in row} for row in rows]
