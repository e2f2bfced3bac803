"""What a sampler keeps of each node that it has computed: a trie of tokens, and tensors with a row for each node."""

from array import array
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from torch import Tensor

_ROOT = -1


class TreeStore:
    """A path is an `array` of slots, which `follow` and `grow` extend in place."""

    def __init__(self) -> None:
        self._children: dict[tuple[int, int], int] = {}
        """By a node's slot and the next token."""
        self._free: list[int] = []
        self._tensors: dict[Hashable, Tensor] = {}

    def __len__(self) -> int:
        return len(self._children)

    def follow(self, path: "array[int]", tokens: Sequence[int]) -> "array[int]":
        """As far along `tokens` as there are nodes."""
        slot: int | None = path[-1] if path else _ROOT
        for position in range(len(path), len(tokens)):
            if (slot := self._children.get((slot, tokens[position]))) is None:  # type: ignore[arg-type]
                break
            path.append(slot)
        return path

    def grow(self, path: "array[int]", tokens: Iterable[int]) -> None:
        """With new nodes, whose rows are then to be written."""
        for token in tokens:
            slot = self._free.pop() if self._free else len(self._children)
            self._children[path[-1] if path else _ROOT, token] = slot
            path.append(slot)

    def keep(self, paths: Iterable[tuple["array[int]", int]]) -> None:
        """Frees every node but those of the first paths. Each comes with the most nodes that may be kept with it."""
        kept = np.zeros(len(self._children) + len(self._free), dtype=np.bool_)
        for path, most in paths:
            slots = np.array(path, dtype=np.int64)
            if kept.sum() + np.count_nonzero(~kept[slots]) <= most:
                kept[slots] = True
        self._children = {key: slot for key, slot in self._children.items() if kept[slot]}
        self._free = np.flatnonzero(~kept)[::-1].tolist()

    def write(self, name: Hashable, slots: Tensor, rows: Tensor) -> Tensor:
        """Returns the whole tensor."""
        needed, tensor = len(self._children) + len(self._free), self._tensors.get(name, rows[:0])
        if len(tensor) < needed:
            self._tensors[name] = rows.new_empty(needed + needed // 4 + 256, *rows.shape[1:])
            self._tensors[name][: len(tensor)] = tensor
        return self._tensors[name].index_copy_(0, slots, rows)

    def read(self, name: Hashable, slots: Tensor) -> Tensor:
        return self._tensors[name].index_select(0, slots)

    @property
    def bytes_a_node(self) -> int:
        return sum(tensor[0].nbytes for tensor in self._tensors.values())
