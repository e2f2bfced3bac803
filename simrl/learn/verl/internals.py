"""Every private name of verl's that simrl calls, overrides or patches. Any release of verl may change these.

No other file uses one, and tests/learn/verl/test_internals.py names those that have gone.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from verl.trainer.ppo.v1.trainer_base import PPOTrainer
from verl.workers.rollout import base
from verl.workers.rollout.replica import RolloutReplica, RolloutReplicaRegistry


class SteppedTrainer(PPOTrainer):  # type: ignore[misc]
    """The parts of `PPOTrainer.fit`, for a subclass that takes one step at a time and has no dataset."""

    @abstractmethod
    def roll_out(self, groups: int) -> None:
        """Put so many more groups of episodes in verl's queue."""

    @abstractmethod
    def add_advantages(self, batch: Any, estimate: Callable[[], Any]) -> Any:
        """`estimate` is verl's own way."""

    def start_workers(self) -> None:
        self._setup()

    def submit_rows(self, rows: Any) -> None:
        self._submit_batch_to_rollout(rows)

    def profiled_step(self, metrics: dict[str, Any]) -> Any:
        self._start_profiling()
        batch = self.step(metrics, self.timing_raw)
        self._stop_profiling()
        return batch

    def add_batch_metrics(self, batch: Any, metrics: dict[str, Any]) -> None:
        self._compute_metrics(batch, metrics, self.timing_raw, global_steps=self.global_steps, epoch=0)

    def _init_dataloader(self) -> None:
        self.total_training_steps = self.config.actor_rollout_ref.actor.optim.total_training_steps

    def _compute_advantage(self, batch: Any, metrics: dict[str, Any]) -> Any:
        return self.add_advantages(batch, partial(PPOTrainer._compute_advantage, self, batch, metrics))

    def _add_prompts_to_generate(self, num_prompts: int) -> int:
        """verl calls it to replace the groups that it has filtered out."""
        self.roll_out(num_prompts)
        return num_prompts


class SingleServerReplica(RolloutReplica):  # type: ignore[misc]
    def set_server(self, address: str, handle: Any) -> None:
        self._server_address, self._server_handle = address, handle
        self.servers = [handle]


def register_engine(name: str, replica: type[RolloutReplica], weight_sender: type[base.BaseRollout]) -> None:
    """Make it a value of `rollout.name`."""
    RolloutReplicaRegistry.register(name, lambda: replica)
    base._ROLLOUT_REGISTRY[name, "async"] = f"{weight_sender.__module__}.{weight_sender.__name__}"
