"""Goals: seeds drawn on one state, each solved alone, and then joined where none gets in another's way."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from simrl.core.state import State
from simrl.expansion.dry_runs import DryRun, DryRunner
from simrl.expansion.plans import UNSUITED, Column, Plan, Unfit, leaves
from simrl.expansion.seeds import Seed
from simrl.expansion.verifiers import bind, checks_of_change, tolerant
from simrl.scenario.checks import AnswerCheck, Check, Combination, ExpectedAnswer, SqlCheck, UnchangedCheck
from simrl.scenario.hidden_state import DrawnState
from simrl.scenario.schema import Scenario, TaskSpec
from simrl.scenario.tasks import Script, Task, draw_once, state_of
from simrl.scenario.variables import Lookup, TooFewRows, placeholders

INTERFERENCE = "one goal gets in the way of another"
UNSOLVED = "the solution fails on the new state"

_DRAWS = 5
_SQL_VARIABLE = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|:(\w+)""", re.DOTALL)


@dataclass(frozen=True)
class Goal:
    seed: Seed
    spec: TaskSpec
    task: Task
    plan: Plan
    alone: DryRun


async def draw_goals(
    runner: DryRunner, drafts: Sequence[tuple[Seed, TaskSpec]], built: DrawnState, rng: Random
) -> list[Goal]:
    """Each seed comes with the wording that its goal is to have. All are drawn on the state `built`."""
    tasks: list[Task] = []
    for _, spec in drafts:
        tasks.append(_draw(runner.scenario, spec, built, tasks, rng))
    goals = []
    for (seed, spec), task in zip(drafts, tasks, strict=True):
        plan = seed.plan or Plan.of(spec.solution or ())
        await runner.start(task)
        alone = await runner.follow(plan, task.vars)
        if not task.checks:
            task = _with_checks(task, plan, alone, runner.initial, await runner.state())
        # A goal among others must pass its own checks before they are eased. One alone is left to the audit.
        elif len(tasks) > 1 and not await runner.succeeded(alone.script.answer):
            raise Unfit(UNSOLVED)
        goals.append(Goal(seed, spec, task, plan, alone))
    return goals


async def joined(runner: DryRunner, goals: Sequence[Goal]) -> Task:
    """One task that asks for all the goals, in any order. Its prompt is still the first one's."""
    task = replace(goals[0].task, solution=_script(goals))
    if len(goals) == 1:
        return task
    for first, *others in (goals[::-1], goals):
        await _play(runner, task, [first])
        for goal in others:
            if not await _is_undisturbed(goal, runner):
                raise Unfit(INTERFERENCE)
    values, after = dict(task.vars), await runner.state()
    checks = [*task.checks, *(check for goal in goals[1:] for check in _rebound(goal.task, values))]
    distinct = {str(check): check for check in checks}.values()
    task = replace(task, checks=tuple(tolerant(c, runner.initial, after, values) for c in distinct), vars=values)
    for goal in goals:
        if await runner.succeeded(await _play(runner, task, [other for other in goals if other is not goal])):
            raise Unfit("one goal could be left out")
    return task


def _draw(scenario: Scenario, spec: TaskSpec, built: DrawnState, earlier: Sequence[Task], rng: Random) -> Task:
    """If it can, one that is about other things than the earlier goals, since that is less often in their way."""
    found, reason = None, UNSUITED
    for attempt in range(_DRAWS):
        try:
            # The audit plays seed 0, and so drops a task whose checks hold what a tool's `random()` gave at this one.
            task = draw_once(scenario, spec, 1, rng, built, attempt)
        except TooFewRows:
            continue
        if any(task.prompt == other.prompt for other in earlier):
            reason = "it asks for one thing twice"
            continue
        found, named = task, placeholders(spec.prompt) & task.vars.keys()
        if not any(task.vars[name] == other.vars.get(name) for name in named for other in earlier):
            break
    if found is None:
        raise Unfit(reason)
    return found


def _with_checks(task: Task, plan: Plan, alone: DryRun, before: State, after: State) -> Task:
    if any(turn.is_error for turn in alone.turns):
        raise Unfit(UNSOLVED)
    values = dict(task.vars)
    checks = checks_of_change(before, after, values, list(leaves([call.arguments for call in alone.script.calls])))
    if isinstance(plan.answer, Column):
        checks.append(AnswerCheck(answer=ExpectedAnswer(contains=plan.answer.cells(alone.replies))))
    return replace(task, checks=tuple(checks), vars=values)


async def _play(runner: DryRunner, task: Task, goals: Sequence[Goal]) -> str:
    """Start anew, make the calls that solve these goals, and give their answer."""
    script = _script(goals)
    await runner.start(task)
    for call in script.calls:
        await runner.call(call)
    return script.answer


def _script(goals: Sequence[Goal]) -> Script:
    calls = tuple(call for goal in goals for call in goal.alone.script.calls)
    return Script(calls, next((goal.alone.script.answer for goal in goals if goal.seed.is_question), ""))


async def _is_undisturbed(goal: Goal, runner: DryRunner) -> bool:
    """Whether the goal, done now, means what it meant at the start. It is done on the way."""
    scenario, values, state = runner.scenario, goal.task.vars, await runner.state()
    for name, lookup in (scenario.vars | goal.spec.vars).items():
        if isinstance(lookup, Lookup):
            rows = lookup.rows(state, values)
            if values[name] not in ([rows] if lookup.pick == "all" else rows):
                return False
    try:
        now = await runner.follow(goal.plan, values)
    except Unfit:
        return False
    # Where a plan remembers values, or reads files, only the same replies show that it still holds.
    reads_only_rows = goal.seed.follows_state and not state_of(scenario, goal.spec).files
    outcomes = [[turn.is_error if reads_only_rows else turn.observation for turn in p.turns] for p in (now, goal.alone)]
    return now.script == goal.alone.script and outcomes[0] == outcomes[1]


def _rebound(task: Task, values: dict[str, Any]) -> list[Check]:
    """The task's checks, with their SQL bound to variables of its own, which are added to `values`."""
    names: dict[str, str] = {}

    def renamed(found: re.Match[str]) -> str:
        if (name := found[1]) not in task.vars:
            return found[0]
        if name not in names:
            is_shared = name in values and repr(values[name]) == repr(task.vars[name])
            names[name] = name if is_shared else bind(values, name, task.vars[name])
        return f":{names[name]}"

    def rebound(check: Check) -> Check:
        if isinstance(check, Combination):
            return check.mapped(rebound)
        key = {SqlCheck: "sql", UnchangedCheck: "unchanged"}.get(type(check))
        return check.model_copy(update={key: _SQL_VARIABLE.sub(renamed, getattr(check, key))}) if key else check

    return list(map(rebound, task.checks))
