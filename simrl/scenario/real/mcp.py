"""The settings of an MCP server."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import (
    Field,
    PrivateAttr,
    model_validator,
)

from simrl.core.errors import InputError
from simrl.core.validation import Name
from simrl.scenario.real.base import Real, Secret, Setting, Word, check_url
from simrl.scenario.sources import Sources


class RealMcp(Real):
    """An MCP server: a command to start, or a url."""

    named_by: ClassVar[tuple[str, ...]] = ("command", "url")

    command: tuple[Word, ...] = ()
    files: tuple[Name, ...] = ()
    """Files, folders or patterns that `command` needs on another machine, besides its scripts and their imports."""
    env: dict[str, Setting] = Field(default_factory=dict)
    url: Setting | None = None
    headers: dict[str, Setting] = Field(default_factory=dict)

    _sources: Sources | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _names_one_server(self) -> Self:
        if self.needs_server and bool(self.command) == bool(self.url):
            raise ValueError(
                "give either command, for a server to start, or url, for one that is running; "
                "or python, for a backend of your own"
            )
        check_url("url", self.url)
        if self.env and not self.command:
            raise ValueError("env is for a command; a url takes headers")
        if self.command and self.headers:
            raise ValueError("headers are for a url; a command takes env")
        if self.files and not self.command:
            raise ValueError("files are for a command")
        if self._sources is None:
            try:
                self._sources = Sources.read(self.command, self.place("command"), self.files, self.place("files"))
            except InputError as error:
                raise ValueError(error) from None  # Pydantic goes on past a ValueError, and no other.
        return self

    @property
    def needs_server(self) -> bool:
        return True

    @property
    def sources(self) -> Sources:
        assert self._sources is not None
        return self._sources

    @property
    def folder(self) -> Path:
        """That of the file that names `command`."""
        return self.sources.folder

    @property
    def secrets(self) -> list[Secret]:
        settings = (self.url, *self.env.values(), *self.headers.values())
        return [value for value in settings if isinstance(value, Secret)]

    def uses(self, placeholder: str) -> bool:
        return any(f"{{{placeholder}}}" in w for w in (*self.command, *self.env.values()) if isinstance(w, str))
