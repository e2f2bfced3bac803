"""What every stage is told. The options of `simrl wm` have the same names, and say what each means."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from simrl.core.validation import Model, Name
from simrl.learn.settings import LearnerSettings

TINY = "tiny"
"""In place of a model's name: a new one, with random weights."""

StageName = Literal["cpt", "sft", "gspo"]
SplitKey = Literal["state", "trajectory"]


class StageSettings(Model):
    model: Name
    traces: tuple[Path, ...]
    record: NonNegativeInt = 0
    out: Path
    force: bool = False
    workspace: str | None = None

    holdout: Annotated[float, Field(gt=0, lt=1)] | None = None
    split_by: SplitKey | None = None
    test_size: NonNegativeInt = 200

    steps: PositiveInt | None = None
    batch: PositiveInt = 16
    lr: PositiveFloat | None = None
    lora_rank: NonNegativeInt = 0
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    context: PositiveInt = 32_768
    micro_batch_tokens: PositiveInt = 4096
    dtype: Literal["float32", "bfloat16"] = "float32"
    device: Literal["auto", "cpu", "cuda"] = "auto"

    learner: Literal["local", "verl"] = "local"
    gpus_per_node: PositiveInt = 1
    nodes: PositiveInt = 1
    ray_address: str | None = None
    verl: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.learner == "local" and (self.gpus_per_node > 1 or self.nodes > 1 or self.ray_address or self.verl):
            raise ValueError("--gpus-per-node, --nodes, --ray-address and --verl need --learner verl")
        if self.nodes > 1 and not self.ray_address:
            raise ValueError("--nodes needs a cluster to run on; give --ray-address")
        if self.batch % self.gpus:
            raise ValueError(f"a --batch of {self.batch} does not divide among {self.gpus} GPUs")
        if self.model == TINY and self.lora_rank:
            raise ValueError("the tiny model starts from random weights, so all must be trained; drop --lora-rank")
        if self.learner == "local" and self.dtype == "bfloat16" and not self.lora_rank:
            raise ValueError("--dtype bfloat16 would round most updates away; give --lora-rank too, or use float32")
        return self

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def work(self) -> Path:
        """Beside the model's folder and not in it, since it holds training data and a model may be published."""
        out = self.out.resolve()
        return out.with_name(f"{out.name}.work")

    def as_learner(self, kl: float = 0.0) -> LearnerSettings:
        """In the terms of a run, whose learners the stages use."""
        shared = self.model_dump(include={"device", "lr", "micro_batch_tokens", "nodes", "gpus_per_node", "verl"})
        fixed = {"algorithm": "gspo", "decay_steps": 0, "clip": None, "epochs": 1, "max_grad_norm": 1.0}
        return LearnerSettings(kind=self.learner, kl=kl, **shared, **fixed)


class SftSettings(Model):
    turns: PositiveInt = 1
    samples: PositiveInt = 3
    threshold: Annotated[float, Field(ge=0, le=25)] = 18.0
    """What four out of five on every dimension earns."""


class GspoSettings(Model):
    group_size: Annotated[int, Field(ge=2)] = 8
    temperature: PositiveFloat = 1.0
    max_tokens: PositiveInt | None = None
    kl: NonNegativeFloat = 0.0
