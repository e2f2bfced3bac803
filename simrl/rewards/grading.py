"""From checks to success and reward."""

from collections.abc import Awaitable, Callable, Sequence

from simrl.core.episode import Grade, Turn
from simrl.core.errors import EnvironmentFailure
from simrl.core.state import SqlError, State
from simrl.rewards.checks import Evidence, holds
from simrl.scenario.checks import Check, RubricCheck
from simrl.scenario.schema import Reward
from simrl.scenario.tasks import Task

Judge = Callable[[RubricCheck, Evidence], Awaitable[bool]]


async def grade(
    task: Task, final: State, turns: Sequence[Turn], answer: str, shaping: Reward, judge: Judge | None = None
) -> Grade:
    with State(task.image) as initial:
        evidence = Evidence(task, initial, final, turns, answer)
        try:
            failed = tuple([str(check) for check in task.checks if not await _passes(check, evidence, judge)])
        except SqlError as error:
            raise EnvironmentFailure(f"a check of task {task.id!r} could not run: {error}") from None
    earned = 1 - len(failed) / len(task.checks) if shaping.partial_credit else float(not failed)
    extra_calls = max(0, len(turns) - (len(task.solution.calls) if task.solution else 0))
    return Grade(earned * max(0.0, 1 - shaping.call_cost * extra_calls), not failed, failed)


async def _passes(check: Check, evidence: Evidence, judge: Judge | None) -> bool:
    if not isinstance(check, RubricCheck):
        return holds(check, evidence)
    if judge is None:
        raise EnvironmentFailure("a rubric check needs a judge model")
    return await judge(check, evidence)
