"""The local learner: one Ray actor that holds the policy, samples from it and updates it, on a CPU or one GPU."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from simrl.core.draws import seed_for
from simrl.core.episode import Episode
from simrl.core.errors import InputError, Place, refuse_newer
from simrl.core.files import written_whole
from simrl.learn.optimizer import PolicyOptimizer
from simrl.learn.settings import LearnerSettings, PolicySettings
from simrl.learn.warm_start import warm_start
from simrl.models.policy import load_policy, save_policy, weights_sha256
from simrl.rollout.lanes import Rollout
from simrl.rollout.pool import SimulatorPool
from simrl.rollout.token_policy import TokenAgent, transformers_policy
from simrl.scenario.tasks import Task

CHECKPOINT_VERSION = 1
_TURN_TOKENS = 1024


class LocalLearner:
    def __init__(self, policy: PolicySettings, learner: LearnerSettings, seed: int, lanes: int, device: str) -> None:
        self._policy_settings = policy
        self._settings = learner
        self._seed = seed
        self._lanes = lanes
        self._device = device

    def warm_start(self, episodes: list[Episode], folder: Path) -> Iterator[int]:
        policy = self._policy_settings
        yield from warm_start(episodes, policy.tiny, policy.context, self._seed, folder)

    def load(self, source: str, example: Task) -> str:
        """Take up the starting policy, and return what identifies it: a hash of its weights, or its name and commit."""
        settings = self._policy_settings
        self._model, self._tokenizer = load_policy(source, self._device, settings.dtype)
        revision = self._model.config._commit_hash
        self._policy = transformers_policy(
            self._model,
            self._tokenizer,
            settings.temperature,
            settings.context,
            settings.turn_tokens or (_TURN_TOKENS if settings.model else self._model.generation_config.max_new_tokens),
            settings.template,
        )
        if (needed := len(self._policy.chat.prompt(example.prompt, example.tools))) >= self._policy.limits.context:
            raise InputError(
                f"the prompt and tools of task {example.id!r} take {needed} tokens, and the policy's context is "
                f"{self._policy.limits.context}; raise policy.context, or narrow the task's tools"
            )
        if settings.lora_rank:
            from peft import LoraConfig, get_peft_model

            torch.manual_seed(self._seed)
            # The adapters go into the layers themselves, so the sampler sees them too.
            lora = LoraConfig(r=settings.lora_rank, lora_alpha=2 * settings.lora_rank, target_modules="all-linear")
            self._model = get_peft_model(self._model, lora).eval()
        lr = self._settings.lr or settings.usual_lr
        self._optimizer = PolicyOptimizer(self._model, self._settings, lr, settings.temperature)
        return weights_sha256(Path(source)) if Path(source).is_dir() else f"{source}@{revision}"

    def evaluate(self, pool: SimulatorPool, tasks: Sequence[Task]) -> list[Episode]:
        return [rollout.episode for rollout in self._roll_out(pool, tasks, seed_for("evaluation", self._seed))]

    def train(
        self, pool: SimulatorPool, tasks: Sequence[Task], group_size: int, step: int
    ) -> tuple[list[Episode], dict[str, float]]:
        """A group of episodes for each task, and an update from them."""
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
        """Save the policy for transformers to load, with any adapters merged in, and return its weights' hash.

        Merging spends the adapters, so this is the last thing that a learner does.
        """
        # In float32, since bfloat16 would round most of an adapter away.
        model = self._model.float().merge_and_unload() if self._policy_settings.lora_rank else self._model
        save_policy(model, self._tokenizer, folder)
        return weights_sha256(folder)

    def _roll_out(self, pool: SimulatorPool, tasks: Sequence[Task], seed: int) -> list[Rollout[TokenAgent]]:
        lanes = pool.lanes(min(self._lanes, len(tasks)))
        return asyncio.run(self._policy.run(lanes, tasks, seed, lockstep=pool.spec.answers_at_once))
