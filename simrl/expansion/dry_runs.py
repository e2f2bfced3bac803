"""Trying plans on a scenario's twin, with the state in view.

It is quicker than an episode: no schema is checked, no fault drawn, and grading stops at the first failed check.
Whatever is kept is then played as real episodes too.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from simrl.core.calls import Call
from simrl.core.episode import Turn
from simrl.core.state import Row, State
from simrl.envs.twin import Twin
from simrl.expansion.plans import Column, Plan, Replies, Unfit, resolved, rows_in
from simrl.rewards.checks import Evidence, mark
from simrl.scenario.checks import UnchangedCheck, needs_a_judge
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Script, Task
from simrl.scenario.variables import as_text, fill

RUBRIC = "only a judge model could verify its rubric"


@dataclass(frozen=True)
class DryRun:
    """What came of following a plan."""

    script: Script
    turns: tuple[Turn, ...]
    replies: Replies


class DryRunner:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.initial = State()
        self._snapshot = b""
        self._twin = Twin(scenario)

    async def start(self, task: Task) -> None:
        if task.initial_state is not self._snapshot:
            self.initial.close()
            self.initial, self._snapshot = State(task.initial_state), task.initial_state
        self._task = task
        self._turns: list[Turn] = []
        await self._twin.reset(task)

    async def follow(self, plan: Plan, values: Mapping[str, Any]) -> DryRun:
        """From the state as it is now."""
        calls: list[Call] = []
        replies: list[list[Row]] = []
        first = len(self._turns)
        for planned in plan.calls:
            made = resolved(Call(planned.name, fill(planned.arguments, values)), replies)
            calls += made
            if len(calls) > self.scenario.limits.calls:
                raise Unfit("the solution needs more calls than the limit")
            replies.append([row for call in made for row in rows_in(await self.call(call))])
        answer = plan.answer.cells(replies) if isinstance(plan.answer, Column) else fill(plan.answer, values)
        return DryRun(Script(tuple(calls), as_text(answer)), tuple(self._turns[first:]), replies)

    async def call(self, call: Call) -> str:
        if not isinstance(call.arguments, dict):
            raise Unfit("the arguments of a call are not a mapping")
        reply = await self._twin.call(call)
        applied = None if reply.is_error else call.arguments
        self._turns.append(Turn(call.name, call.arguments, reply.text, reply.is_error, applied=applied))
        return reply.text

    async def state(self) -> State:
        return await self._twin.state()

    async def succeeded(self, answer: str) -> bool:
        evidence = Evidence(self.scenario, self._task, self.initial, await self.state(), self._turns, answer)
        for check in sorted(self._task.checks, key=lambda check: isinstance(check, UnchangedCheck)):  # Cheapest first.
            if needs_a_judge(check):
                raise Unfit(RUBRIC)
            if (await mark(check, evidence, None)).credit < 1:
                return False
        return True

    async def aclose(self) -> None:
        self.initial.close()
        await self._twin.close()
