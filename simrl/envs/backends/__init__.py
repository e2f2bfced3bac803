"""Real systems. Each kind has its settings in `scenario.real`, and a `RealSystem` here."""

from collections.abc import Callable
from typing import Any

from simrl.core.errors import InputError
from simrl.envs.backends.http_system import HttpSystem
from simrl.envs.backends.mcp_system import McpSystem
from simrl.envs.backends.python_system import PythonSystem
from simrl.envs.backends.search_system import SearchSystem
from simrl.envs.backends.shell_system import ShellSystem
from simrl.envs.backends.stand_in import STAND_IN, StandInSystem
from simrl.envs.backends.system import RealSystem
from simrl.scenario.real import Real, RealHttp, RealMcp, RealPython, RealSearch, RealShell, StandIn
from simrl.scenario.schema import Scenario

__all__ = ["STAND_IN", "RealSystem", "check_real_training", "real_system"]

_SYSTEMS: dict[type[Real], Callable[[Scenario, Any], RealSystem[Real]]] = {
    RealMcp: McpSystem,
    RealSearch: SearchSystem,
    RealPython: PythonSystem,
    RealHttp: HttpSystem,
    RealShell: ShellSystem,
    StandIn: StandInSystem,
}


def real_system(scenario: Scenario) -> RealSystem[Real]:
    if scenario.real is None:
        cause = f"scenario {scenario.name!r} has no real server; add `real:` with a command, a url, search or python"
        raise InputError.at(scenario.place(), cause)
    return _SYSTEMS[type(scenario.real)](scenario, scenario.real)


def check_real_training(scenario: Scenario) -> None:
    """Raises `InputError` unless the scenario has a real system that can be reset and read back."""
    real_system(scenario).check_training()
