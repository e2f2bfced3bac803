"""Loading a scenario: all of its mistakes at once, or a valid `Scenario`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from simrl.core.documents import LocatedDict, LocatedList
from simrl.core.errors import InputError, Place, Problem
from simrl.core.validation import Mistake, mistakes
from simrl.scenario.assembly import Assembly, find
from simrl.scenario.consistency import inconsistencies
from simrl.scenario.merging import UNREAD
from simrl.scenario.parameters import Keys
from simrl.scenario.schema import Scenario, TaskSpec, ToolSpec

_FOUNDATIONS = {"tools": ("parameters",), "tasks": ("generator", "state", "vars")}
"""The keys without which the rest of an entry would seem wrong."""


def load_scenario(scenario: str | Path, perturbations: Sequence[str | Path] = ()) -> Scenario:
    """Read a scenario, by path or by name, and add packs of perturbations to it. Raises `InputError`."""
    return load_with_notes(scenario, perturbations)[0]


def load_with_notes(scenario: str | Path, perturbations: Sequence[str | Path] = ()) -> tuple[Scenario, list[Problem]]:
    """The scenario, and where it is valid but may not be read as its author meant."""
    assembly = Assembly()
    document = assembly.scenario(find(scenario), perturbations)
    problems = list(assembly.problems)
    states = _states(document)
    try:
        loaded = Scenario.model_validate(document)
        problems += inconsistencies(loaded)
    except ValidationError as error:
        problems += _every_problem(document, list(mistakes(error, document)))
    if problems:
        problems = [_pinpointed(problem, states) for problem in problems]
        raise InputError(*sorted(problems, key=lambda p: (p.place.file, p.place.line) if p.place else ("", 0)))
    return loaded, list(assembly.notes)


def _states(document: LocatedDict) -> dict[Place | None, LocatedDict]:
    tasks = document.get("tasks")
    holders = [
        holder for holder in (document, *(tasks if isinstance(tasks, list) else ())) if isinstance(holder, LocatedDict)
    ]
    return {h.places["state"]: h["state"] for h in holders if isinstance(h.get("state"), LocatedDict)}


def _pinpointed(problem: Problem, states: dict[Place | None, LocatedDict]) -> Problem:
    """A state is built from plain data, so what SQLite refuses is first placed at `state:`. Find its own line."""
    if problem.place not in states or not problem.cause.startswith("state: "):
        return problem
    # A task's state is built together with the scenario's, which comes first in `states`.
    candidates = (states[problem.place], next(iter(states.values())))
    named = re.match(r"state: table '(.*?)'(?:, row (\d+))?", problem.cause)
    table, row = named.groups() if named else (None, None)
    for state in candidates:
        if table is None and "schema" in state and "world" not in state:
            return replace(problem, place=state.places["schema"])
        if table and isinstance(tables := state.get("tables"), LocatedDict) and table in tables:
            rows = tables[table]
            is_listed = row and isinstance(rows, LocatedList)
            return replace(problem, place=rows.places[int(row or 1) - 1] if is_listed else tables.places[table])
    return problem


def _every_problem(document: LocatedDict, found: list[Mistake]) -> list[Problem]:
    """Mend or cut out what is malformed and look further, so that one run of `simrl check` shows everything."""
    problems: list[Problem] = []
    damaged: set[str | int] = set()
    named = {section: _names(document.get(section)) for section in ("tools", "perturbations")}
    tasks = document["tasks"] if isinstance(document.get("tasks"), list) else []
    checked = {str(task.get("id")) for task in tasks if isinstance(task, dict) and task.get("checks")}
    is_cut = False
    while found:
        # Once a value is cut, a new mistake may be of our own making.
        if not is_cut:
            problems += [mistake.problem for mistake in found if _at(document, mistake.path) is not UNREAD]
        if unknown := [mistake for mistake in found if mistake.is_unknown_key]:
            cuts = {cut for mistake in unknown if (cut := _mend(document, mistake))}
        else:
            cuts = {_cut_for(mistake.path) for mistake in found if mistake.path}
        if not unknown and not cuts and is_cut:
            return problems
        is_cut |= not unknown or any(len(cut) == 2 for cut in cuts)
        damaged |= {cut[0] for cut in cuts}
        _cut(document, cuts)
        try:
            rest, found = _Remains.model_validate(document), []
        except ValidationError as error:
            found = list(mistakes(error, document))
    # With part of the state missing, every query would seem wrong.
    run_sql = not damaged & {"state", "vars"}
    unknown_checks = [task.id for task in rest.tasks if task.id in checked or "real" in damaged]
    later = inconsistencies(
        rest, named["tools"], named["perturbations"], run_sql=run_sql, unknown_checks=unknown_checks
    )
    return [*problems, *later]


def _mend(document: LocatedDict, mistake: Mistake) -> Keys | None:
    """Respell an unknown key or drop it. Gives what must be cut out with it, since it may have been needed."""
    *parents, key = mistake.path
    holder = _at(document, tuple(parents))
    value = holder.pop(key)
    if mistake.meant and mistake.meant not in holder:
        holder[mistake.meant] = value
        if isinstance(holder, LocatedDict):
            holder.places[mistake.meant] = holder.places[str(key)]
        return None
    is_lost_section = isinstance(value, dict) and parents[:1] in (["state"], ["tools"]) and len(parents) <= 2
    return tuple(parents) if is_lost_section else None


def _cut_for(path: Keys) -> Keys:
    if path[0] in ("state", "vars"):
        return path[:1]
    return path[:2] if len(path) > 2 and path[2] in _FOUNDATIONS.get(str(path[0]), ()) else path


def _cut(document: LocatedDict, cuts: set[Keys]) -> None:
    # Deepest and last first, so that the other paths still lead where they did.
    for *parents, last in sorted(cuts, key=lambda cut: [(str(type(key)), key) for key in cut], reverse=True):
        holder = _at(document, tuple(parents))
        holder.pop(last)
        if isinstance(holder, LocatedList):
            holder.places.pop(int(last))


def _at(document: LocatedDict, path: Keys) -> Any:
    return reduce(getitem, path, document)  # type: ignore[arg-type]


def _names(entries: Any) -> set[str]:
    items = entries if isinstance(entries, list) else []
    return {str(item["name"]) for item in items if isinstance(item, dict) and "name" in item}


class _Remains(Scenario):
    name: str = ""
    tools: tuple[ToolSpec, ...] = ()
    tasks: tuple[TaskSpec, ...] = ()
