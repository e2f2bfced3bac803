"""The local learner: one process that holds the policy, samples from it and updates it, on a CPU or one GPU."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, NamedTuple

import torch

from simrl.core.concurrency import together
from simrl.core.draws import seed_for
from simrl.core.episode import Episode
from simrl.core.errors import InputError, Place, refuse_newer
from simrl.core.files import written_whole
from simrl.learn.export import export_model
from simrl.learn.guidance import guide_examples, guide_if_needed, reply_examples
from simrl.learn.lora import with_lora
from simrl.learn.optimizer import PolicyOptimizer
from simrl.learn.player import BaseLearner
from simrl.learn.protocol import Group, GroupRequest, LearnerSpec, Played, Player, T
from simrl.models.local.local_model import LocalModel
from simrl.models.local.policy import Pretrained, fastest_dtype, weights_sha256
from simrl.rollout.pool import SimulatorPool
from simrl.rollout.recall import Recall
from simrl.scenario.tasks import Task

CHECKPOINT_VERSION = 1


class _Submitted(NamedTuple):
    """A step that awaits its update."""

    requests: Sequence[GroupRequest[Any]]
    groups: list[list[Played]]
    guides: Sequence[Played | None]
    seconds: float


class LocalLearner(BaseLearner):
    def __init__(self, spec: LearnerSpec, device: str) -> None:
        super().__init__(spec)
        self._device = device
        self._submitted: deque[_Submitted] = deque()

    def take_up(self, start: Pretrained, context: int) -> None:
        spec, policy = self.spec, self.spec.policy
        self._pretrained = start
        module = start.load(self._device, policy.dtype_given(fastest_dtype(self._device)))
        if policy.lora_rank:
            module = with_lora(module, policy.lora_rank, spec.seed, policy.lora_layers)
        self._model, self._recall = LocalModel(module), Recall()
        lr = spec.learner.lr or policy.default_lr
        self._optimizer = PolicyOptimizer(self._model, spec.learner, lr, policy.temperature)

    def method(self) -> str:
        return self._model.method

    def evaluate(self, pool: SimulatorPool, tasks: Sequence[Task]) -> list[Episode]:
        seed = seed_for("evaluation", self.spec.seed)
        player, temperature = self.player(pool, self._recall), self.spec.policy.scoring_temperature
        played = player.play_all(self._model, temperature, tasks, seed)
        return [episode for episode, _ in played]

    def submit_to(
        self, player: Player[T], groups: Sequence[GroupRequest[T]], spares: Sequence[GroupRequest[T]] = ()
    ) -> None:
        started = time.perf_counter()
        repeated = [group.task for group in groups for _ in range(group.size)]
        played = iter(player.play_all(self._model, self.spec.policy.temperature, repeated, groups[0].seed))
        by_group = [list(islice(played, group.size)) for group in groups]
        needs = (guide_if_needed(player, group, _episodes(own)) for group, own in zip(groups, by_group, strict=True))
        guides = asyncio.run(together(needs)) if self.spec.is_guided else [None] * len(groups)
        self._submitted.append(_Submitted(groups, by_group, guides, time.perf_counter() - started))

    def step(self) -> tuple[list[Group], dict[str, float]]:
        started = time.perf_counter()
        self._recall = Recall()
        requests, played, guides, rollout_seconds = self._submitted.popleft()
        step, groups, fixed = requests[0].step, [], []
        for request, own, guide in zip(requests, played, guides, strict=True):
            groups.append(Group.of(request, _episodes(own), step - 1, guide.episode if guide else None))
            fixed += guide_examples(request, _episodes(own), guide) if guide else []
            fixed += [example for each in own for example in reply_examples(request, each)]
        rewarded = [[(trajectory, episode.reward) for episode, trajectory in own] for own in played if own]
        if self.spec.learner.reset_momentum and step == self.spec.warm_up_steps + 1:
            self._optimizer.reset_momentum()
        metrics = {f"learner/{name}": value for name, value in self._optimizer.update(rewarded, step, fixed).items()}
        return groups, metrics | {"seconds/rollout": rollout_seconds, "seconds/update": time.perf_counter() - started}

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
        self._recall = Recall()

    def export(self, folder: Path) -> str:
        export_model(self._pretrained, self._model.module, folder)
        return weights_sha256(folder)


def _episodes(played: Sequence[Played]) -> list[Episode]:
    return [episode for episode, _ in played]
