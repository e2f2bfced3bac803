"""Which environment to build, in a form that can be checked up front and sent to a worker."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Literal, Self

from simrl.core.errors import InputError, Problem
from simrl.envs.backends import real_system
from simrl.envs.environment import ScenarioEnvironment
from simrl.envs.obstacles import obstacles
from simrl.envs.own_environment import OwnEnvironment
from simrl.envs.protocol import Backend, Environment, Meter
from simrl.envs.twin import Twin
from simrl.envs.user import UserModel
from simrl.envs.world_model.context import check_context
from simrl.envs.world_model.narrator import WorldModel
from simrl.models.chat import ModelSettings
from simrl.models.opening import open_model
from simrl.rewards.commands import sandbox_problems
from simrl.rewards.rubric import RubricJudge
from simrl.scenario.checks import Check, needs_a_judge, settled
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.real import RealPython, RealShell
from simrl.scenario.schema import Scenario, TaskSpec
from simrl.scenario.tasks import Task, draw_task

Kind = Literal["grounded", "llm", "real"]

_NAME_A_WORLD_MODEL = "name a world model (--world-model URL; in a run, world_model.urls=[URL] or world_model=tiny)"
_USE_REAL = "(--env real; in a run, arm=real_perturbed)"
_PROBES = 32
"""Draws from each task generator, to learn whether it writes rubrics, or users with a goal."""


class SimulatingModelSettings(ModelSettings):
    """A world model, and how an environment uses it."""

    show_state: bool = True
    guards: bool = True


@dataclass(frozen=True)
class EnvironmentSpec:
    scenario: Scenario
    kind: Kind = "grounded"
    world_model: ModelSettings | None = None
    judge: ModelSettings | None = None
    """Decides rubric checks. By default, the world model does."""
    show_state: bool = True
    """The world model's prompt holds the hidden state."""
    guards: bool = True
    """A reply of the world model that a guard objects to is asked for again."""
    user_model: ModelSettings | None = None
    """Plays a user who has a `goal`. By default, the world model does."""

    @classmethod
    def of(
        cls,
        scenario: Scenario,
        kind: Kind,
        world_model: ModelSettings | None,
        judge: ModelSettings | None,
        user_model: ModelSettings | None = None,
    ) -> Self:
        """From the settings of a command, a run or an export. Settings that name no model count as none."""
        use = world_model if isinstance(world_model, SimulatingModelSettings) else SimulatingModelSettings()
        world_model, judge, user_model = map(_first_configured, (world_model, judge, user_model))
        return cls(scenario, kind, world_model, judge, use.show_state, use.guards, user_model)

    @classmethod
    def offline(cls, scenario: Scenario) -> Self:
        """With no server and no model: the twin, or a Python backend where the twin cannot answer or grade alone."""
        is_needed = isinstance(scenario.real, RealPython) and (scenario.has_grader or not scenario.has_twin)
        return cls(scenario, "real" if is_needed else "grounded")

    def check(self, perturbations: Sequence[Perturbation], task_id: str | None = None) -> None:
        """Refuse what could not run under these perturbations, on one task or on all, before anything is started."""
        self.check_replies(perturbations)
        if problems := [*self._unjudged(task_id), *self._unplayed(task_id), *self._unsandboxed(task_id)]:
            raise InputError(*problems)

    def check_replies(self, perturbations: Sequence[Perturbation]) -> None:
        """The part of `check` that matters where nothing is graded."""
        if problems := list(self._unanswered(perturbations)):
            raise InputError(*problems)
        if self._uses_real:
            real_system(self.scenario).check(perturbations)
        elif problems := list(obstacles(self.scenario, perturbations, real=False)):
            raise InputError(*problems)

    async def preflight(self, tasks: Iterable[Task]) -> None:
        """Refuse drawn tasks that the real system cannot answer, or that are too large for a model's context."""
        tasks = list(tasks)
        if self.kind == "real":
            specs = map(self.scenario.task, dict.fromkeys(task.id for task in tasks))
            if problems := list(real_system(self.scenario).unsolvable(specs)):
                raise InputError(*problems)
        if self._narrating:
            narrated = (task for task in tasks if self.kind == "llm" or _in_natural_language(task.perturbations))
            await check_context(self.scenario, narrated, self._narrating, show_state=self.show_state)

    def build(self) -> Environment:
        meter = Meter()
        narrator = judge = None
        if self._narrating:
            narrator = WorldModel(
                self.scenario,
                open_model(self._narrating),
                meter,
                every_turn=self.kind == "llm",
                show_state=self.show_state,
                guards=self.guards,
                is_served=self._narrating.path is None,
            )
        # A generator may write a rubric too seldom for the probes to meet one, and an idle judge costs nothing.
        if judging := self.judging or (self._generates and _first_configured(self.world_model)):
            judge = RubricJudge(open_model(judging), meter)
        playing = self.playing_user or (self._generates and _first_configured(self.user_model, self.world_model))
        user_model = UserModel(open_model(playing), meter) if playing else None
        environment = ScenarioEnvironment(self.scenario, self._backend(meter), narrator, meter, judge, user_model)
        own = self.scenario.environment
        return OwnEnvironment(own, environment, self.scenario.limits.python) if own else environment

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Environment]:
        environment = self.build()
        try:
            yield environment
        finally:
            await environment.close()

    @property
    def _uses_real(self) -> bool:
        """The real system holds the state: as asked, or in simulation too, being a Python backend that is `offline`."""
        return self.kind == "real" or (isinstance(self.scenario.real, RealPython) and self.scenario.real.offline)

    @property
    def is_exact(self) -> bool:
        """Only SQL answers, whose chance and clock follow the seed. So the same calls always get the same replies."""
        runs_python = self.scenario.twin or self.scenario.environment or self._uses_real
        return self.kind == "grounded" and self.scenario.has_twin and not (runs_python or self.models)

    @property
    def answers_at_once(self) -> bool:
        """No call waits for a model's server, so episodes can advance in lockstep and a run repeats exactly."""
        return all(model.path for model in self.models)

    @property
    def models(self) -> list[ModelSettings]:
        """Those of the world model, the judge and the user model that this environment has a use for."""
        return [model for model in (self._narrating, self.judging, self.playing_user) if model]

    @property
    def capacity(self) -> int | None:
        """How many episodes may run at once, where the environment sets a limit."""
        return real_system(self.scenario).capacity if self.kind == "real" else None

    def describe(self) -> str:
        """What answered the calls and what the rewards rest on, to stand beside any result."""
        model = f"the world model {_label(self._narrating)}" if self._narrating else "no world model"
        if self.kind == "llm":
            holder = "Python backend" if self._uses_real else "twin"
            held = f"the scenario's {holder} holds the state, and rewards come from it"
            blind = "" if self.show_state else ", without seeing the state"
            text = f"llm: {model} writes every reply{blind}{'' if self.guards else ', with no guards'}; "
            text += held if self.scenario.has_twin or self._uses_real else "rewards are model-derived"
        else:
            purpose = " for the natural-language perturbations" if self._narrating else ""
            text = f"{self._describe_backend()}, with {model}{purpose}"
        if own := self.scenario.environment:
            text += f"; all inside the scenario's own environment, {own.name}"
        if self.playing_user:
            text += f"; the user is played by the model {_label(self.playing_user)}"
        judged = "rubrics and claims of success" if self.scenario.reward.judge_claims else "rubrics"
        return f"{text}; {judged} are judged by the model {_label(self.judging)}" if self.judging else text

    @property
    def _narrating(self) -> ModelSettings | None:
        needed = self.kind == "llm" or _in_natural_language(self.scenario.perturbations)
        return _first_configured(self.world_model) if needed else None

    @cached_property
    def judging(self) -> ModelSettings | None:
        """The model that judges rubrics and claims of success, where there are any to judge."""
        if (model := _first_configured(self.judge, self.world_model)) is None:
            return None
        if self.scenario.reward.judge_claims and self.scenario.reward.give_up is None:
            return model
        specs = self.scenario.tasks
        # A generator's checks are not known until it runs. Whoever names a judge for one is believed.
        drawn = (draw_task(self.scenario, spec, seed) for spec in specs if spec.generator for seed in range(_PROBES))
        checks = chain((spec.all_checks for spec in specs), (task.checks for task in drawn))
        rubrics = map(needs_a_judge, self._settled(chain.from_iterable(checks)))
        return model if (self._generates and model is self.judge) or any(rubrics) else None

    @cached_property
    def playing_user(self) -> ModelSettings | None:
        """The model that plays the user, where a task has a `user.goal`."""
        model = _first_configured(self.user_model, self.world_model)
        return model if model and any(map(self._has_goal, self.scenario.tasks)) else None

    def _has_goal(self, spec: TaskSpec) -> bool:
        drawn = (draw_task(self.scenario, spec, seed) for seed in range(_PROBES))
        return any(user and user.goal for user in ((task.user for task in drawn) if spec.generator else [spec.user]))

    @property
    def _generates(self) -> bool:
        return any(task.generator for task in self.scenario.tasks)

    def _backend(self, meter: Meter) -> Backend | None:
        if self._uses_real:
            return real_system(self.scenario).backend(meter)
        return Twin(self.scenario) if self.kind == "grounded" or self.scenario.has_twin else None

    def _describe_backend(self) -> str:
        return real_system(self.scenario).describe() if self._uses_real else "grounded: the scenario's twin"

    def _unanswered(self, perturbations: Sequence[Perturbation]) -> Iterator[Problem]:
        if self.kind == "llm":
            if not self._narrating:
                yield Problem(f"the llm simulator has no model to write its replies: {_NAME_A_WORLD_MODEL}")
            return
        if not (self._uses_real or self.scenario.has_twin):
            first, *others = (tool for tool in self.scenario.tools if not tool.sql)
            yield Problem(
                f"tool {first.name!r}{f' (and {len(others)} more)' if others else ''} has no sql and there is no twin "
                "to answer it: write one, or let a world model answer "
                "(--env llm --world-model URL; in a run, simulator=llm world_model.urls=[URL])"
                + (f", or use the real system {_USE_REAL}" if self.scenario.real else ""),
                first.place(),
            )
        for worded in () if self._narrating else _in_natural_language(perturbations):
            cause = f"perturbation {worded.name!r} has only an instruction: give it an effect, or {_NAME_A_WORLD_MODEL}"
            yield Problem(cause, worded.place())

    def _unjudged(self, task_id: str | None) -> Iterator[Problem]:
        for task in self.scenario.tasks if task_id is None else [self.scenario.task(task_id)]:
            is_for_the_grader = not self._uses_real and self.scenario.has_grader and not task.all_checks
            if is_for_the_grader and not (task.generator and draw_task(self.scenario, task, seed=0).checks):
                yield Problem(
                    f"task {task.id!r} has no checks, so only real.python can grade it {_USE_REAL}", task.place()
                )
                return
            for check in self._settled(task.all_checks):
                if needs_a_judge(check) and not self.judging:
                    cause = (
                        f"task {task.id!r} has a rubric and nothing to judge it: name a judge "
                        f"(--judge URL; in a run, judge.urls=[URL]), or {_NAME_A_WORLD_MODEL}"
                    )
                    yield Problem(cause, check.place())

    def _settled(self, checks: Iterable[Check]) -> Iterator[Check]:
        has_shell = self.kind == "real" and isinstance(self.scenario.real, RealShell)
        return (settled(check, has_shell=has_shell) for check in checks)

    def _unsandboxed(self, task_id: str | None) -> Iterator[Problem]:
        specs = self.scenario.tasks if task_id is None else [self.scenario.task(task_id)]
        return sandbox_problems(self.scenario, self._settled(check for spec in specs for check in spec.all_checks))

    def _unplayed(self, task_id: str | None) -> Iterator[Problem]:
        specs = self.scenario.tasks if task_id is None else [self.scenario.task(task_id)]
        if not self.playing_user and (task := next(filter(self._has_goal, specs), None)):
            cause = (
                f"task {task.id!r} has a `user.goal` and no model to play the user: name one "
                f"(--user-model URL; in a run, user_model.urls=[URL]), or {_NAME_A_WORLD_MODEL}"
            )
            yield Problem(cause, task.place("user"))


def _in_natural_language(perturbations: Iterable[Perturbation]) -> list[Perturbation]:
    return [perturbation for perturbation in perturbations if perturbation.effect is None]


def _first_configured(*choices: ModelSettings | None) -> ModelSettings | None:
    return next((settings for settings in choices if settings and settings.configured), None)


def _label(settings: ModelSettings) -> str:
    if settings.path:
        return settings.name or f"in {settings.path}"
    return settings.name or (settings.launch.model if settings.launch else f"at {settings.urls[0]}")
