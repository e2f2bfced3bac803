"""A perturbation: what goes wrong, to which tools, and when."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, PositiveInt, Tag, model_validator

from simrl.core.text import counted
from simrl.core.validation import Model, Name
from simrl.effects import AnyEffect
from simrl.effects.base import Seconds

Split = Literal["train", "test"]
Probability = Annotated[float, Field(ge=0, le=1)]


class Ramp(Model):
    """A probability that moves from `start` to `end` over the first `steps` steps of training."""

    start: Probability
    end: Probability
    steps: PositiveInt

    def at(self, step: int | None) -> float:
        if step is None or step >= self.steps:
            return self.end
        return self.start + (self.end - self.start) * step / self.steps


def _chance_form(value: Any) -> str:
    return "ramp" if isinstance(value, dict | Ramp) else "fixed"


Chance = Annotated[Annotated[Probability, Tag("fixed")] | Annotated[Ramp, Tag("ramp")], Discriminator(_chance_form)]


def _truth(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError(f"expected true, false or a probability, not {value!r}")
    return value


def _several(names: Any) -> Any:
    return [names] if isinstance(names, str | int) else names


class Lasts(Model):
    """When a perturbation that has fired stops hitting the calls to its tools."""

    seconds: Seconds | None = None
    calls: PositiveInt | None = None
    """Counted over all of its tools, the first hit included."""
    until: Annotated[tuple[Name, ...], BeforeValidator(_several, json_schema_input_type=str | list[str])] = ()
    """A successful call of this tool, or of any of these."""

    @model_validator(mode="after")
    def _has_one_end(self) -> Self:
        if sum(map(bool, (self.seconds, self.calls, self.until))) != 1:
            raise ValueError("give one of seconds, calls and until, or write `lasts: episode`")
        return self

    def __str__(self) -> str:
        if self.until:
            return f"until {' or '.join(self.until)} succeeds"
        return f"for {self.seconds:g} s" if self.seconds else f"for {counted(self.calls or 0, 'call')}"


def _duration_form(value: Any) -> str:
    return "to the end" if value == "episode" else "limited" if isinstance(value, dict | Lasts) else ""


Duration = Annotated[
    Annotated[Literal["episode"], Tag("to the end")] | Annotated[Lasts, Tag("limited")],
    Discriminator(
        _duration_form,
        custom_error_type="duration",
        custom_error_message="expected {seconds: N}, {calls: N}, {until: TOOL} or episode",
    ),
]


class RecoveryCall(Model):
    name: Name
    arguments: dict[str, Any] = Field(default_factory=dict)


def _recovery_form(value: Any) -> str:
    return "a move" if isinstance(value, str) else "a call"


RecoveryStep = Annotated[
    Annotated[Literal["retry", "look", "give_up"], Tag("a move")] | Annotated[RecoveryCall, Tag("a call")],
    Discriminator(_recovery_form),
]
RecoverySteps = Annotated[
    tuple[RecoveryStep, ...],
    BeforeValidator(
        lambda steps: [steps] if isinstance(steps, str | dict) else steps,
        json_schema_input_type=RecoveryStep | list[RecoveryStep],
    ),
]


class Perturbation(Model):
    name: Name
    instruction: str = ""
    tools: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    probability: Chance | None = None
    on_calls: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    per: Literal["call", "episode"] = "call"
    when: Name | None = None
    """A SQL expression on the arguments, the variables and the state. It hits no call for which this is false."""
    lasts: Duration | None = None
    """Once it has fired, it hits each call to its tools for so long."""
    max_in_a_row: PositiveInt | None = None
    executes: Annotated[Probability, BeforeValidator(_truth, json_schema_input_type=bool | Probability)] | None = None
    """True, false, or the chance that the call still changes state."""
    effect: AnyEffect | None = None
    recovery: RecoverySteps | None = None
    """How an agent gets past it, where the effect cannot know. `[]` says that nothing is needed."""
    split: Split = "train"

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not self.instruction.strip() and self.effect is None:
            raise ValueError(f"{self.name!r} needs an instruction, an effect, or both")
        if self.probability is not None and self.on_calls is not None:
            raise ValueError(f"{self.name!r} has both probability and on_calls; keep one")
        return self

    @property
    def wording(self) -> str:
        return self.instruction.strip() or (self.effect.describe() if self.effect else "")

    @property
    def chance(self) -> float:
        if isinstance(self.probability, Ramp):
            return self.probability.end
        return 1.0 if self.probability is None else self.probability

    @property
    def execution_chance(self) -> float:
        if self.executes is not None:
            return self.executes
        return self.effect.executes_by_default if self.effect else 1.0

    @property
    def refuses(self) -> bool:
        return self.effect is not None and self.effect.refuses

    @property
    def seconds(self) -> float | None:
        """How long it lasts, if it lasts in seconds."""
        return self.lasts.seconds if isinstance(self.lasts, Lasts) else None

    @property
    def until(self) -> tuple[str, ...]:
        """The tools that end it."""
        return self.lasts.until if isinstance(self.lasts, Lasts) else ()

    @property
    def uses_clock(self) -> bool:
        return bool(self.seconds or (self.effect and self.effect.uses_clock))

    @property
    def recurs(self) -> bool:
        """It may fire again once it has ended. With no draw for each call, it would do so at once and never end."""
        return self.on_calls is not None or (self.probability is not None and self.per == "call")

    @property
    def is_permanent(self) -> bool:
        """A call that it has hit is hit again however often it is made."""
        if self.lasts or self.on_calls or self.max_in_a_row or (self.effect and self.effect.eases):
            return self.lasts == "episode"
        return self.chance == 1 or self.per == "episode"

    @property
    def recovery_calls(self) -> list[RecoveryCall]:
        return [step for step in self.recovery or () if isinstance(step, RecoveryCall)]

    def covers(self, tool: str) -> bool:
        """A tool that ends it is never hit, or there would be no way out."""
        return (self.tools is None or tool in self.tools) and not (self.lasts and tool in self.until)

    def at_step(self, step: int | None) -> Self:
        if isinstance(self.probability, Ramp):
            return self.model_copy(update={"probability": self.probability.at(step)})
        return self

    def describe_schedule(self) -> str:
        if self.on_calls:
            when = f"on call {', '.join(map(str, self.on_calls))} to each tool"
        elif isinstance(self.probability, Ramp):
            ramp = self.probability
            when = f"in {_percent(ramp.start)} to {_percent(ramp.end)} of {self.per}s, over {ramp.steps} steps"
        else:
            when = "always" if self.chance == 1 else f"in {_percent(self.chance)} of {self.per}s"
            when = "once" if when == "always" and self.lasts and not self.recurs else when
        when += self.effect.describe_condition() if self.effect else ""
        when += f" where {' '.join(self.when.split())}" if self.when else ""
        if self.lasts:
            when += f", then {'to the end of the episode' if self.lasts == 'episode' else self.lasts}"
        return f"{when}, at most {self.max_in_a_row} in a row" if self.max_in_a_row else when

    def describe_execution(self) -> str:
        chance = self.execution_chance
        return {0.0: "does not execute", 1.0: "executes"}.get(chance, f"executes {_percent(chance)} of the time")


def _percent(share: float) -> str:
    return f"{share * 100:g}%"
