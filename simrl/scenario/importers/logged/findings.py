"""What the logs showed: perturbations as they will be written, and what was left out."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from simrl.scenario.importers.logged.calls import Episode, Seen
from simrl.scenario.importers.logged.schedules import Schedule, Tally
from simrl.scenario.perturbation import Perturbation

_EXAMPLE_CHARS = 80


@dataclass(frozen=True)
class Rate:
    hits: int
    draws: int
    unit: str

    @property
    def value(self) -> float:
        return _short(self.hits / self.draws)

    @property
    def interval(self) -> tuple[float, float]:
        """Clopper and Pearson's, at 95%."""
        from scipy.special import betaincinv  # SciPy takes a while to load, and most commands never need it.

        misses = self.draws - self.hits
        low = betaincinv(self.hits, misses + 1, 0.025) if self.hits else 0
        return _short(low), _short(betaincinv(self.hits + 1, misses, 0.975) if misses else 1)

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.hits:,} of {self.draws:,} {self.unit}; 95%: {low:g} to {high:g}"


@dataclass(frozen=True)
class Finding:
    entry: dict[str, Any]
    """Of the scenario's `perturbations`."""
    hits: int
    """All the calls that it hit, also those while it lasted."""
    rate: Rate | None = None
    notes: Sequence[str] = ()

    @property
    def perturbation(self) -> Perturbation:
        return Perturbation.model_validate(self.entry)

    def __str__(self) -> str:
        perturbation = self.perturbation
        tools = ", ".join(perturbation.tools or ["every tool"])
        rate = f" ({self.rate})" if self.rate else ""
        return f"{perturbation.name} on {tools}, {perturbation.describe_schedule()}{rate}"


@dataclass
class Findings:
    episodes: Sequence[Episode]
    found: list[Finding] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    @property
    def calls(self) -> int:
        return sum(map(len, self.episodes))

    @property
    def has_dead_ends(self) -> bool:
        """Some fault never passes, and so may make a task impossible."""
        perturbations = (finding.perturbation for finding in self.found)
        return any(each.is_permanent and each.effect and each.effect.hides_reply for each in perturbations)

    def add(self, name: str, settings: dict[str, Any], hits: int, rate: Rate | None, notes: Sequence[str] = ()) -> None:
        same = sum(each.entry["name"].rstrip("0123456789").removesuffix("_") == name for each in self.found)
        entry = {"name": f"{name}_{same + 1}" if same else name} | settings
        self.found.append(Finding({key: value for key, value in entry.items() if value}, hits, rate, notes))

    def add_measured(
        self,
        name: str,
        effect: dict[str, Any],
        tools: Collection[str] | None,
        schedule: Schedule,
        counted: Tally,
        hits: int,
        notes: Sequence[str] = (),
    ) -> None:
        unit = "episodes" if schedule.per_episode else "calls that it could begin on"
        rate = None if schedule.on_calls else Rate(counted.hits.total(), counted.draws.total(), unit)
        settings = {
            "tools": tools and sorted(tools),
            "probability": rate and rate.value,
            "on_calls": list(schedule.on_calls),
            "per": schedule.per_episode and "episode",
            "max_in_a_row": schedule.max_in_a_row,
            "lasts": schedule.lasts and schedule.lasts.written(),
            "effect": effect,
        }
        self.add(name, settings, hits, rate, notes)

    def leave_out(self, calls: Sequence[Seen], what: str) -> None:
        if calls:
            example = " ".join(calls[0].text[: 4 * _EXAMPLE_CHARS].split())[:_EXAMPLE_CHARS]
            self.left_out.append(f"{len(calls):,} of {self.calls:,} calls, {what}. One is {calls[0].tool}: {example}")

    def remarks(self) -> Iterator[str]:
        for finding in self.found:
            yield f"Found: {finding}."
            yield from (f"  {note}" for note in finding.notes)
        yield from (f"Left out: {what}" for what in self.left_out)


def _short(share: float) -> float:
    return float(f"{share:.3g}")
