"""verl's trainers, stepped from outside and given group requests in place of a dataset."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import ray
import transfer_queue as tq
from omegaconf import DictConfig
from verl.trainer.ppo.v1 import AgentLoopManagerTQ
from verl.trainer.ppo.v1.trainer_colocate_async import PPOTrainerColocateAsync
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync
from verl.utils import tensordict_utils
from verl.utils.debug import marked_timer
from verl.utils.skip import SkipManager

from simrl.core.episode import Episode
from simrl.core.errors import RunFailure
from simrl.learn.protocol import GroupRequest
from simrl.learn.verl.buffer import BUFFER, RolloutBuffer, SharedPlayer
from simrl.learn.verl.fixed_rows import estimate_beside, fixed_advantages, without
from simrl.learn.verl.internals import SteppedTrainer
from simrl.rollout.actors import Actor

_POLL_S = 0.1


class _NothingToLearn(Exception):
    pass


@dataclass
class _Step:
    """One that has been submitted. It has more requests than a batch has groups only to replace filtered ones."""

    number: int
    player: SharedPlayer
    requests: Iterator[GroupRequest[Any]]
    started: dict[str, GroupRequest[Any]] = field(default_factory=dict)
    """By verl's id for each."""
    episodes: dict[tuple[int, int], Episode] = field(default_factory=dict)
    """By group and member, with a group's guide after its last."""
    fixed: dict[str, float] = field(default_factory=dict)
    """The rows whose advantage is given."""

    def played(self, request: GroupRequest[Any]) -> "PlayedGroup":
        episodes = [self.episodes[request.index, member] for member in range(request.size)]
        return request, episodes, self.episodes.get((request.index, request.size))


PlayedGroup = tuple[GroupRequest[Any], list[Episode], Episode | None]
"""The last is its guide's episode."""


class Trainer(SteppedTrainer):
    """Each update is on the groups of one step, however many later steps are under way.

    The rollout engine gets its weights when it is next needed, so a checkpoint is written with the GPUs free.
    """

    global_steps: int

    def __init__(self, config: DictConfig) -> None:
        if {"name": "TransferQueueController", "namespace": "transfer_queue"} in ray.util.list_named_actors(True):
            raise RunFailure("another verl job is on this cluster, and the two would share one queue of episodes")
        self._buffer = Actor.start(RolloutBuffer, {"name": BUFFER, "num_cpus": 0})
        self._awake = False
        self._submitted: dict[int, _Step] = {}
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
        self.prev_step_profile = self.curr_step_profile = False
        self.timing_raw: dict[str, float] = {}

    def wake(self) -> None:
        if not self._awake:
            self.on_step_end()  # It sends the weights, and lets the turns that an update stopped go on.
            self._awake = True

    def submit(self, player: SharedPlayer, requests: Sequence[GroupRequest[Any]]) -> None:
        """Start a step's episodes, and do not wait for them."""
        step = self._submitted[requests[0].step] = _Step(requests[0].step, player, iter(requests))
        self.wake()
        self._start(step, self.config.data.train_batch_size)

    def train(self) -> tuple[list[PlayedGroup], dict[str, Any]]:
        """One step of verl's `fit`, on the earliest that was submitted. Returns its groups, and metrics."""
        self._step = step = self._submitted.pop(min(self._submitted))
        self.wake()
        metrics: dict[str, Any] = {}
        self.curr_step_profile = step.number in (self.config.global_profiler.steps or ())
        trained_steps, self.global_steps = self.global_steps, step.number
        SkipManager.set_step(step.number)
        try:
            with marked_timer("step", self.timing_raw):
                batch = self.profiled_step(metrics)
        except _NothingToLearn:
            tq.kv_clear(keys=list(_queued(step)), partition_id="train")
            self.global_steps, metrics = trained_steps, {}
        else:
            self._awake = False
            if sampled := without(step.fixed, batch):
                self.add_batch_metrics(sampled, metrics)
            tq.kv_clear(keys=batch.keys, partition_id=batch.partition_id)
        self.timing_raw, self.curr_step_profile = {}, False
        return [step.played(request) for request in step.started.values()], metrics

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
            self._await_episodes(self._step)
        if all(tag.get("is_prompt") for tag in _queued(self._step).values()):
            raise _NothingToLearn
        return {}

    def add_advantages(self, batch: Any, estimate: Callable[[], Any]) -> Any:
        if any(request.guide or request.reply_weight for request in self._step.started.values()):
            self._step.fixed = fixed_advantages(batch)
        return estimate_beside(self._step.fixed, batch, estimate) if self._step.fixed else estimate()

    def roll_out(self, groups: int) -> None:
        self._start(self._step, groups)
        self._await_episodes(self._step)

    def _start(self, step: _Step, groups: int) -> None:
        given = {uuid4().hex: request for request in islice(step.requests, groups)}
        if len(given) < groups:  # verl's own group filter would ask without end for a group that is not flat.
            raise RunFailure(f"algorithm.filter_groups kept too few of {len(step.episodes)} episodes to make a step")
        step.started |= given
        self._buffer.call(RolloutBuffer.fill, step.player, list(given.values())).result()
        columns: dict[str, list[Any]] = {
            "uid": list(given),
            "index": [request.index for request in given.values()],
            "raw_prompt": [[{"role": "user", "content": request.task.prompt}] for request in given.values()],
        }
        rows = tensordict_utils.get_tensordict({name: _objects(column) for name, column in columns.items()})
        tensordict_utils.assign_non_tensor_data(rows, "global_steps", step.number)
        # verl marks the groups with this, and its replay buffer gives out the finished ones with the lowest mark.
        present, self.global_steps = self.global_steps, step.number
        self.submit_rows(rows)
        self.global_steps = present

    def _sleep(self) -> None:
        if self._awake:
            self.on_sample_end()
            self._awake = False

    def _trained(self) -> dict[str, Any]:
        return {"actor": self.actor_rollout_wg} | ({"critic": self.critic_wg} if self.use_critic else {})

    def _await_episodes(self, step: _Step) -> None:
        while _statuses(step) & {"pending", "running"}:
            # verl would wait for ever on the groups of an agent worker that died.
            ray.get([worker.__ray_ready__.remote() for worker in self.agent_loop_manager.agent_loop_workers])
            time.sleep(_POLL_S)
        for place, outcome in sorted(self._buffer.call(RolloutBuffer.take_outcomes, step.number).result().items()):
            if isinstance(outcome, Exception):
                raise outcome
            step.episodes[place] = outcome
        expected = {(request.index, member) for request in step.started.values() for member in range(request.size)}
        if expected - step.episodes.keys() or "failure" in _statuses(step, *self._submitted.values()):
            raise RunFailure("verl's agent worker failed on an episode; its error is above")


class SynchronousTrainer(Trainer, PPOTrainerSync):  # type: ignore[misc]
    pass


class AsynchronousTrainer(Trainer, PPOTrainerColocateAsync):  # type: ignore[misc]
    """An update stops the turns that are being written, and they go on under the new weights."""


def _queued(*steps: _Step) -> dict[str, dict[str, Any]]:
    """The tags of these steps' groups and episodes in verl's queue. An episode's key starts with its group's."""
    everything = (tq.kv_list("train") or {}).get("train", {})
    return {key: tag for key, tag in everything.items() if any(key.split("_")[0] in step.started for step in steps)}


def _statuses(*steps: _Step) -> set[str]:
    return {tag["status"] for tag in _queued(*steps).values() if tag.get("is_prompt")}


def _objects(column: list[Any]) -> Any:
    return np.fromiter(column, dtype=object, count=len(column))
