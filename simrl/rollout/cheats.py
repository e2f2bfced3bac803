"""Cheap ways to earn a task's reward without working it out, which its checks should not pay for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from simrl.core.calls import Call
from simrl.core.state import State
from simrl.rewards.answers import listed
from simrl.scenario.checks import AnswerCheck, CalledCheck, FileCheck, SqlCheck, simple_checks
from simrl.scenario.schema import Scenario, TaskSpec
from simrl.scenario.tasks import Script, Task
from simrl.scenario.variables import Choice, as_text

NOTHING = "doing nothing"
TWICE = "every call twice"
NAMING_ALL = "naming every candidate"
ACTING_ON_ALL = "acting on every candidate"

REMEDIES = {
    NAMING_ALL: "use `equals` or `set`, or forbid the other candidates with `not`",
    ACTING_ON_ALL: "add an `unchanged` check of the rows that it must leave alone",
}
"""For the cheats that are never a right way to do a task."""

_MOST_CANDIDATES = 50
_MOST_ARGUMENTS = 4


def cheats(scenario: Scenario, spec: TaskSpec, task: Task) -> Iterator[tuple[str, Script]]:
    """Each cheat that applies to the task, by name. One may come in several forms."""
    yield NOTHING, Script()
    if (solution := task.solution) is None or not scenario.has_twin:
        return
    with State(task.initial_state) as state:
        columns = [[row[name] for row in rows] for rows in state.tables().values() if rows for name in rows[0]]
    variables = (scenario.vars | spec.vars).values()
    choices = [variable.values for variable in variables if isinstance(variable, Choice) and variable.choices]
    if (hedged := _hedged(task, solution, [*columns, *choices])) != solution:
        yield NAMING_ALL, hedged
    if solution.calls and any(isinstance(c, SqlCheck | FileCheck | CalledCheck) for c in simple_checks(task.checks)):
        for swept in islice(_sweeps(scenario, solution, columns), _MOST_ARGUMENTS):
            yield ACTING_ON_ALL, replace(swept, calls=swept.calls[: task.limits.calls])
    if solution.calls:
        yield TWICE, Script.of_steps(step for step in solution.steps for _ in range(2 if isinstance(step, Call) else 1))


def _hedged(task: Task, solution: Script, pools: Sequence[Sequence[Any]]) -> Script:
    """The solution, with wrong values beside the right ones in its answer and in the files that it writes."""
    checks = list(simple_checks(task.checks))
    said = [v for c in checks if isinstance(c, AnswerCheck) for vs in c.answer.given.values() for v in listed(vs)]
    written = [value for c in checks if isinstance(c, FileCheck) for value in listed(c.given.get("contains", []))]

    def with_rivals(text: Any, right: list[Any]) -> Any:
        if not isinstance(text, str) or not (named := [value for value in right if as_text(value) in text]):
            return text
        neighbours = [range(value - 3, value + 4) for value in named if type(value) is int]
        rivals = _others(named, pools, right) or _others(named, neighbours, right)
        return "\n".join([text.rstrip("\n"), *map(as_text, rivals)]) if rivals else text

    calls = (
        Call(call.name, {name: with_rivals(value, written) for name, value in call.arguments.items()})
        if isinstance(call.arguments, dict)
        else call
        for call in solution.calls
    )
    earlier = tuple(replace(answer, text=with_rivals(answer.text, said)) for answer in solution.earlier_answers)
    return Script(tuple(calls), with_rivals(solution.answer, said), earlier)


def _sweeps(scenario: Scenario, solution: Script, columns: Sequence[list[Any]]) -> Iterator[Script]:
    """For each argument of a write that names rows by a key: the solution, with that write done to all rows."""
    calls, steps = solution.calls, solution.steps
    keys = [column for column in columns if len(set(column)) == len(column)]
    reads = {tool.name: tool.only_reads for tool in scenario.tools}
    # Of the tools that do not say, the one that the solution ends with is taken to write.
    writing = {name for name, only in reads.items() if only is False or (only is None and name == calls[-1].name)}
    for index, call in ((index, step) for index, step in enumerate(steps) if isinstance(step, Call)):
        for name, value in call.arguments.items() if call.name in writing and isinstance(call.arguments, dict) else ():
            same_tool = (c.arguments for c in calls if c.name == call.name and isinstance(c.arguments, dict))
            right = [item for arguments in same_tool for item in listed(arguments.get(name))]
            if others := _others(listed(value), [key for key in keys if all(item in key for item in right)], right):
                values = [value + others] if isinstance(value, list) else [value, *others]
                swept = (Call(call.name, call.arguments | {name: each}) for each in values)
                yield Script.of_steps([*steps[:index], *swept, *steps[index + 1 :]])


def _others(values: list[Any], pools: Sequence[Sequence[Any]], right: list[Any]) -> list[Any]:
    """The wrong members of each pool that holds one of the values."""
    members = (member for pool in pools if any(value in pool for value in values) for member in pool)
    wrong = {as_text(member): member for member in members if member is not None and member not in right}
    return list(islice(wrong.values(), _MOST_CANDIDATES))
