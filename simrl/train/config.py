"""A run's whole config, and the part of it that makes the run what it is."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from simrl.core.errors import InputError
from simrl.core.validation import Affects, Model, Name, Operational, validate
from simrl.envs.factory import EnvironmentSpec, SimulatingModelSettings
from simrl.learn.protocol import LearnerSpec
from simrl.learn.settings import LearnerSettings, PolicySettings
from simrl.models.chat import ModelSettings
from simrl.rollout.cluster import RaySettings
from simrl.runs.tracking import WandbSettings
from simrl.tiny.world_model import TinyWorldModelSettings
from simrl.train.identity import SHARED, settings_of, shared_settings

Arm = Literal["controlled", "uncontrolled", "real_perturbed", "real"]
Share = Annotated[float, Field(ge=0, le=1)]
VariantName = Annotated[Name, StringConstraints(pattern=r"^\w[\w.-]{0,39}$")]


class WorldModelSettings(SimulatingModelSettings):
    tiny: TinyWorldModelSettings | None = None

    @model_validator(mode="after")
    def _is_one_model(self) -> Self:
        if self.tiny and self.configured:
            raise ValueError("world_model=tiny trains a model of its own, so it takes no urls, path or launch")
        return self


class GeneratedSettings(Model):
    share: Share = 0
    count: Annotated[PositiveInt, Field(le=100_000)] = 160
    without: tuple[Name, ...] = ()
    warm_up_only: bool = False


class TrainSettings(Model):
    steps: Annotated[Operational[NonNegativeInt], SHARED]
    groups: PositiveInt
    group_size: Annotated[int, Field(ge=2)]
    max_staleness: NonNegativeInt = 0
    checkpoint_every: Operational[PositiveInt]
    keep_checkpoints: Operational[PositiveInt] = 2
    guide: bool = False
    warm_up_steps: NonNegativeInt = 0
    warm_up_on: Literal["calls", "replies"] = "calls"
    reply_loss: NonNegativeFloat = 0
    mix: dict[Name, Share] = Field(default_factory=dict)
    call_cost: Share | None = None
    curriculum: Share = 0
    generated: GeneratedSettings = GeneratedSettings()
    in_a_row: PositiveInt = 1

    @model_validator(mode="after")
    def _mix_is_of_shares(self) -> Self:
        if (total := round(sum(self.mix.values()), 9)) > 1:
            raise ValueError(f"the shares in train.mix add up to {total:g}, which is more than 1")
        return self

    @property
    def is_guided(self) -> bool:
        return self.guide or self.warm_up_steps > 0

    @property
    def sampled_episodes(self) -> int:
        return max(0, self.steps - self.warm_up_steps) * self.groups * self.group_size

    @property
    def most_guides(self) -> int:
        return self.groups * (self.steps if self.guide else min(self.steps, self.warm_up_steps))

    @property
    def learns_replies(self) -> bool:
        return self.reply_loss > 0 or (self.warm_up_steps > 0 and self.warm_up_on == "replies")


class EvalSettings(Model):
    tasks: PositiveInt
    per_perturbation: NonNegativeInt
    in_simulation: bool = True
    total: Annotated[int, Field(ge=2)] = 400
    on_real: Operational[bool] = False
    """Also use a real system that is `optional`. It bears on the run through the scenario's fingerprint."""


class PoolSettings(Model):
    size: PositiveInt | None
    episodes: PositiveInt
    labels: dict[str, Name] = Field(default_factory=dict)

    def size_for(self, specs: Sequence[EnvironmentSpec]) -> int:
        """The learner waits for the pool at every turn, so a second actor has a core to itself."""
        return self.size or (1 if any(model.path for spec in specs for model in spec.models) else 2)


class ExperimentSettings(Model):
    scenario: Name | tuple[Name, ...]
    seeds: tuple[NonNegativeInt, ...] = Field(min_length=1)
    arms: tuple[Arm, ...] = Field(min_length=1)
    variants: dict[VariantName, dict[str, Any] | None] = Field(default_factory=dict)
    """By name, settings to lay over the config."""


class RunConfig(Model):
    # The scenarios, with their packs and weights, are compared by their content: see `Mixture.identity`.
    scenario: Annotated[Operational[Name | tuple[Name, ...]], SHARED]
    weights: Annotated[Operational[tuple[PositiveFloat, ...] | dict[Name, PositiveFloat] | None], SHARED] = None
    perturbations: Annotated[Operational[tuple[Name, ...]], SHARED]
    arm: Annotated[Arm, Affects.TRAINING, SHARED]
    simulator: Annotated[Literal["grounded", "llm"], Affects.TRAINING]
    seed: Annotated[NonNegativeInt, Field(lt=2**63), SHARED]
    run_dir: Annotated[Operational[Path | None], SHARED]
    variant: Annotated[VariantName | None, Affects.TRAINING, SHARED] = None
    dry_run: Annotated[Operational[bool], SHARED]
    policy: PolicySettings
    learner: Annotated[LearnerSettings, Affects.TRAINING]
    world_model: Annotated[WorldModelSettings, Affects.MODELS]
    judge: Annotated[ModelSettings, Affects.MODELS]
    user_model: Annotated[ModelSettings, Affects.MODELS] = ModelSettings()
    train: Annotated[TrainSettings, Affects.TRAINING]
    eval: Annotated[EvalSettings, SHARED]
    pool: Operational[PoolSettings]
    wandb: Annotated[Operational[WandbSettings], SHARED]
    ray: Annotated[Operational[RaySettings], SHARED]
    experiment: Annotated[Operational[ExperimentSettings | None], SHARED] = None

    @property
    def scenarios(self) -> tuple[str, ...]:
        return (self.scenario,) if isinstance(self.scenario, str) else self.scenario

    @property
    def learner_spec(self) -> LearnerSpec:
        return LearnerSpec(
            policy=self.policy,
            learner=self.learner,
            seed=self.seed,
            steps=self.train.steps,
            groups=self.train.groups,
            group_size=self.train.group_size,
            concurrency=self.pool.episodes,
            max_staleness=self.max_staleness,
            is_guided=self.train.is_guided,
            learns_replies=self.train.learns_replies,
            warm_up_steps=self.train.warm_up_steps,
        )

    @property
    def max_staleness(self) -> int:
        """verl's group filter would replace a group with one of another step, so under it the steps are synchronous."""
        return 0 if self.learner.refills else self.train.max_staleness

    @property
    def trains_on_real(self) -> bool:
        return self.arm in ("real", "real_perturbed")

    @property
    def wants_real(self) -> bool:
        arms = self.experiment.arms if self.experiment else (self.arm,)
        return self.eval.on_real or any(arm in ("real", "real_perturbed") for arm in arms)

    @property
    def trains_perturbed(self) -> bool:
        return self.arm in ("controlled", "real_perturbed")

    def check(self) -> None:
        """Refuse settings that do not go together."""
        if self.train.warm_up_steps and self.learner.refills:
            raise InputError(
                "train.warm_up_steps samples nothing for verl's group filter or refill to judge; turn one off"
            )
        if self.policy.dtype == "bfloat16" and not self.policy.lora_rank:
            raise InputError("policy.dtype=bfloat16 needs policy.lora_rank: updates would be lost in its rounding")
        if self.policy.lora_layers and not self.policy.lora_rank:
            raise InputError("policy.lora_layers says where adapters go, so it needs policy.lora_rank")
        if self.train.max_staleness and self.learner.kind == "local":
            raise InputError("train.max_staleness needs learner=verl: the local learner is synchronous, and exact")

    def identity(self, apart_from: Collection[Affects] = ()) -> dict[str, Any]:
        """By dotted key, every setting that bears on the result."""
        settings = dict(settings_of(self, apart_from))
        return settings if Affects.TRAINING in apart_from else settings | {"learner.verl": self.learner.bearing_options}

    def variants(self) -> "list[RunConfig]":
        """The config under each of its experiment's variants, or else alone."""
        named = self.experiment.variants if self.experiment else {}
        return [self._varied(name, changes or {}) for name, changes in named.items()] or [self]

    def _varied(self, name: str, changes: dict[str, Any]) -> "RunConfig":
        try:
            if fixed := list(shared_settings(self, changes)):
                raise InputError(f"{fixed[0]} cannot differ between variants; set it for the whole experiment")
            return validate(RunConfig, _laid_over(self.model_dump(mode="json"), changes) | {"variant": name})
        except InputError as error:
            raise InputError(*(f"experiment.variants.{name}: {problem.cause}" for problem in error.problems)) from None


def _laid_over(base: Any, changes: Any) -> Any:
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: _laid_over(base.get(key), value) for key, value in changes.items()}
    return changes
