"""A search engine as the real system."""

from collections.abc import Iterable, Iterator

from simrl.core.errors import Problem
from simrl.envs.backends.launch import address, missing_program, without_secrets
from simrl.envs.backends.mcp_system import McpSystem
from simrl.envs.backends.system import RealSystem
from simrl.envs.protocol import Backend, Meter
from simrl.scenario.real import RealSearch
from simrl.scenario.schema import TaskSpec
from simrl.scenario.tasks import state_of

SEARCH_TOOLS = {
    "web_search": ("query", "queries"),
    "web_extractor": ("url",),
    "dict_memory": ("action", "key", "value"),
}
"""The tools that `real.search` answers, and their arguments."""


class SearchSystem(RealSystem[RealSearch]):
    """It keeps no state on a server, so even one at a url takes many episodes at once."""

    def backend(self, meter: Meter) -> Backend:
        from simrl.envs.backends.search_backend import SearchBackend

        server = McpSystem(self.scenario, self.real).backend(meter) if self.real.needs_server else None
        return SearchBackend(self.real, server, meter)

    def describe(self) -> str:
        search, server = self.real.search, f"the MCP server `{address(self.real)}`"
        engine = f"SearXNG at `{without_secrets(search.searxng)}`" if search.searxng else server
        return f"real: search by {engine}, and pages read by {server if search.web_extractor else 'simrl'}"

    @property
    def is_restored(self) -> bool:
        return False

    @property
    def has_simulated_tasks(self) -> bool:
        return False

    def launch_problems(self) -> Iterator[Problem]:
        yield from super().launch_problems()
        yield from missing_program(self.real)
        for tool in self.scenario.tools:
            known = SEARCH_TOOLS.get(tool.name)
            if known is None and not self.real.needs_server:
                yield Problem(f"real.search answers {', '.join(SEARCH_TOOLS)}, and not {tool.name!r}", tool.place())
            elif known and not (tool.properties and tool.properties.keys() <= set(known)):
                yield Problem(f"under real.search, the arguments of {tool.name} are {', '.join(known)}", tool.place())
        tasks = self.scenario.tasks
        yield from self.unsolvable([task for task in tasks if task.split != "train"] or tasks)

    def unsolvable(self, tasks: Iterable[TaskSpec]) -> Iterator[Problem]:
        for task in tasks:
            if state_of(self.scenario, task).world:
                cause = (
                    f"task {task.id!r} asks about a fictional world, which real search cannot find; "
                    "put one about the real web in its place, with `state: {world: null}`"
                )
                yield Problem(cause, task.place())

    def blind_checks(self) -> Iterator[Problem]:
        return iter(())
