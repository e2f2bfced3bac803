"""The settings of real search."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    IPvAnyNetwork,
    Tag,
    model_validator,
)

from simrl.core.calls import to_json
from simrl.core.validation import Model, Name
from simrl.scenario.real.base import OwnCall, Secret, Setting, check_url, compiles
from simrl.scenario.real.mcp import RealMcp


class ResultKeys(Model):
    """What a search server's JSON calls the parts of a result."""

    url: Name = "url"
    title: Name = "title"
    snippet: Name = "snippet"
    date: Name = "date"


def _names_parts(pattern: str) -> str:
    groups = re.compile(compiles(pattern)).groupindex.keys()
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
        check_url("searxng", self.searxng)
        for key, call, placeholder in (
            ("web_search", self.web_search, "{query}"),
            ("web_extractor", self.web_extractor, "{url}"),
        ):
            if call and placeholder not in to_json(call.arguments):
                raise ValueError(f'{key}: one of its arguments must hold "{placeholder}", in quotes')
        if self.web_extractor and (unused := self.model_fields_set & {"allow_private", "max_page_bytes"}):
            raise ValueError(f"{min(unused)} binds only simrl's own extractor; remove it, or remove web_extractor")
        return self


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
