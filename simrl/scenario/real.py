"""The `real` part of a scenario: the system that the simulators stand in for. Each kind has a class of settings."""

import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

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
from simrl.scenario.code import Code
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
    """The settings that every kind of real system takes."""

    named_by: ClassVar[tuple[str, ...]]
    """The keys that tell this kind from the others."""

    stand_in: bool = False
    """While no system is named, the twin answers in its place, and every result says so."""
    timeout_s: Annotated[float, Field(gt=0)] = 30
    """For the system to start, and for each call."""
    concurrency: Annotated[int, Field(ge=1, le=1024)] = 8
    """How many episodes may run at once, each on its own copy of the system."""
    reuse: bool = False
    """The system keeps nothing that is not restored for each episode, so it need not be started again."""
    reset: Annotated[tuple[OwnCall, ...], BeforeValidator(_one_or_several)] = ()
    snapshot: Annotated[tuple[SnapshotCall, ...], BeforeValidator(_one_or_several)] = ()
    error_pattern: Annotated[Name, AfterValidator(_compiles)] | None = None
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
        _check_url("url", self.url)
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


class RealSearch(RealMcp):
    """A search engine: SearXNG, an MCP server's calls, or both."""

    named_by = ("search",)

    search: Search

    @model_validator(mode="after")
    def _only_searches(self) -> Self:
        if not self.needs_server and (self.command or self.url):
            raise ValueError("search uses no call of this server; name search.web_extractor, or remove the server")
        if self.reset or self.snapshot:
            raise ValueError("search keeps no state on a server, so it takes no reset or snapshot")
        return self

    @property
    def needs_server(self) -> bool:
        return bool(self.search.web_search or self.search.web_extractor)

    @property
    def secrets(self) -> list[Secret]:
        return super().secrets + ([self.search.searxng] if isinstance(self.search.searxng, Secret) else [])


class RealPython(Real):
    """A class of the user's own, which answers the calls and may grade the episode."""

    named_by = ("python",)

    python: Code

    @property
    def has_grader(self) -> bool:
        return self._defines("grade")

    def uses(self, placeholder: str) -> bool:
        return self._defines("state")

    def _defines(self, method: str) -> bool:
        return callable(getattr(self.python.load(), method, None))


_KINDS: tuple[type[Real], ...] = (RealPython, RealSearch, RealMcp, StandIn)
"""Where a mapping names several, the first one counts."""


def kind_named_in(written: Mapping[str, Any]) -> type[Real] | None:
    """A misspelt key also counts, so that it is reported among the keys of the kind that was meant."""
    given = [key for key, value in written.items() if value not in (None, False, [], "")]
    for cutoff in (1, 0.8):
        for kind in _KINDS:
            if any(get_close_matches(key, given, cutoff=cutoff) for key in kind.named_by):
                return kind
    return None


def amends(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Whether an extending scenario's `real` adds to the inherited one, or else takes its place."""
    kinds = {kind_named_in(old), kind_named_in(new)} - {None}
    return len(kinds) < 2 or kinds <= {RealMcp, RealSearch, StandIn}


def drop_cleared_keys(written: dict[str, Any]) -> None:
    """`search: null` turns an inherited search into a plain server, which has no such key."""
    others = {key for kind in _KINDS for key in kind.model_fields}
    for key in others - (kind_named_in(written) or RealMcp).model_fields.keys():
        if key in written and not written[key]:
            del written[key]


def _kind(value: Any) -> str:
    if isinstance(value, Real):
        return type(value).__name__
    return ((kind_named_in(value) if isinstance(value, dict) else None) or RealMcp).__name__


AnyReal = Annotated[
    Annotated[RealMcp, Tag("RealMcp")]
    | Annotated[RealSearch, Tag("RealSearch")]
    | Annotated[RealPython, Tag("RealPython")]
    | Annotated[StandIn, Tag("StandIn")],
    Discriminator(_kind),
]
