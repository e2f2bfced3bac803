"""A class of the user's own as the real system: `real: {python: FILE.py:NAME}`."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from simrl.core.calls import Call, Observation
from simrl.core.episode import Grade
from simrl.core.errors import EnvironmentFailure, ToolError
from simrl.core.state import State
from simrl.envs.backends.managed import Managed
from simrl.envs.backends.system import RealSystem
from simrl.envs.own_results import as_observation, checked_grade
from simrl.envs.protocol import Backend, Meter
from simrl.envs.twin import twin_at
from simrl.scenario.contained import Caller, TimeLimit
from simrl.scenario.real import RealPython
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task


class PythonSystem(RealSystem[RealPython]):
    def backend(self, meter: Meter) -> Backend:
        if self.real.offline and self.scenario.has_twin and self.real.uses("database"):
            return _RehearsedOnTwin(self.scenario, self.real, meter)
        return Managed(PythonBackend(self.real), self.real, meter)

    def describe(self) -> str:
        code = self.real.python
        grading = ", which also grades" if self.real.has_grader else ""
        return f"real: the Python backend `{Path(code.file).name}:{code.name}`{grading}"

    @property
    def is_restored(self) -> bool:
        return True

    def ways_to_show(self, part: str) -> list[str]:
        return [f"give {self.real.python.name} a `state` method"]


class _RehearsedOnTwin(Managed):
    """In the twin's place it must do all that the twin does, which includes answering a call that leaves no trace."""

    def __init__(self, scenario: Scenario, real: RealPython, meter: Meter) -> None:
        super().__init__(PythonBackend(real), real, meter)
        self._scenario = scenario

    async def rehearse(self, call: Call) -> Observation:
        async with twin_at(self._scenario, replace(self._task, initial_state=(await self.state()).snapshot())) as twin:
            return await twin.rehearse(call)


class PythonBackend(Backend):
    """Each episode has an instance of its own, unless `reuse` keeps one that has not failed."""

    def __init__(self, real: RealPython) -> None:
        self._real = real
        self._code = real.python
        self._caller = Caller(TimeLimit(real.timeout_s, "real.timeout_s"))
        self._own: Any = None
        self._is_sound = False
        self._initial = State()

    async def reset(self, task: Task) -> None:
        if not (self._real.reuse and self._is_sound):
            await self.close()
            self._own = await self._run("while starting", self._code.load())
        self._initial.close()
        self._initial = State(task.initial_state, task.seed)
        # A group's episodes share one task, and a benchmark may change what it is handed.
        # `deepcopy` would spend longer on the tools' schemas than the episode takes.
        await self._run("in reset", self._own.reset, pickle.loads(pickle.dumps(task)))

    async def call(self, call: Call) -> Observation:
        when = f"on {call.name!r}"
        try:
            reply = await self._run(when, self._own.call, deepcopy(call), passing=ToolError)
        except ToolError as error:
            return Observation(str(error), is_error=True)
        observation: Observation = await self._run(when, as_observation, reply)
        return observation

    async def state(self) -> State:
        if not self._real.uses("database"):
            return self._initial
        if not isinstance(state := await self._run("in state", self._own.state), State):
            raise EnvironmentFailure(f"{self._code.file}: in {self._code.name}, state must return a simrl.State")
        return state

    async def end_turn(self, answer: str) -> None:
        if hasattr(self._own, "end_turn"):
            await self._run("in end_turn", self._own.end_turn, answer)

    async def verdict(self, answer: str) -> Grade | None:
        if not self._real.has_grader:
            return None
        verdict = await self._run("in grade", self._own.grade, answer)
        return checked_grade(Grade(float(verdict), verdict) if isinstance(verdict, bool) else verdict, self._code)

    async def close(self) -> None:
        own, self._own = self._own, None
        if hasattr(own, "close"):
            with suppress(EnvironmentFailure):  # Its episodes are over, and their results stand.
                await self._run("in close", own.close)
        self._is_sound = False
        self._initial.close()

    async def _run(
        self, when: str, function: Callable[..., Any], *arguments: Any, passing: type[Exception] | tuple[()] = ()
    ) -> Any:
        self._is_sound = False  # It stays so if the call fails or is given up.
        try:
            result = await self._caller.call(function, *arguments)
        except passing:
            self._is_sound = True
            raise
        except EnvironmentFailure:
            raise
        except Exception as error:
            raise EnvironmentFailure(f"the Python backend failed {when}: {self._code.blame(error)}") from None
        self._is_sound = True
        return result
