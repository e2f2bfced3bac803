"""The `real` part of a scenario: the system that the simulators stand in for."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    IPvAnyNetwork,
    PrivateAttr,
    Tag,
    model_validator,
)

from simrl.core.calls import to_json
from simrl.core.errors import InputError
from simrl.core.validation import Model, Name
from simrl.scenario.sources import Sources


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


def _check_url(key: str, url: str | Secret | None) -> None:
    if isinstance(url, str) and not re.match(r"https?://[^/\s]", url, re.IGNORECASE):
        raise ValueError(f"{key} must start with http:// or https://, not {url!r}")


class ResultKeys(Model):
    """What a search server's JSON calls the parts of a result."""

    url: Name = "url"
    title: Name = "title"
    snippet: Name = "snippet"
    date: Name = "date"


def _names_parts(pattern: str) -> str:
    groups = re.compile(_compiles(pattern)).groupindex.keys()
    if "url" not in groups or groups - ResultKeys.model_fields.keys():
        raise ValueError("the pattern needs a group (?P<url>...), and may also have title, snippet and date")
    return pattern


def _results_form(value: Any) -> str:
    return "keys" if isinstance(value, dict | ResultKeys) else "a pattern"


class Search(Model):
    """Real search behind `web_search`, `web_extractor` and `dict_memory`."""

    searxng: Setting | None = None
    """The base URL of a SearXNG instance."""
    web_search: OwnCall | None = None
    """The MCP server's call for one `{query}`."""
    results: Annotated[
        Annotated[ResultKeys, Tag("keys")] | Annotated[str, AfterValidator(_names_parts), Tag("a pattern")],
        Discriminator(_results_form),
    ] = Field(default_factory=ResultKeys)
    """How to read that call's reply: its JSON keys, or a regular expression that matches one result."""
    web_extractor: OwnCall | None = None
    """The MCP server's call for one `{url}`. Without it, simrl reads pages itself."""
    allow_private: tuple[IPvAnyNetwork, ...] = ()
    """Addresses or networks that pages may be read from, though they are not public."""
    max_page_bytes: Annotated[int, Field(ge=1, le=64 * 2**20)] = 5_000_000

    @model_validator(mode="after")
    def _names_one_engine(self) -> Self:
        if bool(self.searxng) == bool(self.web_search):
            raise ValueError("give either searxng, an instance's URL, or web_search, the call of an MCP server")
        _check_url("searxng", self.searxng)
        for key, call, placeholder in (
            ("web_search", self.web_search, "{query}"),
            ("web_extractor", self.web_extractor, "{url}"),
        ):
            if call and placeholder not in to_json(call.arguments):
                raise ValueError(f'{key}: one of its arguments must hold "{placeholder}", in quotes')
        if self.web_extractor and (unused := self.model_fields_set & {"allow_private", "max_page_bytes"}):
            raise ValueError(f"{min(unused)} binds only simrl's own extractor; remove it, or remove web_extractor")
        return self


class Real(Model):
    command: tuple[Word, ...] = ()
    files: tuple[Name, ...] = ()
    """Files, folders or patterns that `command` needs on another machine, besides its scripts and their imports."""
    url: Setting | None = None
    search: Search | None = None
    stand_in: bool = False
    """While no server is named, the twin answers in its place, and every result says so."""
    env: dict[str, Setting] = Field(default_factory=dict)
    headers: dict[str, Setting] = Field(default_factory=dict)
    timeout_s: Annotated[float, Field(gt=0)] = 30
    """For the server to start, and for each call."""
    concurrency: Annotated[int, Field(ge=1, le=1024)] = 8
    """How many copies of `command` may run at once; with `search`, how many episodes."""
    reuse: bool = False
    """All of the server's state is in {workdir} and {database}, or is cleared by `reset`, so it need not restart."""
    reset: Annotated[tuple[OwnCall, ...], BeforeValidator(_one_or_several)] = ()
    snapshot: Annotated[tuple[SnapshotCall, ...], BeforeValidator(_one_or_several)] = ()
    error_pattern: Annotated[Name, AfterValidator(_compiles)] | None = None
    """Replies that start like this are errors, for a server that does not flag them."""
    train_without_reset: bool = False

    _sources: Sources | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _names_one_server(self) -> Self:
        searxng_alone = self.search and not (self.search.web_search or self.search.web_extractor)
        if searxng_alone and (self.command or self.url):
            raise ValueError("search uses no call of this server; name search.web_extractor, or remove the server")
        if bool(self.command) == bool(self.url) and not (self.is_stand_in or searxng_alone):
            raise ValueError("give either command, for a server to start, or url, for one that is running")
        _check_url("url", self.url)
        if self.search and (self.reset or self.snapshot):
            raise ValueError("search keeps no state on a server, so it takes no reset or snapshot")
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
    def is_stand_in(self) -> bool:
        """A server that an extending scenario names takes the place of an inherited stand-in."""
        return self.stand_in and not (self.command or self.url or self.search)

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
        settings = (self.url, self.search and self.search.searxng, *self.env.values(), *self.headers.values())
        return [value for value in settings if isinstance(value, Secret)]

    def uses(self, placeholder: str) -> bool:
        """Whether the server is told of its `workdir` or its `database`."""
        return any(f"{{{placeholder}}}" in w for w in (*self.command, *self.env.values()) if isinstance(w, str))
