"""Turning a step's trajectories and rewards into a change of weights."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from simrl.core.episode import is_flat
from simrl.core.errors import RunFailure
from simrl.learn.objective import Objective, advantages
from simrl.learn.protocol import Example
from simrl.learn.settings import LearnerSettings
from simrl.models.local.local_model import LocalModel
from simrl.models.sampling import Trajectory

Group = Sequence[tuple[Trajectory, float | None]]


class PolicyOptimizer:
    def __init__(self, model: LocalModel, settings: LearnerSettings, lr: float, temperature: float) -> None:
        """`model` must still hold the starting weights, which are the reference of the KL term."""
        self._model = model
        self._settings = settings
        self._lr = lr
        self._temperature = temperature
        module = model.module
        needs_a_copy = settings.kl and not hasattr(module, "disable_adapter")
        self._reference = LocalModel(copy.deepcopy(module).requires_grad_(False)) if needs_a_copy else None
        self._weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        self._adam = torch.optim.AdamW(self._weights.values(), lr, weight_decay=0, fused=True)

    def update(self, groups: Sequence[Group], step: int, fixed: Sequence[Example] = ()) -> dict[str, float]:
        """`fixed` are tokens that the policy did not sample, whose advantages are given."""
        rewards = [[reward for _, reward in group] for group in groups]
        sampled = [
            Example(trajectory, advantage)
            for group, own in zip(groups, advantages(rewards, scaled=self._settings.scale_advantages), strict=True)
            for (trajectory, reward), advantage in zip(group, own, strict=True)
            if reward is not None and any(trajectory.mask)
        ]
        metrics = {"lr": self._lr * self._settings.lr_factor(step)}
        metrics |= {"flat_groups": fmean(map(is_flat, rewards))} if groups else {}
        if not (examples := [*sampled, *fixed]):
            return metrics
        self._adam.param_groups[0]["lr"] = metrics["lr"]
        objective = Objective(self._settings, len(examples), sum(sum(tokens.mask) for tokens, _ in examples))

        # An episode with no advantage has no gradient, unless there is a KL term.
        if useful := [example for example in examples if example.advantage or self._settings.kl]:
            parts = self._model.micro_batches([t for t, _ in useful], self._settings.micro_batch_tokens)
            batches = [[useful[index] for index in part] for part in parts]
            before: dict[int, Tensor] = {}
            for _ in range(self._settings.epochs):
                metrics |= self._descend(batches, before, objective)
        else:
            batches = [examples[:1]]
            with torch.no_grad():
                before = {0: self._model.logprobs([examples[0].trajectory], self._temperature)}
        scored = [pair for index, batch in enumerate(batches) for pair in _by_example(batch, before[index])]
        return metrics | _sampling_metrics(sampled, scored) | _imitation_metrics(fixed, scored)

    def reset_momentum(self) -> None:
        """The second moments stay. Without them, the next update would move every weight by the whole rate."""
        for moments in self._adam.state.values():
            moments["exp_avg"].zero_()

    def state(self) -> dict[str, Any]:
        return {"weights": {name: w.detach() for name, w in self._weights.items()}, "adam": self._adam.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        """Release 0.1 trained the text-only class of Qwen3.5, whose weights have shorter names and other positions."""
        places = {_text_only_name(name): place for place, name in enumerate(self._weights)}
        ours, weights = [places[_text_only_name(name)] for name in state["weights"]], list(self._weights.values())
        for place, saved in zip(ours, state["weights"].values(), strict=True):
            weights[place].data.copy_(saved)
        moments = {ours[theirs]: moment for theirs, moment in state["adam"]["state"].items()}
        groups = [group | {"params": list(range(len(weights)))} for group in state["adam"]["param_groups"]]
        self._adam.load_state_dict({"state": moments, "param_groups": groups})

    def _descend(
        self, batches: list[list[Example]], before: dict[int, Tensor], objective: Objective
    ) -> dict[str, float]:
        """One update. The first fills `before` with each batch's logprobs, which the ratios are taken against.

        The sampler's own would not do: in bfloat16 they differ by more than GSPO's whole clipping range.
        """
        totals: Counter[str] = Counter()
        for index, batch in enumerate(batches):
            trajectories = [trajectory for trajectory, _ in batch]
            reference = self._reference_logprobs(trajectories) if self._settings.kl else None
            new = self._model.logprobs(trajectories, self._temperature, self._settings.micro_batch_tokens)
            old = before.setdefault(index, new.detach())
            loss, metrics = objective(new, old, reference, [sum(t.mask) for t in trajectories], [a for _, a in batch])
            torch.autograd.backward(loss)
            totals.update(metrics)
        norm = torch.nn.utils.clip_grad_norm_(self._weights.values(), self._settings.max_grad_norm)
        if not norm.isfinite():
            raise RunFailure("the gradient is not finite; lower the learning rate, or train in float32")
        self._adam.step()
        self._adam.zero_grad()
        return {**totals, "grad_norm": norm.item()}

    def _reference_logprobs(self, trajectories: list[Trajectory]) -> Tensor:
        if self._reference:
            return self._reference.logprobs(trajectories, self._temperature)
        with torch.no_grad(), self._model.module.disable_adapter():
            return self._model.logprobs(trajectories, self._temperature)


def _text_only_name(name: str) -> str:
    return name.replace("language_model.", "")


def _by_example(batch: list[Example], logprobs: Tensor) -> Iterator[tuple[Example, Tensor]]:
    return zip(batch, torch.split(logprobs.cpu(), [sum(tokens.mask) for tokens, _ in batch]), strict=True)


def _sampling_metrics(sampled: Sequence[Example], scored: Sequence[tuple[Example, Tensor]]) -> dict[str, float]:
    """`logprob_gap` is the most by which the sampler's logprobs differ from the update's."""
    if not (tokens := sum(sum(trajectory.mask) for trajectory, _ in sampled)):
        return {}
    metrics = {"sampled_tokens": tokens, "entropy": -sum(sum(t.logprobs) for t, _ in sampled) / tokens}
    if ours := _among(scored, sampled):
        reported = [logprob for (t, _), _ in ours for logprob in compress(t.logprobs, t.mask)]
        metrics["logprob_gap"] = (torch.cat([own for _, own in ours]) - torch.tensor(reported)).abs().max().item()
    return metrics


def _imitation_metrics(fixed: Sequence[Example], scored: Sequence[tuple[Example, Tensor]]) -> dict[str, float]:
    ours = _among(scored, fixed)
    return {"cross_entropy": -torch.cat([own for _, own in ours]).mean().item()} if ours else {}


def _among(scored: Sequence[tuple[Example, Tensor]], examples: Sequence[Example]) -> list[tuple[Example, Tensor]]:
    wanted = set(map(id, examples))
    return [pair for pair in scored if id(pair[0]) in wanted]
