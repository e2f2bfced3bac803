"""verl's synchronous trainer, stepped from outside and given tasks in place of a dataset."""

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import ray
import transfer_queue as tq
from omegaconf import DictConfig
from verl.trainer.ppo.v1 import AgentLoopManagerTQ
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync
from verl.utils import tensordict_utils
from verl.utils.debug import marked_timer
from verl.utils.skip import SkipManager

from simrl.core.episode import Episode
from simrl.core.errors import RunFailure
from simrl.learn.verl.buffer import BUFFER, Assignment, RolloutBuffer

_POLL_S = 0.1


class _NothingToLearn(Exception):
    pass


class Trainer(PPOTrainerSync):  # type: ignore[misc]
    """The rollout engine gets its weights when it is next needed, so a checkpoint is written with the GPUs free."""

    def __init__(self, config: DictConfig) -> None:
        if {"name": "TransferQueueController", "namespace": "transfer_queue"} in ray.util.list_named_actors(True):
            raise RunFailure("another verl job is on this cluster, and the two would share one queue of episodes")
        self._buffer = ray.remote(RolloutBuffer).options(name=BUFFER, num_cpus=0).remote()
        self._awake = False
        tq.init(config.transfer_queue)
        super().__init__(config)
        self._setup()
        self.agent_loop_manager = AgentLoopManagerTQ.create(
            config=config,
            llm_client=self.get_llm_client(),
            teacher_client=self.get_teacher_client(),
            reward_loop_worker_handles=self.get_reward_handles(),
        )
        SkipManager.init(config)
        self.prev_step_profile = False

    def wake(self) -> None:
        if not self._awake:
            self.checkpoint_manager.update_weights(self.global_steps)
            self._awake = True

    def train(self, step: int, assignments: Iterator[Assignment]) -> tuple[list[Episode], dict[str, Any]]:
        """One step of verl's `fit`. It takes more than `train.groups` assignments only to refill filtered groups."""
        self._assignments = enumerate(assignments)
        self._episodes: list[Episode] = []
        metrics: dict[str, Any] = {}
        self.timing_raw: dict[str, float] = {}
        self.curr_step_profile = step in (self.config.global_profiler.steps or ())
        try:
            with marked_timer("step", self.timing_raw):
                with marked_timer("update_weights", self.timing_raw):
                    self.wake()
                self.global_steps = step
                SkipManager.set_step(step)
                self._start_profiling()
                batch = self.step(metrics, self.timing_raw)
                self._stop_profiling()
        except _NothingToLearn:
            tq.kv_clear(keys=list(_queued()), partition_id="train")
            return self._episodes, {}
        self._awake = False
        self._compute_metrics(batch, metrics, self.timing_raw, global_steps=step, epoch=0)
        tq.kv_clear(keys=batch.keys, partition_id=batch.partition_id)
        return self._episodes, metrics

    def save(self, folder: Path) -> None:
        self._sleep()
        for role, workers in self._trained().items():
            workers.save_checkpoint(str(folder / role), None, self.global_steps)

    def restore(self, folder: Path, step: int) -> None:
        self._sleep()
        for role, workers in self._trained().items():
            workers.load_checkpoint(local_path=str(folder / role))
        self.global_steps = step

    def _sleep(self) -> None:
        if self._awake:
            self.checkpoint_manager.sleep_replicas()
            self._awake = False

    def _trained(self) -> dict[str, Any]:
        return {"actor": self.actor_rollout_wg} | ({"critic": self.critic_wg} if self.use_critic else {})

    def _init_dataloader(self) -> None:
        self.total_training_steps = self.config.actor_rollout_ref.actor.optim.total_training_steps

    def _add_batch_to_generate(self) -> None:
        with marked_timer("gen", self.timing_raw):
            self._add_prompts_to_generate(self.config.data.train_batch_size)
        if all(tag.get("is_prompt") for tag in _queued().values()):
            raise _NothingToLearn

    def _add_prompts_to_generate(self, count: int) -> int:
        """Play so many groups to their end."""
        given = dict(islice(self._assignments, count))
        if len(given) < count:  # verl's own group filter would ask without end for a group that is not flat.
            raise RunFailure(f"algorithm.filter_groups kept too few of {len(self._episodes)} episodes to make a step")
        ray.get(self._buffer.assign.remote(given))
        rows: dict[str, list[Any]] = {
            "uid": [uuid4().hex for _ in given],
            "index": list(given),
            "raw_prompt": [
                [{"role": "user", "content": assignment.group.task.prompt}] for assignment in given.values()
            ],
        }
        batch = tensordict_utils.get_tensordict({name: _objects(column) for name, column in rows.items()})
        tensordict_utils.assign_non_tensor_data(batch, "global_steps", self.global_steps)
        self._submit_batch_to_rollout(batch)
        self._episodes += self._outcomes(count * self._group_size)
        return count

    def _outcomes(self, expected: int) -> list[Episode]:
        while _statuses() & {"pending", "running"}:
            # verl would wait for ever on the groups of an agent worker that died.
            ray.get([worker.__ray_ready__.remote() for worker in self.agent_loop_manager.agent_loop_workers])
            time.sleep(_POLL_S)
        outcomes: list[Any] = ray.get(self._buffer.outcomes.remote())
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        if len(outcomes) < expected or "failure" in _statuses():
            raise RunFailure("verl's agent worker failed on an episode; its error is above")
        return outcomes

    @property
    def _group_size(self) -> int:
        return int(self.config.actor_rollout_ref.rollout.n)


def _queued() -> dict[str, dict[str, Any]]:
    """The tags of the groups and episodes in verl's queue."""
    return dict((tq.kv_list("train") or {}).get("train", {}))


def _statuses() -> set[str]:
    return {tag["status"] for tag in _queued().values() if tag.get("is_prompt")}


def _objects(column: list[Any]) -> Any:
    return np.fromiter(column, dtype=object, count=len(column))
