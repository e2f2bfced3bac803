from typing import Literal

from simrl.core.calls import Observation
from simrl.core.content import same_content
from simrl.core.draws import digest
from simrl.effects.base import Effect
from simrl.effects.protocol import Draft, Fault, Narration, Proceed, Request


class _LastReplies(dict[str, Observation | None]):
    """By call."""


class Stale(Effect):
    """Answers with the last reply to the same call."""

    kind: Literal["stale"]

    order = 30

    def prepare(self, fault: Fault, request: Request) -> Fault | None:
        return fault if _key(request) in request.context.memory(_LastReplies) else None

    async def apply(self, fault: Fault, request: Request, proceed: Proceed) -> Draft:
        return (await proceed(request)).under(fault, request.context.memory(_LastReplies)[_key(request)])

    async def watch(self, request: Request, proceed: Proceed) -> Draft:
        draft = await proceed(request)
        request.context.memory(_LastReplies)[_key(request)] = draft.reply
        return draft

    def describe(self) -> str:
        return "Repeat the last reply to the same call, even if the state has changed since."

    def is_shown(self, fault: Fault, reply: Narration) -> bool | None:
        same = [
            (draft, shown)
            for draft, shown in reply.earlier
            if draft.call == reply.draft.call and not any(f.perturbation.refuses for f in draft.faults)
        ]
        # Another fault, then or now, changes the reply as well.
        if not same or len(reply.draft.faults) > 1 or any(type(effect) is not Stale for effect in same[-1][0].effects):
            return None
        return same_content(reply.text, same[-1][1].text)


def _key(request: Request) -> str:
    return digest(request.call.name, request.call.arguments)
