"""A scenario's `environment`: the user's own, made from the one that simrl built."""

from contextlib import suppress
from typing import Any

from simrl.core.calls import Call
from simrl.core.episode import Grade, Turn
from simrl.core.errors import EnvironmentFailure, InputError, RunFailure
from simrl.envs.own_results import checked_grade, checked_reply, checked_turn
from simrl.envs.protocol import Environment, WithUser, user_of
from simrl.scenario.code import Code
from simrl.scenario.contained import Caller, TimeLimit
from simrl.scenario.tasks import Task


class OwnEnvironment:
    """Holds it to the rules of an `Environment`: a bug in it fails one episode, and names its line."""

    def __init__(self, code: Code, inner: Environment, limit: TimeLimit) -> None:
        self._code = code
        self._inner = inner
        self._caller = Caller(limit)
        self._lent = _Inner(inner, self._caller)
        self._own: Any = None

    async def reset(self, task: Task) -> None:
        if self._own is None:
            self._own = await self._run("starting", self._code.load(), self._lent)
        self._task, self._lent.task = task, None
        await self._run("reset", lambda: self._own.reset(task))

    async def step(self, call: Call) -> Turn:
        return checked_turn(await self._run("step", lambda: self._own.step(call)), self._code)

    async def user_reply(self, answer: str) -> str | None:
        """The user's environment need not have this method. Without it, simrl's plays the user."""
        if isinstance(self._own, WithUser):
            return checked_reply(await self._run("user_reply", lambda: self._own.user_reply(answer)), self._code)
        if self._lent.task is None:  # It has no other use for the inner one.
            await self._inner.reset(self._task)
            self._lent.task = self._task
        return await user_of(self._inner, self._lent.task)(answer)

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
        self.task: Task | None = None
        """What it was last reset to."""

    async def reset(self, task: Task) -> None:
        self.task = task
        await self._untimed(self._environment.reset(task))

    async def user_reply(self, answer: str) -> str | None:
        assert self.task is not None, "reset comes first"
        return await self._untimed(user_of(self._environment, self.task)(answer))

    async def step(self, call: Call) -> Turn:
        return await self._untimed(self._environment.step(call))

    async def grade(self, answer: str) -> Grade:
        return await self._untimed(self._environment.grade(answer))

    async def close(self) -> None:
        """It is closed after the user's, whether or not that one asks."""
