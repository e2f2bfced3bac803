"""Whether a check holds."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

from simrl.core.calls import to_json
from simrl.core.draws import digest
from simrl.core.episode import Message, Turn
from simrl.core.errors import EnvironmentFailure
from simrl.core.state import State, storable
from simrl.rewards.answers import answer_holds, listed, text_has
from simrl.rewards.commands import Commands
from simrl.rewards.tables import keys_only, score
from simrl.scenario.checks import (
    AllCheck,
    AnswerCheck,
    AnyCheck,
    CalledCheck,
    Check,
    FileCheck,
    NotCheck,
    RubricCheck,
    RunCheck,
    SqlCheck,
    TableCheck,
    UnchangedCheck,
    needs_a_judge,
)
from simrl.scenario.gold import GoldTable
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task
from simrl.scenario.variables import as_text


@dataclass(frozen=True)
class Evidence:
    """All that a check may read."""

    scenario: Scenario
    task: Task
    initial: State
    final: State
    turns: Sequence[Turn]
    answer: str
    messages: Sequence[Message] = ()
    """In a conversation, the earlier answers and the user's replies."""
    commands: Commands = field(default_factory=Commands, kw_only=True)


@dataclass(frozen=True)
class Mark:
    credit: float
    """The share of the check that holds. Only a table earns a part."""
    scores: Mapping[str, float] = field(default_factory=dict)


class Judge(Protocol):
    async def holds(self, check: RubricCheck, evidence: Evidence) -> bool: ...

    async def claims_success(self, evidence: Evidence) -> bool: ...


async def mark(check: Check, evidence: Evidence, judge: Judge | None) -> Mark:
    match check:
        case AnyCheck() | AllCheck():
            return await _combined(check, evidence, judge)
        case NotCheck():
            return Mark((await mark(check.negated, evidence, judge)).credit < 1)
        case TableCheck():
            return _table_mark(check, evidence.answer)
        case RubricCheck():
            if judge is None:
                raise EnvironmentFailure("a rubric check needs a judge model")
            return Mark(await judge.holds(check, evidence))
        case RunCheck():
            return Mark(not await evidence.commands.objection(check, evidence.final, evidence.scenario))
        case SqlCheck():
            return Mark(_sql_holds(check, evidence))
        case UnchangedCheck():
            query, task = check.unchanged, evidence.task
            at_first = _rows_at_first(task.initial_state, query, to_json(task.vars))
            return Mark(at_first == _counted(evidence.final, query, task.vars))
        case FileCheck():
            return Mark(_file_holds(check, evidence))
        case CalledCheck():
            count = _count_calls(check, evidence)
            return Mark(count > 0 if check.times is None else count == check.times)
        case AnswerCheck():
            return Mark(answer_holds(check.answer, evidence.answer))


async def _combined(check: AnyCheck | AllCheck, evidence: Evidence, judge: Judge | None) -> Mark:
    """The best part of `any` and the worst of `all`. A judge is asked only where the other parts leave it open."""
    choose, decisive = (max, 1) if isinstance(check, AnyCheck) else (min, 0)
    marks: list[Mark] = []
    for part in sorted(check.parts, key=needs_a_judge):
        if not (needs_a_judge(part) and any(earlier.credit == decisive for earlier in marks)):
            marks.append(await mark(part, evidence, judge))
    chosen = choose(marks, key=lambda its: its.credit)
    return Mark(chosen.credit, next((its.scores for its in (chosen, *marks) if its.scores), {}))


def _table_mark(check: TableCheck, answer: str) -> Mark:
    """The reward, and WideSearch's metrics beside those that knowing only the keys would get."""
    gold = check.table
    assert isinstance(gold, GoldTable) and gold.rows, "drawing a task gives its table checks their rows"
    result, baseline = (score(response, gold.rows, gold) for response in (answer, keys_only(gold.rows, gold)))
    scores = {
        "f1_by_row": result.f1_by_row,
        "f1_by_item": result.f1_by_item,
        "f1_by_value": result.reward,
        "keys_only_f1_by_row": baseline.f1_by_row,
        "keys_only_f1_by_item": baseline.f1_by_item,
        "unjudged_cells": result.unjudged_cells,
    }
    return Mark(result.reward, scores)


def _counted(state: State, query: str, values: dict[str, Any]) -> Counter[tuple[Any, ...]]:
    return Counter(tuple(row.values()) for row in state.query(query, values))


@lru_cache(maxsize=32)
def _rows_at_first(snapshot: bytes, query: str, values_json: str) -> Counter[tuple[Any, ...]]:
    """The same for all rollouts of a group."""
    with State(snapshot) as initial:
        return _counted(initial, query, json.loads(values_json))


def _sql_holds(check: SqlCheck, evidence: Evidence) -> bool:
    rows = evidence.final.query(check.sql, evidence.task.vars)
    cells = [cell for row in rows for cell in row.values()]
    number = cells[0] if len(cells) == 1 and isinstance(cells[0], int | float) else math.nan
    results = {
        "equals": _rows_equal(rows, check.equals),
        "at_least": number >= check.at_least,
        "at_most": number <= check.at_most,
    }
    return all(results[comparison] for comparison in check.given)


def _rows_equal(rows: list[dict[str, Any]], expected: Any) -> bool:
    """`expected` is the only row, or a list of the rows in order. A row is a value, a list or a mapping."""
    if len(rows) == 1 and _row_equals(rows[0], expected):
        return True
    return isinstance(expected, list) and len(rows) == len(expected) and all(map(_row_equals, rows, expected))


def _row_equals(row: dict[str, Any], expected: Any) -> bool:
    if isinstance(expected, dict):
        return row.keys() == expected.keys() and all(_cell_equals(row[key], expected[key]) for key in row)
    cells = expected if isinstance(expected, list) else [expected]
    return len(row) == len(cells) and all(map(_cell_equals, row.values(), cells))


def _cell_equals(cell: Any, expected: Any) -> bool:
    if isinstance(cell, float) and isinstance(expected, int | float):
        return math.isclose(cell, expected, rel_tol=1e-12)  # 0.1 + 0.2 is 0.3, as far as a task is concerned.
    return bool(cell == storable(expected))


def _file_holds(check: FileCheck, evidence: Evidence) -> bool:
    before, after = (_entry(state, check.file) for state in (evidence.initial, evidence.final))
    text = after if isinstance(after, str) else None
    results = {
        "contains": text is not None and all(text_has(text, part) for part in listed(check.contains)),
        "equals": text == as_text(check.equals),
        "exists": (after is not None) == check.exists,
        "unchanged": (before == after) == check.unchanged,
    }
    return all(results[comparison] for comparison in check.given)


def _entry(state: State, path: str) -> str | dict[str, str] | None:
    """A file's text, the files under a folder, or None."""
    if (text := state.files.get(path)) is not None:
        return text
    inside = {name: state.files[name] for name in state.files if f"{name}/".startswith(f"{path}/")}
    return {name: text for name, text in inside.items() if text is not None} if inside else None


def _count_calls(check: CalledCheck, evidence: Evidence) -> int:
    """An argument that was left out counts as its default, or as null."""
    defaults = next((tool.defaults for tool in evidence.scenario.tools if tool.name == check.called), {})
    calls = (defaults | t.applied for t in evidence.turns if t.name == check.called and t.applied is not None)
    wanted = {name: _comparable(value, check.any_order) for name, value in check.arguments.items()}
    return sum(wanted == {name: _comparable(call.get(name), check.any_order) for name in wanted} for call in calls)


def _comparable(value: Any, any_order: bool) -> Any:
    """As JSON compares: 1.0 is 1, and true is not."""
    if isinstance(value, dict):
        return {key: _comparable(item, any_order) for key, item in value.items()}
    if isinstance(value, list):
        items = [_comparable(item, any_order) for item in value]
        return sorted(items, key=digest) if any_order else items
    if isinstance(value, bool):
        return (value,)
    return int(value) if isinstance(value, float) and value.is_integer() else value
