"""The twin: a scenario's own SQL and Python, answering from the hidden state."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from simrl.core.calls import Call, Observation
from simrl.core.errors import EnvironmentFailure, ToolError
from simrl.core.http_reply import HttpReply
from simrl.core.state import SqlError, SqlLimitError, State
from simrl.envs.http_request import request_for
from simrl.envs.own_results import as_observation
from simrl.envs.protocol import Backend
from simrl.envs.structured import with_structured_data
from simrl.scenario.contained import run_contained
from simrl.scenario.real import RealHttp
from simrl.scenario.schema import Scenario, ToolSpec
from simrl.scenario.tasks import Task
from simrl.scenario.tools import method_name, sql_names


class _Refusal(ToolError):
    """An HTTP error, which is rolled back as any other is."""

    def __init__(self, reply: HttpReply) -> None:
        super().__init__(reply.observation().text)


class Twin(Backend):
    def __init__(self, scenario: Scenario) -> None:
        self._tools = scenario.tools_by_name
        self._code = scenario.twin
        self._limit = scenario.limits.python
        self._api = scenario.real if isinstance(scenario.real, RealHttp) else None
        self._state = State()
        self._instance: Any = None

    async def reset(self, task: Task) -> None:
        self._state.close()
        self._state, self._instance = State(task.initial_state, task.seed), None

    async def call(self, call: Call) -> Observation:
        return self._answer(call, commit=True)

    async def rehearse(self, call: Call) -> Observation:
        return self._answer(call, commit=False)

    async def state(self) -> State:
        return self._state

    async def close(self) -> None:
        self._state.close()

    def _answer(self, call: Call, *, commit: bool) -> Observation:
        tool = self._tools[call.name]
        arguments = tool.defaults | call.arguments
        try:
            if tool.http:  # What would not be sent to the server is not answered here either.
                request_for(tool, call.arguments, self._api)
            with self._state.transaction(commit=commit):
                return self._run_sql(tool, arguments) if tool.sql else self._run_python(tool, arguments)
        except SqlLimitError as error:
            raise EnvironmentFailure(f"tool {tool.name!r}: {error}") from None
        except (SqlError, ToolError) as error:
            return Observation(str(error), is_error=True)

    def _run_sql(self, tool: ToolSpec, arguments: dict[str, Any]) -> Observation:
        values = sql_names({name: arguments.get(name) for name in tool.properties})
        results = [self._state.query(statement, values) for statement in tool.sql]
        rows = results[-1]
        if tool.reply == "rows":
            return _shown(tool, rows)
        if not rows:
            raise _Refusal(HttpReply(404, "not found")) if tool.http else ToolError("not found")
        return _shown(tool, rows[0] if tool.reply == "row" else next(iter(rows[0].values())))

    def _run_python(self, tool: ToolSpec, arguments: dict[str, Any]) -> Observation:
        assert self._code is not None
        # A schema lets undeclared arguments through unless it says otherwise, and a method would choke on them.
        if tool.properties or "properties" in tool.parameters:
            arguments = {name: value for name, value in arguments.items() if name in tool.properties}
        try:
            if self._instance is None:
                self._instance = run_contained(partial(self._code.load(), self._state), self._limit)
            method = getattr(self._instance, method_name(tool.name))
            return with_structured_data(_shown(tool, run_contained(partial(method, **arguments), self._limit)))
        except (SqlError, ToolError):
            raise
        except Exception as error:
            raise EnvironmentFailure(f"the twin failed on {tool.name!r}: {self._code.blame(error)}") from None


@asynccontextmanager
async def twin_at(scenario: Scenario, task: Task) -> AsyncIterator[Twin]:
    """One in the task's initial state, for the length of the block."""
    twin = Twin(scenario)
    try:
        await twin.reset(task)
        yield twin
    finally:
        await twin.close()


def _shown(tool: ToolSpec, reply: Any) -> Observation:
    """A tool that stands for a request answers as its server does: with a status, and trimmed alike."""
    if tool.http and not isinstance(reply, HttpReply | Observation):
        reply = HttpReply(tool.http.status, None if tool.http.status == 204 else reply)
    if not isinstance(reply, HttpReply):
        return as_observation(reply)
    if reply.is_error:
        raise _Refusal(reply)
    return reply.observation(tool.http.fields if tool.http else ())
