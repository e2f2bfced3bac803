"""The rollouts of a group make many of the same calls, and an exact twin need answer each only once."""

import weakref
from dataclasses import dataclass, field

from simrl.core.calls import Call
from simrl.core.episode import Grade, Turn
from simrl.envs.protocol import Environment, user_of
from simrl.scenario.tasks import Task


@dataclass
class _History:
    """What has followed one series of calls and answers."""

    turns: dict[tuple[str, str], tuple[Turn, "_History"]] = field(default_factory=dict)
    replies: dict[str, tuple[str | None, "_History"]] = field(default_factory=dict)
    grades: dict[str, Grade] = field(default_factory=dict)


_histories: dict[int, _History] = {}
"""By the id of a task, for as long as that object lives. A group's episodes are given the same one."""


class Remembering:
    """For an environment whose replies follow from the task and the calls alone.

    It is only reset and called once an episode leaves the paths that others have taken.
    """

    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    async def reset(self, task: Task) -> None:
        if id(task) not in _histories:
            weakref.finalize(task, _histories.pop, id(task))
        self._task, self._history = task, _histories.setdefault(id(task), _History())
        self._unsent: list[Call | str] = []
        self._is_reset = False
        self._user_reply = user_of(self._environment, task)

    async def step(self, call: Call) -> Turn:
        if (key := (call.name, repr(call.arguments))) in self._history.turns:
            self._unsent.append(call)
        else:
            await self._catch_up()
            self._history.turns[key] = await self._environment.step(call), _History()
        turn, self._history = self._history.turns[key]
        return turn

    async def user_reply(self, answer: str) -> str | None:
        if answer in self._history.replies:
            self._unsent.append(answer)
        else:
            await self._catch_up()
            self._history.replies[answer] = await self._user_reply(answer), _History()
        said, self._history = self._history.replies[answer]
        return said

    async def grade(self, answer: str) -> Grade:
        if answer not in self._history.grades:
            await self._catch_up()
            self._history.grades[answer] = await self._environment.grade(answer)
        return self._history.grades[answer]

    async def close(self) -> None:
        await self._environment.close()

    async def _catch_up(self) -> None:
        if not self._is_reset:
            await self._environment.reset(self._task)
            self._is_reset = True
        while self._unsent:
            step = self._unsent.pop(0)
            await (self._user_reply(step) if isinstance(step, str) else self._environment.step(step))
