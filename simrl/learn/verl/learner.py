"""The learner of `learner=verl`. It answers a run as the local learner does."""

import asyncio
import json
import math
from collections import deque
from collections.abc import Sequence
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
from simrl.learn.protocol import Group, GroupRequest, Learner, LearnerSpec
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


class VerlLearner(Learner):
    def __init__(self, spec: LearnerSpec) -> None:
        self._spec = spec
        self._submitted: deque[list[Assignment]] = deque()
        self._checkpoint: Path | None = None
        """One that holds the present weights."""

    def load(self, source: str, examples: Sequence[Task]) -> str:
        self._start = start = Start.of(source, self._spec.policy)
        for task in examples:
            start.prompt_tokens(task)
        config = trainer_config(self._spec, source, start.limits.context)
        check_heads(config, start.config)
        self._trainer = Trainer(config)
        self._rollout = self._trainer.config.actor_rollout_ref.rollout
        return start.identity()

    def evaluate(self, pool: SimulatorPool, tasks: Sequence[Task]) -> list[Episode]:
        self._trainer.wake()
        start, seed = self._start, seed_for("evaluation", self._spec.seed)
        sampling = {name: self._rollout[name] for name in ("temperature", "top_p", "top_k")}
        policy = EnginePolicy(self._trainer.get_llm_client(), self._rollout.name, sampling, start.chat, start.limits)
        environments = pool.environments(min(self._spec.concurrency, len(tasks)))
        rollouts = asyncio.run(
            run_episodes(environments, tasks, lambda index, task: policy.agent(task, stream(seed, index)))
        )
        return [rollout.episode for rollout in rollouts]

    def submit(self, pool: SimulatorPool, groups: Sequence[GroupRequest], spares: Sequence[GroupRequest] = ()) -> None:
        """verl's synchronous trainer rolls them out in its own step."""
        concurrency = math.ceil(self._spec.concurrency / self._rollout.agent.num_workers)
        self._submitted.append(
            [Assignment(group, pool, self._start.limits, concurrency) for group in (*groups, *spares)]
        )

    def step(self) -> tuple[list[Group], dict[str, float]]:
        assignments, size = self._submitted.popleft(), self._spec.group_size
        step, self._checkpoint = assignments[0].group.step, None
        episodes, metrics = self._trainer.train(step, iter(assignments))
        groups = [
            Group.of(assignment.group, episodes[at : at + size], step - 1)
            for assignment, at in zip(assignments, range(0, len(episodes), size), strict=False)
        ]
        flat = fmean(is_flat([episode.reward for episode in group.episodes]) for group in groups)
        return groups, _metrics(metrics) | {"learner/flat_groups": flat}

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


def _metrics(metrics: dict[str, Any]) -> dict[str, float]:
    """All of verl's, and some of them again under the names that the local learner uses."""
    numbers = {
        name: float(value) for name, value in metrics.items() if isinstance(value, Real) and math.isfinite(value)
    }
    renamed = {ours: numbers[theirs] for ours, theirs in _AS_LOCAL.items() if theirs in numbers}
    return renamed | {f"verl/{name}": value for name, value in numbers.items()}
