"""From logits to tokens."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor


@dataclass(frozen=True)
class Drawing:
    """Logprobs are those before `top_k` and `top_p` narrow the choice."""

    stop_ids: Collection[int]
    temperature: float
    """0 takes the likeliest token."""
    top_k: int | None = None
    top_p: float | None = None

    def __call__(self, logits: Tensor, rows: list[int], rngs: Sequence[Random]) -> list[tuple[int, float]]:
        """A token and its logprob for each of `rows`, which may repeat. Each takes one number from its own rng."""
        index = torch.tensor(rows, device=logits.device)
        logprobs = torch.log_softmax(logits.float() / (self.temperature or 1.0), dim=-1)
        uniforms = torch.tensor([rng.random() for rng in rngs], dtype=torch.float64, device=logits.device)
        if self.temperature:
            cumulative = self._narrowed(logprobs.exp()).cumsum(-1, dtype=torch.float64).index_select(0, index)
            tokens = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True)[:, 0]
            tokens.clamp_(max=logits.shape[-1] - 1)
        else:
            tokens = logprobs.argmax(-1)[index]
        return list(zip(tokens.tolist(), logprobs[index, tokens].tolist(), strict=True))

    def _narrowed(self, chances: Tensor) -> Tensor:
        if self.top_k is None and self.top_p is None:
            return chances
        kept, tokens = chances.topk(min(self.top_k or chances.shape[-1], chances.shape[-1]))
        if self.top_p is not None:
            likelier = kept.cumsum(-1) - kept
            kept = kept * (likelier < self.top_p * kept.sum(-1, keepdim=True))
        return torch.zeros_like(chances).scatter_(1, tokens, kept)
