"""Two ways to run a transformers model over a batch of contexts, one token at a time."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

_PLAIN_ATTENTION = {"llama", "mistral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "smollm3"}
_SPARE_POSITIONS = 32


class Decoder(Protocol):
    """Each method that runs the model returns the next token's logits for each row."""

    def start(self, contexts: Sequence[Sequence[int]], caches: Sequence[Any]) -> Tensor: ...

    def advance(self, rows: list[int], tokens: list[int]) -> Tensor:
        """The batch becomes these rows, which may repeat, each followed by its token."""

    def cache_of(self, row: int) -> Any:
        """What lets a later `start` skip the tokens that this row has seen."""


def decoder_for(model: Any) -> Decoder:
    config = model.config
    is_plain = config.model_type in _PLAIN_ATTENTION and not getattr(config, "sliding_window", None)
    return ResumingDecoder(model) if is_plain else PaddedDecoder(model)


class ResumingDecoder:
    """Keeps each conversation's keys and values from turn to turn, so that every token is computed once.

    It is also the model's KV cache: one tensor of (layer, key or value, row, head, position, feature).
    """

    def __init__(self, model: Any) -> None:
        self._model = model

    def start(self, contexts: Sequence[Sequence[int]], caches: Sequence[Tensor | None]) -> Tensor:
        config, self._lengths = self._model.config, [len(context) for context in contexts]
        features = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        shape = config.num_hidden_layers, 2, len(contexts), config.num_key_value_heads
        self._kv = torch.zeros(
            *shape, max(self._lengths) + _SPARE_POSITIONS, features, dtype=self._model.dtype, device=self._model.device
        )
        width = 1
        for row, cache in enumerate(caches):
            known = 0 if cache is None else cache.shape[-2]
            width = max(width, self._lengths[row] - known)
            if cache is not None:
                self._kv[:, :, row, :, :known] = cache
        # No padding: a row with fewer new tokens than the widest goes over some of its old ones again.
        return self._forward([[*[context[0]] * (width - len(context)), *context[-width:]] for context in contexts])

    def advance(self, rows: list[int], tokens: list[int]) -> Tensor:
        if rows != list(range(len(self._lengths))):
            self._kv = self._kv.index_select(2, torch.tensor(rows, device=self._kv.device))
        self._lengths = [self._lengths[row] + 1 for row in rows]
        if max(self._lengths) > self._kv.shape[-2]:
            self._kv = torch.nn.functional.pad(self._kv, (0, 0, 0, max(_SPARE_POSITIONS, self._kv.shape[-2] // 4)))
        return self._forward([[token] for token in tokens])

    def cache_of(self, row: int) -> Tensor:
        return self._kv[:, :, row, :, : self._lengths[row]].clone()

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        """Called by each attention layer."""
        stored_keys, stored_values = self._kv[layer, :, :, :, : max(self._lengths)]
        index = self._positions[:, None, :, None].expand_as(keys)
        return stored_keys.scatter_(2, index, keys), stored_values.scatter_(2, index, values)

    def _forward(self, tokens: list[list[int]]) -> Tensor:
        device, width = self._kv.device, len(tokens[0])
        ends = torch.tensor(self._lengths, device=device)
        self._positions = (ends[:, None] + torch.arange(-width, 0, device=device)).clamp_(min=0)
        visible = torch.arange(max(self._lengths), device=device) <= self._positions[:, None, :, None]
        output = self._model(
            input_ids=torch.tensor(tokens, device=device),
            position_ids=self._positions,
            attention_mask=visible,
            past_key_values=self,
            use_cache=True,
            logits_to_keep=1,
        )
        logits: Tensor = output.logits[:, -1]
        return logits


class PaddedDecoder:
    """For any other model, such as one with sliding or linear attention: it reads each context afresh every turn."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def start(self, contexts: Sequence[Sequence[int]], caches: Sequence[None]) -> Tensor:
        width = max(map(len, contexts))
        present = [[0] * (width - len(context)) + [1] * len(context) for context in contexts]
        self._mask = torch.tensor(present, device=self._model.device)
        self._past: Any = None
        return self._forward([[*[0] * (width - len(context)), *context] for context in contexts])

    def advance(self, rows: list[int], tokens: list[int]) -> Tensor:
        if rows != list(range(len(self._mask))):
            self._past.reorder_cache(torch.tensor(rows, device=self._mask.device))
        self._mask = torch.nn.functional.pad(self._mask[rows], (0, 1), value=1)
        return self._forward([[token] for token in tokens])

    def cache_of(self, row: int) -> None:
        return None

    def _forward(self, tokens: list[list[int]]) -> Tensor:
        output = self._model(
            input_ids=torch.tensor(tokens, device=self._mask.device),
            position_ids=(self._mask.cumsum(1) - 1).clamp(min=0)[:, -len(tokens[0]) :],
            attention_mask=self._mask,
            past_key_values=self._past,
            use_cache=True,
            logits_to_keep=1,
        )
        self._past = output.past_key_values
        logits: Tensor = output.logits[:, -1]
        return logits
