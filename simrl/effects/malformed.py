from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import TYPE_CHECKING, Literal

from simrl.core.calls import Observation, json_or_text
from simrl.core.content import same_content
from simrl.core.episode import Turn
from simrl.effects.base import Effect, Texts, listed
from simrl.effects.protocol import Draft, Fault, Host, Move, Narration, Proceed, Recovery, Request

if TYPE_CHECKING:
    from simrl.scenario.perturbation import Perturbation


class Malformed(Effect):
    """A reply that is not flagged as an error and cannot be used: JSON that breaks off, or another body altogether."""

    kind: Literal["malformed"]
    body: Texts = ()
    """What comes in place of the reply, such as a proxy's HTML page. By default, the reply's JSON breaks off."""

    order = 80
    reshapes = True
    hides_reply = True
    may_sound_failed = True

    def obstacle(self, perturbation: "Perturbation", host: Host) -> str | None:
        return None if self.body else super().obstacle(perturbation, host)

    def prepare(self, fault: Fault, request: Request) -> Fault:
        return replace(fault, message=request.context.say(self.body, request, fault))

    async def apply(self, fault: Fault, request: Request, proceed: Proceed) -> Draft:
        if self.body == ():
            return await super().apply(fault, request, proceed)
        draft = await proceed(request)
        return draft if draft.failed else draft.under(fault, Observation(fault.message))

    def change(self, text: str, fault: Fault, request: Request) -> str | None:
        text = text.strip()
        if not text.startswith(("[", "{")) or not isinstance(json_or_text(text), list | dict):
            return None
        # At most three fifths are left, so that the part cannot serve for the whole.
        return text[: max(1, int(len(text) * Random(fault.seed).uniform(0.2, 0.6)))]

    @property
    def texts(self) -> Sequence[str]:
        return listed(self.body)

    def recovery(self, turn: Turn) -> Recovery:
        return Move.LOOK, Move.RETRY

    def describe(self) -> str:
        if self.body:
            return "Answer with the given message alone, in place of the reply."
        return "Begin the usual JSON reply, and break off in the middle with no word of explanation."

    def is_shown(self, fault: Fault, reply: Narration) -> bool:
        if self.body != () and same_content(reply.text, fault.message):
            return True
        truth = reply.draft.truth
        return isinstance(reply.body, str) and not (truth and same_content(reply.text, truth.text))
