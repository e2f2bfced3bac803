"""Agents with no model: a fixed script, one that retries blindly, the careful agent, and a scenario's teacher."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import RootModel

from simrl.core.calls import Call, Observation
from simrl.core.documents import located
from simrl.core.draws import stream
from simrl.core.episode import Turn
from simrl.core.errors import InputError, Place, Problem
from simrl.core.files import read_json_lines
from simrl.core.validation import validate
from simrl.envs.careful.agent import Blocked, Careful
from simrl.envs.careful.route import route_of
from simrl.rollout.episode import Action, Agent
from simrl.scenario.code import Code
from simrl.scenario.contained import run_contained
from simrl.scenario.schema import AnswerStep, Scenario, Step
from simrl.scenario.tasks import Script, Task


class ScriptedAgent:
    def __init__(self, script: Script) -> None:
        self._steps = iter(script.steps)

    async def act(self, turns: Sequence[Turn]) -> Action:
        return _as_action(next(self._steps, ""))


class RetryingAgent(ScriptedAgent):
    """The script, with each call that gets an error sent again at once."""

    async def act(self, turns: Sequence[Turn]) -> Action:
        if turns and turns[-1].is_error and turns[-1].perturbations:
            return Action((Call(turns[-1].name, turns[-1].arguments),))
        return await super().act(turns)


class CarefulAgent:
    """See `simrl.envs.careful`. `bothers` is asked at each fault, and where it says no, the fault is ignored."""

    def __init__(self, scenario: Scenario, task: Task, bothers: Callable[[], bool] = lambda: True) -> None:
        self._scenario = scenario
        self._task = task
        self._bothers = bothers
        self._careful: Careful | None = None
        self._agent: Agent

    @property
    def blocked(self) -> Blocked | None:
        """Why it stopped short, if it did."""
        return self._careful.blocked if self._careful else None

    async def act(self, turns: Sequence[Turn]) -> Action:
        if self._careful is None:
            route = await route_of(self._scenario, self._task)
            self._careful = Careful(self._scenario.tools, self._task, route, self._bothers)
            self._agent = GeneratorAgent(self._careful.play())
        return await self._agent.act(turns)


class GeneratorAgent:
    """Runs a generator that yields calls and earlier answers, is sent the calls' turns, and returns its last answer."""

    def __init__(self, steps: Generator[Call | str, Turn, str]) -> None:
        self._steps = steps

    async def act(self, turns: Sequence[Turn]) -> Action:
        try:
            return _as_action(self._steps.send(turns[-1]) if turns else next(self._steps))
        except StopIteration as stop:
            return Action(answer=stop.value or "")


class TeacherAgent:
    """Runs `teacher(task, rng)`, a generator that yields calls, is sent observations, and returns its answer.

    In a conversation it may also yield text, which ends a turn, and is sent what the user says to that.
    """

    def __init__(self, teacher: Code, task: Task) -> None:
        self._code = teacher
        self._task = task
        self._generator: Any = None
        self._heard: Observation | None = None

    async def hear(self, text: str) -> None:
        self._heard = Observation(text)

    async def act(self, turns: Sequence[Turn]) -> Action:
        task, seen = self._task, Observation(turns[-1].observation, turns[-1].is_error) if turns else self._heard
        try:
            if self._generator is None:
                start = partial(self._code.load(), task, stream("teacher", task.id, task.seed))
                self._generator = run_contained(start, task.limits.python)
            call = run_contained(partial(self._generator.send, seen), task.limits.python)
        except StopIteration as stop:
            return Action(answer="" if stop.value is None else str(stop.value))
        except Exception as error:
            raise self._code.blame(error) from None
        if not (isinstance(call, Call) or (task.user and isinstance(call, str))):
            raise InputError.at(Place(self._code.file), f"a teacher yields simrl.Call objects, not {call!r}")
        return _as_action(call)


def _as_action(step: Call | str) -> Action:
    return Action((step,)) if isinstance(step, Call) else Action(answer=step)


def read_script(path: Path, *, is_conversation: bool = False) -> Script:
    """A calls file: JSON Lines of `{name, arguments}` and `{answer}`. Only a conversation goes on after an answer."""
    steps: list[Step] = []
    problems: list[Problem] = []
    for place, record in read_json_lines(path):
        try:
            if steps and isinstance(steps[-1], AnswerStep) and not is_conversation:
                raise InputError.at(place, "nothing may follow the answer")
            steps.append(validate(RootModel[Step], located(record, place), place).root)
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return Script.of(steps, {})
