"""Loading a scenario: all of its mistakes at once, or a valid `Scenario`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from simrl.core.documents import LocatedDict, LocatedList
from simrl.core.errors import InputError, Problem
from simrl.core.validation import Mistake, mistakes
from simrl.scenario.assembly import Assembly, find
from simrl.scenario.consistency import inconsistencies
from simrl.scenario.schema import Scenario, TaskSpec, ToolSpec


def load_scenario(scenario: str | Path, perturbations: Sequence[str | Path] = ()) -> Scenario:
    """Read a scenario, by path or by name, and add packs of perturbations to it. Raises `InputError`."""
    assembly = Assembly()
    document = assembly.scenario(find(scenario), perturbations)
    problems = list(assembly.problems)
    try:
        loaded = Scenario.model_validate(document)
        problems += inconsistencies(loaded)
    except ValidationError as error:
        found = list(mistakes(error, document))
        problems += [mistake.problem for mistake in found] + _inconsistencies_of_the_rest(document, found)
    if problems:
        raise InputError(*sorted(problems, key=lambda p: (p.place.file, p.place.line) if p.place else ("", 0)))
    return loaded


def _inconsistencies_of_the_rest(document: LocatedDict, found: list[Mistake]) -> list[Problem]:
    """Cut out what is malformed and look further, so that one run of `simrl check` shows everything."""
    broken_tools: set[str] = set()
    damaged: set[Any] = set()
    while any(mistake.path for mistake in found):
        cuts = {mistake.path if mistake.is_unknown_key else _entry(mistake.path) for mistake in found}
        damaged |= {cut[0] for cut in cuts if cut}
        # Deepest and last first, so that the other paths still lead where they did.
        for *parents, last in sorted(
            filter(None, cuts), key=lambda cut: [(str(type(p)), p) for p in cut], reverse=True
        ):
            holder: Any = document
            for part in parents:
                holder = holder[part]
            removed = holder.pop(last)
            if isinstance(holder, LocatedList):
                holder.places.pop(int(last))
            if parents == ["tools"] and isinstance(removed, dict):
                broken_tools.add(str(removed.get("name")))
        try:
            rest = _Remains.model_validate(document)
        except ValidationError as error:
            found = list(mistakes(error, document))
        else:
            # With part of the state missing, every query would seem wrong.
            return list(inconsistencies(rest, broken_tools, run_sql=not damaged & {"state", "vars"}))
    return []


def _entry(path: tuple[str | int, ...]) -> tuple[str | int, ...]:
    """The tool, task or perturbation that holds a mistake, or else its top-level key."""
    return path[:2] if len(path) > 1 and isinstance(path[1], int) else path[:1]


class _Remains(Scenario):
    name: str = ""
    tools: tuple[ToolSpec, ...] = ()
    tasks: tuple[TaskSpec, ...] = ()
