"""The `real` part of a scenario: the system that the simulators stand in for."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, PrivateAttr, Tag, model_validator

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


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    return pattern


class Real(Model):
    command: tuple[Word, ...] = ()
    url: Setting | None = None
    stand_in: bool = False
    """While no server is named, the twin answers in its place, and every result says so."""
    env: dict[str, Setting] = Field(default_factory=dict)
    headers: dict[str, Setting] = Field(default_factory=dict)
    timeout_s: Annotated[float, Field(gt=0)] = 30
    """For the server to start, and for each call."""
    servers: Annotated[int, Field(ge=1, le=1024)] = 8
    """How many copies of `command` may run at once."""
    reuse: bool = False
    """All of the server's state is in {workdir} and {database}, or is cleared by `reset`, so it need not restart."""
    reset: Annotated[tuple[OwnCall, ...], BeforeValidator(_one_or_several)] = ()
    snapshot: Annotated[tuple[SnapshotCall, ...], BeforeValidator(_one_or_several)] = ()
    error_pattern: Annotated[Name, AfterValidator(_compiles)] | None = None
    """Replies that start like this are errors, for a server that does not flag them."""
    train_without_reset: bool = False

    _folder: Path | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _names_one_server(self) -> Self:
        if bool(self.command) == bool(self.url) and not self.is_stand_in:
            raise ValueError("give either command, for a server to start, or url, for one that is running")
        if isinstance(self.url, str) and not re.match(r"https?://[^/\s]", self.url, re.IGNORECASE):
            raise ValueError(f"url must start with http:// or https://, not {self.url!r}")
        if self.url and self.env:
            raise ValueError("env is for a command; a url takes headers")
        if self.command and self.headers:
            raise ValueError("headers are for a url; a command takes env")
        if self._folder is None:
            place = self.place("command")
            self._folder = (Path(place.file).parent if place else Path()).absolute()
        return self

    @property
    def is_stand_in(self) -> bool:
        """A server that an extending scenario names takes the place of an inherited stand-in."""
        return self.stand_in and not (self.command or self.url)

    @property
    def folder(self) -> Path:
        """Where `command` runs: beside the file that names it."""
        assert self._folder is not None
        return self._folder

    @property
    def secrets(self) -> list[Secret]:
        return [value for value in (self.url, *self.env.values(), *self.headers.values()) if isinstance(value, Secret)]

    def uses(self, placeholder: str) -> bool:
        """Whether the server is told of its `workdir` or its `database`."""
        return any(f"{{{placeholder}}}" in w for w in (*self.command, *self.env.values()) if isinstance(w, str))
