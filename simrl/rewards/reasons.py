"""A failed check in words: what was expected and what was found, with the task's variables filled in."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from simrl.core.calls import to_json
from simrl.core.state import State, sql_string, storable
from simrl.core.text import counted
from simrl.rewards.answers import listed
from simrl.rewards.checks import Evidence, mark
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

_MOST_CHARACTERS = 300
"""Of one value. Every failed episode of a run stores its reasons."""
_MOST_ITEMS = 3
_QUOTED_OR_VARIABLE = re.compile(r"""'[^']*'|"[^"]*"|:(\w+)""")
_SQL_WORDS = {"equals": "", "at_least": "at least ", "at_most": "at most "}
_ANSWER_WORDS = {"equals": "the answer", "set": "an answer that lists exactly", "contains": "an answer that mentions"}


async def reason(check: Check, evidence: Evidence) -> str:
    """For a check that does not hold. No judge is asked."""
    match check:
        case AnyCheck():
            return "; or ".join([await reason(part, evidence) for part in check.parts])
        case AllCheck():
            judged = [part for part in check.parts if needs_a_judge(part)]
            others = (part for part in check.parts if part not in judged)
            failed = [part for part in others if (await mark(part, evidence, None)).credit < 1]
            if not failed:
                return f"expected {' and '.join(_expected(part, evidence) for part in judged)}; the judge disagreed"
            return "; and ".join([await reason(part, evidence) for part in failed])
        case NotCheck():
            return f"expected anything but {_expected(check.negated, evidence)}; found just that"
        case TableCheck():
            return (
                f"expected {_expected(check, evidence)}; found {(await mark(check, evidence, None)).credit:.0%} of it"
            )
        case RubricCheck():
            return f"expected {_expected(check, evidence)}; the judge disagreed"
        case RunCheck():
            found = await evidence.commands.objection(check, evidence.final, evidence.scenario)
            return f"expected {_expected(check, evidence)}; found {found}"
    return f"expected {_expected(check, evidence)}; found {_found(check, evidence)}"


def _expected(check: Check, evidence: Evidence) -> str:
    match check:
        case SqlCheck():
            wanted = " and ".join(
                _SQL_WORDS[name] + _shown(value).removesuffix(".0") for name, value in check.given.items()
            )
            return f"{wanted} from {_filled(check.sql, evidence.task.vars)}"
        case UnchangedCheck():
            return f"no change in {_filled(check.unchanged, evidence.task.vars)}"
        case FileCheck():
            wishes = {
                "contains": f"contain {' and '.join(map(_shown, listed(check.contains)))}",
                "equals": f"be {_shown(check.equals)}",
                "exists": "exist" if check.exists else "be gone",
                "unchanged": "stay unchanged" if check.unchanged else "change",
            }
            return f"{check.file} to {' and '.join(wishes[name] for name in check.given)}"
        case AnswerCheck():
            return " and ".join(f"{_ANSWER_WORDS[name]} {_shown(value)}" for name, value in check.answer.given.items())
        case CalledCheck():
            times = "a call" if check.times is None else counted(check.times, "call")
            return f"{times} of {check.called}" + (f" with {_shown(check.arguments)}" if check.arguments else "")
        case TableCheck():
            rows = [] if isinstance(check.table, str) else list(check.table.rows or ())
            return f"a table of {counted(len(rows), 'row')}: {_some(rows)}"
        case RubricCheck():
            return f"that {_shown(check.rubric)}"
        case RunCheck():
            prints = f" and print {_some(listed(check.prints))}" if check.prints is not None else ""
            return f"{_shown(check.run)} to exit with {check.exit_code}{prints}"
        case AnyCheck() | AllCheck():
            joint = " or " if isinstance(check, AnyCheck) else " and "
            return f"({joint.join(_expected(part, evidence) for part in check.parts)})"
        case NotCheck():
            return f"anything but {_expected(check.negated, evidence)}"
    return _clipped(str(check))


def _found(check: Check, evidence: Evidence) -> str:
    match check:
        case SqlCheck():
            rows = evidence.final.query(check.sql, evidence.task.vars)
            values = [next(iter(row.values())) if len(row) == 1 else row for row in rows]
            is_one = len(values) == 1 and not (isinstance(check.equals, list) and len(rows[0]) == 1)
            return _shown(values[0] if is_one else values) if values else "no rows"
        case UnchangedCheck():
            before, after = (_rows(state, check.unchanged, evidence) for state in (evidence.initial, evidence.final))
            gone, new = list((before - after).elements()), list((after - before).elements())
            changes = [
                f"{counted(len(rows), 'row')} {how}: {_some([dict(row) for row in rows])}"
                for how, rows in (("gone", gone), ("new", new))
                if rows
            ]
            return ", and ".join(changes)
        case FileCheck():
            return _found_at(check.file, evidence)
        case AnswerCheck():
            return _shown(evidence.answer) if evidence.answer.strip() else "no answer"
        case CalledCheck():
            calls = [turn.applied for turn in evidence.turns if turn.name == check.called and turn.applied is not None]
            return f"{len(calls)} that took effect: {_some(calls)}" if calls else "none that took effect"
    return "that it does not hold"


def _rows(state: State, query: str, evidence: Evidence) -> Counter[tuple[tuple[str, Any], ...]]:
    return Counter(tuple(row.items()) for row in state.query(query, evidence.task.vars))


def _found_at(path: str, evidence: Evidence) -> str:
    before, after = evidence.initial.files, evidence.final.files
    if (text := after.get(path)) is not None:
        return _shown(text) + (", as it was at first" if text == before.get(path) else "")
    inside = [name for name in dict.fromkeys((*before, *after)) if f"{name}/".startswith(f"{path}/")]
    if not any(name in after for name in inside):
        return "no such file"
    changed = [name for name in inside if before.get(name) != after.get(name)]
    return f"a folder with changes to {_some(changed)}" if changed else "a folder with no change"


def _filled(query: str, values: Mapping[str, Any]) -> str:
    """For reading only: a query that runs has its variables bound."""

    def literal(found: re.Match[str]) -> str:
        if found[1] not in values:
            return found[0]
        value = storable(values[found[1]])
        if isinstance(value, str):
            return sql_string(_clipped(value))
        return "NULL" if value is None else str(value)

    return _QUOTED_OR_VARIABLE.sub(literal, " ".join(query.split()))


def _some(items: Sequence[Any]) -> str:
    more = len(items) - _MOST_ITEMS
    return ", ".join(map(_shown, items[:_MOST_ITEMS])) + (f" and {more:,} more" if more > 0 else "")


def _shown(value: Any) -> str:
    try:
        return _clipped(to_json(value))
    except TypeError:  # A BLOB.
        return _clipped(repr(value))


def _clipped(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
