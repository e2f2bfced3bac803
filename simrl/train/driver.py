"""A run, from start to summary. Each part first looks at what the run's folder already holds."""

import asyncio
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from simrl.core.console import err, progress_bars, warn
from simrl.core.episode import Episode, describe_failures
from simrl.core.errors import InputError, RunFailure
from simrl.core.files import written_whole
from simrl.envs.factory import Kind
from simrl.learn.actor import LearnerLost, RemoteLearner, learner_actor
from simrl.learn.verl.gpus import gpus_held
from simrl.rollout.pool import SimulatorPool
from simrl.runs.folder import RunFolder
from simrl.runs.store import Batch, Phase
from simrl.runs.tracking import tracking
from simrl.scenario.tasks import Task
from simrl.train.evaluation import Setting, evaluate
from simrl.train.loop import take_steps
from simrl.train.monitor import Monitor, mostly_failed
from simrl.train.placement import check_cluster
from simrl.train.plan import Plan
from simrl.train.summary import about_scenarios, summarise

Sibling = tuple[Plan, RunFolder]
"""A finished run of the same experiment that starts from the same weights."""

_MOST_DEATHS = 3
"""This many deaths of the learner, with no checkpoint between them, stop the run."""


def train(plan: Plan, folder: RunFolder, sibling: Sibling | None = None) -> dict[str, Any]:
    """Run to the end, on a Ray that is already up."""
    config, settled = plan.config, plan
    folder.store.upgrade(plan.mixture.name)
    folder.store.put_facts(config=config.model_dump(mode="json"))
    for batch in (batch for batch in folder.store.batches("before", 0) if batch.condition == "clean"):
        plan = replace(plan, mixture=plan.mixture.tested_as_in(batch.episodes))
    plan = plan.with_generated(folder.path)
    folder.store.put_facts(scenarios=about_scenarios(plan))
    _check_before_launch(plan)
    check_cluster(plan, folder.path)
    with ExitStack() as stack:
        with gpus_held(config.learner):
            plan = stack.enter_context(plan.with_models(folder.path / "logs"))
        pools = stack.enter_context(_pools(plan))
        tracker = stack.enter_context(tracking(config.wandb, folder, plan.config.model_dump(mode="json")))
        deaths: Counter[int] = Counter()
        while True:
            try:
                with (
                    learner_actor(config.learner_spec, folder.path, plan.launched_gpus) as learner,
                    progress_bars() as bars,
                ):
                    run = _Run(plan, folder, learner, pools, Monitor(plan, folder.store, tracker, bars))
                    run.prepare_policy(sibling and sibling[1])
                    run.evaluate("before", 0, _scores_of(sibling, settled))
                    take_steps(plan, folder, learner, pools[plan.training_kind], run.monitor)
                    run.evaluate("after", config.train.steps, {})
                    summary = summarise(plan, folder.store, learner.export(folder.policy))
                tracker.log_summary(summary)
                folder.finish(summary)
                return summary
            except LearnerLost as loss:
                deaths[step := folder.last_step()] += 1
                if deaths[step] == _MOST_DEATHS:
                    raise RunFailure(
                        f"the learner died {_MOST_DEATHS} times after step {step}; the last: {loss}"
                    ) from None
                warn(f"the learner died ({loss}). Another goes on from step {step}.")


@dataclass(frozen=True)
class _Run:
    plan: Plan
    folder: RunFolder
    learner: RemoteLearner
    pools: dict[Kind, SimulatorPool]
    monitor: Monitor

    def prepare_policy(self, sibling: RunFolder | None) -> None:
        policy, start = self.plan.config.policy, self.folder.start
        if policy.model is None and not start.exists():
            if sibling:
                with written_whole(start) as scratch:
                    shutil.copytree(sibling.start, scratch)
            else:
                self._warm_up()
        source = policy.source or str(start)
        weights = self.learner.load(source, _examples(self.plan))
        if self.folder.store.facts().get("start", weights) != weights:
            raise InputError(f"the weights of {source} have changed since this run began; choose another run_dir")
        self.folder.store.put_facts(start=weights)
        if policy.model and (method := self.learner.method()):
            err.print(method, soft_wrap=True)

    def evaluate(self, phase: Phase, step: int, known: dict[tuple[str, str], Sequence[Episode]]) -> None:
        """`known` holds episodes that this very policy has played already."""
        store, bars = self.folder.store, self.monitor.bars
        done = {(batch.environment, batch.condition) for batch in store.batches(phase, step)}
        wanted = {setting: tasks for setting, tasks in self.plan.evaluations().items() if setting not in done}
        bar = bars.add_task(f"evaluating {phase}", total=sum(map(len, wanted.values())))

        def play(setting: Setting, tasks: Sequence[Task]) -> Sequence[Episode]:
            if setting in known and _drawn(known[setting]) == [(t.scenario, t.id, t.seed) for t in tasks]:
                return known[setting]
            self.monitor.check_budgets()
            episodes = self.learner.evaluate(self.pools[setting.environment], tasks)
            self.monitor.spend(episodes)
            return episodes

        for (kind, condition), episodes in evaluate(wanted, play):
            if mostly_failed(episodes):
                raise RunFailure(f"evaluating {condition}: {describe_failures(episodes)}")
            store.add(Batch(phase, step, kind, condition, [e.played_by(step) for e in episodes]))
            self.monitor.advance(bar, len(episodes))

    def _warm_up(self) -> None:
        plan, bars, steps = self.plan, self.monitor.bars, self.plan.config.policy.tiny.steps
        bar = bars.add_task("warm start", total=steps)
        for step in self.learner.run(plan.tiny_policy.warm_start(plan.sources, plan.config.seed, self.folder.start)):
            bars.update(bar, completed=step)
        bars.update(bar, completed=steps)


def _drawn(episodes: Sequence[Episode]) -> list[tuple[str, str, int]]:
    return [(episode.scenario, episode.task, episode.seed) for episode in episodes]


def _examples(plan: Plan) -> list[Task]:
    return [part.tasks.evaluation[0] for part in plan.mixture.evaluated.values()]


def _scores_of(sibling: Sibling | None, plan: Plan) -> dict[tuple[str, str], Sequence[Episode]]:
    """Those of its evaluations of the start that would come out the same here."""
    if sibling is None:
        return {}
    its_plan, folder = sibling
    alike = [kind for kind in plan.specs if plan.scores_like(its_plan, kind)]
    return {
        (b.environment, b.condition): b.episodes for b in folder.store.batches("before", 0) if b.environment in alike
    }


def _check_before_launch(plan: Plan) -> None:
    """What the learner would refuse, since a world model may take an hour to start."""
    config = plan.config
    launches = config.policy.source and any(model.launch and not model.urls for model in plan.models().values())
    if launches or config.learner.kind == "verl":
        from simrl.learn.start import Start
        from simrl.learn.verl.architecture import refuse_missing
        from simrl.train.policy_check import longest_prompt, missing_libraries

        start = Start.of(config.policy.source, config.policy) if config.policy.source else None
        refuse_missing(missing_libraries(plan, start))
        if start:
            longest_prompt(plan, start)


@contextmanager
def _pools(plan: Plan) -> Iterator[dict[Kind, SimulatorPool]]:
    played = [(setting.environment, tasks) for setting, tasks in plan.evaluations().items()]
    for kind, tasks in [*played, (plan.training_kind, [group.task for group in plan.groups(step=1)])]:
        for name in dict.fromkeys(task.scenario for task in tasks):
            asyncio.run(plan.specs[kind][name].preflight(task for task in tasks if task.scenario == name))
    settings, pools = plan.config.pool, {}
    with ExitStack() as stack:
        for kind, by_name in plan.specs.items():
            specs = list(by_name.values())
            pools[kind] = stack.enter_context(
                closing(SimulatorPool.start(specs, settings.size_for(specs), settings.labels))
            )
        yield pools
