"""What each fault did to a policy, in only the episodes where it fired."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from simrl.core.episode import ONLY, Episode
from simrl.runs.intervals import Estimate, estimate

Seeds = Sequence[Sequence[Episode]]
"""For each seed of training, an episode on each of the same tasks."""


@dataclass(frozen=True)
class Impact:
    condition: str
    """Where it was measured: with the fault on alone or, if that was not tried, where it fired most often."""
    held_out: bool
    episodes: int
    """The graded ones of that condition."""
    fired: int
    succeeded: int
    success: Estimate | None
    """Where it fired."""
    clean_success: float | None
    """On the same tasks, with no faults."""

    @property
    def hurts(self) -> bool:
        return bool(self.success and self.clean_success and self.success.mean < self.clean_success - 1e-9)


def impacts(conditions: Mapping[str, Seeds]) -> dict[str, Impact]:
    """By fault, worst first: the lowest success where it fired, and among equals the one that fired most."""
    fired = {
        condition: Counter(name for row in seeds for episode in row if episode.grade for name in episode.perturbations)
        for condition, seeds in conditions.items()
    }
    by_count = sorted((count, name, condition) for condition, own in fired.items() for name, count in own.items())
    measured_in = {name: condition for _, name, condition in by_count}
    measured_in |= {condition.removeprefix(ONLY): condition for condition in conditions if condition.startswith(ONLY)}
    held_out = fired.get("heldout", Counter()).keys() - fired.get("perturbed", Counter()).keys()

    clean: dict[tuple[str, str, int], list[bool]] = {}
    for episode in (episode for row in conditions.get("clean", ()) for episode in row):
        if episode.grade:
            clean.setdefault(_draw(episode), []).append(episode.grade.success)

    found = {
        name: _impact(name, condition, conditions[condition], clean, name in held_out)
        for name, condition in sorted(measured_in.items())
    }
    return dict(sorted(found.items(), key=lambda item: _severity(item[1])))


def worst(found: Mapping[str, Impact]) -> str | None:
    """None if no fault lowered success, as when the policy fails without faults too."""
    return next((name for name, impact in found.items() if impact.hurts), None)


def _impact(
    name: str, condition: str, seeds: Seeds, clean: Mapping[tuple[str, str, int], list[bool]], held_out: bool
) -> Impact:
    columns = [column for column in zip(*seeds, strict=True) if any(name in e.perturbations for e in column)]
    outcomes = [[e.grade.success if e.grade and name in e.perturbations else None for e in own] for own in columns]
    grid = np.array(outcomes, dtype=np.float64).reshape(len(columns), len(seeds)).T  # None becomes NaN.
    hit = [episode for column in columns for episode in column if episode.grade and name in episode.perturbations]
    unhit = [fmean(clean[_draw(episode)]) for episode in hit if _draw(episode) in clean]
    return Impact(
        condition,
        held_out,
        episodes=sum(episode.grade is not None for row in seeds for episode in row),
        fired=len(hit),
        succeeded=int(np.nansum(grid)),
        success=estimate(grid, [(first.scenario, first.fingerprint or _draw(first)) for first, *_ in columns]),
        clean_success=fmean(unhit) if unhit else None,
    )


def _severity(impact: Impact) -> tuple[float, int]:
    return impact.success.mean if impact.success else 2, -impact.fired


def _draw(episode: Episode) -> tuple[str, str, int]:
    return episode.scenario, episode.task, episode.seed
