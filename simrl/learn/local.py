"""The local learner: one Ray actor that holds the policy, samples from it and updates it, on a CPU or one GPU."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from simrl.core.draws import seed_for
from simrl.core.episode import Episode
from simrl.core.errors import Place, refuse_newer
from simrl.core.files import written_whole
from simrl.learn.lora import merged, with_lora
from simrl.learn.optimizer import PolicyOptimizer
from simrl.learn.settings import LearnerSettings, PolicySettings
from simrl.learn.start import Start
from simrl.models.local.policy import save_policy, weights_sha256
from simrl.rollout.concurrent import Rollout
from simrl.rollout.pool import SimulatorPool
from simrl.rollout.token_policy import TokenAgent, transformers_policy
from simrl.scenario.tasks import Task

CHECKPOINT_VERSION = 1


class LocalLearner:
    def __init__(
        self, policy: PolicySettings, learner: LearnerSettings, seed: int, environments: int, device: str
    ) -> None:
        self._policy_settings = policy
        self._settings = learner
        self._seed = seed
        self._environments = environments
        self._device = device

    def load(self, source: str, example: Task) -> str:
        settings, start = self._policy_settings, Start.of(source, self._policy_settings)
        start.prompt_tokens(example)
        self._model, self._tokenizer = start.load(self._device, settings.dtype), start.tokenizer
        self._policy = partial(
            transformers_policy, self._model, self._tokenizer, start.chat, start.limits, settings.temperature
        )
        if settings.lora_rank:
            self._model = with_lora(self._model, settings.lora_rank, self._seed)
        lr = self._settings.lr or settings.usual_lr
        self._optimizer = PolicyOptimizer(self._model, self._settings, lr, settings.temperature)
        return start.identity()

    def evaluate(self, pool: SimulatorPool, tasks: Sequence[Task]) -> list[Episode]:
        return [rollout.episode for rollout in self._roll_out(pool, tasks, seed_for("evaluation", self._seed))]

    def train(
        self, pool: SimulatorPool, tasks: Sequence[Task], group_size: int, step: int
    ) -> tuple[list[Episode], dict[str, float]]:
        started = time.perf_counter()
        repeated = [task for task in tasks for _ in range(group_size)]
        rollouts = self._roll_out(pool, repeated, seed_for("training", self._seed, step))
        sampled = time.perf_counter()
        pairs = [(agent.trajectory, episode.reward) for episode, agent in rollouts]
        groups = [pairs[start : start + group_size] for start in range(0, len(pairs), group_size)]
        metrics = {f"learner/{name}": value for name, value in self._optimizer.update(groups, step).items()}
        times = {"seconds/rollout": sampled - started, "seconds/update": time.perf_counter() - sampled}
        return [episode for episode, _ in rollouts], metrics | times

    def save(self, checkpoint: Path) -> None:
        # There is no random state to save: every draw is keyed by the seed and the step.
        with written_whole(checkpoint) as scratch, scratch.open("wb") as file:
            torch.save({"version": CHECKPOINT_VERSION, **self._optimizer.state()}, file)

    def restore(self, checkpoint: Path) -> None:
        state = torch.load(checkpoint, map_location=self._device, weights_only=True)
        refuse_newer("checkpoint format", state["version"], CHECKPOINT_VERSION, Place(str(checkpoint)))
        self._optimizer.restore(state)

    def export(self, folder: Path) -> str:
        save_policy(merged(self._model), self._tokenizer, folder)
        return weights_sha256(folder)

    def _roll_out(self, pool: SimulatorPool, tasks: Sequence[Task], seed: int) -> list[Rollout[TokenAgent]]:
        environments = pool.environments(min(self._environments, len(tasks)))
        return asyncio.run(self._policy().run(environments, tasks, seed, lockstep=pool.answers_at_once))
