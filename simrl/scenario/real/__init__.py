"""The `real` part of a scenario: the system that the simulators stand in for. Each kind has a class of settings."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import Discriminator, Tag

from simrl.scenario.real.base import OwnCall, Real, Secret, SnapshotCall, StandIn
from simrl.scenario.real.http import RealHttp
from simrl.scenario.real.mcp import RealMcp
from simrl.scenario.real.python import RealPython
from simrl.scenario.real.search import RealSearch, ResultKeys, Search
from simrl.scenario.real.shell import RealShell

__all__ = [
    "AnyReal",
    "OwnCall",
    "Real",
    "RealHttp",
    "RealMcp",
    "RealPython",
    "RealSearch",
    "RealShell",
    "ResultKeys",
    "Search",
    "Secret",
    "SnapshotCall",
    "StandIn",
    "amends",
    "drop_cleared_keys",
]


_KINDS: tuple[type[Real], ...] = (RealPython, RealShell, RealHttp, RealSearch, RealMcp, StandIn)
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
    | Annotated[RealHttp, Tag("RealHttp")]
    | Annotated[RealShell, Tag("RealShell")]
    | Annotated[StandIn, Tag("StandIn")],
    Discriminator(_kind),
]
