"""Perturbations that cannot run on the system that would answer, found before any episode."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from simrl.core.errors import Problem
from simrl.effects.protocol import Host
from simrl.scenario.conditions import reads_state
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.real import RealSearch
from simrl.scenario.real.command import RealCommand
from simrl.scenario.schema import Scenario


def obstacles(scenario: Scenario, perturbations: Iterable[Perturbation], *, real: bool) -> Iterator[Problem]:
    """On the real system, or else in simulation."""
    host = _host(scenario, real=real)
    for perturbation in perturbations:
        causes = [perturbation.effect and perturbation.effect.obstacle(perturbation, host)]
        if perturbation.when and not host.shows_state and reads_state(perturbation.when):
            causes.append(
                "reads the state in `when`, which cannot be read from the real system; name a call that reads it, "
                "as real.snapshot"
                if host.holds_state
                else "reads the state in `when`, and a world model with no twin holds none; write a twin"
            )
        for cause in filter(None, causes):
            yield Problem(f"perturbation {perturbation.name!r} {cause}", perturbation.place())


def obstacle_notes(scenario: Scenario) -> Iterator[Problem]:
    """For an author, who has not yet said which environment to use."""
    for real in (False, True) if scenario.real and not scenario.real.is_stand_in else (False,):
        for problem in obstacles(scenario, scenario.perturbations, real=real):
            yield replace(problem, cause=f"{'on the real system' if real else 'in simulation'}, {problem.cause}")


def _host(scenario: Scenario, *, real: bool) -> Host:
    system, has_twin = scenario.real, scenario.has_twin
    if not (real and system) or system.is_stand_in:
        return Host(holds_state=has_twin, shows_state=has_twin, runs_sql=has_twin, has_twin=has_twin)
    return Host(
        shows_state=bool(system.snapshot) or system.uses("database") or system.uses("workdir"),
        runs_sql=isinstance(system, RealCommand) and system.uses("database") and not system.snapshot,
        has_twin=has_twin,
        # A scenario with a natural-language perturbation has a world model, which writes any reply that is missing.
        dry_runs=any(perturbation.effect is None for perturbation in scenario.perturbations),
        formats_search=isinstance(system, RealSearch),
    )
