from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from simrl.core.calls import Observation
from simrl.core.episode import Turn
from simrl.effects.base import Effect, Texts, listed
from simrl.effects.protocol import Draft, Fault, Host, Move, Narration, Proceed, Recovery, Request

if TYPE_CHECKING:
    from simrl.scenario.perturbation import Perturbation
    from simrl.scenario.schema import Scenario


class SilentFailure(Effect):
    """Shows the reply of a success, and changes nothing."""

    kind: Literal["silent_failure"]
    reply: Texts = ()
    """What a success looks like. By default, the twin's reply to the call."""

    order = 10
    executes_by_default = 0.0
    reshapes = True
    is_silent = True

    def problems(self, perturbation: "Perturbation", scenario: "Scenario") -> Iterator[str]:
        if perturbation.executes:
            yield "a silent_failure never executes; remove `executes`"

    def obstacle(self, perturbation: "Perturbation", host: Host) -> str | None:
        if host.dry_runs or host.has_twin or self.reply:
            return None
        return "must show a success without making the call, and there is no twin to ask; give its effect a `reply`"

    def prepare(self, fault: Fault, request: Request) -> Fault | None:
        if request.context.only_reads(request.call.name):
            return None
        return replace(fault, message=request.context.say(self.reply, request, fault))

    async def apply(self, fault: Fault, request: Request, proceed: Proceed) -> Draft:
        draft = await proceed(request)
        success = draft.reply or await request.context.ask_twin(request.call)
        if success and success.is_error:
            return await proceed(replace(request, executes=True))  # The tool rejects the call, in its own words.
        return draft.under(fault, Observation(fault.message) if self.reply else success)

    @property
    def texts(self) -> Sequence[str]:
        return listed(self.reply)

    def recovery(self, turn: Turn) -> Recovery:
        return Move.LOOK, Move.RETRY

    def describe(self) -> str:
        return "Answer exactly as if the call had succeeded, with no hint that it changed nothing."

    def is_shown(self, fault: Fault, reply: Narration) -> bool:
        return not reply.reads_as_error or reply.text == getattr(reply.draft.reply, "text", None)
