"""The fault layer: it draws a call's faults, and passes the call through their effects to any backend."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from simrl.core.calls import Call, Observation, to_json
from simrl.core.episode import Turn
from simrl.effects.base import Effect
from simrl.effects.protocol import Draft, Fault, Proceed, Request
from simrl.envs.context import EpisodeContext
from simrl.envs.protocol import Backend
from simrl.envs.schedule import Schedule
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task


class Faults:
    """One episode's faults. For each call, `answer` (or `wait`) and then `record`."""

    def __init__(self, scenario: Scenario, task: Task, backend: Backend | None) -> None:
        self.context = EpisodeContext(scenario, task, backend)
        own = [(p.name, p.effect) for p in scenario.perturbations]
        self._known = (*scenario.perturbations, *(p for p in task.perturbations if (p.name, p.effect) not in own))
        self._backend = backend
        self._schedule = Schedule(task)
        self._effects = {p.effect.kind: p.effect for p in task.perturbations if p.effect}
        self._watchers = [effect for effect in self._effects.values() if type(effect).watch is not Effect.watch]

    async def answer(self, call: Call) -> Draft:
        """Answer a call that fits its tool's schema."""
        request = Request(call, self.context)
        for perturbation in self._known:
            if perturbation.effect and perturbation.covers(call.name):
                if isinstance(accepted := perturbation.effect.accept(request), str):
                    return Draft(call, Observation(accepted, is_error=True), valid=False)
                request = accepted

        faults = _first_of_each_kind(await self._firing(request))
        draft = await self._through(faults, request)
        # A world model carries out the natural-language perturbations, after the effects.
        refused = any(fault.perturbation.refuses for fault in draft.faults)
        worded = [] if refused else [fault for fault in faults if fault.perturbation.effect is None]
        draft = replace(draft, call=call, faults=(*draft.faults, *worded))
        self._schedule.record(call.name, draft.faults, self.context.time)
        self.context.drafts.append(draft)
        return draft

    async def wait(self, call: Call) -> str:
        """The only way that time passes. It gives the reply."""
        seconds = call.arguments["seconds"]
        for effect in self._effects.values():
            await effect.before_wait(self.context)
        if self._backend:
            await self._backend.wait(seconds)
        self.context.time = round(self.context.time + seconds, 6)
        reply = f"Waited {to_json(seconds)} {'second' if seconds == 1 else 'seconds'}."
        self.context.drafts.append(Draft(call, Observation(reply), valid=False))
        return reply

    def record(self, turn: Turn) -> None:
        """What came of a call, valid or not. Only now is it known whether it succeeded."""
        self.context.turns.append(turn)
        if turn.applied is not None:
            self._schedule.succeeded(turn.name)

    async def _firing(self, request: Request) -> list[Fault]:
        """Other actors first, since a condition may read what they wrote. Then the first refusal alone, or the rest."""
        due = self._schedule.draw(request.call.name, self.context.time)
        first, rest = [], []
        for drawn in due:
            if (effect := drawn.perturbation.effect) and effect.acts_first:
                fault = await self._prepared(drawn, request)
                first += [acted] if fault and (acted := await effect.act(fault, request)) else []
        for drawn in due:
            acted_first = (effect := drawn.perturbation.effect) and effect.acts_first
            if not acted_first and (fault := await self._prepared(drawn, request)):
                if fault.perturbation.refuses:
                    return [*first, fault]
                rest.append(fault)
        return first + rest

    async def _prepared(self, drawn: Fault, request: Request) -> Fault | None:
        perturbation = drawn.perturbation
        if perturbation.when and not await self.context.holds(perturbation.when, request):
            return None
        fault = perturbation.effect.prepare(drawn, request) if perturbation.effect else drawn
        # A world model gets an instruction's placeholders as data, so that an argument cannot rewrite it.
        if fault and (values := self.context.placeholders(perturbation.instruction, request, fault)):
            return replace(fault, facts=fault.facts | values)
        return fault

    async def _through(self, faults: list[Fault], request: Request) -> Draft:
        """An effect that finds nothing to change does not fire, and so does not keep the call from executing."""
        if all(fault.executes for fault in faults):
            return await self._chain(faults)(request)
        draft = await self._chain(faults)(replace(request, executes=False))
        worded = (fault for fault in faults if fault.perturbation.effect is None)
        if draft.executed or draft.failed or not all(fault.executes for fault in (*draft.faults, *worded)):
            return draft
        return await self._chain([fault for fault in faults if fault.executes])(request)

    def _chain(self, faults: list[Fault]) -> Proceed:
        """The way to the tool, through each effect that fires and each that watches."""
        links: list[tuple[int, Callable[..., Any]]] = []
        fired: set[str] = set()
        for fault in faults:
            if effect := fault.perturbation.effect:
                fired.add(effect.kind)
                links.append((effect.order, partial(effect.apply, fault)))
        links += [(effect.order, effect.watch) for effect in self._watchers if effect.kind not in fired]
        proceed: Proceed = self.context.send
        for _, link in sorted(links, key=lambda link: link[0]):
            proceed = partial(link, proceed=proceed)
        return proceed


def _first_of_each_kind(faults: list[Fault]) -> list[Fault]:
    """Unless its kind stacks, a later fault is displaced, and so has no say in whether the call executes."""
    kept: list[Fault] = []
    kinds: set[str] = set()
    for fault in faults:
        if (effect := fault.perturbation.effect) and not effect.stacks:
            if effect.kind in kinds:
                continue
            kinds.add(effect.kind)
        kept.append(fault)
    return kept
