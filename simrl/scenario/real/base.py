"""What every kind of real system is set up with."""

import os
import re
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
)

from simrl.core.calls import to_json
from simrl.core.errors import InputError
from simrl.core.validation import Model, Name


def _as_typed(value: Any) -> Any:
    """A port or a flag needs no quotes in a command line or an environment."""
    return to_json(value) if isinstance(value, int | float) else value


Word = Annotated[str, BeforeValidator(_as_typed)]


class Secret(Model):
    """A value that stays in simrl's own environment. Scenarios, runs and traces hold only its name."""

    from_env: Name
    prefix: str = ""

    def reveal(self) -> str:
        if not os.environ.get(self.from_env):
            raise InputError.at(self.place(), f"the environment variable {self.from_env} is not set; export it")
        return self.prefix + os.environ[self.from_env]


def _setting_form(value: Any) -> str:
    return "secret" if isinstance(value, dict | Secret) else "written"


Setting = Annotated[Annotated[Word, Tag("written")] | Annotated[Secret, Tag("secret")], Discriminator(_setting_form)]


class OwnCall(Model):
    """A call that simrl makes for itself. The policy never sees it, and need not be offered its tool."""

    name: Name
    arguments: dict[str, Any] = Field(default_factory=dict)


class SnapshotCall(OwnCall):
    table: Name | None = None
    """The table whose rows it answers with. Without one, it answers with an object of tables by name."""


def _one_or_several(calls: Any) -> Any:
    """A lone call needs no list around it, and one without arguments may be just its name."""
    listed = calls if isinstance(calls, list | tuple) else [] if calls is None else [calls]
    return [{"name": call} if isinstance(call, str) else call for call in listed]


def compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    return pattern


def check_url(key: str, url: str | Secret | None) -> None:
    if isinstance(url, str) and not re.match(r"https?://[^/\s]", url, re.IGNORECASE):
        raise ValueError(f"{key} must start with http:// or https://, not {url!r}")


class Real(Model):
    """The settings that every kind of real system takes."""

    named_by: ClassVar[tuple[str, ...]]
    """The keys that tell this kind from the others."""

    stand_in: bool = False
    """While no system is named, the twin answers in its place, and every result says so."""
    optional: bool = False
    """A run leaves the system out, and scores in simulation, unless it has a real arm or `eval.on_real=true`."""
    timeout_s: Annotated[float, Field(gt=0)] = 30
    """For the system to start, and for each call."""
    concurrency: Annotated[int, Field(ge=1, le=1024)] = 8
    """How many episodes may run at once, each on its own copy of the system."""
    reuse: bool = False
    """The system keeps nothing that is not restored for each episode, so it need not be started again."""
    reset: Annotated[tuple[OwnCall, ...], BeforeValidator(_one_or_several)] = ()
    snapshot: Annotated[tuple[SnapshotCall, ...], BeforeValidator(_one_or_several)] = ()
    error_pattern: Annotated[Name, AfterValidator(compiles)] | None = None
    """Replies that start like this are errors, for a system that does not flag them."""
    train_without_reset: bool = False
    max_wait_s: Annotated[float, Field(ge=0, le=3600)] = 0
    """Above 0, every arm is offered `wait`, and over this system each wait really sleeps, for at most so long."""

    @property
    def is_stand_in(self) -> bool:
        """A system that an extending scenario names takes the place of an inherited stand-in."""
        return isinstance(self, StandIn)

    @property
    def secrets(self) -> list[Secret]:
        return []

    @property
    def has_grader(self) -> bool:
        """The system gives its own verdict on an episode, so a task needs no checks."""
        return False

    def uses(self, placeholder: str) -> bool:
        """Whether the system holds the state's files (`workdir`) or tables (`database`) where simrl can read them."""
        return False


class StandIn(Real):
    """The scenario's twin, in place of a real system."""

    named_by = ("stand_in",)

    headers: dict[str, Setting] = Field(default_factory=dict)
    """Unused. An extended scenario's url may have left them."""
