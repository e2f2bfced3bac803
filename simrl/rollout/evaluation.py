"""The conditions under which a policy is scored."""

from collections import Counter
from collections.abc import Sequence

from simrl.core.episode import ONLY, Episode
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task


def conditions(scenario: Scenario, tasks: Sequence[Task], per_perturbation: int) -> dict[str, list[Task]]:
    """The tasks clean, perturbed and under the held-out perturbations; and the first few under each one alone."""
    named = {"clean": (), "perturbed": scenario.perturbations_for("perturbed")}
    if heldout := scenario.perturbations_for("heldout"):
        named["heldout"] = heldout
    result = {name: [task.under(perturbations) for task in tasks] for name, perturbations in named.items()}
    for perturbation in scenario.perturbations if per_perturbation else ():
        result[ONLY + perturbation.name] = [task.under([perturbation]) for task in tasks[:per_perturbation]]
    return result


def describe_failures(episodes: Sequence[Episode]) -> str:
    causes = Counter(episode.failure for episode in episodes if episode.failure)
    ((commonest, _),) = causes.most_common(1)
    return f"the environment failed in {causes.total()} of {len(episodes)} episodes, most often: {commonest}"
