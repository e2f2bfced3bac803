"""A perturbation: what goes wrong, to which tools, and when."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, PositiveInt, Tag, model_validator

from simrl.core.validation import Model, Name
from simrl.effects import AnyEffect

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


class Perturbation(Model):
    name: Name
    instruction: str = ""
    tools: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    probability: Chance | None = None
    on_calls: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    per: Literal["call", "episode"] = "call"
    max_in_a_row: PositiveInt | None = None
    executes: Annotated[Probability, BeforeValidator(_truth, json_schema_input_type=bool | Probability)] | None = None
    """True, false, or the chance that the call still changes state."""
    effect: AnyEffect | None = None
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

    def covers(self, tool: str) -> bool:
        return self.tools is None or tool in self.tools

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
        when += self.effect.describe_condition() if self.effect else ""
        return f"{when}, at most {self.max_in_a_row} in a row" if self.max_in_a_row else when

    def describe_execution(self) -> str:
        chance = self.execution_chance
        return {0.0: "does not execute", 1.0: "executes"}.get(chance, f"executes {_percent(chance)} of the time")


def _percent(share: float) -> str:
    return f"{share * 100:g}%"
