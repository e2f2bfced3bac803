"""The twin in place of a real system, so that every arm runs offline."""

from collections.abc import Iterator, Sequence

from simrl.core.errors import InputError, Problem
from simrl.envs.backends.system import RealSystem
from simrl.envs.protocol import Backend, Meter
from simrl.envs.twin import Twin
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.real import StandIn

STAND_IN = "a stand-in"
"""How the description of one begins. Stored runs are told apart by it."""


class StandInSystem(RealSystem[StandIn]):
    def backend(self, meter: Meter) -> Backend:
        return Twin(self.scenario)

    def describe(self) -> str:
        return f"{STAND_IN} for the real system: the scenario's own twin"

    @property
    def capacity(self) -> None:
        return None

    def check(self, perturbations: Sequence[Perturbation] = ()) -> None:
        if not self.scenario.has_twin:
            cause = "there is no twin to stand in; write one, or name a server"
            raise InputError.at(self.real.place("stand_in"), cause)

    def blind_checks(self) -> Iterator[Problem]:
        return iter(())
