"""A model in this process, with the fastest way to sample from it and to score tokens that is right for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from simrl.models.local.decoding import PaddedDecoder, TinyDecoder
from simrl.models.local.drafts import Drafts
from simrl.models.local.drawing import Drawing
from simrl.models.local.policy import is_tiny, sampled_logprobs
from simrl.models.local.row_sampler import RowSampler
from simrl.models.local.tree import SequenceTree, subtrees
from simrl.models.local.tree_model import NoTree, TreeModel
from simrl.models.local.tree_sampler import TreeSampler
from simrl.models.local.tree_store import TreeStore
from simrl.models.sampling import Sampler, Trajectory

_CPU_STORE_BYTES = 2**30
_LONGEST_IN_A_TREE = 16_384
"""An update's masks grow with the square of this. A longer episode is scored alone, which needs no mask."""


class LocalModel:
    def __init__(self, module: Any, cache_gb: int | None = None) -> None:
        """`module` is a transformers or peft model, whose trained weights are those that require a gradient."""
        self.module = module
        self._cache_bytes = cache_gb and cache_gb * 2**30
        self._sampled = TreeStore()
        self.tree: TreeModel | None = None
        try:
            self.tree = TreeModel(module)
        except NoTree as refusal:
            self.method = f"The model reads each conversation afresh, and not as a token tree, since {refusal}."
            self.method += " The cache's size does not apply to it." if cache_gb else ""
        else:
            frozen = self.tree.frozen_layers
            reuse = f", and the update reuses its {frozen} frozen layers" if frozen else ""
            self.method = f"The model computes what episodes share once, as a token tree{reuse}."

    def sampler(self, drawing: Drawing) -> Sampler:
        """For the weights as they are now."""
        if TinyDecoder.suits(self.module):
            return RowSampler(TinyDecoder(self.module), drawing)
        if self.tree is None:
            return RowSampler(PaddedDecoder(self.module), drawing)
        self._sampled = TreeStore()  # The last sampler's nodes must not count as memory in use.
        capacity = (self._cache_bytes or _store_bytes(self.module.device)) // self.tree.bytes_a_node
        # A tiny model's weights stay in the processor's cache, so that a pass costs little besides its nodes.
        drafts = None if is_tiny(self.module.config) else Drafts(drawing.stop_ids)
        sampler = TreeSampler(self.tree, drawing, capacity, drafts)
        if self.tree.frozen_layers:
            self._sampled = sampler.store
        return sampler

    def micro_batches(self, trajectories: Sequence[Trajectory], tokens: int) -> list[list[int]]:
        """Their indices, in batches of which `logprobs` computes about that many tokens. A longer one goes alone."""
        contexts = list(map(_context, trajectories))
        if self.tree:
            # Where the prompt alone is over the limit, its group still shares it.
            return subtrees(contexts, max(tokens, min(5 * max(map(len, contexts)) // 4, _LONGEST_IN_A_TREE)))
        waiting, batches = sorted(range(len(contexts)), key=lambda index: -len(contexts[index])), []
        while waiting:
            batches.append(waiting[: max(1, tokens // len(contexts[waiting[0]]))])
            del waiting[: len(batches[-1])]
        return batches

    def logprobs(self, trajectories: Sequence[Trajectory], temperature: float, room: int | None = None) -> Tensor:
        """The log-probability of each sampled token, trajectory after trajectory, in one flat tensor.

        A tree of well over `room` tokens, as one long episode makes, takes more time so as not to take more memory.
        """
        contexts = list(map(_context, trajectories))
        if self.tree is None or max(map(len, contexts)) > _LONGEST_IN_A_TREE:
            return sampled_logprobs(self.module, trajectories, temperature)
        tree, places = SequenceTree.of(contexts), [np.flatnonzero(t.mask) for t in trajectories]
        drawn_at = np.concatenate([path[own - 1] for path, own in zip(tree.paths, places, strict=True)])
        drawn = np.concatenate([np.array(t.ids)[own] for t, own in zip(trajectories, places, strict=True)])
        nodes, rows, tokens = (
            torch.from_numpy(values).to(self.module.device)
            for values in (*np.unique(drawn_at, return_inverse=True), drawn)
        )
        is_large = room is not None and sum(len(branch.tokens) for branch in tree.branches) > 5 * room // 4
        frozen = self.tree.frozen_output(contexts, tree, self._sampled)
        logits = self.tree.logits(tree.branches, nodes, frozen=frozen, recompute=is_large)
        return (logits.float() if temperature == 1 else logits.float() / temperature).log_softmax(-1)[rows, tokens]


def _store_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return _CPU_STORE_BYTES
    # After an update, torch's allocator holds most of what is free, and the driver counts that as taken.
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (torch.cuda.mem_get_info(device)[0] + cached) // 3


def _context(trajectory: Trajectory) -> list[int]:
    """All that comes before its last sampled token."""
    return trajectory.ids[: len(trajectory.ids) - 1 - trajectory.mask[::-1].index(1)]
