"""The parts of a mixture: reading its scenarios from files and folders, which may hold thousands."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from simrl.core.documents import read_yaml
from simrl.core.errors import InputError, Place, Problem, suggest
from simrl.core.files import YAML_SUFFIXES
from simrl.scenario.assembly import Assembly, find
from simrl.scenario.consistency import inconsistencies
from simrl.scenario.loading import load_with_notes
from simrl.scenario.mixtures import task_offset
from simrl.scenario.schema import Scenario, TaskSpec
from simrl.scenario.splits import TaskSource
from simrl.scenario.tasks import Task, state_of
from simrl.scenario.without_real import without_optional_real

Weights = Sequence[float] | Mapping[str, float] | None
"""One for each entry of `scenario`, or by a scenario's name. The default is 1."""

MANY = 32
"""A mixture of more scenarios is large: what is slow for each is done for a sample, or when one is first drawn."""


@dataclass(frozen=True)
class Part:
    scenario: Scenario
    path: Path
    notes: Sequence[Problem]
    is_checked: bool
    """Its SQL and its Python are known to run. Otherwise `tasks` finds out."""
    weight: float = 1
    test_tasks: int = 0
    stored_tasks: Sequence[Task] = ()
    """The test tasks that a resumed run began with, if they are not those that it would draw."""
    offset: int = 0
    """Where in its endless sequences of tasks it begins."""

    def staggered(self) -> "Part":
        """For one of many."""
        return replace(self, offset=task_offset(self.scenario.name))

    @property
    def is_held_out(self) -> bool:
        """It is evaluated, and never trained on."""
        return self.scenario.is_held_out

    @cached_property
    def tasks(self) -> TaskSource:
        if not self.is_checked and (problems := list(inconsistencies(self.scenario))):
            raise InputError(*problems)
        return TaskSource(self.scenario, self.test_tasks, self.stored_tasks, self.offset)


def read_parts(
    references: Sequence[str], packs: Sequence[str], weights: Weights, *, wants_real: bool = True
) -> list[Part]:
    """Each reference is a scenario's path or name, or a folder of scenarios. The packs are added to each."""
    if not references:
        raise InputError("scenario is an empty list; name at least one")
    if isinstance(weights, Sequence) and len(weights) != len(references):
        raise InputError(f"weights has {len(weights)} entries, and scenario has {len(references)}")
    parts: dict[str, Part] = {}
    for position, reference in enumerate(references):
        with _uncollected():
            its = list(_parts_at(reference, packs))
        if not its:
            cause = "this folder holds no scenario: no YAML file in it has `tasks` or `extends`"
            raise InputError.at(Place(reference), cause)
        sharing = max(1, sum(not part.is_held_out for part in its))
        for part in its:
            if (name := part.scenario.name) in parts:
                cause = f"this scenario and {parts[name].path} are both named {name!r}"
                raise InputError.at(Place(str(part.path)), f"{cause}; list it once, or give each a `name` of its own")
            weight = weights[position] / sharing if isinstance(weights, Sequence) else (weights or {}).get(name, 1)
            scenario = part.scenario if wants_real else without_optional_real(part.scenario)
            parts[name] = replace(part, scenario=scenario, weight=weight)
    for name in weights if isinstance(weights, Mapping) else ():
        if name not in parts:
            raise InputError(f"weights: the run has no scenario named {name!r}{suggest(name, list(parts))[:400]}")
        if parts[name].is_held_out:
            raise InputError(f"weights: every task of {name!r} has `split: test`, so it is never trained on")
    return list(parts.values())


@contextmanager
def _uncollected() -> Iterator[None]:
    """The collector would walk all that is read so far, again and again: a third of the time, for thousands."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _parts_at(reference: str, packs: Sequence[str]) -> Iterator[Part]:
    folder = Path(reference).expanduser()
    try:
        file = find(reference)
    except InputError:
        if not folder.is_dir():
            raise
    else:
        yield _checked(file, packs)
        return
    paths = [path for path in sorted(folder.iterdir()) if path.suffix in YAML_SUFFIXES and path.name[0] != "."]
    for path in paths:
        try:
            yield (_unchecked if len(paths) > MANY else _checked)(path, packs)
        except InputError:
            if _is_meant_as_scenario(path):
                raise


def _checked(path: Path, packs: Sequence[str]) -> Part:
    scenario, notes = load_with_notes(path, packs)
    return Part(scenario, path, notes, is_checked=True)


def _unchecked(path: Path, packs: Sequence[str]) -> Part:
    """With its keys and values validated, but no task drawn and no SQL compiled, which take most of the time."""
    assembly = Assembly()
    document = assembly.scenario(path, packs)
    with suppress(ValidationError):
        if not assembly.problems:
            return Part(Scenario.model_validate(document), path, assembly.notes, is_checked=False)
    return _checked(path, packs)  # It reports each mistake at its line.


def _is_meant_as_scenario(path: Path) -> bool:
    """Packs, themes and lists of tools or tasks often lie beside the scenarios that use them."""
    document = read_yaml(path)
    return isinstance(document, dict) and ("extends" in document or {"tools", "tasks"} <= document.keys())


def has_a_solution(scenario: Scenario, task: TaskSpec) -> bool:
    """A generator or a fictional world may give it one."""
    return bool(task.solution is not None or task.generator or state_of(scenario, task).world)
