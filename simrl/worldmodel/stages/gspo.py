"""GSPO: the model answers one turn of a trajectory several times, and a run's learner trains it on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from simrl.core.console import progress_bars
from simrl.core.errors import RunFailure
from simrl.learn.actor import RemoteLearner, learner_actor
from simrl.learn.protocol import GroupRequest, Learner, LearnerSpec
from simrl.learn.settings import PolicySettings, default_rl_lr
from simrl.models.chat import ModelSettings
from simrl.models.local.local_model import LocalModel
from simrl.worldmodel.stages.data import Passes
from simrl.worldmodel.stages.endpoints import Endpoints
from simrl.worldmodel.stages.reward import RULE_ALONE, Scorer
from simrl.worldmodel.stages.settings import GspoSettings, StageName
from simrl.worldmodel.stages.stage import Job, Measurement, Metrics
from simrl.worldmodel.stages.turns import RemoteScorer, TurnPlayer, turn_metrics
from simrl.worldmodel.stages.verl_config import gspo_job
from simrl.worldmodel.stages.verl_training import train_with_verl

_TINY_STEPS = 100
_MOSTLY = 0.9
_SPARES_A_GROUP = 10


class Gspo:
    name: StageName = "gspo"
    objective: Literal["loss", "reward"] = "reward"

    def __init__(self, job: Job, own: GspoSettings, asking: Endpoints, score: Scorer, judge: ModelSettings | None):
        settings, trainee = job.settings, job.trainee
        max_tokens = own.max_tokens or trainee.reply_tokens
        self._job, self._flat = job, list[float]()
        self._tester = self.player = player = TurnPlayer(
            trainee.format, trainee.opening, trainee.stop_ids, max_tokens, score, asking
        )
        # One turn a trajectory: turns that share a prefix were found to collapse the reward.
        train, self._test = job.queries(1, lambda query: len(player.prompt(query)) + max_tokens <= trainee.context)
        self._order, self._spares = Passes(train, "order", settings.seed), Passes(train, "refill", settings.seed)
        steps = job.steps(len(train), _TINY_STEPS)
        lr = settings.lr or default_rl_lr(is_tiny=trainee.is_tiny, lora_rank=settings.lora_rank)
        if judge and score.model:
            judge = judge.model_copy(update={"name": asking.name(score.model)})
        self._spec, self.verl = _learner_spec(job, own, steps, lr), None
        if settings.learner == "verl":
            prompts = [list(player.prompt(query)) for query in train]
            policy = self._spec.policy.model_copy(update={"context": max(map(len, prompts)) + max_tokens})
            judged_by = judge and (judge.name, judge.path, score.prompt, *score.others.values())
            identity = prompts, [query.reply for query in train], steps, lr, own.model_dump(), judged_by
            self._spec, self.verl = gspo_job(job, replace(self._spec, policy=policy), len(train), *identity)
            self.player = replace(
                player, score=RemoteScorer(score.domain, judge, score.prompt, score.others), asking=None
            )
        self.settings: dict[str, Any] = {"steps": steps, "lr": lr, "judge": judge and judge.name}
        self.settings |= own.model_dump() | {"max_tokens": max_tokens}
        self.data: dict[str, Any] = {"train_examples": len(train), "test_examples": len(self._test)}
        self.data |= {"requests": asking.spent} if judge else {}
        self.notes = [] if judge else [RULE_ALONE]

    def measure(self, model: Any) -> Measurement:
        """One reply to each test turn, from the same draws before and after."""
        with progress_bars() as bars:
            bar = bars.add_task("testing", total=len(self._test))
            tester = replace(self._tester, on_sampled=lambda: bars.advance(bar))
            played = tester.play_all(LocalModel(model), self._spec.policy.temperature, self._test, "test")
        episodes = [episode for episode, _ in played]
        return Measurement(turn_metrics(episodes), [episode.reward for episode in episodes])

    def train(self, folder: Path) -> None:
        job, spec = self._job, self._spec
        if self.verl:
            train_with_verl(job, self.verl, self._remote_learner(self.verl.folder), self._step, "reward", folder)
        else:
            from simrl.learn.local import LocalLearner  # It loads verl, which takes seconds.

            learner = LocalLearner(spec, job.trainee.device)
            learner.take_up(job.trainee.start, spec.policy.context)
            job.follow((self._step(learner, step) for step in range(1, spec.steps + 1)), spec.steps, "reward")
            learner.export(folder)
        if self._flat and fmean(self._flat) > _MOSTLY:
            self.notes.append(
                f"In {fmean(self._flat):.0%} of the groups all replies scored alike, which teaches nothing: "
                "the model is nearly always right, or needs CPT or SFT first."
            )

    def _step(self, learner: Learner, step: int) -> Metrics:
        spec = self._spec
        spares = self._spares.batch(step, spec.groups * _SPARES_A_GROUP) if spec.learner.refills else []
        queries = self._order.batch(step, spec.groups) + spares
        requests = [GroupRequest(step, n, query, spec.group_size, (spec.seed, step)) for n, query in enumerate(queries)]
        learner.submit_to(self.player, requests[: spec.groups], requests[spec.groups :])
        groups, metrics = learner.step()
        episodes = [episode for group in groups for episode in group.episodes]
        if all(episode.failure for episode in episodes):
            raise RunFailure(f"every request failed: {episodes[-1].failure}")
        self._flat.append(metrics["learner/flat_groups"])
        named = {name.removeprefix("learner/").removeprefix("verl/"): value for name, value in metrics.items()}
        return named | turn_metrics(episodes)

    @contextmanager
    def _remote_learner(self, folder: Path) -> Iterator[RemoteLearner]:
        with learner_actor(self._spec, folder) as learner:
            learner.take_up(self._job.trainee.start, self._spec.policy.context)
            yield learner


def _learner_spec(job: Job, own: GspoSettings, steps: int, lr: float) -> LearnerSpec:
    settings, trainee = job.settings, job.trainee
    # It has no settings for the tiny policy, which only a run builds.
    policy = PolicySettings.model_construct(  # type: ignore[call-arg]
        model=trainee.source,
        lora_rank=settings.lora_rank,
        dtype=settings.dtype,
        temperature=own.temperature,
        context=trainee.context,
        template={},
    )
    learner = settings.as_learner(own.kl).model_copy(update={"lr": lr})
    return LearnerSpec(
        policy=policy,
        learner=learner,
        seed=settings.seed,
        steps=steps,
        groups=settings.batch,
        group_size=own.group_size,
        concurrency=settings.batch * own.group_size,
    )
