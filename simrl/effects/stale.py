from dataclasses import replace
from typing import Literal

from simrl.core.calls import Call, Observation
from simrl.core.content import same_content
from simrl.core.episode import Turn
from simrl.effects.base import Effect
from simrl.effects.protocol import Draft, Fault, Move, Narration, Proceed, Recovery, Request


class _LastReplies(dict[str, tuple[int, Observation | None]]):
    """By call: its number among the episode's valid ones, and its reply."""


class Stale(Effect):
    """Answers with the last reply to the same call, however either was spelt."""

    kind: Literal["stale"]

    order = 30

    def prepare(self, fault: Fault, request: Request) -> Fault | None:
        context = request.context
        if (last := context.memory(_LastReplies).get(context.call_key(request.call))) is None:
            return None
        then = context.drafts[last[0]].call.arguments
        alike = {name: value for name, value in then.items() if value is not None} == request.call.arguments
        return fault if alike or then == request.call.arguments else replace(fault, facts={"same_call_as": then})

    async def apply(self, fault: Fault, request: Request, proceed: Proceed) -> Draft:
        _, reply = request.context.memory(_LastReplies)[request.context.call_key(request.call)]
        return (await proceed(request)).under(fault, reply)

    async def watch(self, request: Request, proceed: Proceed) -> Draft:
        context, draft = request.context, await proceed(request)
        context.memory(_LastReplies)[context.call_key(request.call)] = len(context.drafts), draft.reply
        return draft

    def recovery(self, turn: Turn) -> Recovery:
        return (Move.RETRY,)

    def describe(self) -> str:
        return "Repeat the last reply to the same call, even if the state has changed since."

    def is_shown(self, fault: Fault, reply: Narration) -> bool | None:
        call = Call(reply.draft.call.name, fault.facts.get("same_call_as", reply.draft.call.arguments))
        same = [
            (draft, shown)
            for draft, shown in reply.earlier
            if draft.call == call and not any(f.perturbation.refuses for f in draft.faults)
        ]
        # Another fault, then or now, changes the reply as well.
        if not same or len(reply.draft.faults) > 1 or any(type(effect) is not Stale for effect in same[-1][0].effects):
            return None
        return same_content(reply.text, same[-1][1].text)
