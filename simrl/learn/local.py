"""The local learner: one Ray actor that holds the policy, samples from it and updates it, on a CPU or one GPU."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from pickle import UnpicklingError
from typing import NamedTuple

import torch

from simrl.core.draws import seed_for
from simrl.core.episode import Episode
from simrl.core.errors import InputError, Place, refuse_newer
from simrl.core.files import written_whole
from simrl.learn.lora import merged, with_lora
from simrl.learn.optimizer import PolicyOptimizer
from simrl.learn.protocol import Group, GroupRequest, Learner, LearnerSpec
from simrl.learn.start import Start
from simrl.models.local.policy import save_policy, weights_sha256
from simrl.rollout.concurrent import Rollout
from simrl.rollout.pool import SimulatorPool
from simrl.rollout.token_policy import TokenAgent, transformers_policy
from simrl.scenario.tasks import Task

CHECKPOINT_VERSION = 1


class _Played(NamedTuple):
    """A step that awaits its update."""

    requests: Sequence[GroupRequest]
    rollouts: list[list[Rollout[TokenAgent]]]
    seconds: float


class LocalLearner(Learner):
    def __init__(self, spec: LearnerSpec, device: str) -> None:
        self._policy_settings = spec.policy
        self._settings = spec.learner
        self._seed = spec.seed
        self._concurrency = spec.concurrency
        self._device = device
        self._played: deque[_Played] = deque()

    def load(self, source: str, examples: Sequence[Task]) -> str:
        settings, start = self._policy_settings, Start.of(source, self._policy_settings)
        for task in examples:
            start.prompt_tokens(task)
        self._model, self._tokenizer = start.load(self._device, settings.dtype), start.tokenizer
        self._policy = partial(
            transformers_policy, self._model, self._tokenizer, start.chat, start.limits, settings.temperature
        )
        if settings.lora_rank:
            self._model = with_lora(self._model, settings.lora_rank, self._seed)
        lr = self._settings.lr or settings.default_lr
        self._optimizer = PolicyOptimizer(self._model, self._settings, lr, settings.temperature)
        return start.identity()

    def evaluate(self, pool: SimulatorPool, tasks: Sequence[Task]) -> list[Episode]:
        return [rollout.episode for rollout in self._roll_out(pool, tasks, seed_for("evaluation", self._seed))]

    def submit(self, pool: SimulatorPool, groups: Sequence[GroupRequest], spares: Sequence[GroupRequest] = ()) -> None:
        started = time.perf_counter()
        repeated = [group.task for group in groups for _ in range(group.size)]
        rollouts = iter(self._roll_out(pool, repeated, groups[0].seed))
        by_group = [list(islice(rollouts, group.size)) for group in groups]
        self._played.append(_Played(groups, by_group, time.perf_counter() - started))

    def step(self) -> tuple[list[Group], dict[str, float]]:
        started = time.perf_counter()
        requests, rollouts, rollout_seconds = self._played.popleft()
        step = requests[0].step
        examples = [[(agent.trajectory, episode.reward) for episode, agent in group] for group in rollouts]
        metrics = {f"learner/{name}": value for name, value in self._optimizer.update(examples, step).items()}
        times = {"seconds/rollout": rollout_seconds, "seconds/update": time.perf_counter() - started}
        groups = [
            Group.of(request, (rollout.episode for rollout in group), step - 1)
            for request, group in zip(requests, rollouts, strict=True)
        ]
        return groups, metrics | times

    def save(self, checkpoint: Path) -> None:
        # There is no random state to save: every draw is keyed by the seed and the step.
        with written_whole(checkpoint) as scratch, scratch.open("wb") as file:
            torch.save({"version": CHECKPOINT_VERSION, **self._optimizer.state()}, file)

    def restore(self, checkpoint: Path) -> None:
        try:
            state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        except (RuntimeError, UnpicklingError, UnicodeDecodeError, EOFError):
            cause = "this checkpoint is damaged; remove it, and the run goes on from the one before, or from its start"
            raise InputError.at(Place(str(checkpoint)), cause) from None
        refuse_newer("checkpoint format", state["version"], CHECKPOINT_VERSION, Place(str(checkpoint)))
        self._optimizer.restore(state)

    def export(self, folder: Path) -> str:
        save_policy(merged(self._model), self._tokenizer, folder)
        return weights_sha256(folder)

    def _roll_out(self, pool: SimulatorPool, tasks: Sequence[Task], seed: int) -> list[Rollout[TokenAgent]]:
        environments = pool.environments(min(self._concurrency, len(tasks)))
        return asyncio.run(self._policy().run(environments, tasks, seed, lockstep=pool.answers_at_once))
