"""The settings of the policy and of the learner. Their defaults and meanings are in conf/."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from simrl.core.validation import Model, Name


class TinySettings(Model):
    layers: PositiveInt
    width: Annotated[PositiveInt, Field(multiple_of=8)]
    vocabulary: Annotated[int, Field(ge=300)]
    episodes: PositiveInt
    steps: NonNegativeInt
    batch: PositiveInt
    lr: PositiveFloat


class PolicySettings(Model):
    model: Name | None
    lora_rank: NonNegativeInt
    dtype: Literal["float32", "bfloat16"]
    temperature: PositiveFloat
    context: PositiveInt
    turn_tokens: PositiveInt | None
    template: dict[str, Any]
    tiny: TinySettings

    @property
    def usual_lr(self) -> float:
        if self.model is None:
            return 3e-4
        return 1e-5 if self.lora_rank else 1e-6


class LearnerSettings(Model):
    kind: Literal["local"]
    device: Literal["auto", "cpu", "cuda"]
    algorithm: Literal["grpo", "gspo"]
    lr: PositiveFloat | None
    decay_steps: NonNegativeInt
    kl: NonNegativeFloat
    clip: tuple[PositiveFloat, PositiveFloat] | None
    epochs: PositiveInt
    max_grad_norm: PositiveFloat
    micro_batch_tokens: PositiveInt

    def lr_factor(self, step: int) -> float:
        """It ignores `train.steps`, so that a run that is extended ends as if it had been long from the start."""
        return max(0.1, 1 - (step - 1) / self.decay_steps) if self.decay_steps else 1.0
