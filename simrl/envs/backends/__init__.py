"""The real environment. The MCP SDK is slow to import, so it is loaded only once a server is needed."""

from collections.abc import Iterable
from typing import Any

from simrl.core.console import err
from simrl.core.errors import InputError
from simrl.envs.backends.launch import address, printable
from simrl.envs.backends.requirements import blind_checks, fictional_tasks, launch_problems, search_problems
from simrl.envs.obstacles import obstacles
from simrl.envs.protocol import Backend, Meter
from simrl.envs.twin import Twin
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.real import Real
from simrl.scenario.schema import Scenario

STAND_IN = "a stand-in"
"""How the description of one begins. Stored runs are told apart by it."""


def real_backend(scenario: Scenario, meter: Meter) -> Backend:
    real = _real(scenario)
    if real.is_stand_in:
        return Twin(scenario)
    server = None
    if real.command or real.url:
        from simrl.envs.backends.mcp_backend import McpBackend

        server = McpBackend(real, meter)
    if real.search:
        from simrl.envs.backends.search_backend import SearchBackend

        return SearchBackend(real, server, meter)
    assert server is not None
    return server


def real_capacity(scenario: Scenario) -> int | None:
    """How many episodes may run at once. A URL is one server with one state, which search has no use for."""
    real = _real(scenario)
    return None if real.is_stand_in else 1 if real.url and not real.search else real.concurrency


def describe_real(scenario: Scenario) -> str:
    real = _real(scenario)
    if real.is_stand_in:
        return f"{STAND_IN} for the real system: the scenario's own twin"
    if search := real.search:
        server = f"the MCP server `{address(real)}`"
        engine = f"SearXNG at `{printable(search.searxng)}`" if search.searxng else server
        return f"real: search by {engine}, and pages read by {server if search.web_extractor else 'simrl'}"
    if real.url:
        isolation = "one episode at a time" if real.reset else "never reset, so episodes share its state"
    else:
        isolation = "restored for each episode" if real.reuse else "started for each episode"
    return f"real: the MCP server `{address(real)}`, {isolation}"


def check_real(scenario: Scenario, perturbations: Iterable[Perturbation] = ()) -> None:
    """Raises `InputError` if the server could not be started, or its episodes could not be graded."""
    real = _real(scenario)
    if real.is_stand_in:
        if not scenario.has_twin:
            raise InputError.at(real.place("stand_in"), "there is no twin to stand in; write one, or name a server")
        return
    blind = list(blind_checks(scenario, real))
    if problems := [
        *launch_problems(real),
        *(blind if real.url else ()),
        *obstacles(scenario, perturbations, real=True),
        *search_problems(scenario, real),
    ]:
        raise InputError(*problems)
    for problem in blind:  # A command may still be tried out, though not trained on.
        err.print(f"Warning: {problem}", style="yellow", soft_wrap=True)


def check_real_tasks(scenario: Scenario, task_ids: Iterable[str]) -> None:
    """Raises `InputError` if no policy could solve one of these tasks on the real system."""
    if _real(scenario).search and (problems := list(fictional_tasks(scenario, map(scenario.task, task_ids)))):
        raise InputError(*problems)


def check_real_training(scenario: Scenario) -> None:
    """Raises `InputError` if an episode would inherit what the ones before it did, or be graded on stale state."""
    real = _real(scenario)
    if real.url and not (real.reset or real.search or real.train_without_reset):
        raise InputError.at(
            real.place("url"),
            "episodes on this url would share its state; name the call that restores it, as real.reset, "
            "or accept that with `train_without_reset: true`",
        )
    if not real.is_stand_in and (problems := list(blind_checks(scenario, real))):
        raise InputError(*problems)


async def list_tools(real: Real) -> list[dict[str, Any]]:
    """Every page of tools/list, as it was sent. No tool is called. Raises `InputError` or `EnvironmentFailure`."""
    from simrl.envs.backends.mcp_backend import connected

    if problems := list(launch_problems(real)):
        raise InputError(*problems)
    async with connected(real) as connection:
        return await connection.list_tools()


def _real(scenario: Scenario) -> Real:
    if scenario.real is None:
        cause = f"scenario {scenario.name!r} has no real server; add `real:` with a command, a url or search"
        raise InputError.at(scenario.place(), cause)
    return scenario.real
