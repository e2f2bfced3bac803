from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from simrl.core.calls import Call
from simrl.core.content import same_content
from simrl.core.episode import Turn
from simrl.effects.base import Effect, Seconds
from simrl.effects.protocol import Context, Draft, Fault, Host, Move, Narration, Proceed, Recovery, Request

if TYPE_CHECKING:
    from simrl.scenario.perturbation import Perturbation


class _Past(dict[float, bytes]):
    """The state as it was left at each earlier time, oldest first."""


class Lag(Effect):
    """A read is answered from the state of some seconds ago, so that a write shows only after a `wait`."""

    kind: Literal["lag"]
    seconds: Seconds

    example: ClassVar[dict[str, Any]] = {"seconds": 5}
    order = 25
    uses_clock = True
    may_sound_failed = True

    def obstacle(self, perturbation: "Perturbation", host: Host) -> str | None:
        if not host.holds_state or (host.has_twin and host.shows_state):
            return super().obstacle(perturbation, host)
        return (
            "needs a twin, and a state that can be read from the real system, to answer from the past; "
            "`stale` with `lasts: {seconds: N}` needs neither"
        )

    async def before_wait(self, context: Context) -> None:
        past = context.memory(_Past)
        if (now := await context.snapshot()) is not None and now != next(reversed(past.values()), None):
            past[context.time] = now

    def prepare(self, fault: Fault, request: Request) -> Fault | None:
        context = request.context
        if context.only_reads(request.call.name) is False:
            return None
        unseen = [
            {"name": turn.name, "arguments": turn.applied}
            for turn in context.turns
            if turn.applied is not None
            and turn.name in context.tools
            and not (context.only_reads(turn.name) or self._has_arrived(turn.time, context))
        ]
        return replace(fault, facts={"calls_not_seen_yet": unseen})

    async def apply(self, fault: Fault, request: Request, proceed: Proceed) -> Draft:
        call, context = request.call, request.context
        now = await context.snapshot()
        draft = await proceed(request)
        if now is None:
            return draft.under(fault, None) if fault.facts["calls_not_seen_yet"] else draft
        arrived = [state for time, state in context.memory(_Past).items() if self._has_arrived(time, context)]
        then = arrived[-1] if arrived else context.task.initial_state
        if then == now or not (context.only_reads(call.name) or now == await context.snapshot()):
            return draft  # Nothing is on its way, or the call turns out to be a write.
        old = await context.ask_twin(call, then)
        return draft if old == await context.ask_twin(call, now) else draft.under(fault, old)

    def _has_arrived(self, written_at: float, context: Context) -> bool:
        return round(context.time - written_at, 6) >= self.seconds

    def recovery(self, turn: Turn) -> Recovery:
        return Call("wait", {"seconds": int(self.seconds) if self.seconds % 1 == 0 else self.seconds}), Move.RETRY

    def describe(self) -> str:
        return "Answer as if the calls that are not seen yet had never been made. Do not say that the reply is old."

    def is_shown(self, fault: Fault, reply: Narration) -> bool | None:
        truth = reply.draft.truth
        return not same_content(reply.text, truth.text) if truth else None
