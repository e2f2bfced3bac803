"""The settings of the policy and of the learner. Their defaults and meanings are in conf/."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from simrl.core.validation import Model, Name, Operational
from simrl.learn.verl.operational import is_operational


class TinySettings(Model):
    layers: PositiveInt
    width: Annotated[PositiveInt, Field(multiple_of=8)]
    vocabulary: Annotated[int, Field(ge=300)]
    episodes: PositiveInt
    steps: NonNegativeInt
    batch: PositiveInt
    lr: PositiveFloat
    start: Name | None = None


class PolicySettings(Model):
    model: Name | None
    lora_rank: NonNegativeInt
    lora_layers: PositiveInt | None = None
    dtype: Literal["float32", "bfloat16", "auto"]
    temperature: PositiveFloat
    eval_temperature: NonNegativeFloat | None = None
    context: PositiveInt
    turn_tokens: PositiveInt | None
    template: dict[str, Any]
    tiny: TinySettings

    @property
    def folder(self) -> Path | None:
        """Where `model` is a path, and not a name on the hub."""
        is_path = self.model and (self.model.startswith(("/", ".", "~")) or Path(self.model).is_dir())
        return Path(os.path.expanduser(str(self.model))).resolve() if is_path else None  # noqa: PTH111

    @property
    def source(self) -> str | None:
        return str(self.folder) if self.folder else self.model

    @property
    def scoring_temperature(self) -> float:
        return self.temperature if self.eval_temperature is None else self.eval_temperature

    @property
    def default_lr(self) -> float:
        return default_rl_lr(is_tiny=self.model is None, lora_rank=self.lora_rank)

    def dtype_given(self, fastest: str) -> str:
        """`auto` takes the device's fastest for LoRA alone: full weights would lose their updates in its rounding."""
        if self.dtype != "auto":
            return self.dtype
        return fastest if self.lora_rank else "float32"


class LearnerSettings(Model):
    kind: Literal["local", "verl"]
    device: Operational[Literal["auto", "cpu", "cuda"]]
    algorithm: Literal["grpo", "gspo"]
    lr: PositiveFloat | None
    decay_steps: NonNegativeInt
    kl: NonNegativeFloat
    clip: tuple[PositiveFloat, PositiveFloat] | None
    epochs: PositiveInt
    max_grad_norm: PositiveFloat
    micro_batch_tokens: Operational[PositiveInt]
    scale_advantages: bool = True
    reset_momentum: bool = False

    nodes: PositiveInt = 1
    gpus_per_node: PositiveInt = 1
    engine: Literal["auto", "vllm", "sglang", "transformers"] = "auto"
    verl: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _fits_the_kind(self) -> Self:
        if self.kind == "local" and (self.nodes, self.gpus_per_node, self.engine, self.verl) != (1, 1, "auto", {}):
            raise ValueError("nodes, gpus_per_node, engine and verl are settings of learner=verl")
        if self.kind == "verl" and self.decay_steps:
            raise ValueError("under verl, the rate's schedule is set in learner.verl.actor_rollout_ref.actor.optim")
        if self.kind == "verl" and self.reset_momentum:
            raise ValueError("reset_momentum is a setting of learner=local")
        return self

    @property
    def clip_range(self) -> tuple[float, float]:
        return self.clip or ((3e-4, 4e-4) if self.algorithm == "gspo" else (0.2, 0.28))

    @property
    def bearing_options(self) -> dict[str, Any]:
        """Those of `verl` that bear on the result. The rest may change when a run resumes."""
        return {key: value for key, value in flattened(self.verl) if not is_operational(key)}

    @property
    def refills(self) -> bool:
        """Whether verl is told to replace the groups that are flat, or that failed."""
        options = dict(flattened(self.verl))
        return any(map(options.get, ("algorithm.filter_groups.enable", "trainer.v1.sampler.sync_refill_failed_groups")))

    def on_cpu(self, policy: PolicySettings) -> bool:
        """Under verl. The local learner looks at the cluster."""
        return self.device == "cpu" or (self.device == "auto" and policy.model is None)

    def engine_on(self, *, cpu: bool) -> str:
        return {"auto": "transformers" if cpu else "vllm"}.get(self.engine, self.engine)

    def lr_factor(self, step: int) -> float:
        """It ignores `train.steps`, so that a run that is extended ends as if it had been long from the start."""
        return max(0.1, 1 - (step - 1) / self.decay_steps) if self.decay_steps else 1.0


def default_rl_lr(*, is_tiny: bool, lora_rank: int) -> float:
    if is_tiny:
        return 3e-4
    return 1e-5 if lora_rank else 1e-6


def flattened(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """By dotted key."""
    for key, value in options.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def is_among(key: str, parents: Iterable[str]) -> bool:
    """Whether a dotted key is one of these, or lies under one."""
    return any(f"{key}.".startswith(f"{parent}.") for parent in parents)
