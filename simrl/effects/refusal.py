"""What the effects that answer with an error have in common."""

from collections.abc import Sequence
from dataclasses import replace

from simrl.core.calls import Observation
from simrl.core.content import same_content
from simrl.effects.base import Effect
from simrl.effects.protocol import Draft, Fault, Narration, Proceed, Request


class Refusal(Effect):
    message: str

    order = 90
    refuses = True
    executes_by_default = 0.0

    def prepare(self, fault: Fault, request: Request) -> Fault | None:
        return replace(fault, message=request.context.fill(self.message, request, fault))

    async def apply(self, fault: Fault, request: Request, proceed: Proceed) -> Draft:
        draft = Draft(request.call, None, executed=fault.executes)
        if fault.executes and not request.resumes:
            draft = await request.context.send(replace(request, executes=True))
        return draft.under(fault, Observation(fault.message, is_error=True))

    @property
    def texts(self) -> Sequence[str]:
        return [self.message]

    def describe(self) -> str:
        return f"Refuse the call with this error: {self.message}"

    def is_shown(self, fault: Fault, reply: Narration) -> bool:
        truth = reply.draft.truth
        if isinstance(reply.body, list) or (truth and not truth.is_error and same_content(reply.text, truth.text)):
            return False
        return reply.speaks_of_trouble or fault.message.casefold() in reply.text.casefold()
