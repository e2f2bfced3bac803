"""All that can be settled, and refused, before Ray starts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from simrl.core.draws import digest
from simrl.core.errors import InputError
from simrl.envs.factory import EnvironmentSpec, Kind
from simrl.envs.real import check_real_training
from simrl.learn.config import RunConfig
from simrl.learn.teaching import check_teachable
from simrl.models.chat import ModelSettings
from simrl.rollout.evaluation import conditions
from simrl.scenario.loading import load_scenario
from simrl.scenario.schema import Scenario
from simrl.scenario.splits import TaskSource
from simrl.scenario.tasks import Task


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
        self.spec(self.training_kind).check(self.scenario.perturbations_for("perturbed"))
        self.spec(self.evaluation_kind).check(self.scenario.perturbations)
        if self.config.policy.dtype == "bfloat16" and not self.config.policy.lora_rank:
            raise InputError("policy.dtype=bfloat16 needs policy.lora_rank: updates would be lost in its rounding")
        if self.config.policy.model is None:
            if self.config.policy.lora_rank:
                raise InputError("policy.lora_rank is for a pretrained model; set policy.model=<hub name or folder>")
            check_teachable(self.scenario, self.tasks.training("warm start", 0, 0, len(self.scenario.tasks)))
        self.training_tasks(step=1)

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
                role: stack.enter_context(launched(model, log_dir / role)) for role, model in self._models().items()
            }
            yield replace(self, config=self.config.model_copy(update=running))

    @property
    def launched_gpus(self) -> int:
        return sum(m.launch.gpus * m.launch.replicas for m in self._models().values() if m.launch and not m.urls)

    def _models(self) -> dict[str, ModelSettings]:
        roles = {"world_model": self.config.world_model, "judge": self.config.judge}
        in_use = self.spec(self.training_kind).models
        return {role: model for role, model in roles.items() if any(model is used for used in in_use)}

    def spec(self, kind: Kind) -> EnvironmentSpec:
        world_model, judge = (
            model if model.configured else None for model in (self.config.world_model, self.config.judge)
        )
        return EnvironmentSpec(self.scenario, kind, world_model, judge)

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

    def folder(self, *labels: object) -> Path:
        """`run_dir`, or else a name of its own for each config, so that the runs of a sweep never meet."""
        name = "-".join(map(str, (Path(self.config.scenario).stem, *labels, digest(self.identity())[:6])))
        return self.config.run_dir or Path("runs", name)
