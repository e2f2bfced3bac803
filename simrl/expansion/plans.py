"""Plans: solutions that can follow a state, because they take values from replies and not from memory."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from simrl.core.calls import Call, json_or_text
from simrl.core.state import Row
from simrl.scenario.schema import Step
from simrl.scenario.tasks import Script
from simrl.scenario.variables import as_text

UNSUITED = "the state does not suit the goal"

Replies = Sequence[list[Row]]
"""The rows that each call of a plan was answered with."""


class Unfit(Exception):
    """A seed, a candidate or a wording cannot be used. The message is the reason, as the report counts it."""


@dataclass(frozen=True)
class Column:
    """Stands for a column of an earlier reply: as one list, or with the call made once for each row."""

    reply: int
    name: str
    as_list: bool = False
    single: bool = False
    """The reply had one row. What the seed would do with more is not known."""

    def cells(self, replies: Replies) -> list[Any]:
        cells = [row[self.name] for row in replies[self.reply] if self.name in row]
        if not cells or (self.single and len(cells) > 1):
            raise Unfit(UNSUITED)
        return cells


@dataclass(frozen=True)
class Plan:
    """Its arguments and its answer may hold `{variables}`, or be a `Column`."""

    calls: tuple[Call, ...] = ()
    answer: Any = ""

    @classmethod
    def of(cls, steps: Sequence[Step]) -> Self:
        script = Script.of(steps, {})
        return cls(script.calls, script.answer)


def rows_in(reply: str) -> list[Row]:
    data = json_or_text(reply)
    return [row for row in (data if isinstance(data, list) else [data]) if isinstance(row, dict)]


def columns_in(replies: Replies) -> Iterator[tuple[int, str, list[Any]]]:
    """The latest reply first."""
    for index, rows in reversed(list(enumerate(replies))):
        for name in rows[0] if rows else ():
            yield index, name, [row.get(name) for row in rows]


def resolved(call: Call, replies: Replies) -> list[Call]:
    """The calls that one call of a plan stands for."""
    if not isinstance(call.arguments, dict):
        return [call]
    options = [call.arguments]
    for name, value in call.arguments.items():
        if isinstance(value, Column):
            cells = [value.cells(replies)] if value.as_list else value.cells(replies)
            options = [arguments | {name: cell} for arguments in options for cell in cells]
    return [Call(call.name, arguments) for arguments in options]


def generalized(plan: Plan, observations: Sequence[str], is_given: Callable[[Any], bool]) -> tuple[Plan, Replies]:
    """With a `Column` for each argument that is not given, and is the whole of a column that was read before.

    Part of a column stays as it is: why those rows were picked cannot be told from the calls.
    """
    calls: list[Call] = []
    replies: list[list[Row]] = []
    done = 0
    while done < len(plan.calls):
        call, count = _loop(plan.calls[done:], replies, is_given) or (plan.calls[done], 1)
        if isinstance(call.arguments, dict):
            arguments = {k: v if is_given(v) else as_column(v, replies) for k, v in call.arguments.items()}
            call = Call(call.name, arguments)
        calls.append(call)
        replies.append([row for text in observations[done : done + count] for row in rows_in(text)])
        done += count
    return Plan(tuple(calls), plan.answer), replies


def as_column(value: Any, replies: Replies) -> Any:
    """The column that holds just this value or list, or else the value."""
    is_list = isinstance(value, list)
    for index, name, cells in columns_in(replies):
        if _alike(value if is_list else [value], cells):
            return Column(index, name, as_list=is_list, single=len(cells) == 1)
    return value


def _loop(calls: Sequence[Call], replies: Replies, is_given: Callable[[Any], bool]) -> tuple[Call, int] | None:
    """The first calls as one, and their number, if they differ only in taking each row of a reply in turn."""
    first = calls[0]
    for index, column, cells in columns_in(replies):
        run = [call for call in calls[: len(cells)] if call.name == first.name and isinstance(call.arguments, dict)]
        for name in first.arguments if len(run) == len(cells) > 1 else ():
            taken = [call.arguments.get(name) for call in run]
            general = [call.arguments | {name: Column(index, column)} for call in run]
            if _alike(taken, cells) and not is_given(taken) and all(each == general[0] for each in general):
                return Call(first.name, general[0]), len(cells)
    return None


def _alike(values: list[Any], cells: list[Any]) -> bool:
    return not any(isinstance(v, Column) for v in values) and sorted(map(as_text, values)) == sorted(
        map(as_text, cells)
    )


def leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from leaves(item)
    else:
        yield data


def word_pattern(value: Any) -> str:
    """Finds the value as whole words: 12 is not in 112, nor in 12.5."""
    return rf"(?<![\w{{])(?<!\d\.){re.escape(as_text(value))}(?![\w}}]|\.\d)"


def mentions(text: str, value: Any) -> bool:
    """In any case, and also as a plural."""
    forms = (value, f"{value}s") if isinstance(value, str) else (value,)
    return value != "" and any(re.search(word_pattern(form), text, re.IGNORECASE) for form in forms)
