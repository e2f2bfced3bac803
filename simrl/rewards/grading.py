"""From checks to success and reward."""

from collections.abc import Awaitable, Callable, Sequence
from statistics import fmean

from simrl.core.episode import Grade, Turn
from simrl.core.errors import EnvironmentFailure
from simrl.core.state import SqlError, State
from simrl.rewards.checks import Evidence, holds, table_mark
from simrl.scenario.checks import Check, RubricCheck, TableCheck
from simrl.scenario.schema import Reward
from simrl.scenario.tasks import Task

Judge = Callable[[RubricCheck, Evidence], Awaitable[bool]]


async def grade(
    task: Task, final: State, turns: Sequence[Turn], answer: str, shaping: Reward, judge: Judge | None = None
) -> Grade:
    with State(task.initial_state) as initial:
        evidence = Evidence(task, initial, final, turns, answer)
        try:
            marks = [await _mark(check, evidence, judge) for check in task.checks]
        except SqlError as error:
            raise EnvironmentFailure(f"a check of task {task.id!r} could not run: {error}") from None
    failed = tuple(str(check) for check, (credit, _) in zip(task.checks, marks, strict=True) if credit < 1)
    earned = fmean(credit for credit, _ in marks) if shaping.partial_credit else float(not failed)
    extra_calls = max(0, len(turns) - (len(task.solution.calls) if task.solution else 0))
    reports = [report for _, report in marks if report]
    scores = {name: fmean(report[name] for report in reports) for name in (reports[0] if reports else ())}
    return Grade(earned * max(0.0, 1 - shaping.call_cost * extra_calls), not failed, failed, scores=scores)


async def _mark(check: Check, evidence: Evidence, judge: Judge | None) -> tuple[float, dict[str, float]]:
    """The share of the check that holds, and the figures that it reports."""
    if isinstance(check, TableCheck):
        return table_mark(check, evidence.answer)
    if not isinstance(check, RubricCheck):
        return holds(check, evidence), {}
    if judge is None:
        raise EnvironmentFailure("a rubric check needs a judge model")
    return await judge(check, evidence), {}
