"""How episodes ended, besides success. A run's summary, `simrl eval` and `simrl compare` all count them this way."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from simrl.core.episode import Episode, Grade

OUTCOMES: Mapping[str, Callable[[Grade], bool | None]] = {
    "false_success": lambda grade: grade.false_success,
    "gave_up": lambda grade: grade.gave_up or (None if grade.false_success is None else False),
    "repeated_writes": lambda grade: None if grade.repeated_writes is None else grade.repeated_writes > 0,
}
"""Whether an episode ended so. None where nothing could tell, as with no `give_up` and no judge."""
OUTCOME_LABELS = {"false_success": "false success", "gave_up": "gave up", "repeated_writes": "did a write twice"}


def outcome_rates(episodes: Sequence[Episode]) -> dict[str, float]:
    """Each as a share of the episodes in which it could be told. One that none could is left out."""
    grades = [episode.grade for episode in episodes if episode.grade]
    told = {name: [seen for seen in map(outcome, grades) if seen is not None] for name, outcome in OUTCOMES.items()}
    return {name: fmean(seen) for name, seen in told.items() if seen}


def outcome_notes(perturbed: Mapping[str, Any], before: Mapping[str, Any] | None = None) -> Iterator[str]:
    """The rates of the `perturbed` condition in words, if any could be told."""
    rates = [
        f"{label} {perturbed[name]:.1%}" + (f" (before: {before[name]:.1%})" if before and name in before else "")
        for name, label in OUTCOME_LABELS.items()
        if name in perturbed
    ]
    if rates:
        yield f"Of the episodes under faults: {', '.join(rates)}."


def when_fired(episodes: Sequence[Episode]) -> dict[str, dict[str, float]]:
    """For each perturbation: the share and the number of graded `episodes` in which it `fired`, and their `success`."""
    graded = [(episode, episode.grade) for episode in episodes if episode.grade]
    successes: dict[str, list[bool]] = {}
    for episode, grade in graded:
        for name in episode.perturbations:
            successes.setdefault(name, []).append(grade.success)
    return {
        name: {"fired": len(own) / len(graded), "episodes": len(own), "success": fmean(own)}
        for name, own in sorted(successes.items())
    }
