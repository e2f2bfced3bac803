"""What fits a pack to any scenario: `tools: reads`, `tools: writes`, and settings that an effect infers."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from simrl.core.documents import LocatedDict, LocatedList, located
from simrl.core.errors import Problem
from simrl.effects import KINDS
from simrl.effects.base import Effect

GROUPS = ("reads", "writes")

_NOT_CODE = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_WRITING = re.compile(r"(?<![:\w])(INSERT|UPDATE|DELETE|REPLACE\s+INTO|CREATE|DROP|ALTER)\b", re.IGNORECASE)
_RENEWING = re.compile(
    r"(refresh|renew|rotate)\w*(token|session|credential|auth)|get_?(access_?)?token\b|authenticate|re_?auth|(\b|_)(log|sign)_?in\b",
    re.IGNORECASE,
)
_ENDERS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "reads": lambda tool: _read_only(tool),
    "renewals": lambda tool: _RENEWING.search(str(tool["name"]).replace("-", "_")),
}
"""What `lasts: {until: ...}` takes besides the names of tools."""


def aimed(perturbations: LocatedList, tools: Any, notes: list[Problem]) -> LocatedList:
    """With tools named outright. A perturbation that finds no tool of its kind is left out, and `notes` say so."""
    entries = tools if isinstance(tools, list) else []
    known = [tool for tool in entries if isinstance(tool, dict) and isinstance(tool.get("name"), str | int)]
    result = LocatedList(perturbations.place)
    for entry, place in perturbations.located():
        found = list(_aim(entry, known)) if isinstance(entry, LocatedDict) else [entry]
        if not found:
            notes.append(Problem(f"perturbation {entry.get('name')!r} is left out: {_lack(entry)}", place))
        for each in found:
            result.add(each, place)
    return result


def writes(sql: str) -> bool:
    return bool(_WRITING.search(_NOT_CODE.sub(" ", sql)))


def only_reads(read_only: bool | None, sql: Sequence[str]) -> bool | None:
    """As a tool declares, or else by its statements. None where it has neither."""
    return not any(map(writes, sql)) if read_only is None and sql else read_only


def _aim(entry: LocatedDict, tools: list[dict[str, Any]]) -> Iterator[LocatedDict]:
    if (group := entry.get("tools")) in GROUPS:
        members = [tool["name"] for tool in tools if _read_only(tool) in (None, group == "reads")]
        if not members:
            return
        entry["tools"] = members
    if group_of_enders := _until_group(entry):
        if not (enders := [tool["name"] for tool in tools if _ENDERS[group_of_enders](tool)]):
            return
        entry["lasts"] = located(entry["lasts"] | {"until": enders}, entry.places["lasts"])
    effect, names, kind = entry.get("effect"), entry.get("tools"), _kind(entry)
    if not isinstance(effect, dict) or kind.infer(effect, {}) == {}:
        yield entry
        return
    suited: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for tool in tools:
        if (not isinstance(names, list) or tool["name"] in names) and (settings := kind.infer(effect, tool)):
            suited.setdefault(tuple(settings.items()), []).append(tool["name"])
    is_explicit = group is not None and group not in GROUPS
    if is_explicit and (not isinstance(names, list) or sum(map(len, suited.values())) != len(names)):
        yield entry  # The user named a tool that does not suit, and will be asked for the setting.
        return
    for inferred, takers in suited.items():
        copy = located(entry | {"tools": takers, "effect": effect | dict(inferred)}, entry.place)
        copy.places |= entry.places
        if len(suited) > 1 and "name" in entry:
            copy["name"] = "_".join([str(entry["name"]), *dict(inferred).values()])
        yield copy


def _until_group(entry: LocatedDict) -> str | None:
    until = lasts.get("until") if isinstance(lasts := entry.get("lasts"), dict) else None
    return until if isinstance(until, str) and until in _ENDERS else None


def _kind(entry: LocatedDict) -> type[Effect]:
    effect = entry.get("effect")
    return KINDS.get(str(effect.get("kind")), Effect) if isinstance(effect, dict) else Effect


def _lack(entry: LocatedDict) -> str:
    if (group := _until_group(entry)) and entry.get("tools") not in GROUPS:
        return f"no tool is known to be one of the {group}; name the one that ends it, as `lasts: {{until: TOOL}}`"
    if entry.get("tools") in GROUPS:
        return f"no tool {'only reads' if entry['tools'] == 'reads' else 'writes'}; name its `tools`"
    return _kind(entry).unsuited


def _read_only(tool: dict[str, Any]) -> bool | None:
    """Of a tool that is not validated yet. One of which nothing is known is in both groups."""
    declared, sql = tool.get("read_only"), tool.get("sql") or []
    statements = [str(statement) for statement in (sql if isinstance(sql, list) else [sql])]
    return only_reads(declared if isinstance(declared, bool) else None, statements)
