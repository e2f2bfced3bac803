"""Token sequences as a tree, in which a prefix that they share is one path, and the blocks in which it is attended to.

A node is one token in one context. It has a slot, which says where its keys and values are, and its depth is its
position. Nothing here knows a model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Slots = NDArray[np.int64]

_LEAST_QUERIES_A_PIECE = 256
_GATHER_COST = 4
"""Copying a key costs about as much as this many queries attending to it."""
_BLOCK_COST = 2000
"""In pairs of a query and a key."""


class Branch(NamedTuple):
    """A path from the root, whose last nodes are to be computed."""

    path: Slots
    tokens: Sequence[int]
    """Of those last nodes."""

    @property
    def start(self) -> int:
        return len(self.path) - len(self.tokens)


def shared_length(one: Slots, other: Slots) -> int:
    differs = one[: len(other)] != other[: len(one)]
    return int(differs.argmax()) if differs.any() else len(differs)


@dataclass(frozen=True)
class SequenceTree:
    """Whole sequences as a tree. A node's slot is its place among the tokens of `branches`."""

    branches: list[Branch]
    paths: list[Slots]
    """Of each sequence."""

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> Self:
        branches, paths, size = [], {}, 0
        path = np.arange(0)
        for index, shared in in_tree_order(sequences):
            tokens = sequences[index][shared:]
            paths[index] = path = np.concatenate([path[:shared], np.arange(size, size + len(tokens))])
            size += len(tokens)
            if tokens:
                branches.append(Branch(path, tokens))
        return cls(branches, [paths[index] for index in range(len(sequences))])


def in_tree_order(sequences: Sequence[Sequence[int]]) -> Iterator[tuple[int, int]]:
    """Depth first: each sequence's index, and how many tokens it shares with the one before."""
    before = np.arange(0)
    for index in sorted(range(len(sequences)), key=lambda index: list(sequences[index])):
        tokens = np.array(sequences[index])
        yield index, shared_length(before, tokens)
        before = tokens


def subtrees(sequences: Sequence[Sequence[int]], most_nodes: int) -> list[list[int]]:
    """The sequences' indices, in parts of neighbours whose tree has at most `most_nodes`. A longer one goes alone."""
    parts: list[list[int]] = []
    size = 0
    for index, shared in in_tree_order(sequences):
        added = len(sequences[index]) - shared
        if parts and (size + added <= most_nodes or not added):
            parts[-1].append(index)
            size += added
        else:
            parts.append([index])
            size = len(sequences[index])
    return parts


class Block(NamedTuple):
    """A run of the nodes that are computed, with every node that one of them can see."""

    positions: Slots
    keys: Slots
    key_positions: Slots
    on_path: NDArray[np.bool_]
    """For each of the run's nodes and each key: whether one path holds both."""


def blocks(branches: Sequence[Branch]) -> list[Block]:
    """Neighbours share a block where that is less work, as the rollouts of a group do. Others never meet."""
    runs: list[_Run] = []
    for piece in (piece for branch in branches for piece in _pieces(branch)):
        if not (runs and runs[-1].takes(piece)):
            runs.append(_Run())
        runs[-1].add(piece)
    return [run.block() for run in runs]


def _pieces(branch: Branch) -> Iterator[Branch]:
    """A long branch is cut, so that its early nodes are not set against its late ones only to be masked."""
    size = max(_LEAST_QUERIES_A_PIECE, len(branch.path) // 4)
    for start in range(0, len(branch.tokens), size):
        tokens = branch.tokens[start : start + size]
        yield Branch(branch.path[: branch.start + start + len(tokens)], tokens)


@dataclass
class _Run:
    pieces: list[Branch] = field(default_factory=list)
    shared: list[int] = field(default_factory=list)
    """For each piece, how much of its path the one before holds."""
    queries: int = 0
    keys: int = 0

    def takes(self, piece: Branch) -> bool:
        added = len(piece.path) - shared_length(self.pieces[-1].path, piece.path)
        together = _cost(self.queries + len(piece.tokens), self.keys + added)
        return together <= _cost(self.queries, self.keys) + _cost(len(piece.tokens), len(piece.path))

    def add(self, piece: Branch) -> None:
        self.shared.append(shared_length(self.pieces[-1].path, piece.path) if self.pieces else 0)
        self.pieces.append(piece)
        self.queries += len(piece.tokens)
        self.keys += len(piece.path) - self.shared[-1]

    def block(self) -> Block:
        on_path = np.zeros((self.queries, self.keys), dtype=np.bool_)
        keys, key_positions = np.empty((2, self.keys), dtype=np.int64)
        seen = np.zeros(self.keys, dtype=np.bool_)
        row = column = 0
        for piece, shared in zip(self.pieces, self.shared, strict=True):
            end = column + len(piece.path) - shared
            keys[column:end], key_positions[column:end] = piece.path[shared:], np.arange(shared, len(piece.path))
            seen[:column] &= key_positions[:column] < shared
            seen[column:end] = True
            on_path[row : row + len(piece.tokens)] = seen
            row, column = row + len(piece.tokens), end
        positions = np.concatenate([np.arange(piece.start, len(piece.path)) for piece in self.pieces])
        return Block(positions, keys, key_positions, on_path)


def _cost(queries: int, keys: int) -> int:
    return _BLOCK_COST + keys * (queries + _GATHER_COST)
