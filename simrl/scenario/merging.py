"""Laying one document over another: mappings merge, and tools, perturbations and tasks merge by name."""

from difflib import get_close_matches
from typing import Any

from simrl.core.documents import LocatedDict, LocatedList
from simrl.core.errors import Place, Problem, suggest
from simrl.scenario.real import amends

UNREAD: Any = object()
"""Stands for what could not be read. The cause is already noted, and nothing more should be said about it."""

NAMED_BY = {"tools": "name", "perturbations": "name", "tasks": "id"}

_DEFINED_BY = {
    "tools": ("description", "parameters"),
    "perturbations": ("instruction", "effect"),
    "tasks": ("prompt", "generator"),
}
_RIVALS: dict[tuple[str, ...], set[str]] = {
    ("perturbations",): {"probability", "on_calls"},
    ("perturbations", "lasts"): {"seconds", "calls", "until"},
    ("real",): {"command", "url"},
}
"""Keys of which only one may be set, so that a new one takes the place of the old."""

Keys = tuple[str, ...]


def merge(base: LocatedDict, over: LocatedDict, problems: list[Problem], keys: Keys = ()) -> LocatedDict:
    """`keys` lead from the top of the document to these mappings, without the names of list entries."""
    rivals = _RIVALS.get(keys, set())
    displaced = rivals if any(over.get(key) is not None for key in rivals) else ()
    merged = LocatedDict(over.place)
    for key, value in base.items():
        if key not in displaced:
            merged.put(key, value, base.places[key])
    for key, value in over.items():
        old = base.get(key)
        if value is None and not keys and (key in (*NAMED_BY, "state", "vars")) and key in base:
            continue  # A section whose entries are commented out.
        if old is UNREAD and isinstance(value, dict | list):
            value = UNREAD
        elif not keys and key in NAMED_BY and isinstance(value, LocatedList):
            old = old if isinstance(old, LocatedList) else LocatedList(value.place)
            value = merge_named(old, value, key, problems, final=True)
        elif isinstance(old, LocatedDict) and isinstance(value, LocatedDict) and _same_kind((*keys, key), old, value):
            value = merge(old, value, problems, (*keys, key))
        merged.put(key, value, over.places[key])
    return merged


def merge_named(
    base: LocatedList, over: LocatedList, section: str, problems: list[Problem], *, final: bool
) -> LocatedList:
    """Until `final`, a removal that finds nothing is kept for the file that is being extended."""

    def name_of(item: Any) -> Any:
        key = NAMED_BY[section]
        return str(item[key]) if isinstance(item, dict) and isinstance(item.get(key), str | int) else object()

    items = {name_of(item): (item, place) for item, place in base.located()}
    known = [name for name in items if isinstance(name, str)]
    seen: dict[Any, Place] = {}
    for item, place in over.located():
        name = name_of(item)
        if name in seen:
            problems.append(Problem(f"{name!r} is already defined on line {seen[name].line}", place))
        elif not isinstance(name, str):
            items[name] = (item, place)
        elif _removes(item, problems) and (final or name in items):
            if items.pop(name, None) is None:
                problems.append(Problem(f"there is no {name!r} to remove{suggest(name, known)}", place))
        elif name in items:
            items[name] = (merge(items[name][0], item, problems, (section,)), place)
        elif _is_misnamed(name, item, section, known):
            cause = (
                f"there is no {name!r} to change{suggest(name, known)} A new one has its own {_DEFINED_BY[section][0]}"
            )
            problems.append(Problem(cause, place))
        else:
            items[name] = (item, place)
        seen[name] = place
    merged = LocatedList(over.place)
    for item, place in items.values():
        merged.add(item, place)
    return merged


def _removes(item: LocatedDict, problems: list[Problem]) -> bool:
    if item.get("remove") is True:
        return True
    if (value := item.pop("remove", False)) is not False:
        problems.append(Problem(f"remove: expected true or false, not {value!r}", item.places["remove"]))
    return False


def _is_misnamed(name: str, item: LocatedDict, section: str, known: list[str]) -> bool:
    is_amendment = not any(key in item for key in (*_DEFINED_BY[section], "remove"))
    return is_amendment and bool(get_close_matches(name, known, cutoff=0.8))


def _same_kind(keys: Keys, old: LocatedDict, new: LocatedDict) -> bool:
    """An effect, a variable, a user or a real system of another kind replaces the old one: they share no keys."""
    if keys == ("real",):
        return amends(old, new)
    if keys == ("tasks", "user"):
        return all(key in old for key in ("says", "goal") if key in new)
    if keys == ("perturbations", "effect"):
        return bool(new.get("kind", old.get("kind")) == old.get("kind"))
    if keys[0] != "tools" and keys[-2:-1] in (("vars",), ("columns",)):
        return all(key in old for key in ("choices", "range", "sql") if key in new)
    return True
