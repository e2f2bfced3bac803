"""verl's synchronous trainer, stepped from outside and given group requests in place of a dataset."""

import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import ray
import transfer_queue as tq
from omegaconf import DictConfig
from verl.trainer.ppo.v1 import AgentLoopManagerTQ
from verl.utils import tensordict_utils
from verl.utils.debug import marked_timer
from verl.utils.skip import SkipManager

from simrl.core.episode import Episode
from simrl.core.errors import RunFailure
from simrl.learn.protocol import GroupRequest
from simrl.learn.verl.buffer import BUFFER, RolloutBuffer, SharedPlayer
from simrl.learn.verl.internals import SteppedTrainer
from simrl.rollout.actors import Actor

_POLL_S = 0.1


class _NothingToLearn(Exception):
    pass


class Trainer(SteppedTrainer):
    """The rollout engine gets its weights when it is next needed, so a checkpoint is written with the GPUs free."""

    def __init__(self, config: DictConfig) -> None:
        if {"name": "TransferQueueController", "namespace": "transfer_queue"} in ray.util.list_named_actors(True):
            raise RunFailure("another verl job is on this cluster, and the two would share one queue of episodes")
        self._buffer = Actor.start(RolloutBuffer, {"name": BUFFER, "num_cpus": 0})
        self._awake = False
        tq.init(config.transfer_queue)
        super().__init__(config)
        self.start_workers()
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

    def train(
        self, player: SharedPlayer, requests: Sequence[GroupRequest[Any]]
    ) -> tuple[list[Episode], dict[str, Any]]:
        """One step of verl's `fit`. It takes more requests than a batch has groups only to replace filtered ones."""
        self._player, self._requests, step = player, enumerate(requests), requests[0].step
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
                batch = self.profiled_step(metrics)
        except _NothingToLearn:
            tq.kv_clear(keys=list(_queued()), partition_id="train")
            return self._episodes, {}
        self._awake = False
        self.add_batch_metrics(batch, metrics)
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

    def prepare_step(self) -> dict[str, Any]:
        """verl's `step` begins with this."""
        with marked_timer("gen", self.timing_raw):
            self.roll_out(self.config.data.train_batch_size)
        if all(tag.get("is_prompt") for tag in _queued().values()):
            raise _NothingToLearn
        return {}

    def roll_out(self, groups: int) -> None:
        given = dict(islice(self._requests, groups))
        if len(given) < groups:  # verl's own group filter would ask without end for a group that is not flat.
            raise RunFailure(f"algorithm.filter_groups kept too few of {len(self._episodes)} episodes to make a step")
        self._buffer.call(RolloutBuffer.fill, self._player, given).result()
        columns: dict[str, list[Any]] = {
            "uid": [uuid4().hex for _ in given],
            "index": list(given),
            "raw_prompt": [[{"role": "user", "content": request.task.prompt}] for request in given.values()],
        }
        rows = tensordict_utils.get_tensordict({name: _objects(column) for name, column in columns.items()})
        tensordict_utils.assign_non_tensor_data(rows, "global_steps", self.global_steps)
        self.submit_rows(rows)
        self._episodes += self._outcomes(sum(request.size for request in given.values()))

    def _sleep(self) -> None:
        if self._awake:
            self.checkpoint_manager.sleep_replicas()
            self._awake = False

    def _trained(self) -> dict[str, Any]:
        return {"actor": self.actor_rollout_wg} | ({"critic": self.critic_wg} if self.use_critic else {})

    def _outcomes(self, expected: int) -> list[Episode]:
        while _statuses() & {"pending", "running"}:
            # verl would wait for ever on the groups of an agent worker that died.
            ray.get([worker.__ray_ready__.remote() for worker in self.agent_loop_manager.agent_loop_workers])
            time.sleep(_POLL_S)
        outcomes: list[Any] = self._buffer.call(RolloutBuffer.outcomes).result()
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        if len(outcomes) < expected or "failure" in _statuses():
            raise RunFailure("verl's agent worker failed on an episode; its error is above")
        return outcomes


def _queued() -> dict[str, dict[str, Any]]:
    """The tags of the groups and episodes in verl's queue."""
    return dict((tq.kv_list("train") or {}).get("train", {}))


def _statuses() -> set[str]:
    return {tag["status"] for tag in _queued().values() if tag.get("is_prompt")}


def _objects(column: list[Any]) -> Any:
    return np.fromiter(column, dtype=object, count=len(column))
