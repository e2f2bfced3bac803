"""The settings of a server that simrl starts."""

from pathlib import Path
from typing import Self

from pydantic import Field, PrivateAttr, model_validator

from simrl.core.errors import InputError
from simrl.core.validation import Name
from simrl.scenario.real.base import Real, Secret, Setting, Word
from simrl.scenario.sources import Sources


class RealCommand(Real):
    """A kind of system that a command may start."""

    command: tuple[Word, ...] = ()
    files: tuple[Name, ...] = ()
    """Files, folders or patterns that `command` needs on another machine, besides its scripts and their imports."""
    env: dict[str, Setting] = Field(default_factory=dict)

    _sources: Sources | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _reads_its_files(self) -> Self:
        if self._sources is None:
            words = [word for command in self.commands.values() for word in command]
            named_at = self.place(next(iter(self.commands), "command"))
            try:
                self._sources = Sources.read(words, named_at, self.files if words else (), self.place("files"))
            except InputError as error:
                raise ValueError(error) from None  # Pydantic goes on past a ValueError, and no other.
        return self

    @property
    def commands(self) -> dict[str, tuple[str, ...]]:
        """Those that are set, by their keys."""
        return {"command": self.command} if self.command else {}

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
        return [value for value in self.env.values() if isinstance(value, Secret)]

    def uses(self, placeholder: str) -> bool:
        return self.names(placeholder)

    def names(self, placeholder: str) -> bool:
        words = [*(word for command in self.commands.values() for word in command), *self.env.values()]
        return any(f"{{{placeholder}}}" in word for word in words if isinstance(word, str))
