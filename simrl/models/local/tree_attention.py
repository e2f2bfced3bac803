"""An attention function for transformers' models, under which a node of a tree sees its ancestors and nothing else."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from simrl.models.local.tree import Branch, blocks
from simrl.models.local.tree_store import TreeStore

Rule = Callable[[int, int, Tensor, Tensor], Tensor]
"""A layer's own mask, as a function of the query's and the key's position: causal, and perhaps a sliding window."""

_NAME = "simrl_tree"
_FEW_QUERIES = 32
_current: ContextVar["TreePass"] = ContextVar(_NAME)


class TreePass:
    """One forward pass over the nodes that `branches` ask for. With no store, those are all that there are."""

    def __init__(self, branches: Sequence[Branch], store: TreeStore | None, device: torch.device) -> None:
        self._blocks, self._store, self._device = blocks(branches), store, device
        self.tokens = torch.tensor([token for branch in branches for token in branch.tokens], device=device)
        self.slots = self._tensor(np.concatenate([branch.path[branch.start :] for branch in branches]))
        self.positions = self._tensor(np.concatenate([block.positions for block in self._blocks]))
        self._keys = [self._tensor(block.keys) for block in self._blocks]
        self._masks: dict[Rule, list[Tensor]] = {}
        self._calls = count()
        """Keys are stored by call and not by layer, since a model may run one layer several times."""

    @contextmanager
    def attending(self, config: Any) -> Iterator[None]:
        before, token = config._attn_implementation, _current.set(self)
        config._attn_implementation = _NAME
        try:
            yield
        finally:
            config._attn_implementation = before
            _current.reset(token)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: Rule, scale: float | None) -> Tensor:
        """The inputs are by head, node and feature, and the result by node, head and feature."""
        keys, values = key.transpose(0, 1), value.transpose(0, 1)
        if self._store is not None:
            call = next(self._calls)
            keys = self._store.write((call, "keys"), self.slots, keys)
            values = self._store.write((call, "values"), self.slots, values)
        if rule not in self._masks:
            self._masks[rule] = self._masks_under(rule, query.dtype)
        by_block = torch.split(query, [len(block.positions) for block in self._blocks], 1)
        return torch.cat(
            [
                _attend(queries, keys.index_select(0, slots), values.index_select(0, slots), mask, scale)
                for queries, slots, mask in zip(by_block, self._keys, self._masks[rule], strict=True)
            ]
        )

    def _masks_under(self, rule: Rule, dtype: torch.dtype) -> list[Tensor]:
        """To be added to the scores. Given booleans, each layer would make these, and keep them for its gradient."""
        masks = []
        for block in self._blocks:
            allowed = rule(0, 0, self._tensor(block.positions)[:, None], self._tensor(block.key_positions))
            masks.append(torch.where(allowed & self._tensor(block.on_path), 0.0, -torch.inf).to(dtype))
        return masks

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self._device)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """The heads that share a key head share its memory too: `enable_gqa` with a mask has no fast kernel on a GPU."""
    (heads, nodes, width), key_heads = queries.shape, keys.shape[1]
    keys, values, sharing = keys.transpose(0, 1)[:, None], values.transpose(0, 1)[:, None], heads // key_heads
    if queries.is_cpu and queries.dtype == torch.bfloat16:  # The fused kernel takes up to three times as long.
        scores = (queries * (scale or width**-0.5)).reshape(key_heads, 1, -1, width) @ keys.mT
        weights = (scores.view(key_heads, sharing, nodes, -1) + mask).softmax(-1)
        return (weights.view_as(scores) @ values).reshape(heads, nodes, -1).transpose(0, 1)
    if nodes <= _FEW_QUERIES:  # As more queries of one head, they read each key once.
        queries, mask = queries.reshape(key_heads, 1, sharing * nodes, -1), mask.repeat(sharing, 1)
    else:
        queries = queries.reshape(key_heads, sharing, nodes, -1)
        keys, values = keys.expand(-1, sharing, -1, -1), values.expand(-1, sharing, -1, -1)
    read = scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
    return read.reshape(heads, nodes, -1).transpose(0, 1)


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Rule,
    scaling: float | None = None,
    **more: Any,
) -> tuple[Tensor, None]:
    if more.get("s_aux") is not None:
        raise NotImplementedError("its attention has sinks")
    return _current.get().attend(query[0], key[0], value[0], attention_mask, scaling)[None], None


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, lambda mask_function, **_: mask_function)
