"""A run, from start to summary. Each part first looks at what the run's folder already holds."""

import asyncio
import shutil
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from rich.progress import Progress

from simrl.core.console import err, progress_bars
from simrl.core.episode import Episode
from simrl.core.errors import InputError, RunFailure
from simrl.core.files import written_whole
from simrl.envs.factory import Kind
from simrl.envs.world_model.metrics import simulation_metrics
from simrl.learn.actor import LearnerHandle, LearnerLost, learner_actor
from simrl.models.spending import check_budget, rates
from simrl.rollout.evaluation import describe_failures
from simrl.rollout.pool import SimulatorPool
from simrl.runs.folder import RunFolder
from simrl.runs.store import Batch, Phase
from simrl.runs.summary import results, spending, step_metrics, total_counts
from simrl.runs.tracking import Tracker, tracking
from simrl.tiny.demonstrations import NO_TEACHER, teach
from simrl.train.placement import check_cluster, verl_gpus_held
from simrl.train.plan import Plan

_FAILING_STEPS = 3
"""This many steps in a row, in each of which half of the episodes or more fail, stop the run."""
_MOST_DEATHS = 3
"""So do this many deaths of the learner with no checkpoint between them."""


def train(plan: Plan, folder: RunFolder, sibling: RunFolder | None = None) -> dict[str, Any]:
    """Run to the end, on a Ray that is already up. A `sibling` is another arm of the same seed, to start from."""
    folder.store.upgrade(plan.scenario.name)
    folder.store.put_facts(config=plan.config.model_dump(mode="json"))
    if plan.config.learner.kind == "verl":
        from simrl.learn.verl.config import check_libraries

        check_libraries(plan.config)
    check_cluster(plan, folder.path)
    with ExitStack() as stack:
        with verl_gpus_held(plan):
            plan = stack.enter_context(plan.with_models(folder.path / "logs"))
        pools = stack.enter_context(_pools(plan))
        tracker = stack.enter_context(tracking(plan.config.wandb, folder, plan.config.model_dump(mode="json")))
        spent = Counter(folder.store.facts().get("spent", {}))
        deaths: Counter[int] = Counter()
        while True:
            try:
                with learner_actor(plan, folder.path) as learner, progress_bars() as bars:
                    return _Run(plan, folder, learner, pools, tracker, bars, spent).to_the_end(sibling)
            except LearnerLost as loss:
                deaths[step := folder.last_step()] += 1
                if deaths[step] == _MOST_DEATHS:
                    raise RunFailure(
                        f"the learner died {_MOST_DEATHS} times after step {step}; the last: {loss}"
                    ) from None
                err.print(f"Warning: the learner died ({loss}). Another goes on from step {step}.", style="yellow")


@dataclass(frozen=True)
class _Run:
    plan: Plan
    folder: RunFolder
    learner: LearnerHandle
    pools: dict[Kind, SimulatorPool]
    tracker: Tracker
    bars: Progress
    spent: Counter[str]
    """By this run so far, in earlier starts too, and on steps that it had to repeat."""

    def to_the_end(self, sibling: RunFolder | None) -> dict[str, Any]:
        self.prepare_policy(sibling)
        self.evaluate("before", step=0, sibling=sibling)
        self.take_steps()
        self.evaluate("after", step=self.plan.config.train.steps)
        return self.finish()

    def prepare_policy(self, sibling: RunFolder | None) -> None:
        model, start = self.plan.config.policy.model, self.folder.start
        if model is None and not start.exists():
            if sibling:
                with written_whole(start) as scratch:
                    shutil.copytree(sibling.start, scratch)
            else:
                self._warm_up()
        source = self.plan.config.policy.source or str(start)
        weights = self.learner.call("load", source, self.plan.tasks.evaluation[0])
        if self.folder.store.facts().get("start", weights) != weights:
            raise InputError(f"the weights of {source} have changed since this run began; choose another run_dir")
        self.folder.store.put_facts(start=weights)

    def evaluate(self, phase: Phase, step: int, sibling: RunFolder | None = None) -> None:
        store, wanted = self.folder.store, self.plan.evaluations()
        done = {(batch.environment, batch.condition) for batch in store.batches(phase, step)}
        theirs = sibling.store.batches(phase, step) if sibling else ()
        identity = sibling.store.facts()["identity"] if sibling else {}
        shared = {(b.environment, b.condition): b for b in theirs if self.plan.scores_like(identity, b.environment)}
        bar = self.bars.add_task(f"evaluating {phase}", total=sum(map(len, wanted.values())))
        for (kind, condition), tasks in wanted.items():
            if (kind, condition) not in done:
                if (batch := shared.get((kind, condition))) is None:
                    self._check_budgets()
                    batch = Batch(phase, step, kind, condition, self.learner.call("evaluate", self.pools[kind], tasks))
                    self._spend(batch.episodes)
                if _mostly_failed(batch.episodes):
                    raise RunFailure(f"evaluating {condition}: {describe_failures(batch.episodes)}")
                store.add(batch)
            self.bars.advance(bar, len(tasks))

    def take_steps(self) -> None:
        plan, folder, settings = self.plan, self.folder, self.plan.config.train
        if last := folder.last_step():
            self.learner.call("restore", folder.checkpoint(last))
        folder.store.rewind(last)
        condition = "perturbed" if plan.config.trains_perturbed else "clean"
        bar = self.bars.add_task("training", total=settings.steps, completed=last)
        recent: deque[float] = deque(maxlen=10)
        step, failing = last + 1, 0
        while step <= settings.steps:
            self._check_budgets()
            pool, tasks = self.pools[plan.training_kind], plan.training_tasks(step)
            episodes, metrics = self.learner.call("train", pool, tasks, settings.group_size, step)
            counts = self._spend(episodes)
            metrics |= step_metrics(episodes, [tool.name for tool in plan.scenario.tools])
            metrics |= simulation_metrics(counts) | {f"spent/{name}": rate for name, rate in rates(counts).items()}
            failing = failing + 1 if _mostly_failed(episodes) else 0
            if failing == _FAILING_STEPS:
                raise RunFailure(
                    f"stopped after {failing} bad steps in a row; in the last, {describe_failures(episodes)}"
                )

            if all(episode.failure for episode in episodes):
                continue  # There was no update, and an outage must not use up the run's steps.

            folder.store.add(Batch("train", step, plan.training_kind, condition, episodes), metrics)
            # Not after a bad step, so that a run that they stop takes them again.
            if (step % settings.checkpoint_every == 0 and not failing) or step == settings.steps:
                self.learner.call("save", folder.checkpoint(step))
                folder.drop_checkpoints_before(step)
            self.tracker.log_step(step, metrics, episodes)
            recent.append(metrics["train/success"])
            self.bars.update(bar, advance=1, description=f"training, success {sum(recent) / len(recent):.2f}")
            step += 1

    def finish(self) -> dict[str, Any]:
        plan, config, store = self.plan, self.plan.config, self.folder.store
        ends = {"before": list(store.batches("before", 0)), "after": list(store.batches("after", config.train.steps))}
        summary = {
            "scenario": plan.scenario.name,
            "arm": config.arm,
            "seed": config.seed,
            "steps": config.train.steps,
            "simulator": config.simulator,
            "training_environment": plan.spec(plan.training_kind).describe(),
            "evaluated_on": plan.evaluation_kind,
            "evaluation_environment": plan.spec(plan.evaluation_kind).describe(),
            "tasks": f"evaluated on {plan.tasks.evaluated_on}",
            "weights_sha256": self.learner.call("export", self.folder.policy),
            **{end: results(batches, plan.evaluation_kind) for end, batches in ends.items()},
        }
        if plan.scenario.real and plan.scenario.real.is_stand_in:
            summary["stand_in"] = True
        if plan.measures_the_gap:
            summary["simulated"] = {end: results(batches, plan.training_kind) for end, batches in ends.items()}
        summary["spent"] = spending(self.spent)
        if simulation := simulation_metrics(self.spent):
            summary["simulation"] = {name.removeprefix("simulation/"): share for name, share in simulation.items()}
        self.tracker.log_summary(summary)
        self.folder.finish(summary)
        return summary

    def _spend(self, episodes: Sequence[Episode]) -> Counter[str]:
        if counts := total_counts(episodes):
            self.spent.update(counts)
            self.folder.store.put_facts(spent=self.spent)
        return counts

    def _check_budgets(self) -> None:
        """Each actor knows only what it has spent itself, since it started."""
        config = self.plan.config
        if config.judge.configured:
            check_budget(config.judge, self.spent, ["judge"])
            check_budget(config.world_model, self.spent, ["simulator"])
        else:  # The world model judges too, out of its one budget.
            check_budget(config.world_model, self.spent, ["simulator", "judge"])

    def _warm_up(self) -> None:
        plan, settings = self.plan, self.plan.config.policy.tiny
        if plan.scenario.teacher is None:
            err.print(f"Warning: {NO_TEACHER}", style="yellow")
        bar = self.bars.add_task("warm start", total=settings.steps)
        tasks = plan.tasks.training("warm start", plan.config.seed, 0, settings.episodes)
        episodes = asyncio.run(teach(plan.spec(plan.evaluation_kind), tasks))
        for step in self.learner.warm_start(episodes, self.folder.start):
            self.bars.update(bar, completed=step)
        self.bars.update(bar, completed=settings.steps)


def _mostly_failed(episodes: Sequence[Episode]) -> bool:
    return 2 * sum(episode.grade is None for episode in episodes) >= len(episodes)


@contextmanager
def _pools(plan: Plan) -> Iterator[dict[Kind, SimulatorPool]]:
    for (kind, _), tasks in plan.evaluations().items():
        asyncio.run(plan.spec(kind).preflight(tasks))
    asyncio.run(plan.spec(plan.training_kind).preflight(plan.training_tasks(step=1)))
    settings = plan.config.pool
    specs = {kind: plan.spec(kind) for kind in (plan.training_kind, plan.evaluation_kind)}
    with ExitStack() as stack:
        yield {
            kind: stack.enter_context(closing(SimulatorPool.start(spec, settings.size_for(spec), settings.labels)))
            for kind, spec in specs.items()
        }
