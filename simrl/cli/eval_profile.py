"""The options of `simrl eval` that make a robustness profile, and hold an agent to it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import typer

from simrl.core.episode import Episode
from simrl.core.errors import InputError
from simrl.runs.summary import RATE
from simrl.scenario.schema import Scenario

_MOST_RATES = 50


@dataclass(frozen=True)
class ProfileOptions:
    rates: Annotated[
        str | None,
        typer.Option(metavar="0,0.2,0.6", help="Also score with each fault's probability set to each of these."),
    ] = None
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the profile and its episodes as one HTML file.")
    ] = None
    fail_under: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="Exit with 1 if success is lower at any rate or, with no --rates, under the scenario's faults. "
            "A list gives each rate its own.",
        ),
    ] = None

    @cached_property
    def fault_rates(self) -> list[float]:
        rates = _shares("--rates", self.rates)
        if len(set(rates)) < len(rates):
            raise InputError(f"--rates: {self.rates} has a rate twice")
        return rates

    @cached_property
    def thresholds(self) -> dict[str, float]:
        """By condition, the least success that passes."""
        shares = _shares("--fail-under", self.fail_under)
        conditions = [f"{RATE}{rate:g}" for rate in self.fault_rates] or ["perturbed"]
        if len(shares) not in (0, 1, len(conditions)):
            raise InputError("--fail-under: give one share, or one for each of --rates")
        return dict(zip(conditions, shares * len(conditions), strict=False))

    def check(self, scenarios: Sequence[Scenario]) -> None:
        """Before anything is paid for."""
        from simrl.runs.report.page import check_writable

        _ = self.thresholds
        if self.fault_rates and all(each.probability is None for own in scenarios for each in own.perturbations):
            cause = "--rates: no perturbation has a `probability` to set"
            raise InputError(f"{cause}; give one a probability, or add a pack, as in --perturbations flaky_api")
        if self.report:
            check_writable(self.report, "--report")

    def misses(self, results: Mapping[str, Sequence[Episode]]) -> Iterator[dict[str, Any]]:
        """The conditions under their threshold, and those that were not reached.

        An episode that could not be scored counts as failed, since a fault may be what broke the agent's endpoint.
        """
        for name, least in self.thresholds.items():
            grades = [episode.grade for episode in results.get(name, ())]
            success = sum(bool(grade and grade.success) for grade in grades) / len(grades) if grades else None
            if success is None or success < least:
                yield {"condition": name, "success": success, "lost": grades.count(None), "fail_under": least}


def _shares(flag: str, text: str | None) -> list[float]:
    if text is None:
        return []
    try:
        shares = [float(f"{float(part):zg}") for part in text.split(",")]  # As a condition's name spells it.
    except ValueError:
        shares = []
    if not (0 < len(shares) <= _MOST_RATES and all(0 <= share <= 1 for share in shares)):
        raise InputError(f"{flag}: expected up to {_MOST_RATES} numbers from 0 to 1, with commas between, not {text!r}")
    return shares
