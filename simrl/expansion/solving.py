"""Finding a plan for a task that has none: the shortest run of calls that its checks accept."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any

from simrl.core.calls import Call
from simrl.core.errors import EnvironmentFailure
from simrl.core.state import SqlError
from simrl.expansion.dry_runs import DryRunner
from simrl.expansion.plans import Column, Plan, Replies, Unfit, columns_in, mentions
from simrl.scenario.dialects import validator
from simrl.scenario.parameters import as_one_object
from simrl.scenario.schema import ToolSpec
from simrl.scenario.tasks import Task

MAX_CALLS = 3
_MAX_TRIES = 2_000
_MAX_TRIES_OF_A_TOOL = 50

Known = Sequence[tuple[Any, Any]]
"""Values that a policy could know: how a plan writes each, and what it is in the first draw."""


async def find_plan(runner: DryRunner, draws: Sequence[Task], told: Known) -> Plan | None:
    """One that solves all the draws of a task, using only what the prompt has `told` and what is read on the way."""
    offered = {tool.name for tool in draws[0].tools}
    tools = [tool for tool in runner.scenario.tools if tool.name in offered]
    checks = " ".join(map(str, draws[0].checks))
    pending = deque(Plan((call,)) for tool in tools for call in _calls(tool, told))
    for _ in range(_MAX_TRIES):
        if not pending:
            break
        plan = pending.popleft()
        replies, solved = await _tried(runner, plan, draws[0])
        if solved and all([(await _tried(runner, plan, task))[1] for task in draws[1:]]):
            return plan
        if replies and len(plan.calls) < MAX_CALLS and len(pending) < _MAX_TRIES:
            # Checks that name the one row which was read may mean "the oldest" as well as "all of them".
            read = [
                (Column(index, name, single=len(cells) == 1 and mentions(checks, cells[0])), cells[0])
                for index, name, cells in columns_in(replies)
            ]
            following = (call for tool in tools for call in _calls(tool, [*read, *told]) if call not in plan.calls)
            pending += (Plan((*plan.calls, call)) for call in following)
    return None


async def _tried(runner: DryRunner, plan: Plan, task: Task) -> tuple[Replies, bool]:
    """No replies if the plan is not worth going on with."""
    await runner.start(task)
    try:
        dry_run = await runner.follow(plan, task.vars)
        if not any(turn.is_error for turn in dry_run.turns):
            return dry_run.replies, await runner.succeeded("")
    except (Unfit, EnvironmentFailure, SqlError):
        pass
    return [], False


def _calls(tool: ToolSpec, known: Known) -> Iterator[Call]:
    """With the required arguments, and with each optional one beside them."""
    required = tool.required
    options = {name: list(_arguments(tool, name, known)) for name in (*tool.properties, *required)}
    for names in (required, *([*required, name] for name in options if name not in required)):
        for values in islice(product(*(options[name] for name in names)), _MAX_TRIES_OF_A_TOOL):
            yield Call(tool.name, dict(zip(names, values, strict=True)))


def _arguments(tool: ToolSpec, name: str, known: Known) -> Iterator[Any]:
    schema = tool.properties.get(name)
    listed = schema.get("enum", ()) if isinstance(schema, Mapping) else ()
    fits = validator(as_one_object(tool.parameters) | {"required": []}).is_valid
    for written, value in (*known, *((value, value) for value in (*listed, True, False))):
        if fits({name: value}):
            yield written
        elif fits({name: [value]}):
            yield replace(written, as_list=True) if isinstance(written, Column) else [written]
