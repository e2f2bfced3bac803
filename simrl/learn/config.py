"""A run's whole config, and the part of it that makes the run what it is."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from simrl.core.validation import Model, Name
from simrl.learn.settings import LearnerSettings, PolicySettings
from simrl.models.chat import ModelSettings
from simrl.rollout.cluster import RaySettings
from simrl.runs.tracking import WandbSettings

Arm = Literal["controlled", "uncontrolled", "real_perturbed", "real"]

# Where and how fast a run goes. These may change when it resumes; the scenario is compared by its content.
_SERVING = ("urls", "api_key_env", "timeout_s", "retries", "backoff_s", "concurrency", "token_budget")
_LAUNCHING = ("replicas", "gpus", "executable", "env", "startup_timeout_s")
_CIRCUMSTANCES = (
    *("scenario", "perturbations", "run_dir", "experiment", "ray", "wandb", "pool"),
    *("train.steps", "train.checkpoint_every", "learner.device", "learner.micro_batch_tokens"),
    *(f"{model}.{key}" for model in ("world_model", "judge") for key in _SERVING),
    *(f"{model}.launch.{key}" for model in ("world_model", "judge") for key in _LAUNCHING),
)


class TrainSettings(Model):
    steps: NonNegativeInt
    groups: PositiveInt
    group_size: Annotated[int, Field(ge=2)]
    checkpoint_every: PositiveInt


class EvalSettings(Model):
    tasks: PositiveInt
    per_perturbation: NonNegativeInt


class PoolSettings(Model):
    size: PositiveInt
    episodes: PositiveInt


class ExperimentSettings(Model):
    scenario: Name
    seeds: tuple[NonNegativeInt, ...] = Field(min_length=1)
    arms: tuple[Arm, ...] = Field(min_length=1)


class RunConfig(Model):
    scenario: Name
    perturbations: tuple[Name, ...]
    arm: Arm
    simulator: Literal["grounded", "llm"]
    seed: Annotated[NonNegativeInt, Field(lt=2**63)]
    run_dir: Path | None
    policy: PolicySettings
    learner: LearnerSettings
    world_model: ModelSettings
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
        """By dotted key, every setting that bears on the result."""
        settings = _flatten(self.model_dump(mode="json"))
        return {key: value for key, value in settings if not any(f"{key}.".startswith(f"{c}.") for c in _CIRCUMSTANCES)}


def _flatten(mapping: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, dict) and key not in ("template", "extra_body"):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
