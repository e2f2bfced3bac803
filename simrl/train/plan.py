"""All that can be settled, and refused, before Ray starts."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from simrl.core.draws import digest, seed_for
from simrl.core.errors import EnvironmentFailure, InputError
from simrl.core.validation import Affects
from simrl.envs.backends import check_real_training, real_system
from simrl.envs.factory import EnvironmentSpec, Kind
from simrl.learn.protocol import GroupRequest
from simrl.models.chat import ModelSettings
from simrl.rollout.guide import Guide
from simrl.scenario.mixtures import dealt
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.schema import Condition, Scenario
from simrl.scenario.tasks import Task
from simrl.tiny.policy import Source, TinyPolicy
from simrl.tiny.world_model import TinyWorldModel
from simrl.train.config import RunConfig
from simrl.train.evaluation import Setting, conditions
from simrl.train.generated import generated_parts, kept_faults, mixed_in
from simrl.train.mixture import Mixture
from simrl.train.parts import Part, has_a_solution, read_parts
from simrl.train.variety import Variety

_SPARES_A_GROUP = 10


@dataclass(frozen=True)
class Plan:
    config: RunConfig
    mixture: Mixture
    generated: Mapping[str, Part] = field(default_factory=dict)
    """Those of `train.generated`, once `with_generated` has read them from the run's folder."""

    @classmethod
    def of(cls, config: RunConfig) -> Self:
        parts = read_parts(config.scenarios, config.perturbations, config.weights, wants_real=config.wants_real)
        plan = cls(config, Mixture.of(parts, config.eval.tasks, config.eval.total))
        plan.check()
        return plan

    def check(self) -> None:
        config, mixture = self.config, self.mixture
        for scenario in mixture.scenarios if config.trains_on_real else ():
            check_real_training(scenario)
        if self.tiny_world_model:
            self.tiny_world_model.check()
            specs = [self.spec(scenario, "grounded") for scenario in mixture.scenarios]
            if any(spec.playing_user is self.world_model for spec in specs):
                raise InputError("the tiny world model cannot play a user; name a model with user_model.urls=[URL]")
            if any(spec.judging is self.world_model for spec in specs):
                raise InputError("the tiny world model cannot judge a rubric; name a judge with judge.urls=[URL]")
        for name in mixture.trained:
            self.specs[self.training_kind][name].check(self._training_perturbations(name))
        for name, part in mixture.evaluated.items():
            self.specs[self.evaluated_on[name]][name].check(part.scenario.perturbations)
        for name, part in mixture.sample.items():
            part.tasks.training("training", config.seed, 0, 1)
            self.specs[self.training_kind][name].check(self.variety(name).perturbations)
        self.evaluations()
        trained = (part.scenario for part in mixture.trained.values())
        if config.train.is_guided and not any(has_a_solution(s, t) for s in trained for t in s.tasks):
            raise InputError("train.guide and train.warm_up_steps need the careful agent, and no task has a `solution`")
        config.check()
        if config.train.generated.without:
            kept_faults(config.train.generated)
        self.tiny_policy.check(self.sources)
        if config.learner.kind == "verl":
            from simrl.learn.verl.config import check_trainer

            check_trainer(config.learner_spec)

    def with_generated(self, run_dir: Path) -> Self:
        if not self.config.train.generated.share:
            return self
        parts = generated_parts(self.config.train.generated, run_dir)
        plan = replace(self, generated={part.scenario.name: part for part in parts})
        for name in plan.generated:  # A pack of `train.mix` may not suit it.
            plan.specs[plan.training_kind][name].check(plan.variety(name).perturbations)
        return plan

    @cached_property
    def training_mixture(self) -> Mixture:
        share = self.config.train.generated.share
        return Mixture(mixed_in(self.mixture.trained, self.generated, share)) if self.generated else self.mixture

    def mixture_at(self, step: int) -> Mixture:
        train = self.config.train
        return self.mixture if train.generated.warm_up_only and step > train.warm_up_steps else self.training_mixture

    # Where episodes run

    @property
    def training_kind(self) -> Kind:
        return "real" if self.config.trains_on_real else self.config.simulator

    @cached_property
    def evaluated_on(self) -> dict[str, Kind]:
        """By scenario. Thousands of episodes are not let loose on a server that could not be trained on."""
        return {s.name: "real" if _can_train_on_real(s) else self.training_kind for s in self.mixture.scenarios}

    def measures_the_gap(self, scenario: Scenario) -> bool:
        """Whether the simulator is scored beside the real system. Real search has tasks that no simulator holds."""
        real = scenario.real
        if (
            real is None
            or not self.config.eval.in_simulation
            or not real_system(scenario).has_simulated_tasks
            or self.training_kind == self.evaluated_on[scenario.name]
        ):
            return False
        return not (real.is_stand_in and self.training_kind == "grounded")

    def spec(self, scenario: Scenario, kind: Kind) -> EnvironmentSpec:
        return EnvironmentSpec.of(scenario, kind, self.world_model, self.config.judge, self.config.user_model)

    @cached_property
    def specs(self) -> dict[Kind, dict[str, EnvironmentSpec]]:
        """By kind and scenario, every environment that the run needs. A generated one is its twin in every arm."""
        specs: dict[Kind, dict[str, EnvironmentSpec]] = {}
        mixture = self.mixture
        for name, part in mixture.parts.items():
            is_scored = name in mixture.evaluated or name in mixture.sample  # The warm start may play where it is.
            kinds = [self.training_kind] * (name in mixture.trained or is_scored) + [
                self.evaluated_on[name]
            ] * is_scored
            for kind in dict.fromkeys(kinds):
                specs.setdefault(kind, {})[name] = self.spec(part.scenario, kind)
        specs[self.training_kind] |= {name: EnvironmentSpec(part.scenario) for name, part in self.generated.items()}
        return specs

    # What is played

    @property
    def training_condition(self) -> Condition:
        return "perturbed" if self.config.trains_perturbed else "clean"

    def variety(self, scenario: str) -> Variety:
        """Made when first needed, since each pack of `train.mix` has the scenario read again."""
        if scenario not in self._varieties:
            packs = () if scenario in self.generated else self.config.perturbations
            train, part = self.config.train, self.training_mixture.parts[scenario]
            self._varieties[scenario] = Variety.of(part.scenario, part.path, packs, train.mix, train.call_cost)
        return self._varieties[scenario]

    @cached_property
    def _varieties(self) -> dict[str, Variety]:
        return {}

    def groups(self, step: int) -> list[GroupRequest]:
        """The same tasks in every arm, and whether or not the run was ever interrupted."""
        size = self.config.train.groups
        return self._requests(step, "training", (step - 1) * size, size, 0)

    def spare_groups(self, step: int) -> list[GroupRequest]:
        """For a learner that replaces the groups which it filters out."""
        config, size = self.config, self.config.train.groups
        if not config.learner.refills:
            return []
        start, number = (step - 1) * size * _SPARES_A_GROUP, size * _SPARES_A_GROUP
        return self._requests(step, "refill", start, number, size)

    def _requests(self, step: int, purpose: str, start: int, number: int, first: int) -> list[GroupRequest]:
        tasks = self.mixture_at(step).training(purpose, self.config.seed, start, number, self.config.train.in_a_row)
        return [self.request(step, index, self.varied(task, step)) for index, task in enumerate(tasks, first)]

    def varied(self, task: Task, step: int) -> Task:
        """A training task, under the perturbations that it has at this step."""
        return self.variety(task.scenario).varied(task, self.training_condition, step - 1)

    def training_faults(self, scenario: str) -> list[str]:
        perturbations = self._training_perturbations(scenario) if self.config.trains_perturbed else []
        return list(dict.fromkeys(perturbation.name for perturbation in perturbations))

    def _training_perturbations(self, scenario: str) -> Sequence[Perturbation]:
        """With those of `train.mix`, unless that would have thousands of files read again."""
        if self.mixture.is_large:
            return self.training_mixture.parts[scenario].scenario.perturbations_for("perturbed")
        return self.variety(scenario).perturbations

    def request(self, step: int, index: int, task: Task) -> GroupRequest:
        settings, seed = self.config.train, seed_for("training", self.config.seed, step)
        request = GroupRequest(step, index, task, settings.group_size, seed, reply_weight=settings.reply_loss)
        is_warm_up = step <= settings.warm_up_steps
        if task.solution is None or not (is_warm_up or settings.guide):
            return request
        try:
            guide = asyncio.run(Guide.of(self.training_mixture.parts[task.scenario].scenario, task))
        except EnvironmentFailure:  # The group's own episodes meet the failure, and report it.
            return request
        if is_warm_up and settings.warm_up_on == "replies":
            request = replace(request, call_weight=0, reply_weight=1)
        return replace(request, guide=guide, size=0 if is_warm_up else request.size)

    def evaluations(self) -> dict[Setting, list[Task]]:
        wanted: dict[Setting, list[Task]] = defaultdict(list)
        evaluated, most = self.mixture.evaluated, self.config.eval.per_perturbation
        alone = dealt(most, evaluated, most) if self.mixture.is_large else dict.fromkeys(evaluated, most)
        for name, part in evaluated.items():
            named = conditions(part.scenario, part.tasks.evaluation, alone.get(name, 0))
            for condition, tasks in named.items():
                wanted[Setting(self.evaluated_on[name], condition)] += tasks
            for condition in ("clean", "perturbed") if self.measures_the_gap(part.scenario) else ():
                wanted[Setting(self.training_kind, condition)] += named[condition]
        return dict(wanted)

    # Models

    @property
    def sources(self) -> list[Source]:
        return [(self.specs[self.evaluated_on[name]][name], part.tasks) for name, part in self.mixture.sample.items()]

    @property
    def tiny_policy(self) -> TinyPolicy:
        return TinyPolicy(self.config.policy, self.world_model.path, self.config.world_model.tiny)

    @cached_property
    def tiny_world_model(self) -> TinyWorldModel | None:
        return TinyWorldModel.wanted(
            self.mixture.scenarios,
            self.config.world_model.tiny,
            self.config.policy,
            show_state=self.config.world_model.show_state,
            training_kind=self.training_kind,
            evaluation_kind="llm" if "llm" in self.evaluated_on.values() else "real",
        )

    @cached_property
    def world_model(self) -> ModelSettings:
        settings = self.config.world_model
        if wanted := self.tiny_world_model:
            return settings.model_copy(update={"path": str(wanted.folder), "name": settings.name or wanted.folder.name})
        return settings

    def models(self) -> dict[str, ModelSettings]:
        """By role, those that training has a use for."""
        roles = {"world_model": self.world_model, "judge": self.config.judge, "user_model": self.config.user_model}
        in_use = [model for spec in self.specs[self.training_kind].values() for model in spec.models]
        return {role: model for role, model in roles.items() if any(model is used for used in in_use)}

    @property
    def launched_gpus(self) -> int:
        return sum(m.launch.gpus * m.launch.replicas for m in self.models().values() if m.launch and not m.urls)

    @contextmanager
    def with_models(self, log_dir: Path) -> Iterator[Self]:
        """The plan with its models running, for the length of the block. Only a model that is needed is launched."""
        from simrl.rollout.launch import launched

        with ExitStack() as stack:
            running = {
                role: stack.enter_context(launched(model, log_dir / role)) for role, model in self.models().items()
            }
            yield replace(self, config=self.config.model_copy(update=running))

    # Which run this is

    def identity(self) -> dict[str, Any]:
        packs = [content for name in self.mixture.sample for content in self.variety(name).identity()]
        return (
            self.mixture.identity()
            | self.config.identity()
            | ({"the packs of train.mix": digest(packs)} if packs else {})
        )

    def starts_like(self, other: "Plan") -> bool:
        """Whether another run of the same experiment begins from the same weights, so one warm start serves both."""
        on_twins = all(scenario.has_twin for scenario in self.mixture.scenarios)
        same_examples = on_twins or (self.evaluated_on == other.evaluated_on and self._agrees(other))
        same_parent = self.tiny_policy.parent == other.tiny_policy.parent
        return same_examples and same_parent and self._agrees(other, Affects.MODELS)

    def scores_like(self, other: "Plan", kind: Kind) -> bool:
        """Whether the start scores the same in this environment as in a run that `starts_like` this one."""
        return not any(spec.models for spec in self.specs[kind].values()) or self._agrees(other)

    def _agrees(self, other: "Plan", *apart_from: Affects) -> bool:
        ours, theirs = (plan.config.identity(apart_from=(Affects.TRAINING, *apart_from)) for plan in (self, other))
        return ours == theirs

    def folder(self, *labels: object) -> Path:
        """`run_dir`, or else a name of its own for each config, so that the runs of a sweep never meet."""
        stem = "+".join(Path(reference).stem for reference in sorted(self.config.scenarios)[:3])
        return self.config.run_dir or Path("runs", "-".join(map(str, (stem, *labels, digest(self.identity())[:6]))))


def _can_train_on_real(scenario: Scenario) -> bool:
    try:
        check_real_training(scenario)
    except InputError:
        return False
    return True
