"""Evaluation, for a run and for `simrl eval`: which tasks are played under which conditions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from simrl.core.episode import ONLY, Episode
from simrl.envs.factory import Kind
from simrl.runs.summary import RATE
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task


class Setting(NamedTuple):
    environment: Kind
    condition: str


Play = Callable[[Setting, Sequence[Task]], Sequence[Episode]]


def conditions(scenario: Scenario, tasks: Sequence[Task], per_perturbation: int) -> dict[str, list[Task]]:
    """The tasks clean, perturbed and under the held-out perturbations; and the first few under each one alone."""
    named = {"clean": (), "perturbed": scenario.perturbations_for("perturbed")}
    if heldout := scenario.perturbations_for("heldout"):
        named["heldout"] = heldout
    result = {name: [task.under(perturbations) for task in tasks] for name, perturbations in named.items()}
    for perturbation in scenario.perturbations if per_perturbation else ():
        result[ONLY + perturbation.name] = [task.under([perturbation]) for task in tasks[:per_perturbation]]
    return result


def at_rates(scenario: Scenario, tasks: Sequence[Task], rates: Sequence[float]) -> dict[str, list[Task]]:
    """The tasks under all the perturbations, held out or not, with each `probability` set to each rate in turn."""
    result = {}
    for rate in rates:
        rated = [
            each if each.probability is None else each.model_copy(update={"probability": rate})
            for each in scenario.perturbations
            if rate or each.probability is None
        ]
        result[f"{RATE}{rate:g}"] = [task.under(rated) for task in tasks]
    return result


def evaluate(wanted: Mapping[Setting, Sequence[Task]], play: Play) -> Iterator[tuple[Setting, Sequence[Episode]]]:
    """Each setting's episodes as they end, so that a later failure loses none of them.

    With one perturbation or none, two conditions are the same, and are played and paid for once.
    """
    played: dict[object, Sequence[Episode]] = {}
    for setting, tasks in wanted.items():
        content = setting.environment, *map(_drawn, tasks)
        if content not in played:
            played[content] = play(setting, tasks)
        yield setting, played[content]


def _drawn(task: Task) -> tuple[object, ...]:
    return task.scenario, task.id, task.seed, *((each.name, each.chance) for each in task.perturbations)
