"""What each fault did to a policy, in only the episodes where it fired."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from simrl.core.episode import ONLY, Episode
from simrl.runs.grids import SUCCESS, Grids
from simrl.runs.intervals import Estimate

_ENOUGH = 5
"""A fault that fired in fewer episodes is called the worst only if no other hurts."""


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


def impacts(conditions: Grids) -> dict[str, Impact]:
    """By fault, worst first: the lowest success where it fired, and among equals the one that fired most."""
    met = {condition: grid.by_fault() for condition, grid in conditions.items()}
    by_count = sorted((len(part.seeds[0]), name, where) for where, own in met.items() for name, part in own.items())
    measured_in = {name: condition for _, name, condition in by_count}
    measured_in |= {condition.removeprefix(ONLY): condition for condition in conditions if condition.startswith(ONLY)}
    held_out = met.get("heldout", {}).keys() - met.get("perturbed", {}).keys()
    graded = {condition: sum(bool(e.grade) for e in grid.episodes) for condition, grid in conditions.items()}

    clean: dict[tuple[str, str, int], list[bool]] = {}
    for episode in conditions["clean"].episodes if "clean" in conditions else ():
        if episode.grade:
            clean.setdefault(_draw(episode), []).append(episode.grade.success)

    def impact(name: str, condition: str) -> Impact:
        part = met[condition].get(name)
        hit = [(e, e.grade.success) for e in (part.episodes if part else ()) if e.grade and name in e.perturbations]
        unhit = [fmean(clean[_draw(episode)]) for episode, _ in hit if _draw(episode) in clean]
        return Impact(
            condition,
            name in held_out,
            episodes=graded[condition],
            fired=len(hit),
            succeeded=sum(success for _, success in hit),
            success=part.estimate(SUCCESS, where=lambda episode: name in episode.perturbations) if part else None,
            clean_success=fmean(unhit) if unhit else None,
        )

    found = {name: impact(name, condition) for name, condition in sorted(measured_in.items())}
    return dict(sorted(found.items(), key=lambda item: _severity(item[1])))


def worst(found: Mapping[str, Impact]) -> str | None:
    """None if no fault lowered success, as when the policy fails without faults too."""
    hurting = [name for name, impact in found.items() if impact.hurts]
    return min(hurting, key=lambda name: found[name].fired < _ENOUGH, default=None)


def _severity(impact: Impact) -> tuple[float, int]:
    return impact.success.mean if impact.success else 2, -impact.fired


def _draw(episode: Episode) -> tuple[str, str, int]:
    return episode.scenario, episode.task, episode.seed
