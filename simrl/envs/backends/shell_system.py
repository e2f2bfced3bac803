"""A real shell as the real system: `real: {shell: ...}`. Each episode has a sandbox of its own."""

from collections.abc import Iterator

from simrl.core.calls import Call, Observation
from simrl.core.episode import Grade
from simrl.core.errors import EnvironmentFailure, Problem, suggest
from simrl.core.state import State
from simrl.envs.backends.managed import Managed
from simrl.envs.backends.shell_tools import BUILT_IN, answer, built_in_for
from simrl.envs.backends.system import RealSystem
from simrl.envs.protocol import Backend, Meter
from simrl.sandbox.files import entries_of, with_workspace
from simrl.sandbox.sandbox import Refused, Sandbox, check_sandbox
from simrl.scenario.real import RealShell
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task


class ShellSystem(RealSystem[RealShell]):
    def backend(self, meter: Meter) -> Backend:
        return Managed(ShellBackend(self.scenario, self.real), self.real, meter)

    def describe(self) -> str:
        return "real: a shell, in a bubblewrap sandbox for each episode"

    def launch_problems(self) -> Iterator[Problem]:
        yield from self._tool_problems()
        try:
            check_sandbox(self.real.shell)
        except EnvironmentFailure as failure:
            yield Problem(f"real.shell: {failure}", self.real.place("shell"))

    def ways_to_show(self, part: str) -> list[str]:
        return ["check the files of a shell, with `file` or `run`"]

    def _tool_problems(self) -> Iterator[Problem]:
        shell, tools = self.real.shell, self.scenario.tools_by_name
        own_calls = (call.name for call in self.real.reset)
        for name in (name for name in (*shell.tools, *own_calls) if name not in tools):
            yield Problem(f"real: there is no tool {name!r}{suggest(name, tools)}", shell.place("tools"))
        built_in = ", ".join(f"{name}({', '.join(arguments)})" for name, arguments in BUILT_IN.items())
        for tool in (tool for tool in tools.values() if tool.name not in shell.tools and not built_in_for(tool)):
            cause = f"the shell cannot answer {tool.name!r}: give it a script in real.shell.tools, or use {built_in}"
            yield Problem(cause, tool.place())


class ShellBackend(Backend):
    def __init__(self, scenario: Scenario, real: RealShell) -> None:
        self._real = real
        self._tools = scenario.tools_by_name
        self._sandbox: Sandbox | None = None
        self._state = State()
        self._excess = ""

    async def reset(self, task: Task) -> None:
        await self.close()
        self._snapshot, self._excess = task.initial_state, ""
        self._sandbox = Sandbox(self._real.shell)
        await self._sandbox.open()
        try:
            with State(task.initial_state) as initial:
                await self._sandbox.fill(entries_of(initial.files))
        except Refused as refusal:
            raise EnvironmentFailure(f"state.files cannot be written to the sandbox: {refusal}") from None

    async def call(self, call: Call) -> Observation:
        assert self._sandbox is not None
        tool = self._tools.get(call.name)
        if tool is None or not (tool.name in self._real.shell.tools or built_in_for(tool)):
            raise EnvironmentFailure(f"the shell cannot answer {call.name!r}: give it a script in real.shell.tools")
        return await answer(tool, call.arguments, self._sandbox, self._real)

    async def state(self) -> State:
        assert self._sandbox is not None
        entries, self._excess = await self._sandbox.read()
        self._state.close()
        self._state = with_workspace(self._snapshot, entries)
        return self._state

    async def verdict(self, answer: str) -> Grade | None:
        """A workspace that cannot be read whole is the policy's doing, so its episode fails and is not dropped."""
        assert self._sandbox is not None
        await self._sandbox.stop_jobs()  # An idle environment may be kept for a long time.
        return Grade(0, False, (f"the workspace holds {self._excess}",)) if self._excess else None

    async def close(self) -> None:
        self._state.close()
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            await sandbox.close()
