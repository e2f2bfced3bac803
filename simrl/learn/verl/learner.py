"""The learner of `learner=verl`. It answers a run as the local learner does."""

import asyncio
import json
import math
from collections.abc import Sequence
from itertools import chain, count
from numbers import Real
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import ray

from simrl.core.draws import seed_for, stream
from simrl.core.episode import Episode
from simrl.core.errors import Place, refuse_newer
from simrl.core.files import written_whole
from simrl.learn.objective import is_flat
from simrl.learn.start import Start
from simrl.learn.verl.buffer import Assignment
from simrl.learn.verl.config import check_heads, trainer_config
from simrl.learn.verl.export import export_checkpoint
from simrl.learn.verl.policy import EnginePolicy
from simrl.learn.verl.trainer import Trainer
from simrl.models.local.policy import weights_sha256
from simrl.rollout.concurrent import run_episodes
from simrl.rollout.pool import SimulatorPool
from simrl.scenario.tasks import Task
from simrl.train.plan import Plan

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


class VerlLearner:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._config = plan.config
        self._checkpoint: Path | None = None
        """One that holds the present weights."""

    def load(self, source: str, example: Task) -> str:
        self._start = start = Start.of(source, self._config.policy)
        start.prompt_tokens(example)
        config = trainer_config(self._config, source, start.limits.context)
        check_heads(config, start.config)
        self._trainer = Trainer(config)
        self._rollout = self._trainer.config.actor_rollout_ref.rollout
        return start.identity()

    def evaluate(self, pool: SimulatorPool, tasks: Sequence[Task]) -> list[Episode]:
        self._trainer.wake()
        start, seed = self._start, seed_for("evaluation", self._config.seed)
        sampling = {name: self._rollout[name] for name in ("temperature", "top_p", "top_k")}
        policy = EnginePolicy(self._trainer.get_llm_client(), self._rollout.name, sampling, start.chat, start.limits)
        environments = pool.environments(min(self._config.pool.episodes, len(tasks)))
        rollouts = asyncio.run(
            run_episodes(environments, tasks, lambda index, task: policy.agent(task, stream(seed, index)))
        )
        return [rollout.episode for rollout in rollouts]

    def train(
        self, pool: SimulatorPool, tasks: Sequence[Task], group_size: int, step: int
    ) -> tuple[list[Episode], dict[str, float]]:
        config, size = self._config, group_size
        seed = seed_for("training", config.seed, step)
        environments = math.ceil(config.pool.episodes / self._rollout.agent.num_workers)
        spare = (self._plan.tasks.training(f"refill {step}", config.seed, index, 1)[0] for index in count())
        endless = chain(tasks, (task.under(tasks[0].perturbations) for task in spare))
        self._checkpoint = None
        episodes, figures = self._trainer.train(
            step, (Assignment(pool, task, self._start.limits, seed, environments) for task in endless)
        )
        rewards = [[episode.reward for episode in episodes[at : at + size]] for at in range(0, len(episodes), size)]
        return episodes, _metrics(figures) | {"learner/flat_groups": fmean(map(is_flat, rewards))}

    def save(self, checkpoint: Path) -> None:
        with written_whole(checkpoint) as scratch:
            scratch.mkdir()  # Here, or this node's cache of a shared disk might not know of it.
            self._trainer.save(scratch)
            (scratch / _MARK).write_text(
                json.dumps({"version": CHECKPOINT_VERSION, "step": self._trainer.global_steps})
            )
        self._checkpoint = checkpoint

    def restore(self, checkpoint: Path) -> None:
        mark = json.loads((checkpoint / _MARK).read_text())
        refuse_newer("checkpoint format", mark["version"], CHECKPOINT_VERSION, Place(str(checkpoint / _MARK)))
        self._trainer.restore(checkpoint, mark["step"])
        self._checkpoint = checkpoint

    def export(self, folder: Path) -> str:
        with TemporaryDirectory(dir=folder.parent, prefix=".export-") as scratch:
            if self._checkpoint is None:
                self._trainer.save(Path(scratch))
            shards = (self._checkpoint or Path(scratch)) / "actor"
            # In a training worker: the merger holds all the weights at once, and a head node has little memory.
            worker = self._trainer.actor_rollout_wg.workers[0]
            ray.get(worker.__ray_call__.remote(lambda _: export_checkpoint(shards, folder)))
        return weights_sha256(folder)


def _metrics(figures: dict[str, Any]) -> dict[str, float]:
    """All of verl's, and some of them again under the names that the local learner uses."""
    numbers = {
        name: float(value) for name, value in figures.items() if isinstance(value, Real) and math.isfinite(value)
    }
    renamed = {ours: numbers[theirs] for ours, theirs in _AS_LOCAL.items() if theirs in numbers}
    return renamed | {f"verl/{name}": value for name, value in numbers.items()}
