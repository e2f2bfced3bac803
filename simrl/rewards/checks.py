"""Whether a check holds."""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

from simrl.core.calls import json_or_text, to_json
from simrl.core.episode import Turn
from simrl.core.state import State, storable
from simrl.rewards.tables import keys_only, score
from simrl.scenario.checks import (
    AnswerCheck,
    CalledCheck,
    ExpectedAnswer,
    FileCheck,
    SqlCheck,
    TableCheck,
    UnchangedCheck,
)
from simrl.scenario.gold import GoldTable
from simrl.scenario.tasks import Task
from simrl.scenario.variables import as_text

_NUMBER = re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?", re.ASCII)
_NUMBER_IN_TEXT = re.compile(rf"(?<![\w.])(?<!\d,)(?>{_NUMBER.pattern})(?!\w|[.,]\d)", re.ASCII)


@dataclass(frozen=True)
class Evidence:
    """All that a check may read."""

    task: Task
    initial: State
    final: State
    turns: Sequence[Turn]
    answer: str


def holds(check: SqlCheck | UnchangedCheck | FileCheck | CalledCheck | AnswerCheck, evidence: Evidence) -> bool:
    match check:
        case SqlCheck():
            return _sql_holds(check, evidence)
        case UnchangedCheck():
            query, task = check.unchanged, evidence.task
            return _rows_at_first(task.initial_state, query, to_json(task.vars)) == _counted(
                evidence.final, query, task.vars
            )
        case FileCheck():
            return _file_holds(check, evidence)
        case CalledCheck():
            count = sum(_is_such_a_call(turn, check) for turn in evidence.turns)
            return count > 0 if check.times is None else count == check.times
        case AnswerCheck():
            return _answer_holds(check.answer, evidence.answer)


def table_mark(check: TableCheck, answer: str) -> tuple[float, dict[str, float]]:
    """The reward, and WideSearch's figures beside those that knowing only the keys would get."""
    gold = check.table
    assert isinstance(gold, GoldTable) and gold.rows, "drawing a task gives its table checks their rows"
    result, baseline = (score(response, gold.rows, gold) for response in (answer, keys_only(gold.rows, gold)))
    return result.reward, {
        "f1_by_row": result.f1_by_row,
        "f1_by_item": result.f1_by_item,
        "f1_by_value": result.reward,
        "keys_only_f1_by_row": baseline.f1_by_row,
        "keys_only_f1_by_item": baseline.f1_by_item,
        "unjudged_cells": result.unjudged_cells,
    }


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
        "contains": text is not None and all(part in text for part in map(as_text, _listed(check.contains))),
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


def _is_such_a_call(turn: Turn, check: CalledCheck) -> bool:
    applied = turn.applied
    return (
        turn.name == check.called
        and applied is not None
        and all(key in applied and applied[key] == value for key, value in check.arguments.items())
    )


def _answer_holds(expected: ExpectedAnswer, answer: str) -> bool:
    results = {
        "equals": _says(answer, expected.equals),
        "set": any(_are_exactly(items, _listed(expected.set)) for items in _readings(answer)),
        "contains": all(_mentions(answer, value) for value in _listed(expected.contains)),
    }
    return all(results[comparison] for comparison in expected.given)


def _says(text: str, expected: Any) -> bool:
    """A number is expected by its value, so 5.0 says 5. Text is expected by its letters, so 7 does not say "007"."""
    text = _normal(text)
    if _is_number(expected) and _NUMBER.fullmatch(text):
        number = Decimal(text.replace(",", ""))
        return number == expected if isinstance(expected, int) else _cell_equals(float(number), expected)
    return text == _normal(as_text(expected))


def _are_exactly(items: list[str], members: list[Any]) -> bool:
    numbers = list(filter(_is_number, members))
    said = (next((number for number in numbers if _says(item, number)), item) for item in items)
    return {_normal(as_text(item)) for item in said} - {""} == {_normal(as_text(member)) for member in members}


def _mentions(answer: str, expected: Any) -> bool:
    numbers = _NUMBER_IN_TEXT.findall(answer) if _is_number(expected) else []
    return _has_phrase(answer, as_text(expected)) or any(_says(number, expected) for number in numbers)


def _readings(answer: str) -> list[list[str]]:
    """An answer as a list: JSON, one item a line, or items between commas or semicolons."""
    if isinstance(parsed := json_or_text(answer), list):
        return [list(map(as_text, parsed))]
    unbulleted = re.sub(r"^\s*[-*•]\s+", "", answer, flags=re.MULTILINE)
    return [re.split(separators, unbulleted) for separators in (r"\n", r"[\n;]", r"[\n;,]")]


def _has_phrase(answer: str, phrase: str) -> bool:
    """Whole words and numbers only: 12 is not in 112, nor in 12.5."""
    wanted = _normal(phrase)
    before = r"(?<![a-z0-9])(?<!\d[.,](?=\d{3}\b))(?<!\d\.(?=\d))" if re.match(r"[a-z0-9]", wanted) else ""
    after = r"(?![a-z0-9])(?!(?<=\d)(\.\d|,\d{3}\b))" if re.search(r"[a-z0-9]$", wanted) else ""
    return re.search(before + re.escape(wanted) + after, _normal(answer)) is not None


def _normal(text: str) -> str:
    return " ".join(text.split()).casefold().removesuffix(".")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
