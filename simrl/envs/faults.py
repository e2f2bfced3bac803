"""The fault layer: it draws a call's faults, and passes the call through their effects to any backend."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from simrl.core.calls import Call, Observation
from simrl.core.episode import Turn
from simrl.effects.base import Effect
from simrl.effects.protocol import Draft, Fault, Proceed, Request
from simrl.envs.protocol import Backend
from simrl.envs.schedule import Schedule
from simrl.scenario.sameness import call_key, item_keys
from simrl.scenario.schema import Scenario, ToolSpec
from simrl.scenario.tasks import Task
from simrl.scenario.variables import fill_text

T = TypeVar("T")


class Faults:
    """One episode's faults, and the effects' `Context`. With no backend there are no replies, only drawn facts."""

    def __init__(self, scenario: Scenario, task: Task, backend: Backend | None) -> None:
        self.task = task
        self.tools: Mapping[str, ToolSpec] = {tool.name: tool for tool in scenario.tools}
        self.drafts: list[Draft] = []
        self.turns: list[Turn] = []
        self._scenario = scenario
        self._backend = backend
        self._schedule = Schedule(task)
        self._memories: dict[Callable[[], Any], Any] = {}
        effects = (p.effect for p in task.perturbations if p.effect)
        self._watchers = {effect.kind: effect for effect in effects if type(effect).watch is not Effect.watch}

    async def answer(self, call: Call) -> Draft:
        """Answer a call that fits its tool's schema."""
        request = Request(call, self)
        for perturbation in self._scenario.perturbations:
            if perturbation.effect and perturbation.covers(call.name):
                if isinstance(accepted := perturbation.effect.accept(request), str):
                    return Draft(call, Observation(accepted, is_error=True), valid=False)
                request = accepted

        faults = self._firing(request)
        draft = await self._chain(faults)(replace(request, executes=all(fault.executes for fault in faults)))
        # A world model carries out the natural-language perturbations, after the effects.
        refused = any(fault.perturbation.refuses for fault in draft.faults)
        worded = [] if refused else [fault for fault in faults if fault.perturbation.effect is None]
        draft = replace(draft, call=call, faults=(*draft.faults, *worded))
        self._schedule.record(call.name, draft.faults)
        self.drafts.append(draft)
        return draft

    def memory(self, kind: Callable[[], T]) -> T:
        memory: T = self._memories.setdefault(kind, kind())
        return memory

    def call_key(self, call: Call) -> str:
        return call_key(self.tools[call.name], call.arguments)

    def item_keys(self, call: Call, argument: str, items: list[Any]) -> list[str]:
        return item_keys(self.tools[call.name], argument, items)

    def fill(self, text: str, request: Request, fault: Fault) -> str:
        return fill_text(text, self.task.vars)

    async def send(self, request: Request) -> Draft:
        call, executes, reply = request.call, request.executes, None
        if self._backend:
            reply = await (self._backend.call(call) if executes else self._backend.rehearse(call))
        return Draft(call, reply, truth=reply, executed=executes, sent=call.arguments if executes else None)

    def _firing(self, request: Request) -> list[Fault]:
        """The first refusal that fires, alone; or else all that fire."""
        faults = []
        for drawn in self._schedule.draw(request.call.name):
            effect = drawn.perturbation.effect
            if fault := effect.prepare(drawn, request) if effect else drawn:
                if fault.perturbation.refuses:
                    return [fault]
                faults.append(fault)
        return faults

    def _chain(self, faults: list[Fault]) -> Proceed:
        """The way to the tool, through each effect that fires and each that watches."""
        links: list[tuple[int, Callable[..., Any]]] = []
        fired: set[str] = set()
        for fault in faults:
            if (effect := fault.perturbation.effect) and (effect.stacks or effect.kind not in fired):
                fired.add(effect.kind)
                links.append((effect.order, partial(effect.apply, fault)))
        links += [(effect.order, effect.watch) for kind, effect in self._watchers.items() if kind not in fired]
        proceed: Proceed = self.send
        for _, link in sorted(links, key=lambda link: link[0]):
            proceed = partial(link, proceed=proceed)
        return proceed
