"""Masked next-token training of any Hugging Face causal model: a policy's warm start, and a world model's stages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from random import Random
from typing import Any, Literal

import torch

from simrl.core.errors import RunFailure
from simrl.learn.export import export_model
from simrl.learn.lora import with_lora
from simrl.learn.muon import Muon
from simrl.models.local.policy import Pretrained, sampled_logprobs
from simrl.models.sampling import Trajectory

_WARM_UP_STEPS = 20


@dataclass(frozen=True)
class SupervisedSettings:
    steps: int
    batch: int
    lr: float
    seed: int
    optimizer: Literal["adamw", "muon"] = "adamw"
    """Muon is for a model that starts from random weights, which it trains several times faster."""
    micro_batch_tokens: int | None = None
    lora_rank: int = 0
    device: str = "cpu"
    dtype: str = "float32"


def fine_tune(
    start: Pretrained, examples: Sequence[Trajectory], settings: SupervisedSettings, folder: Path
) -> Iterator[float]:
    """Train a model on the examples, yielding each step's loss, and then save it in `folder`."""
    model = start.load(settings.device, settings.dtype)
    if settings.lora_rank:
        model = with_lora(model, settings.lora_rank, settings.seed)
    yield from fit(model, examples, settings)
    make_room_for_replies(model.generation_config, examples)
    export_model(start, model, folder)


def make_room_for_replies(generation_config: Any, examples: Sequence[Trajectory]) -> None:
    """The limit that a model came with may leave no room for the replies that it has learned."""
    if generation_config.max_new_tokens:
        replies = (sum(reply) for example in examples for learned, reply in groupby(example.mask) if learned)
        generation_config.max_new_tokens = max(generation_config.max_new_tokens, 2 * max(replies))


def fit(model: Any, examples: Sequence[Trajectory], settings: SupervisedSettings) -> Iterator[float]:
    """Train the weights that require a gradient on the tokens whose mask is 1, yielding each step's loss.

    The rate rises over the first steps and falls to nothing over the second half.
    """
    steps, batch, lr = settings.steps, settings.batch, settings.lr
    if not (examples := [example for example in examples if any(example.mask)]):
        raise RunFailure("there is no token to train on")
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    optimizers = _optimizers(weights, lr, settings.optimizer)
    # One divisor for all batches, or the tokens of short examples would count for more than those of long ones.
    tokens_a_batch = batch * sum(sum(example.mask) for example in examples) / len(examples)
    batches = _batches(examples, batch, Random(settings.seed))
    for step in range(steps):
        model.zero_grad()
        loss = 0.0
        for part in _parts(next(batches), settings.micro_batch_tokens):
            share = -sampled_logprobs(model, part).sum() / tokens_a_batch
            torch.autograd.backward(share)
            loss += share.item()
        if not torch.nn.utils.clip_grad_norm_(weights.values(), 1.0).isfinite():
            raise RunFailure("the gradient is not finite; lower the learning rate, or train in float32")
        for each in optimizers:
            for group in each.param_groups:
                group["lr"] = lr * min(1, (step + 1) / _WARM_UP_STEPS, 2 * (1 - step / steps))
            each.step()
        yield loss


def mean_loss(model: Any, examples: Sequence[Trajectory], micro_batch_tokens: int = 2048) -> float:
    """The cross-entropy of a token whose mask is 1."""
    scored = sorted((example for example in examples if any(example.mask)), key=lambda example: len(example.ids))
    with torch.no_grad():
        logprobs = [sampled_logprobs(model, part) for part in _parts(scored, micro_batch_tokens)]
    return -torch.cat(logprobs).mean().item()


def _optimizers(weights: dict[str, torch.Tensor], lr: float, kind: str) -> list[torch.optim.Optimizer]:
    hidden = {name for name, w in weights.items() if w.ndim == 2 and "embed" not in name and "lm_head" not in name}
    matrices = [weight for name, weight in weights.items() if kind == "muon" and name in hidden]
    others = [weight for name, weight in weights.items() if kind != "muon" or name not in hidden]
    optimizers: list[torch.optim.Optimizer] = [Muon(matrices, lr)] if matrices else []
    return [*optimizers, torch.optim.AdamW(others, lr, weight_decay=0, fused=True)] if others else optimizers


def _batches(examples: Sequence[Trajectory], size: int, rng: Random) -> Iterator[list[Trajectory]]:
    """Without end, and four at a time sorted by length, which saves padding."""
    order: list[Trajectory] = []
    while True:
        while len(order) < 4 * size:
            order += rng.sample(examples, len(examples))
        chunk = sorted((order.pop() for _ in range(4 * size)), key=lambda example: len(example.ids))
        yield from (chunk[part * size : (part + 1) * size] for part in rng.sample(range(4), 4))


def _parts(examples: list[Trajectory], max_tokens: int | None) -> Iterator[list[Trajectory]]:
    """`examples`, shortest first, in runs that are within `max_tokens` once padded. A longer one goes alone."""
    while examples:
        size = max(1, max_tokens // len(examples[-1].ids)) if max_tokens else len(examples)
        yield examples[-size:]
        examples = examples[:-size]
