"""The environment of a scenario: validation, then faults over a backend, then a world model's words."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from functools import lru_cache, partial

from simrl.core.calls import Call, Observation, to_json
from simrl.core.episode import Grade, Message, Turn
from simrl.core.errors import EnvironmentFailure
from simrl.core.state import State
from simrl.effects.protocol import Draft
from simrl.envs.careful.feasibility import Feasibility
from simrl.envs.faults import Faults
from simrl.envs.protocol import Backend, Meter, Narrator
from simrl.envs.user import UserModel
from simrl.envs.world_model.metrics import count
from simrl.envs.world_model.search import world_facts
from simrl.rewards.grading import Finding, due_after, findings_after_turn, grade
from simrl.rewards.rubric import RubricJudge
from simrl.scenario.builtin_tools import BUILT_IN, EPISODE_IS_OVER, WAIT
from simrl.scenario.dialects import validator_from_json, violation
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task
from simrl.scenario.tools import offer
from simrl.scenario.user import turn_after


class ScenarioEnvironment:
    def __init__(
        self,
        scenario: Scenario,
        backend: Backend | None,
        narrator: Narrator | None,
        meter: Meter,
        judge: RubricJudge | None = None,
        user_model: UserModel | None = None,
    ) -> None:
        self._scenario = scenario
        self._backend = backend
        self._narrator = narrator
        self._parts: list[Backend | Narrator] = [part for part in (backend, narrator) if part]
        self._meter = meter
        self._judge = judge
        self._user_model = user_model
        tools = (*BUILT_IN, *(offer(tool, scenario) for tool in scenario.tools))
        self._schemas = {tool.name: to_json(tool.parameters) for tool in tools}

    async def reset(self, task: Task) -> None:
        self._task = task
        self._built_in = {tool.name for tool in BUILT_IN if tool in task.tools}
        self._faults = Faults(self._scenario, task, self._backend)
        self._turns = self._faults.context.turns
        self._met: set[str] = set()
        self._messages: list[Message] = []
        self._after_turns: dict[int, Finding] = {}
        if self._user_model:
            self._user_model.reset(task)
        if self._narrator:
            count(self._meter, "episodes", [None])
        with self._charging_failures():
            for part in self._parts:
                await part.reset(task)

    async def step(self, call: Call) -> Turn:
        context = self._faults.context
        if self._turns and self._turns[-1].ends_episode:  # A trainer's own loop may not know to stop.
            return Turn(call.name, call.arguments, EPISODE_IS_OVER, is_error=True, ends_episode=True, time=context.time)
        turn = await (self._built_in_turn(call) if call.name in self._built_in else self._system_turn(call))
        turn = replace(turn, time=context.time) if context.time else turn
        self._faults.record(turn)
        return turn

    async def _built_in_turn(self, call: Call) -> Turn:
        if cause := self._objection(call):
            return Turn(call.name, call.arguments, cause, is_error=True, counts=self._spent())
        if call.name == WAIT.name:
            return Turn(call.name, call.arguments, await self._faults.wait(call), counts=self._spent())
        return Turn(call.name, call.arguments, EPISODE_IS_OVER, counts=self._spent(), ends_episode=True)

    async def _system_turn(self, call: Call) -> Turn:
        with self._charging_failures():
            draft = await (
                self._shadowed_draft(call) if self._narrator and self._narrator.every_turn else self._draft(call)
            )
        fired = tuple(fault.perturbation.name for fault in draft.faults)
        shown = await self._narrated(self._narrator, draft, fired) if self._narrator else draft.reply
        if shown is None:
            with self._charging_failures(fired):
                raise EnvironmentFailure(
                    f"{call.name!r} was not sent, so there is no reply for {', '.join(fired)} to change; "
                    "let the call execute, or configure a world model"
                )
        limit = self._task.limits.observation_chars
        shown, truth = _within(shown, limit), draft.truth and _within(draft.truth, limit)
        # With no backend, the world model's word is all there is, unless a fault itself says that the call runs.
        hidden = any(
            f.perturbation.refuses or (f.perturbation.executes and not f.perturbation.effect) for f in draft.faults
        )
        succeeded = not truth.is_error if truth else hidden or not shown.is_error
        return Turn(
            name=call.name,
            arguments=call.arguments,
            observation=shown.text,
            is_error=shown.is_error,
            executed=draft.executed,
            perturbations=fired,
            truth=truth.text if truth and truth.text != shown.text else None,
            applied=draft.sent if succeeded else None,
            structured=shown.structured,
            counts=self._spent(),
        )

    async def user_reply(self, answer: str) -> str | None:
        with self._charging_failures():
            if (said := await self._user_says(answer)) is None:
                return None
            if due_after(self._task, self._messages):
                async with self._state() as state:
                    await self._check_turn(state, answer)
            if self._backend:
                await self._backend.end_turn(answer)
        self._messages += [Message("assistant", answer, len(self._turns)), Message("user", said, len(self._turns))]
        return said

    async def _user_says(self, answer: str) -> str | None:
        task, turn = self._task, turn_after(self._messages)
        if task.user is None or (self._turns and self._turns[-1].ends_episode):
            return None
        if task.user.goal is None:
            return task.user.line(turn)
        if self._user_model is None:
            raise EnvironmentFailure(f"task {task.id!r} has a `user.goal`, and there is no model to play the user")
        return await self._user_model.reply(self._messages, answer) if turn < task.limits.turns else None

    async def _check_turn(self, state: State, answer: str) -> None:
        task = await self._faults.context.baseline()
        self._after_turns |= await findings_after_turn(
            self._scenario, task, state, self._turns, answer, messages=self._messages, judge=self._judge
        )

    async def grade(self, answer: str) -> Grade:
        with self._charging_failures():
            task = await self._faults.context.baseline()
            async with self._state() as final:
                if due_after(task, self._messages):
                    await self._check_turn(final, answer)
                result = await grade(
                    self._scenario,
                    task,
                    final,
                    self._turns,
                    answer,
                    blocker=partial(feasibility(self._scenario).blocker, self._task, self._turns, self._messages),
                    judge=self._judge,
                    verdict=await self._backend.verdict(answer) if self._backend else None,
                    messages=self._messages,
                    after_turns=self._after_turns,
                )
        return replace(result, model_derived=self._backend is None, counts=self._spent())

    @asynccontextmanager
    async def _state(self) -> AsyncIterator[State]:
        if self._backend:
            yield await self._backend.state()
        else:
            assert self._narrator is not None
            with await self._narrator.derive_state(self._turns) as derived:
                yield derived

    async def close(self) -> None:
        for part in self._parts:
            await part.close()
        if self._judge:
            await self._judge.close()
        if self._user_model:
            await self._user_model.close()

    async def _shadowed_draft(self, call: Call) -> Draft:
        """With what a world model that writes every reply is held to: whether the call wrote, and the world's facts."""
        before = await self._faults.context.snapshot()
        draft = await self._draft(call)
        is_answered = draft.valid and not any(fault.perturbation.refuses for fault in draft.faults)
        facts = world_facts(self._task.initial_state, call) if is_answered else {}
        return replace(draft, wrote=before != await self._faults.context.snapshot(), facts=facts)

    async def _narrated(self, narrator: Narrator, draft: Draft, fired: tuple[str, ...]) -> Observation:
        count(self._meter, "episodes", [name for name in fired if name not in self._met])
        self._met.update(fired)
        with self._charging_failures(fired):
            return await narrator.narrate(draft)

    async def _draft(self, call: Call) -> Draft:
        if cause := self._objection(call):
            return Draft(call, Observation(cause, is_error=True), valid=False)
        return await self._faults.answer(call)

    def _objection(self, call: Call) -> str | None:
        offered = [tool.name for tool in self._task.tools]
        if not call.name:
            return 'The tool call could not be read. It needs a "name" and "arguments".'
        if call.name not in offered:
            return f"Unknown tool {to_json(call.name)}. The tools are: {', '.join(offered)}."
        if not isinstance(call.arguments, dict):
            return f"Invalid arguments for {call.name}: expected one JSON object."
        cause = _violation(self._schemas[call.name], to_json(call.arguments))
        return cause and f"Invalid arguments for {call.name}: {cause}"

    def _spent(self) -> dict[str, float]:
        counts: dict[str, float] = dict(self._meter)
        self._meter.clear()
        return counts

    @contextmanager
    def _charging_failures(self, fired: tuple[str, ...] = ()) -> Iterator[None]:
        try:
            yield
        except EnvironmentFailure as failure:
            if self._narrator:
                count(self._meter, "dropped", [None, *self._met])
            failure.counts, failure.perturbations = self._spent(), fired
            raise


def feasibility(scenario: Scenario) -> Feasibility:
    return Feasibility(scenario, lambda backend: ScenarioEnvironment(scenario, backend, None, Meter()))


@lru_cache(maxsize=256)
def _violation(schema_json: str, arguments_json: str) -> str | None:
    """Remembered, since validating costs more than most replies do, and the rollouts of a group repeat each other."""
    return violation(validator_from_json(schema_json), json.loads(arguments_json))


def _within(observation: Observation, limit: int) -> Observation:
    if len(observation.text) <= limit:
        return observation
    return Observation(f"{observation.text[:limit]}\n[cut at {limit:,} characters]", observation.is_error)
