"""A scenario's `environment`: the user's own, made from the one that simrl built."""

from contextlib import suppress
from typing import Any

from simrl.core.calls import Call
from simrl.core.episode import Grade, Turn
from simrl.core.errors import EnvironmentFailure, InputError, RunFailure
from simrl.envs.own_results import checked_grade, checked_turn
from simrl.envs.protocol import Environment
from simrl.scenario.code import Code
from simrl.scenario.contained import Caller, TimeLimit
from simrl.scenario.tasks import Task


class OwnEnvironment:
    """Holds it to the rules of an `Environment`: a bug in it fails one episode, and names its line."""

    def __init__(self, code: Code, inner: Environment, limit: TimeLimit) -> None:
        self._code = code
        self._inner = inner
        self._caller = Caller(limit)
        self._own: Any = None

    async def reset(self, task: Task) -> None:
        if self._own is None:
            self._own = await self._run("starting", self._code.load(), _Inner(self._inner, self._caller))
        await self._run("reset", lambda: self._own.reset(task))

    async def step(self, call: Call) -> Turn:
        return checked_turn(await self._run("step", lambda: self._own.step(call)), self._code)

    async def grade(self, answer: str) -> Grade:
        return checked_grade(await self._run("grade", lambda: self._own.grade(answer)), self._code)

    async def close(self) -> None:
        own, self._own = self._own, None
        try:
            if own is not None:
                with suppress(EnvironmentFailure):  # Its episodes are over, and their results stand.
                    await self._run("close", lambda: own.close())
        finally:
            await self._inner.close()

    async def _run(self, what: str, function: Any, *arguments: Any) -> Any:
        try:
            return await self._caller.call(function, *arguments)
        except (EnvironmentFailure, InputError, RunFailure):
            raise
        except Exception as error:
            raise EnvironmentFailure(f"the environment failed in {what}: {self._code.blame(error)}") from None


class _Inner:
    """simrl's environment, as the user's sees it. Waiting for it does not count against the user's time limit."""

    def __init__(self, environment: Environment, caller: Caller) -> None:
        self._environment = environment
        self._untimed = caller.untimed

    async def reset(self, task: Task) -> None:
        await self._untimed(self._environment.reset(task))

    async def step(self, call: Call) -> Turn:
        return await self._untimed(self._environment.step(call))

    async def grade(self, answer: str) -> Grade:
        return await self._untimed(self._environment.grade(answer))

    async def close(self) -> None:
        """It is closed after the user's, whether or not that one asks."""
