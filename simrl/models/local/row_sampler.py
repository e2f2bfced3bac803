"""Sampling with a row of keys and values for each conversation: for the tiny models, and those that allow no tree."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import torch

from simrl.models.local.decoding import Decoder
from simrl.models.local.drawing import Drawing
from simrl.models.sampling import Sample, Sampler, SampleRequest


class RowSampler(Sampler):
    """Requests with the same tokens so far share a row of the batch, and a group's rollouts often do."""

    def __init__(self, decoder: Decoder, drawing: Drawing) -> None:
        self._decoder = decoder
        self._drawing = drawing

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
            draws = self._drawing(logits, list(row_of.values()), [requests[index].rng for index in row_of])
            branches: dict[tuple[int, int], int] = {}
            finished_caches: dict[int, Any] = {}
            for (index, row), (token, logprob) in zip(list(row_of.items()), draws, strict=True):
                drawn[index].append((token, logprob))
                stopped = token in self._drawing.stop_ids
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
