"""Perturbations that cannot run on the system that would answer, found before any episode."""

from collections.abc import Iterable, Iterator

from simrl.core.errors import Problem
from simrl.effects.protocol import Host
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.real import RealSearch
from simrl.scenario.schema import Scenario


def obstacles(scenario: Scenario, perturbations: Iterable[Perturbation], *, real: bool) -> Iterator[Problem]:
    """On the real system, or else in simulation."""
    host = _host(scenario, real=real)
    for perturbation in perturbations:
        if cause := perturbation.effect and perturbation.effect.obstacle(host):
            yield Problem(f"perturbation {perturbation.name!r} {cause}", perturbation.place())


def _host(scenario: Scenario, *, real: bool) -> Host:
    if not (real and scenario.real) or scenario.real.is_stand_in:
        return Host()
    return Host(formats_search=isinstance(scenario.real, RealSearch))
