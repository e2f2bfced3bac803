"""An episode as its effects see it: the clock, the calls so far, and the ways to the backend."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, TypeVar

from simrl.core.calls import Call, Observation, to_json
from simrl.core.draws import seed_for
from simrl.core.episode import Turn
from simrl.core.errors import EnvironmentFailure
from simrl.core.state import SqlError, SqlLimitError, State
from simrl.effects.base import listed
from simrl.effects.protocol import Draft, Fault, Request
from simrl.envs.protocol import Backend
from simrl.envs.twin import twin_at
from simrl.scenario import conditions
from simrl.scenario.sameness import call_key, item_keys
from simrl.scenario.schema import Scenario, ToolSpec
from simrl.scenario.tasks import Task
from simrl.scenario.variables import fill, fill_text

T = TypeVar("T")
_Write = tuple[Sequence[str], Mapping[str, Any], Sequence[Call]]
"""Another actor's statements, their values, and its calls."""


class EpisodeContext:
    """See `effects.protocol.Context`. With no backend there are no replies and no state."""

    def __init__(self, scenario: Scenario, task: Task, backend: Backend | None) -> None:
        self.task = task
        self.tools: Mapping[str, ToolSpec] = scenario.tools_by_name
        self.time = 0.0
        self.drafts: list[Draft] = []
        self.turns: list[Turn] = []
        self._scenario = scenario
        self._backend = backend
        self._memories: dict[Callable[[], Any], Any] = {}
        self._outside_writes: list[_Write] = []

    def memory(self, kind: Callable[[], T]) -> T:
        memory: T = self._memories.setdefault(kind, kind())
        return memory

    def call_key(self, call: Call) -> str:
        return call_key(self.tools[call.name], call.arguments)

    def item_keys(self, call: Call, argument: str, items: list[Any]) -> list[str]:
        return item_keys(self.tools[call.name], argument, items)

    def only_reads(self, tool: str) -> bool | None:
        return self.tools[tool].only_reads

    def say(self, texts: str | Sequence[str], request: Request, fault: Fault) -> str:
        choices = listed(texts) or [""]
        text = choices[seed_for(fault.seed, "message") % len(choices) if len(choices) > 1 else 0]
        return fill_text(text, self.task.vars | self.placeholders(text, request, fault))

    def fill(self, data: Any, request: Request, fault: Fault) -> Any:
        return fill(data, self.task.vars | self.placeholders(to_json(data), request, fault))

    def placeholders(self, text: str, request: Request, fault: Fault) -> dict[str, Any]:
        """Those in the text that change from call to call."""
        call = request.call
        values = conditions.argument_values(text, self.tools[call.name], call.arguments) if "{args." in text else {}
        if fault.retry_after is not None and f"{{{conditions.RETRY_AFTER}}}" in text:
            values[conditions.RETRY_AFTER] = fault.retry_after
        return values

    def bindings(self, sql: str, request: Request) -> dict[str, Any]:
        return conditions.bindings(sql, self.tools[request.call.name], request.call.arguments, self.task.vars)

    async def holds(self, when: str, request: Request) -> bool:
        live = await self._backend.state() if self._backend and conditions.reads_state(when) else None
        with nullcontext(live) if live else State(b"", seed_for(self.task.seed, len(self.drafts))) as state:
            try:
                return bool(state.query(conditions.query_of(when), self.bindings(when, request)))
            except SqlLimitError as error:
                raise EnvironmentFailure(f"the condition `{when}`: {error}") from None
            except SqlError:
                return True  # It compiled at load, so the arguments broke it. That must not be a way past the fault.

    async def send(self, request: Request) -> Draft:
        call, executes, reply = request.call, request.executes, None
        if self._backend:
            reply = await (self._backend.call(call) if executes else self._backend.rehearse(call))
        return Draft(call, reply, truth=reply, executed=executes, sent=call.arguments if executes else None)

    async def snapshot(self) -> bytes | None:
        return (await self._backend.state()).snapshot() if self._backend else None

    async def ask_twin(self, call: Call, snapshot: bytes | None = None) -> Observation | None:
        if not (self._scenario.has_twin and (snapshot := snapshot or await self.snapshot())):
            return None
        async with twin_at(self._scenario, replace(self.task, initial_state=snapshot)) as twin:
            return await twin.call(call)

    async def write(self, statements: Sequence[str], calls: Sequence[Call], request: Request) -> bool:
        write = statements, self.bindings(" ".join(statements), request), calls
        if done := self._backend is not None and await _carry_out(write, self._backend):
            self._outside_writes.append(write)
        return done

    async def baseline(self) -> Task:
        """The task with other actors' writes in its initial state, so that `unchanged` judges the policy's alone."""
        writes = [write for write in self._outside_writes if self._scenario.has_twin or not write[2]]
        if not writes:
            return self.task
        async with twin_at(self._scenario, self.task) as twin:
            for write in writes:
                await _carry_out(write, twin)
            return replace(self.task, initial_state=(await twin.state()).snapshot())


async def _carry_out(write: _Write, backend: Backend) -> bool:
    """False if the system refused it, as it may once the policy has been there first."""
    statements, values, calls = write
    if calls:
        return not all([(await backend.call(call)).is_error for call in calls])
    state = await backend.state()
    try:
        with state.transaction():
            for statement in statements:
                state.query(statement, values)
    except SqlLimitError as error:
        raise EnvironmentFailure(f"the SQL of another actor: {error}") from None
    except SqlError:
        return False
    await backend.write_back(state)
    return True
