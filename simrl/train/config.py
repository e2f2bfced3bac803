"""A run's whole config, and the part of it that makes the run what it is."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, StringConstraints, model_validator

from simrl.core.errors import InputError
from simrl.core.validation import Model, Name, validate
from simrl.envs.factory import EnvironmentSpec
from simrl.learn.settings import LearnerSettings, PolicySettings, flattened
from simrl.models.chat import ModelSettings
from simrl.rollout.cluster import RaySettings
from simrl.runs.tracking import WandbSettings
from simrl.tiny.world_model import TinyWorldModelSettings

Arm = Literal["controlled", "uncontrolled", "real_perturbed", "real"]
VariantName = Annotated[Name, StringConstraints(pattern=r"^\w[\w.-]{0,39}$")]

# Where and how fast a run goes. These may change when it resumes; the scenario is compared by its content.
_SERVING = ("urls", "api_key_env", "timeout_s", "retries", "backoff_s", "concurrency", "token_budget")
_LAUNCHING = ("replicas", "gpus", "executable", "env", "startup_timeout_s")
_CIRCUMSTANCES = (
    *("scenario", "perturbations", "run_dir", "dry_run", "experiment", "ray", "wandb", "pool"),
    *("train.steps", "train.checkpoint_every", "learner.device", "learner.micro_batch_tokens", "learner.verl"),
    "world_model.tiny.cache",
    *(f"{model}.{key}" for model in ("world_model", "judge") for key in _SERVING),
    *(f"{model}.launch.{key}" for model in ("world_model", "judge") for key in _LAUNCHING),
)
# Their keys are the user's own, so each is compared as one value.
_FREE_FORM = ("template", "extra_body")
# What the runs of one comparison share, and what tells them apart already.
_NOT_VARIED = (
    *("scenario", "perturbations", "eval", "train.steps", "arm", "seed"),
    *("variant", "experiment", "run_dir", "dry_run", "ray", "wandb"),
)


class WorldModelSettings(ModelSettings):
    show_state: bool = True
    guards: bool = True
    tiny: TinyWorldModelSettings | None = None

    @model_validator(mode="after")
    def _is_one_model(self) -> Self:
        if self.tiny and self.configured:
            raise ValueError("world_model=tiny trains a model of its own, so it takes no urls, path or launch")
        return self


class TrainSettings(Model):
    steps: NonNegativeInt
    groups: PositiveInt
    group_size: Annotated[int, Field(ge=2)]
    checkpoint_every: PositiveInt


class EvalSettings(Model):
    tasks: PositiveInt
    per_perturbation: NonNegativeInt


class PoolSettings(Model):
    size: PositiveInt | None
    episodes: PositiveInt
    labels: dict[str, Name] = Field(default_factory=dict)

    def size_for(self, spec: EnvironmentSpec) -> int:
        """The learner waits for the pool at every turn, so a second actor has a core to itself."""
        return self.size or (1 if any(model.path for model in spec.models) else 2)


class ExperimentSettings(Model):
    scenario: Name
    seeds: tuple[NonNegativeInt, ...] = Field(min_length=1)
    arms: tuple[Arm, ...] = Field(min_length=1)
    variants: dict[VariantName, dict[str, Any] | None] = Field(default_factory=dict)
    """By name, settings to lay over the config."""


class RunConfig(Model):
    scenario: Name
    perturbations: tuple[Name, ...]
    arm: Arm
    simulator: Literal["grounded", "llm"]
    seed: Annotated[NonNegativeInt, Field(lt=2**63)]
    run_dir: Path | None
    variant: VariantName | None = None
    dry_run: bool
    policy: PolicySettings
    learner: LearnerSettings
    world_model: WorldModelSettings
    judge: ModelSettings
    train: TrainSettings
    eval: EvalSettings
    pool: PoolSettings
    wandb: WandbSettings
    ray: RaySettings
    experiment: ExperimentSettings | None = None

    @property
    def trains_on_real(self) -> bool:
        return self.arm in ("real", "real_perturbed")

    @property
    def trains_perturbed(self) -> bool:
        return self.arm in ("controlled", "real_perturbed")

    def identity(self) -> dict[str, Any]:
        """By dotted key, every setting that bears on the result.

        A setting added after the first release needs a default in its model that keeps the old behaviour.
        It is left out while it has that value, so that older runs keep their identity and their folder's name.
        """
        settings = flattened(self.model_dump(mode="json", exclude_defaults=True), whole=_FREE_FORM)
        bearing = {key: value for key, value in settings if not is_among(key, _CIRCUMSTANCES)}
        return bearing | {"learner.verl": self.learner.bearing_options}

    def variants(self) -> "list[RunConfig]":
        """The config under each of its experiment's variants, or else alone."""
        named = self.experiment.variants if self.experiment else {}
        return [self._varied(name, changes or {}) for name, changes in named.items()] or [self]

    def _varied(self, name: str, changes: dict[str, Any]) -> "RunConfig":
        try:
            if fixed := [key for key, _ in flattened(changes, whole=_FREE_FORM) if is_among(key, _NOT_VARIED)]:
                raise InputError(f"{fixed[0]} cannot differ between variants; set it for the whole experiment")
            return validate(RunConfig, _laid_over(self.model_dump(mode="json"), changes) | {"variant": name})
        except InputError as error:
            raise InputError(*(f"experiment.variants.{name}: {problem.cause}" for problem in error.problems)) from None


def is_among(key: str, parents: Iterable[str]) -> bool:
    """Whether a dotted key is one of these, or lies under one."""
    return any(f"{key}.".startswith(f"{parent}.") for parent in parents)


def _laid_over(base: Any, changes: Any) -> Any:
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: _laid_over(base.get(key), value) for key, value in changes.items()}
    return changes
