from typing import Any, ClassVar, Literal

from pydantic import PositiveInt

from simrl.effects.base import Texts
from simrl.effects.protocol import Fault, Request
from simrl.effects.refusal import Refusal


class RateLimit(Refusal):
    """Refuses once `calls` calls got through in the last `window` turns. A refused call uses none of the quota."""

    kind: Literal["rate_limit"]
    calls: PositiveInt
    window: PositiveInt
    message: Texts = "429 Too Many Requests. Try again later."

    example: ClassVar[dict[str, Any]] = {"calls": 1, "window": 3}
    eases = True

    def describe_condition(self) -> str:
        return f" past {self.calls} calls in {self.window} turns"

    def prepare(self, fault: Fault, request: Request) -> Fault | None:
        drafts = request.context.drafts
        admitted = sum(
            draft.valid
            and fault.perturbation.covers(draft.call.name)
            and not any(f.stops_the_call for f in draft.faults)
            for draft in drafts[max(0, len(drafts) + 1 - self.window) :]
        )
        return super().prepare(fault, request) if admitted >= self.calls else None
