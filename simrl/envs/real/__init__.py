"""The real environment. The MCP SDK is slow to import, so it is loaded only once a server is needed."""

from typing import Any

from simrl.core.errors import InputError
from simrl.envs.protocol import Backend, Meter
from simrl.envs.real.launch import address
from simrl.envs.real.requirements import blind_checks, launch_problems
from simrl.envs.twin import Twin
from simrl.scenario.real import Real
from simrl.scenario.schema import Scenario

STAND_IN = "a stand-in"
"""How the description of one begins. Stored runs are told apart by it."""


def real_backend(scenario: Scenario, meter: Meter) -> Backend:
    if _real(scenario).is_stand_in:
        return Twin(scenario)
    from simrl.envs.real.mcp_backend import McpBackend

    return McpBackend(_real(scenario), meter)


def real_capacity(scenario: Scenario) -> int | None:
    """How many episodes may run at once. A URL is one server with one state."""
    real = _real(scenario)
    return 1 if real.url else real.servers if real.command else None


def describe_real(scenario: Scenario) -> str:
    real = _real(scenario)
    if real.is_stand_in:
        return f"{STAND_IN} for the real system: the scenario's own twin"
    if real.url:
        isolation = "one episode at a time" if real.reset else "never reset, so episodes share its state"
    else:
        isolation = "restored for each episode" if real.reuse else "started for each episode"
    return f"real: the MCP server `{address(real)}`, {isolation}"


def check_real(scenario: Scenario) -> None:
    """Raises `InputError` if the server could not be started, or its episodes could not be graded."""
    real = _real(scenario)
    if real.is_stand_in:
        if not scenario.has_twin:
            raise InputError.at(real.place("stand_in"), "there is no twin to stand in; write one, or name a server")
    elif problems := [*launch_problems(real), *blind_checks(scenario, real)]:
        raise InputError(*problems)


def check_real_training(scenario: Scenario) -> None:
    """Raises `InputError` if each episode would inherit what the ones before it did."""
    real = _real(scenario)
    if real.url and not real.reset and not real.train_without_reset:
        raise InputError.at(
            real.place("url"),
            "episodes on this url would share its state; name the call that restores it, as real.reset, "
            "or accept that with `train_without_reset: true`",
        )


async def list_tools(real: Real) -> list[dict[str, Any]]:
    """Every page of tools/list, as it was sent. No tool is called. Raises `InputError` or `EnvironmentFailure`."""
    from simrl.envs.real.mcp_backend import connected

    if problems := list(launch_problems(real)):
        raise InputError(*problems)
    async with connected(real) as connection:
        return await connection.list_tools()


def _real(scenario: Scenario) -> Real:
    if scenario.real is None:
        cause = f"scenario {scenario.name!r} has no real server; add `real:` with a command or a url"
        raise InputError.at(scenario.place(), cause)
    return scenario.real
