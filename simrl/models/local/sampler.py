"""Sampling from a transformers model in this process."""

from collections.abc import Collection, Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor

from simrl.models.local.decoding import decoder_for
from simrl.models.sampling import Sample, SampleRequest


class TransformersSampler:
    """Requests with the same tokens so far share a row of the batch, and a group's rollouts often do.

    It is for the weights as they are now. After an update, make another.
    """

    def __init__(
        self,
        model: Any,
        stop_ids: Collection[int],
        temperature: float,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
    ) -> None:
        """Temperature 0 takes the likeliest token. Logprobs are those before `top_k` and `top_p` narrow the choice."""
        with torch.inference_mode():
            self._decoder = decoder_for(model)
        self._stop_ids = frozenset(stop_ids)
        self._temperature = temperature or 1.0
        self._top_k = top_k if temperature else 1
        self._top_p = top_p

    def sample(self, requests: Sequence[SampleRequest]) -> list[Sample]:
        with torch.inference_mode():
            return self._sample(requests)

    def _sample(self, requests: Sequence[SampleRequest]) -> list[Sample]:
        decoder = copy(self._decoder)  # So that the keys and values go with the batch.
        caches = {request.context: request.cache for request in requests}
        first_rows = {context: row for row, context in enumerate(caches)}
        logits = decoder.start(list(caches), list(caches.values()))
        row_of = {index: first_rows[request.context] for index, request in enumerate(requests)}
        drawn: list[list[tuple[int, float]]] = [[] for _ in requests]
        samples: dict[int, Sample] = {}
        while True:
            draws = self._draw(logits, list(row_of.values()), [requests[index].rng.random() for index in row_of])
            branches: dict[tuple[int, int], int] = {}
            finished_caches: dict[int, Any] = {}
            for (index, row), (token, logprob) in zip(list(row_of.items()), draws, strict=True):
                drawn[index].append((token, logprob))
                stopped = token in self._stop_ids
                if stopped or len(drawn[index]) >= requests[index].max_tokens:
                    if row not in finished_caches:
                        finished_caches[row] = decoder.cache_of(row)
                    ids, logprobs = zip(*drawn[index], strict=True)
                    samples[index] = Sample(ids, logprobs, stopped, finished_caches[row])
                    del row_of[index]
                else:
                    row_of[index] = branches.setdefault((row, token), len(branches))
            if not row_of:
                return [samples[index] for index in range(len(requests))]
            logits = decoder.advance([row for row, _ in branches], [token for _, token in branches])

    def _draw(self, logits: Tensor, rows: list[int], uniforms: list[float]) -> list[tuple[int, float]]:
        """A token and its logprob for each of `rows`, which may repeat."""
        index = torch.tensor(rows, device=logits.device)
        logprobs = torch.log_softmax(logits.float() / self._temperature, dim=-1)
        cumulative = self._narrowed(logprobs.exp()).cumsum(-1, dtype=torch.float64).index_select(0, index)
        targets = torch.tensor(uniforms, dtype=torch.float64, device=logits.device)[:, None] * cumulative[:, -1:]
        tokens = torch.searchsorted(cumulative, targets, right=True)[:, 0].clamp_(max=logits.shape[-1] - 1)
        return list(zip(tokens.tolist(), logprobs[index, tokens].tolist(), strict=True))

    def _narrowed(self, chances: Tensor) -> Tensor:
        if self._top_k is None and self._top_p is None:
            return chances
        kept, tokens = chances.topk(min(self._top_k or chances.shape[-1], chances.shape[-1]))
        if self._top_p is not None:
            likelier = kept.cumsum(-1) - kept
            kept = kept * (likelier < self._top_p * kept.sum(-1, keepdim=True))
        return torch.zeros_like(chances).scatter_(1, tokens, kept)
