"""All that can be settled, and refused, before Ray starts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, get_args

from simrl.core.draws import digest
from simrl.core.errors import InputError
from simrl.envs.backends import check_real_training
from simrl.envs.factory import EnvironmentSpec, Kind
from simrl.models.chat import ModelSettings
from simrl.rollout.evaluation import conditions
from simrl.scenario.loading import load_scenario
from simrl.scenario.schema import Scenario
from simrl.scenario.splits import TaskSource
from simrl.scenario.tasks import Task
from simrl.tiny.demonstrations import check_teachable
from simrl.tiny.world_model import TinyWorldModel, tiny_size
from simrl.train.config import RunConfig, is_among

FROM_WORLD_MODEL = "world_model"
"""As `policy.tiny.start`, it stands for the folder of the run's own world model."""
_AFTER_THE_START = ("arm", "variant", "learner", "train")
_SIMULATION = ("simulator", "world_model", "judge")


@dataclass(frozen=True)
class Plan:
    config: RunConfig
    scenario: Scenario
    tasks: TaskSource

    @classmethod
    def of(cls, config: RunConfig) -> Self:
        scenario = load_scenario(config.scenario, config.perturbations)
        plan = cls(config, scenario, TaskSource(scenario, config.eval.tasks))
        plan.check()
        return plan

    def check(self) -> None:
        if self.config.trains_on_real:
            check_real_training(self.scenario)
        self._check_tiny_world_model()
        self.spec(self.training_kind).check(self.scenario.perturbations_for("perturbed"))
        self.spec(self.evaluation_kind).check(self.scenario.perturbations)
        if self.config.policy.dtype == "bfloat16" and not self.config.policy.lora_rank:
            raise InputError("policy.dtype=bfloat16 needs policy.lora_rank: updates would be lost in its rounding")
        if self.config.policy.model is None:
            if self.config.policy.lora_rank:
                raise InputError("policy.lora_rank is for a pretrained model; set policy.model=<hub name or folder>")
            check_teachable(self.scenario, self.tasks.training("warm start", 0, 0, min(len(self.scenario.tasks), 100)))
        self._check_start()
        self.training_tasks(step=1)
        if self.config.learner.kind == "verl":
            from simrl.learn.verl.config import check_trainer

            check_trainer(self.config)

    def _check_tiny_world_model(self) -> None:
        if wanted := self.tiny_world_model:
            wanted.check()
        if self.tiny_world_model and self.spec("grounded").judging is self.world_model:
            raise InputError("the tiny world model cannot judge a rubric; name a judge with judge.urls=[URL]")

    def _check_start(self) -> None:
        policy = self.config.policy
        if policy.tiny.start is None:
            return
        if policy.model:
            raise InputError(
                "policy.tiny.start is for the tiny policy; a pretrained one starts from policy.model=FOLDER"
            )
        if (folder := self._start_folder) is None:
            raise InputError(f"policy.tiny.start={FROM_WORLD_MODEL} needs world_model=tiny or world_model.path=FOLDER")
        if policy.tiny.start == FROM_WORLD_MODEL and (tiny := self.config.world_model.tiny):
            size = tiny.layers, tiny.width
        else:
            size = tiny_size(folder)
        if size != (policy.tiny.layers, policy.tiny.width):
            raise InputError(
                "a policy has the size of the model that it starts from: "
                f"set policy.tiny.layers={size[0]} policy.tiny.width={size[1]}"
            )

    @property
    def _start_folder(self) -> Path | None:
        start = self.config.policy.tiny.start
        start = self.world_model.path if start == FROM_WORLD_MODEL else start
        return Path(start).expanduser().resolve() if start else None

    @cached_property
    def tiny_world_model(self) -> TinyWorldModel | None:
        """The tiny world model, where this run has a use for one. It may not be trained yet."""
        config, scenario = self.config, self.scenario
        narrates = self.training_kind == "llm" or any(p.effect is None for p in scenario.perturbations)
        if not (config.world_model.tiny and (narrates or config.policy.tiny.start == FROM_WORLD_MODEL)):
            return None
        perturbed = scenario.perturbations_for("perturbed")
        recorded = [perturbed, perturbed, perturbed, ()]
        # It learns the test perturbations only where the policy is scored in it, for want of a real system.
        if self.evaluation_kind == "llm" or any(p.effect is None for p in scenario.perturbations):
            recorded += [scenario.perturbations_for("heldout"), *((p,) for p in scenario.perturbations)]
        return TinyWorldModel(scenario, config.world_model.tiny, config.world_model.show_state, tuple(recorded))

    @cached_property
    def world_model(self) -> ModelSettings:
        settings = self.config.world_model
        if wanted := self.tiny_world_model:
            return settings.model_copy(update={"path": str(wanted.folder), "name": settings.name or wanted.folder.name})
        return settings

    @property
    def training_kind(self) -> Kind:
        return "real" if self.config.trains_on_real else self.config.simulator

    @cached_property
    def evaluation_kind(self) -> Kind:
        """Thousands of episodes are not let loose on a server that could not be trained on."""
        try:
            check_real_training(self.scenario)
        except InputError:
            return self.training_kind
        return "real"

    @property
    def measures_the_gap(self) -> bool:
        """Whether the simulator is scored beside the real system. Real search has tasks that no simulator holds."""
        real = self.scenario.real
        if real is None or real.search or self.training_kind == self.evaluation_kind:
            return False
        return not (real.is_stand_in and self.training_kind == "grounded")

    @contextmanager
    def with_models(self, log_dir: Path) -> Iterator[Self]:
        """The plan with its models running, for the length of the block. Only a model that is needed is launched."""
        from simrl.rollout.launch import launched

        with ExitStack() as stack:
            running = {
                role: stack.enter_context(launched(model, log_dir / role)) for role, model in self.models().items()
            }
            policy = self.config.policy
            if start := self._start_folder:
                policy = policy.model_copy(update={"tiny": policy.tiny.model_copy(update={"start": str(start)})})
            yield replace(self, config=self.config.model_copy(update=running | {"policy": policy}))

    @property
    def launched_gpus(self) -> int:
        return sum(m.launch.gpus * m.launch.replicas for m in self.models().values() if m.launch and not m.urls)

    def models(self) -> dict[str, ModelSettings]:
        """By role, those that training has a use for."""
        roles = {"world_model": self.world_model, "judge": self.config.judge}
        in_use = self.spec(self.training_kind).models
        return {role: model for role, model in roles.items() if any(model is used for used in in_use)}

    def spec(self, kind: Kind) -> EnvironmentSpec:
        world_model, judge = (model if model.configured else None for model in (self.world_model, self.config.judge))
        use = self.config.world_model
        return EnvironmentSpec(self.scenario, kind, world_model, judge, use.show_state, use.guards)

    def training_tasks(self, step: int) -> list[Task]:
        """The same in every arm, and whether or not the run was ever interrupted."""
        config, size = self.config, self.config.train.groups
        perturbations = self.scenario.perturbations_for("perturbed" if config.trains_perturbed else "clean")
        tasks = self.tasks.training("training", config.seed, (step - 1) * size, size)
        return [task.under(perturbations, step - 1) for task in tasks]

    def evaluations(self) -> dict[tuple[Kind, str], list[Task]]:
        """By environment and condition."""
        named = conditions(self.scenario, self.tasks.evaluation, self.config.eval.per_perturbation)
        in_training = {
            (self.training_kind, name): named[name] for name in ("clean", "perturbed") if self.measures_the_gap
        }
        return {(self.evaluation_kind, name): tasks for name, tasks in named.items()} | in_training

    def identity(self) -> dict[str, Any]:
        return {"scenario": self.scenario.fingerprint()} | self.config.identity()

    def starts_like(self, other: "Plan") -> bool:
        """Whether both begin from the same weights, so that one warm start serves both."""
        same_examples = self.scenario.has_twin or not self._differs_from(other.identity(), _AFTER_THE_START)
        beyond = self._differs_from(other.identity(), (*_AFTER_THE_START, *_SIMULATION))
        return same_examples and not beyond and self._start_folder == other._start_folder

    def scores_like(self, identity: dict[str, Any], environment: str) -> bool:
        """Whether the start scores the same in this environment as it did in a run that `starts_like` this one."""
        asks_a_model = any(self.spec(kind).models for kind in get_args(Kind) if kind == environment)
        return not (asks_a_model and self._differs_from(identity, (*_AFTER_THE_START, "simulator")))

    def _differs_from(self, theirs: dict[str, Any], apart_from: tuple[str, ...]) -> list[str]:
        ours = self.identity()
        return [key for key in ours | theirs if ours.get(key) != theirs.get(key) and not is_among(key, apart_from)]

    def folder(self, *labels: object) -> Path:
        """`run_dir`, or else a name of its own for each config, so that the runs of a sweep never meet."""
        name = "-".join(map(str, (Path(self.config.scenario).stem, *labels, digest(self.identity())[:6])))
        return self.config.run_dir or Path("runs", name)
