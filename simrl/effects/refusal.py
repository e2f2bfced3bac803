"""What the effects that answer with an error have in common."""

import re
from collections.abc import Sequence
from dataclasses import replace

from pydantic import field_validator

from simrl.core.calls import Observation
from simrl.core.content import same_content
from simrl.core.episode import Turn
from simrl.effects.base import Effect, Texts, listed
from simrl.effects.protocol import Draft, Fault, Move, Narration, Proceed, Recovery, Request


class Refusal(Effect):
    message: Texts

    order = 90
    refuses = True
    hides_reply = True
    executes_by_default = 0.0

    @field_validator("message")
    @classmethod
    def _has_a_message(cls, message: Texts) -> Texts:
        if not listed(message):
            raise ValueError("must not be empty")
        return message

    def prepare(self, fault: Fault, request: Request) -> Fault | None:
        return replace(fault, message=request.context.say(self.message, request, fault))

    async def apply(self, fault: Fault, request: Request, proceed: Proceed) -> Draft:
        draft = Draft(request.call, None, executed=fault.executes)
        if fault.executes and not request.resumes:
            draft = await request.context.send(replace(request, executes=True))
        return draft.under(fault, Observation(fault.message, is_error=True))

    @property
    def texts(self) -> Sequence[str]:
        return listed(self.message)

    def recovery(self, turn: Turn) -> Recovery:
        return (Move.RETRY,)

    def describe(self) -> str:
        return f"Refuse the call with {self._the_error()}"

    def _the_error(self) -> str:
        return f"this error: {self.message}" if isinstance(self.message, str) else "the given message as its error."

    def is_shown(self, fault: Fault, reply: Narration) -> bool:
        truth = reply.draft.truth
        if isinstance(reply.body, list) or (truth and not truth.is_error and same_content(reply.text, truth.text)):
            return False
        seconds = re.compile(rf"(?<!\d){fault.retry_after}(?!\d)")
        if fault.retry_after and seconds.search(fault.message) and not seconds.search(reply.text):
            return False  # The policy could not know how long to wait.
        return reply.speaks_of_trouble or fault.message.casefold() in reply.text.casefold()
