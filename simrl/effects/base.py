"""What every effect has. A new kind needs a `kind`, `describe`, `is_shown`, and `change` or `apply`."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Discriminator, Field, Tag

from simrl.core.calls import Observation
from simrl.core.episode import Turn
from simrl.core.validation import Model
from simrl.effects.protocol import Context, Draft, Fault, Host, Narration, Proceed, Recovery, Request

if TYPE_CHECKING:
    from simrl.scenario.perturbation import Perturbation
    from simrl.scenario.schema import Scenario, ToolSpec

Share = Annotated[float, Field(gt=0, le=1)]
MAX_SECONDS = 10**9
Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]


def _texts_form(value: Any) -> str:
    return "several" if isinstance(value, list | tuple) else "one"


Texts = Annotated[Annotated[str, Tag("one")] | Annotated[tuple[str, ...], Tag("several")], Discriminator(_texts_form)]
"""A text, or a list of them."""


def listed(texts: str | Sequence[str]) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts


def share_of(total: int, fraction: float) -> int:
    return math.ceil(Fraction(str(fraction)) * total)  # In floats, 0.1 of 30 rounds up to 4.


class Effect(Model):
    kind: str

    example: ClassVar[dict[str, Any]] = {}
    """Settings with which it fires in tests/effects/test_every_kind.py."""
    order: ClassVar[int] = 50
    """The lower it is, the nearer to the tool: the later it sees a call, and the sooner the reply."""
    refuses: ClassVar[bool] = False
    """It answers with an error in place of the reply, and so no other fault acts on that call."""
    stacks: ClassVar[bool] = False
    """Several of this kind may act on one call. Otherwise the first does."""
    acts_first: ClassVar[bool] = False
    """It has an `act`, which comes before all other faults and their conditions, and which no refusal displaces."""
    uses_clock: ClassVar[bool] = False
    """With it in a scenario, the policy is offered `wait`."""
    executes_by_default: ClassVar[float] = 1.0
    reshapes: ClassVar[bool] = False
    """The reply no longer fits the tool's own output schema."""

    # In the scenario file.

    @classmethod
    def infer(cls, settings: dict[str, Any], tool: dict[str, Any]) -> dict[str, str] | None:
        """Settings that were left out, as read from a tool that is not validated yet. None if it does not suit."""
        return {}

    unsuited: ClassVar[str] = ""
    """What to tell the author where `infer` finds no tool."""

    def problems(self, perturbation: "Perturbation", scenario: "Scenario") -> Iterator[str]:
        """Mistakes that only show beside the rest of the scenario."""
        yield from ()

    @property
    def statements(self) -> Sequence[str]:
        """Its SQL, which is compiled against each task's state at load."""
        return ()

    @property
    def texts(self) -> Sequence[str]:
        """What the author wrote for the policy to read."""
        return ()

    @property
    def templates(self) -> Sequence[str]:
        """All that may hold placeholders, which are checked at load."""
        return self.texts

    def obstacle(self, perturbation: "Perturbation", host: Host) -> str | None:
        """Why it cannot run on this system, as the end of "perturbation NAME ...". Asked before any episode."""
        if host.dry_runs or self.refuses or perturbation.execution_chance == 1:
            return None
        return "may keep the call from a real system, and then has no reply to change; let the call execute"

    def added_arguments(self, tool: "ToolSpec") -> dict[str, Any]:
        """Schemas of arguments that the tool is offered with, in every arm."""
        return {}

    def describe_condition(self) -> str:
        """For `simrl check`: what else must hold for it to fire."""
        return ""

    # In an episode.

    def accept(self, request: Request) -> Request | str:
        """Takes in the arguments that it added, in every arm. Text is an objection, and makes the call invalid."""
        return request

    def prepare(self, fault: Fault, request: Request) -> Fault | None:
        """The drawn fault, with its facts and its message. None if this call gives it nothing to act on."""
        return fault

    async def act(self, fault: Fault, request: Request) -> Fault | None:
        """What it does before the call, if it `acts_first`. None if that came to nothing."""
        return fault

    async def apply(self, fault: Fault, request: Request, proceed: Proceed) -> Draft:
        """Answer a call on which it fires. With no backend there is no reply, and a world model shows the fault."""
        draft = await proceed(request)
        if draft.reply is None:
            return draft.under(fault, None)
        text = None if draft.failed else self.change(draft.reply.text, fault, request)
        return draft if text in (None, draft.reply.text) else draft.under(fault, Observation(str(text)))

    def change(self, text: str, fault: Fault, request: Request) -> str | None:
        """What becomes of a successful reply. None, or the same text, means that it does not fire."""
        raise NotImplementedError

    async def watch(self, request: Request, proceed: Proceed) -> Draft:
        """Answer a call, to any tool, on which no effect of this kind fires. For a kind with a memory."""
        return await proceed(request)

    async def before_wait(self, context: Context) -> None:
        """Time is about to pass."""

    # For the careful agent.

    is_silent: ClassVar[bool] = False
    """Nothing in a reply shows that it fired, so a careful agent reads back every write that it may hit."""
    hides_reply: ClassVar[bool] = False
    """What it leaves of a reply is of no use, so a read that it always hits is as good as gone."""
    eases: ClassVar[bool] = False
    """It stops by itself, even where it is always on."""

    def recovery(self, turn: Turn) -> Recovery:
        """What gets past it on this turn. The perturbation's schedule adds waiting, renewing or giving up."""
        return ()

    # With a world model.

    keeps_facts: ClassVar[bool] = False
    """Whatever the reply still says is true of the world."""
    keeps_outcome: ClassVar[bool] = False
    """The reply to a write still says truly what was written."""
    may_sound_failed: ClassVar[bool] = False
    """The reply may read as an error although the call succeeded."""

    def describe(self) -> str:
        """The instruction that a world model gets when the perturbation has none."""
        raise NotImplementedError

    def is_shown(self, fault: Fault, reply: Narration) -> bool | None:
        """Whether a world model's reply obeyed. None where that cannot be told."""
        raise NotImplementedError

    def leak(self, reply: Narration) -> str | None:
        """What the reply gives away and must not, even where a natural-language perturbation rewords it."""
        return None
