"""Effects: the exact, model-free forms of a perturbation. `simrl.envs.faults` carries them out."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveInt

from simrl.core.validation import Model, Name

Fraction = Annotated[float, Field(gt=0, le=1)]


class BaseEffect(Model):
    executes_by_default: ClassVar[float] = 1.0
    reshapes: ClassVar[bool] = False
    """The reply no longer fits the tool's own output schema."""

    def describe(self) -> str:
        """The instruction that a world model gets when the perturbation has none."""
        raise NotImplementedError


class Refusal(BaseEffect):
    """Answers with an error in place of the reply."""

    executes_by_default = 0.0
    message: str

    def describe(self) -> str:
        return f"Refuse the call with this error: {self.message}"


class Error(Refusal):
    kind: Literal["error"]
    message: str = "503 Service Unavailable. Try again."


class Timeout(Refusal):
    executes_by_default = 0.5
    kind: Literal["timeout"]
    message: str = "The request timed out. It may or may not have been carried out."


class RateLimit(Refusal):
    kind: Literal["rate_limit"]
    calls: PositiveInt
    window: PositiveInt
    message: str = "429 Too Many Requests. Try again later."


class DeadLink(Refusal):
    """The URL stays dead for the rest of the episode, so the way on is another source."""

    kind: Literal["dead_link"]
    message: str = "404 Not Found."

    def describe(self) -> str:
        return f"The page is gone, now and on any later try. Answer with this error: {self.message}"


class Paginate(BaseEffect):
    kind: Literal["paginate"]
    page_size: PositiveInt
    cursor_argument: Name = "cursor"
    items: Name | None = None
    """The key that holds the list, for a tool that answers with an object. Its other keys are kept."""
    next_cursor: Name = "next_cursor"
    reshapes = True

    def describe(self) -> str:
        return (
            f"Answer with at most {self.page_size} items under {self.items or 'items'!r}, and under "
            f"{self.next_cursor!r} the cursor of the next page, or null on the last one."
        )


class PartialFailure(BaseEffect):
    kind: Literal["partial_failure"]
    argument: Name
    fraction: Fraction = 0.5
    reshapes = True

    def describe(self) -> str:
        return (
            f"Some items of {self.argument!r} fail. Answer with the reply for the others under 'result', "
            "and list the failed items under 'failed'."
        )


class Incomplete(BaseEffect):
    kind: Literal["incomplete"]
    fraction: Fraction = 0.5
    reshapes = True

    def describe(self) -> str:
        return "Leave out the end of the reply, and mark the reply as incomplete."


class Stale(BaseEffect):
    kind: Literal["stale"]

    def describe(self) -> str:
        return "Repeat the last reply to the same call, even if the state has changed since."


class Withhold(BaseEffect):
    kind: Literal["withhold"]
    reshapes = True

    def describe(self) -> str:
        return (
            "Let each snippet show what its page covers, and none of the page's figures, dates or other values, "
            "nor any name but that of its subject. Those are only to be had by opening the page."
        )


class OutdatedPage(BaseEffect):
    kind: Literal["outdated_page"]
    reshapes = True

    def describe(self) -> str:
        return "Answer with an old copy of the page, whose figures are a little off. Say at its top that it is old."


Effect = Annotated[
    Error | Timeout | RateLimit | DeadLink | Paginate | PartialFailure | Incomplete | Stale | Withhold | OutdatedPage,
    Field(discriminator="kind"),
]
