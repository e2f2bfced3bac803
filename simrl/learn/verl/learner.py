"""The learner of `learner=verl`. It answers a run as the local learner does."""

import asyncio
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import ray

from simrl.core.draws import seed_for, stream
from simrl.core.episode import Episode, is_flat
from simrl.core.errors import Place, refuse_newer
from simrl.core.files import written_whole
from simrl.learn.player import BaseLearner
from simrl.learn.protocol import Group, GroupRequest, LearnerSpec, Player, T
from simrl.learn.verl.buffer import SharedPlayer
from simrl.learn.verl.config import config_for_model
from simrl.learn.verl.export import export_checkpoint
from simrl.learn.verl.policy import EnginePolicy
from simrl.learn.verl.trainer import AsynchronousTrainer, SynchronousTrainer
from simrl.models.local.policy import Pretrained, weights_sha256
from simrl.rollout.actors import Pending
from simrl.rollout.concurrent import run_episodes
from simrl.rollout.pool import SimulatorPool
from simrl.scenario.tasks import Task

CHECKPOINT_VERSION = 1
_MARK = "simrl.json"

_AS_LOCAL = {
    "learner/lr": "actor/lr",
    "learner/loss": "actor/loss",
    "learner/grad_norm": "actor/grad_norm",
    "learner/entropy": "actor/entropy",
    "learner/clipped": "actor/pg_clipfrac",
    "learner/kl": "actor/kl_loss",
    "seconds/rollout": "timing_s/gen",
    "seconds/update": "timing_s/update_actor",
}


class VerlLearner(BaseLearner):
    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        self._checkpoint: Path | None = None
        """One that holds the present weights."""

    def take_up(self, start: Pretrained, context: int) -> None:
        kind = AsynchronousTrainer if self.spec.max_staleness else SynchronousTrainer
        self._trainer = kind(config_for_model(self.spec, start, context))
        self._rollout = self._trainer.config.actor_rollout_ref.rollout

    def evaluate(self, pool: SimulatorPool, tasks: Sequence[Task]) -> list[Episode]:
        self._trainer.wake()
        player, seed = self.player(pool), seed_for("evaluation", self.spec.seed)
        sampling = {name: self._rollout[name] for name in ("top_p", "top_k")}
        sampling["temperature"] = self.spec.policy.scoring_temperature
        engine = EnginePolicy(self._trainer.get_llm_client(), self._rollout.name, sampling)
        environments = pool.environments(min(self.spec.concurrency, len(tasks)))
        rollouts = asyncio.run(
            run_episodes(environments, tasks, lambda index, task: player.agent(engine, task, stream(seed, index)))
        )
        return [rollout.episode for rollout in rollouts]

    def submit_to(
        self, player: Player[T], groups: Sequence[GroupRequest[T]], spares: Sequence[GroupRequest[T]] = ()
    ) -> None:
        concurrency = math.ceil(self.spec.concurrency / self._rollout.agent.num_workers)
        self._trainer.submit(SharedPlayer(Pending(ray.put(player)), concurrency), [*groups, *spares])

    def step(self) -> tuple[list[Group], dict[str, float]]:
        self._checkpoint = None
        played, metrics = self._trainer.train()
        groups = [
            Group(tuple(self._marked(e, request) for e in episodes), guide and replace(guide, group=request.id))
            for request, episodes, guide in played
        ]
        metrics, step = _metrics(metrics), played[0][0].step
        if sampled := [group.episodes for group in groups if group.episodes]:
            metrics["learner/flat_groups"] = fmean(is_flat([episode.reward for episode in own]) for own in sampled)
            metrics["learner/staleness"] = fmean(step - 1 - (e.policy_version or 0) for own in sampled for e in own)
        return groups, metrics

    def _marked(self, episode: Episode, request: GroupRequest[Any]) -> Episode:
        """With the version that wrote its first turn. One that wrote nothing counts as fresh."""
        version = episode.policy_version if self.spec.max_staleness else None
        return episode.played_by(request.step - 1 if version is None else version, request.id)

    def save(self, checkpoint: Path) -> None:
        with written_whole(checkpoint) as scratch:
            scratch.mkdir()  # Here, or this node's cache of a shared disk might not know of it.
            self._trainer.save(scratch)
            (scratch / _MARK).write_text(
                json.dumps({"version": CHECKPOINT_VERSION, "step": self._trainer.global_steps})
            )
        self._checkpoint = checkpoint

    def restore(self, checkpoint: Path) -> None:
        if (checkpoint / _MARK).exists() or not checkpoint.name.startswith("global_step_"):
            mark = json.loads((checkpoint / _MARK).read_text())
        else:  # verl's own command wrote it, for `simrl wm` of release 0.1.
            mark = {"version": 1, "step": int(checkpoint.name.removeprefix("global_step_"))}
        refuse_newer("checkpoint format", mark["version"], CHECKPOINT_VERSION, Place(str(checkpoint / _MARK)))
        self._trainer.restore(checkpoint, mark["step"])
        self._checkpoint = checkpoint

    def export(self, folder: Path) -> str:
        with TemporaryDirectory(dir=folder.parent, prefix=".export-") as scratch:
            if self._checkpoint is None:
                self._trainer.save(Path(scratch))
            shards = (self._checkpoint or Path(scratch)) / "actor"
            # In a training worker: the merger holds all the weights at once, and a head node has little memory.
            worker, model = self._trainer.actor_rollout_wg.workers[0], self._trainer.config.actor_rollout_ref.model
            ray.get(worker.__ray_call__.remote(lambda _: export_checkpoint(shards, folder, model)))
        return weights_sha256(folder)


def _metrics(metrics: dict[str, Any]) -> dict[str, float]:
    """All of verl's, and some of them again under the names that the local learner uses."""
    numbers = {
        name: float(value) for name, value in metrics.items() if isinstance(value, Real) and math.isfinite(value)
    }
    renamed = {ours: numbers[theirs] for ours, theirs in _AS_LOCAL.items() if theirs in numbers}
    return renamed | {f"verl/{name}": value for name, value in numbers.items()}
