"""The settings of an MCP server."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from simrl.scenario.real.base import Secret, Setting, check_url
from simrl.scenario.real.command import RealCommand


class RealMcp(RealCommand):
    """An MCP server: a command to start, or a url."""

    named_by: ClassVar[tuple[str, ...]] = ("command", "url")

    url: Setting | None = None
    headers: dict[str, Setting] = Field(default_factory=dict)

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
        return self

    @property
    def needs_server(self) -> bool:
        return True

    @property
    def secrets(self) -> list[Secret]:
        return super().secrets + [value for value in (self.url, *self.headers.values()) if isinstance(value, Secret)]
