"""The perturbation layer: it draws a call's faults and carries out their effects, over any backend."""

import math
from dataclasses import replace
from fractions import Fraction
from random import Random
from typing import Any, TypeVar

from simrl.core.calls import Call, Observation, json_or_text, to_json
from simrl.core.draws import digest
from simrl.envs.pages import Page, Pages
from simrl.envs.protocol import Backend, Draft, Fault
from simrl.envs.schedule import Schedule
from simrl.envs.search_effects import link_of, with_search_effects
from simrl.scenario.effects import DeadLink, Incomplete, Paginate, PartialFailure, Refusal, Stale
from simrl.scenario.tasks import Task
from simrl.scenario.variables import fill_text

INCOMPLETE_MARK = "[incomplete: the rest of the reply is missing]"

E = TypeVar("E")


class Faults:
    """One episode's faults. With no backend there are no replies, and only the facts are drawn."""

    def __init__(self, task: Task, backend: Backend | None) -> None:
        self.pages = Pages()
        self._task = task
        self._backend = backend
        self._schedule = Schedule(task)
        self._last_replies: dict[str, Observation | None] = {}
        self._dead_links: dict[str, Fault] = {}

    async def answer(self, call: Call, page: Page | None = None) -> Draft:
        """Answer a valid call, or with `page`, the request for a further page."""
        drawn = self._schedule.draw(call.name)
        if dead := _first(drawn, DeadLink):
            self._dead_links.setdefault(link_of(call), dead[0])
        if self._dead_links and (gone := self._dead_links.get(link_of(call))):
            drawn = [gone]
        if drawn and isinstance(refusal := drawn[0].perturbation.effect, Refusal):
            reply = Observation(fill_text(refusal.message, self._task.vars), is_error=True)
            if drawn[0].executes and not page:
                draft = replace(await self._run(call, executes=True), reply=reply, faults=(drawn[0],))
            else:
                draft = Draft(call, reply, faults=(drawn[0],), executed=drawn[0].executes)
        else:
            draft = await self._with_effects(call, page, drawn)
            if sentences := [fault for fault in drawn if fault.perturbation.effect is None]:
                draft = replace(draft, faults=(*draft.faults, *sentences))
        self._schedule.record(call.name, draft.faults)
        return draft

    async def _with_effects(self, call: Call, page: Page | None, drawn: list[Fault]) -> Draft:
        if page:
            draft = Draft(call, page.snapshot, executed=True)
        else:
            draft = await self._first_reply(call, drawn)
            if draft.reply and draft.reply.is_error:
                return draft
            draft = with_search_effects(draft, drawn, self._task.initial_state)
            if paging := _first(drawn, Paginate):
                page = Page(paging[0], draft.reply)
        if page and (shown := self.pages.show(call.name, page)):
            draft = replace(draft, reply=shown[0], faults=(*draft.faults, shown[1]))
        if cutting := _first(drawn, Incomplete):
            cut = _cut(draft.reply, cutting[1].fraction) if draft.reply else None
            if cut or draft.reply is None:
                fault = replace(cutting[0], facts={"share_left_out": cutting[1].fraction})
                draft = replace(draft, reply=cut, faults=(*draft.faults, fault))
        return draft

    async def _first_reply(self, call: Call, drawn: list[Fault]) -> Draft:
        """The tool's reply to the call, or to the part of it that gets through, or an old one."""
        same_call = digest(call.name, call.arguments)
        stale = _first(drawn, Stale) if same_call in self._last_replies else None
        # With nothing to repeat, a stale fault has no say.
        executes = all(f.executes for f in drawn if stale or not isinstance(f.perturbation.effect, Stale))
        batch = _first(drawn, PartialFailure)
        items = call.arguments.get(batch[1].argument) if batch else None
        if batch and isinstance(items, list) and items:
            draft = await self._run_in_part(call, *batch, executes=executes)
        else:
            draft = await self._run(call, executes=executes)
        if stale:
            return replace(draft, reply=self._last_replies[same_call], faults=(*draft.faults, stale[0]))
        self._last_replies[same_call] = draft.reply
        return draft

    async def _run_in_part(self, call: Call, fault: Fault, effect: PartialFailure, *, executes: bool) -> Draft:
        items = call.arguments[effect.argument]
        failing = set(Random(fault.seed).sample(range(len(items)), _share(effect.fraction, len(items))))
        failed = [item for index, item in enumerate(items) if index in failing]
        rest = [item for index, item in enumerate(items) if index not in failing]
        if rest:
            draft = await self._run(Call(call.name, call.arguments | {effect.argument: rest}), executes=executes)
        else:
            # To some tools an empty list means everything, so it is never sent.
            draft = Draft(call, Observation("[]"))
        reply = draft.reply
        if reply and reply.is_error:
            return replace(draft, call=call)
        if reply:
            reply = Observation(to_json({"result": json_or_text(reply.text), "failed": failed}))
        return replace(draft, call=call, reply=reply, faults=(replace(fault, facts={"failed": failed}),))

    async def _run(self, call: Call, *, executes: bool) -> Draft:
        reply = None
        if self._backend:
            reply = await (self._backend.call(call) if executes else self._backend.rehearse(call))
        return Draft(call, reply, truth=reply, executed=executes, sent=call.arguments if executes else None)


def _first(faults: list[Fault], kind: type[E]) -> tuple[Fault, E] | None:
    for fault in faults:
        if isinstance(effect := fault.perturbation.effect, kind):
            return fault, effect
    return None


def _share(fraction: float, total: int) -> int:
    return math.ceil(Fraction(str(fraction)) * total)  # In floats, 0.1 of 30 rounds up to 4.


def _cut(reply: Observation, fraction: float) -> Observation | None:
    """Without the end of its longest list or, where it has no list, of its text. None if there is nothing to drop."""
    whole = json_or_text(reply.text)
    body: Any = {"items": whole} if isinstance(whole, list) else whole
    # A batch's `failed` stays whole: the policy could not tell a dropped failure from a success.
    lists = [k for k, v in body.items() if isinstance(v, list) and k != "failed"] if isinstance(body, dict) else []
    if lists:
        key = max(lists, key=lambda name: len(body[name]))
        kept = body[key][: len(body[key]) - _share(fraction, len(body[key]))]
        return Observation(to_json(body | {key: kept, "incomplete": True})) if body[key] else None
    if isinstance(body, dict) and "failed" in body:
        return None
    text = reply.text[: len(reply.text) - _share(fraction, len(reply.text))]
    return Observation(f"{text}\n{INCOMPLETE_MARK}") if reply.text else None
