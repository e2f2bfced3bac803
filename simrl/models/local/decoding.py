"""Ways to run a model over a batch of contexts, one token at a time, with a row for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from simrl.models.local.policy import is_tiny

_SPARE_POSITIONS = 32


class Decoder(Protocol):
    """Each method that runs the model returns the next token's logits for each row."""

    def start(self, contexts: Sequence[Sequence[int]], caches: Sequence[Any]) -> Tensor: ...

    def advance(self, rows: list[int], tokens: list[int]) -> Tensor:
        """The batch becomes these rows, which may repeat, each followed by its token."""

    def cache_of(self, row: int) -> Any:
        """What lets a later `start` skip the tokens that this row has seen."""


class _Layer(NamedTuple):
    """Matrices that read the same input are joined, and the gain of the norm before them is folded in."""

    attention_in: tuple[Tensor, Tensor | None]
    head_gains: Tensor
    attention_out: tuple[Tensor, Tensor | None]
    mlp_in: Tensor
    mlp_out: Tensor


class TinyDecoder:
    """Qwen3's forward pass in few tensor operations, whose overhead is nearly all of a tiny model's time.

    Each conversation's keys and values are kept from turn to turn, as a part of one tensor of (layer, key or value,
    row, head, position, feature). It copies the weights, so it lasts until they change. Gradients come from the model.
    """

    @staticmethod
    def suits(model: Any) -> bool:
        config = model.config
        return (
            type(model).__name__ == "Qwen3ForCausalLM"
            and is_tiny(config)
            and not config.sliding_window
            and (config.hidden_act, config.rope_parameters["rope_type"]) == ("silu", "default")
            and not hasattr(model, "peft_config")
            and model.dtype == torch.float32
        )

    @torch.inference_mode()
    def __init__(self, model: Any) -> None:
        self._model = model
        config, body = model.config, model.model
        self._heads = config.num_attention_heads, config.num_key_value_heads
        self._embeddings = body.embed_tokens.weight
        self._layers = [self._joined(layer) for layer in body.layers]
        self._unembeddings = model.lm_head.weight * _gain(body.norm)
        # Negated for the first half of a head, so that the sine carries the rotation's sign.
        self._frequencies = torch.cat([-body.rotary_emb.inv_freq, body.rotary_emb.inv_freq])
        squares = torch.tensor([config.hidden_size, config.head_dim], device=model.device) * config.rms_norm_eps
        self._state_floor, self._head_floor = squares.sqrt()

    def start(self, contexts: Sequence[Sequence[int]], caches: Sequence[Tensor | None]) -> Tensor:
        config, self._lengths = self._model.config, [len(context) for context in contexts]
        shape = config.num_hidden_layers, 2, len(contexts), config.num_key_value_heads
        self._kv = torch.zeros(
            *shape,
            max(self._lengths) + _SPARE_POSITIONS,
            config.head_dim,
            dtype=self._model.dtype,
            device=self._model.device,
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
            self._kv = functional.pad(self._kv, (0, 0, 0, max(_SPARE_POSITIONS, self._kv.shape[-2] // 4)))
        return self._forward([[token] for token in tokens])

    def cache_of(self, row: int) -> Tensor:
        return self._kv[:, :, row, :, : self._lengths[row]].clone()

    def _stored(self, keys: Tensor, values: Tensor, layer: int) -> tuple[Tensor, Tensor]:
        stored_keys, stored_values = self._kv[layer, :, :, :, : max(self._lengths)]
        index = self._positions[:, None, :, None].expand_as(keys)
        return stored_keys.scatter_(2, index, keys), stored_values.scatter_(2, index, values)

    def _forward(self, tokens: list[list[int]]) -> Tensor:
        device, width = self._kv.device, len(tokens[0])
        ends = torch.tensor(self._lengths, device=device)
        self._positions = (ends[:, None] + torch.arange(-width, 0, device=device)).clamp_(min=0)
        visible = torch.arange(max(self._lengths), device=device) <= self._positions[:, None, :, None]
        return self._logits(torch.tensor(tokens, device=device), visible)

    def _joined(self, layer: Any) -> _Layer:
        attention, mlp, (heads, kv_heads) = layer.self_attn, layer.mlp, self._heads
        projections = attention.q_proj, attention.k_proj, attention.v_proj
        bias = None if attention.q_proj.bias is None else torch.cat([linear.bias for linear in projections])
        return _Layer(
            (torch.cat([linear.weight for linear in projections]) * _gain(layer.input_layernorm), bias),
            torch.stack([_gain(attention.q_norm)] * heads + [_gain(attention.k_norm)] * kv_heads)[:, None],
            (attention.o_proj.weight, attention.o_proj.bias),
            torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]) * _gain(layer.post_attention_layernorm),
            mlp.down_proj.weight,
        )

    def _logits(self, ids: Tensor, visible: Tensor) -> Tensor:
        heads, kv_heads = self._heads
        angles = self._positions[:, None, :, None] * self._frequencies
        cos, sin, features = angles.cos(), angles.sin(), len(self._frequencies)
        x = self._embeddings[ids]
        for number, layer in enumerate(self._layers):
            qkv = functional.linear(_unit(x, self._state_floor), *layer.attention_in)
            by_head = qkv.view(*ids.shape, -1, features).transpose(1, 2)
            qk, values = by_head.split_with_sizes([heads + kv_heads, kv_heads], 1)
            qk = _unit(qk, self._head_floor) * layer.head_gains
            queries, keys = torch.addcmul(qk * cos, qk.roll(features // 2, -1), sin).split_with_sizes(self._heads, 1)
            keys, values = self._stored(keys, values, number)
            read = functional.scaled_dot_product_attention(queries, keys, values, visible, enable_gqa=heads > kv_heads)
            x = x + functional.linear(read.transpose(1, 2).flatten(2), *layer.attention_out)
            gate, up = functional.linear(_unit(x, self._state_floor), layer.mlp_in).chunk(2, -1)
            x = x + functional.linear(functional.silu(gate) * up, layer.mlp_out)
        return functional.linear(_unit(x[:, -1], self._state_floor), self._unembeddings)


def _unit(x: Tensor, floor: Tensor) -> Tensor:
    """RMSNorm is `_unit(x) * _gain(norm)`, with `floor` the root of its width times its epsilon."""
    return x / torch.hypot(torch.linalg.vector_norm(x, dim=-1, keepdim=True), floor)


def _gain(norm: Any) -> Tensor:
    gain: Tensor = norm.weight * len(norm.weight) ** 0.5
    return gain


class PaddedDecoder:
    """For any model, such as one with linear attention: it reads each context afresh every turn."""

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
        self._mask = functional.pad(self._mask[rows], (0, 1), value=1)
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
