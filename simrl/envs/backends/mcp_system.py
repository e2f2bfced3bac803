"""An MCP server as the real system. The SDK is slow to import, so it is loaded only once a server is needed."""

from collections.abc import Iterator
from typing import Any

from simrl.core.errors import InputError, Problem
from simrl.envs.backends.launch import address, missing_program
from simrl.envs.backends.managed import Managed
from simrl.envs.backends.secrets import Mask, missing_secrets
from simrl.envs.backends.system import RealSystem
from simrl.envs.protocol import Meter
from simrl.scenario.real import RealMcp


class McpSystem(RealSystem[RealMcp]):
    def backend(self, meter: Meter) -> Managed:
        from simrl.envs.backends.mcp_backend import McpBackend

        return Managed(McpBackend(self.real), self.real, meter)

    def describe(self) -> str:
        if self.is_shared:
            isolation = "one episode at a time" if self.real.reset else "never reset, so episodes share its state"
        else:
            isolation = "restored for each episode" if self.real.reuse else "started for each episode"
        return f"real: the MCP server `{address(self.real)}`, {isolation}"

    @property
    def is_shared(self) -> bool:
        return bool(self.real.url)

    def launch_problems(self) -> Iterator[Problem]:
        yield from super().launch_problems()
        yield from missing_program(self.real)

    def ways_to_show(self, part: str) -> list[str]:
        return [] if self.is_shared else [f'pass "{{{part}}}" in real.command or real.env']


async def list_tools(real: RealMcp) -> list[dict[str, Any]]:
    """Every page of tools/list, as it was sent. No tool is called. Raises `InputError` or `EnvironmentFailure`."""
    from simrl.envs.backends.mcp_backend import connected

    if problems := [*missing_secrets(real), *missing_program(real)]:
        raise InputError(*problems)
    async with connected(real) as connection:
        tools: list[dict[str, Any]] = Mask(real).data(await connection.list_tools())
        return tools
