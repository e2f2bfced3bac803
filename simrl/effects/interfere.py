from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from simrl.core.calls import Call
from simrl.core.content import same_content, scalars
from simrl.core.errors import suggest
from simrl.core.validation import Model, Name
from simrl.effects.base import Effect, Texts, listed
from simrl.effects.protocol import Draft, Fault, Host, Narration, Proceed, Request

if TYPE_CHECKING:
    from simrl.scenario.perturbation import Perturbation
    from simrl.scenario.schema import Scenario


class OtherCall(Model):
    name: Name
    arguments: dict[str, Any] = Field(default_factory=dict)


class Interfere(Effect):
    """Another actor writes, just before the call. The policy is not told."""

    kind: Literal["interfere"]
    sql: Texts = ()
    """One statement, or a list that runs as one transaction. It binds the call's arguments and the variables."""
    calls: tuple[OtherCall, ...] = ()
    """Calls to the scenario's tools, which need not be offered to the policy."""

    example: ClassVar[dict[str, Any]] = {"sql": "UPDATE issues SET state = 'closed' WHERE id = 5"}
    order = 100
    acts_first = True
    stacks = True
    keeps_facts = True
    keeps_outcome = True

    @model_validator(mode="after")
    def _writes_one_way(self) -> Self:
        if bool(self.sql) == bool(self.calls):
            raise ValueError("interfere needs either sql or calls")
        return self

    @property
    def statements(self) -> Sequence[str]:
        return listed(self.sql)

    @property
    def templates(self) -> Sequence[str]:
        return list(scalars([call.arguments for call in self.calls]))

    def problems(self, perturbation: "Perturbation", scenario: "Scenario") -> Iterator[str]:
        tools = scenario.tools_by_name
        for call in self.calls:
            if (tool := tools.get(call.name)) is None:
                yield f"there is no tool {call.name!r}{suggest(call.name, tools)}"
                continue
            for name in (name for name in call.arguments if tool.properties and name not in tool.properties):
                yield f"{tool.name!r} has no argument {name!r}{suggest(name, tool.properties)}"
            yield from (f"{tool.name!r} requires {name!r}" for name in tool.required if name not in call.arguments)

    def obstacle(self, perturbation: "Perturbation", host: Host) -> str | None:
        if not host.holds_state:
            return "writes to the state, and a world model with no twin holds none; write a twin, or use a real system"
        if self.sql and not host.runs_sql:
            return 'runs SQL, which reaches a real server only through "{database}"; give its effect `calls` instead'
        return super().obstacle(perturbation, host)

    async def act(self, fault: Fault, request: Request) -> Fault | None:
        context = request.context
        undisturbed = (await context.send(replace(request, executes=False))).reply
        calls = [Call(call.name, context.fill(call.arguments, request, fault)) for call in self.calls]
        if not await context.write(self.statements, calls, request):
            return None
        wrote: dict[str, Any] = {"calls": [{"name": call.name, "arguments": call.arguments} for call in calls]}
        if self.sql:
            wrote = {"sql": list(self.statements), "values": context.bindings(" ".join(self.statements), request)}
        return replace(fault, facts=wrote, undisturbed=undisturbed)

    async def apply(self, fault: Fault, request: Request, proceed: Proceed) -> Draft:
        draft = await proceed(request)
        return draft.under(fault, draft.reply)

    def describe(self) -> str:
        return (
            "Someone else made the given change just before this action, and it stays made. "
            "Answer from the state after it, and do not mention it."
        )

    def is_shown(self, fault: Fault, reply: Narration) -> bool | None:
        before, after = fault.undisturbed, reply.draft.reply
        if not (before and after) or same_content(before.text, after.text):
            return None
        return not same_content(reply.text, before.text)
