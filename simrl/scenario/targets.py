"""What fits a pack to any scenario: `tools: reads`, `tools: writes`, and batches found by their type."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from simrl.core.documents import LocatedDict, LocatedList, located
from simrl.core.errors import Problem

GROUPS = ("reads", "writes")

_NOT_CODE = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_WRITING = re.compile(r"(?<![:\w])(INSERT|UPDATE|DELETE|REPLACE\s+INTO|CREATE|DROP|ALTER)\b", re.IGNORECASE)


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
    effect, names = entry.get("effect"), entry.get("tools")
    if not isinstance(effect, dict) or effect.get("kind") != "partial_failure" or "argument" in effect:
        yield entry
        return
    batches: dict[str, list[str]] = {}
    for tool in tools:
        if (not isinstance(names, list) or tool["name"] in names) and (argument := _batch_argument(tool)):
            batches.setdefault(argument, []).append(tool["name"])
    is_explicit = group is not None and group not in GROUPS
    if is_explicit and (not isinstance(names, list) or sum(map(len, batches.values())) != len(names)):
        yield entry  # The user named a tool that takes no list, and will be asked for the argument.
        return
    for argument, takers in batches.items():
        copy = located(entry | {"tools": takers, "effect": effect | {"argument": argument}}, entry.place)
        copy.places |= entry.places
        if len(batches) > 1 and "name" in entry:
            copy["name"] = f"{entry['name']}_{argument}"
        yield copy


def _lack(entry: LocatedDict) -> str:
    if entry.get("tools") in GROUPS:
        return f"no tool {'only reads' if entry['tools'] == 'reads' else 'writes'}; name its `tools`"
    return "none of its tools requires a list; name its `tools` and its effect's `argument`"


def _read_only(tool: dict[str, Any]) -> bool | None:
    """Of a tool that is not validated yet. One of which nothing is known is in both groups."""
    declared, sql = tool.get("read_only"), tool.get("sql") or []
    statements = [str(statement) for statement in (sql if isinstance(sql, list) else [sql])]
    return only_reads(declared if isinstance(declared, bool) else None, statements)


def _batch_argument(tool: dict[str, Any]) -> str | None:
    """The first list that the tool requires. An optional one is more often a filter than a batch."""
    match tool.get("parameters"):
        case {"properties": dict(properties), "required": list(required)}:
            lists = (
                name for name, kind in properties.items() if isinstance(kind, dict) and kind.get("type") == "array"
            )
            return next((name for name in lists if name in required), None)
    return None
