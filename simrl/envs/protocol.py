"""What the episode loop talks to, and the two parts that an environment is made of."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, runtime_checkable

from simrl.core.calls import Call, Observation
from simrl.core.episode import Grade, Turn
from simrl.core.errors import InputError
from simrl.core.state import State
from simrl.effects.protocol import Draft
from simrl.scenario.tasks import Task
from simrl.scenario.user import AfterTurn

Meter = Counter[str]
"""What the parts of an environment spend. The environment empties it into each turn."""


class Environment(Protocol):
    """Runs one episode at a time, and any number of them in turn.

    A wrong call is an observation. Any method may raise `EnvironmentFailure`, which ends the episode.
    """

    async def reset(self, task: Task) -> None: ...

    async def step(self, call: Call) -> Turn: ...

    async def grade(self, answer: str) -> Grade: ...

    async def close(self) -> None: ...


@runtime_checkable
class WithUser(Protocol):
    """An environment that also plays the user of a conversation, as all of simrl's do."""

    async def user_reply(self, answer: str) -> str | None:
        """What the user says to the agent's answer. After None, that answer is the one to grade."""


def user_of(environment: Environment, task: Task) -> Callable[[str], Awaitable[str | None]]:
    """The environment's `user_reply`, for one episode. Where it has none, a script is read out without it."""
    if task.user and isinstance(environment, WithUser):
        return environment.user_reply
    if task.user and (task.user.goal or any(isinstance(check, AfterTurn) for check in task.checks)):
        raise InputError(
            f"task {task.id!r} has {'a user model' if task.user.goal else 'checks after a turn'}, "
            f"so {type(environment).__name__} needs a method `user_reply(answer)` that calls its inner environment's"
        )
    lines = iter(task.user.texts if task.user else ())

    async def next_line(answer: str) -> str | None:
        return next(lines, None)

    return next_line


class Backend(Protocol):
    """What holds the true state and answers valid calls from it: a twin or a real system."""

    async def reset(self, task: Task) -> None: ...

    async def call(self, call: Call) -> Observation: ...

    async def rehearse(self, call: Call) -> Observation | None:
        """The reply that a call would get, leaving no trace. None where that cannot be known."""
        return None

    async def state(self) -> State:
        """The state as it is now. It remains the backend's to close."""

    async def write_back(self, state: State) -> None:
        """Keep what was changed in the state that `state` gave. Only one that gave a copy has anything to do."""
        return

    async def wait(self, seconds: float) -> None:
        """The policy waits. Time is virtual, except to a real system that is set to sleep."""
        return

    async def end_turn(self, answer: str) -> None:
        """The agent has answered, and the user goes on. The last turn ends with `verdict` instead."""
        return

    async def verdict(self, answer: str) -> Grade | None:
        """The system's own grade of the episode, where it has a grader."""
        return None

    async def close(self) -> None: ...


class Narrator(Protocol):
    """A world model's part in an episode. It sees every turn, and decides which ones to write."""

    every_turn: bool
    """It writes all replies, with any backend in shadow. Otherwise, those of natural-language perturbations."""

    async def reset(self, task: Task) -> None: ...

    async def narrate(self, draft: Draft) -> Observation: ...

    async def derive_state(self, turns: Sequence[Turn]) -> State:
        """The final state, where there is no backend to read it from. The caller closes it."""

    async def close(self) -> None: ...
