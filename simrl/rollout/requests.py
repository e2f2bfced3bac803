"""What a remote environment can ask of a worker in the simulator pool. Each request knows the type of its reply."""

from dataclasses import dataclass
from enum import Enum
from typing import Protocol, TypeVar

from simrl.core.calls import Call
from simrl.core.episode import Grade, Turn
from simrl.envs.protocol import Environment, WithUser
from simrl.scenario.tasks import Task

Reply_co = TypeVar("Reply_co", covariant=True)


class Request(Protocol[Reply_co]):
    async def apply(self, environment: Environment) -> Reply_co: ...


@dataclass(frozen=True)
class ResetRequest:
    scenario: str
    task: Task

    async def apply(self, environment: Environment) -> None:
        await environment.reset(self.task)


@dataclass(frozen=True)
class StepRequest:
    call: Call

    async def apply(self, environment: Environment) -> Turn:
        return await environment.step(self.call)


@dataclass(frozen=True)
class UserRequest:
    answer: str

    async def apply(self, environment: Environment) -> str | None:
        assert isinstance(environment, WithUser), "a worker builds only simrl's own"
        return await environment.user_reply(self.answer)


@dataclass(frozen=True)
class GradeRequest:
    answer: str

    async def apply(self, environment: Environment) -> Grade:
        return await environment.grade(self.answer)


@dataclass(frozen=True)
class AbandonRequest:
    """Ends an episode without a grade. The worker keeps the environment for the next one."""

    async def apply(self, environment: Environment) -> None:
        return


class Refusal(Enum):
    FULL = "full"
    """Ask again alone. To wait in a batch would hold up the very episodes that are to make room."""


Addressed = tuple[str, Request[object]]
"""The name of a remote environment, and what it asks."""
