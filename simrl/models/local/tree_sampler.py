"""Sampling over a tree of tokens: each node is computed once, for whichever turns and episodes have it."""

from array import array
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from simrl.models.local.drafts import Drafts
from simrl.models.local.drawing import Drawing
from simrl.models.local.tree import Branch
from simrl.models.local.tree_model import TreeModel
from simrl.models.local.tree_store import TreeStore
from simrl.models.sampling import Generation, Sample, Sampler, SampleRequest

_NEW_CONTEXT_A_PASS = 1024
_RECENT_TURNS = 1024


@dataclass(eq=False)
class _Row:
    """One turn that is being written."""

    request: SampleRequest
    tokens: list[int]
    """Its context, and what has been drawn."""
    logprobs: list[float] = field(default_factory=list)
    path: "array[int]" = field(default_factory=lambda: array("q"))
    evictions: int = 0
    """How many the store had had when `path` was found."""
    computed: int = 0
    """How many tokens of its context no other turn had computed."""
    guesses: list[int] = field(default_factory=list)
    """Within a pass, the tokens that may come next. `path` then has their nodes too."""


class TreeSampler(Sampler):
    """Each `advance` is one forward pass, so turns join and leave the batch as they start and end.

    It keeps about `capacity` nodes. Those of ended turns go first, and then the last requests wait for room.
    It is for the weights as they are now. After an update, make another.
    """

    def __init__(self, model: TreeModel, drawing: Drawing, capacity: int, drafts: Drafts | None = None) -> None:
        self._drafts = drafts
        self.store = TreeStore()
        self._model = model
        self._drawing = drawing
        self._capacity = self._limit = capacity
        self._evictions = 0
        self._recent: deque[list[int]] = deque(maxlen=_RECENT_TURNS)
        """The tokens of turns that have ended, whose conversations may go on."""
        self._is_crowded = self._has_ended_turns = False
        self._oldest: WeakSet[_Row] = WeakSet()
        """One row, kept until it ends or is dropped. Else callers that take turns could evict each other for ever."""

    def sample(self, requests: Sequence[SampleRequest]) -> list[Sample]:
        generations, samples = [Generation(request) for request in requests], dict[Generation, Sample]()
        while waiting := [generation for generation in generations if generation not in samples]:
            samples |= {g: sample for g, sample in zip(waiting, self.advance(waiting), strict=True) if sample}
        return [samples[generation] for generation in generations]

    def advance(self, generations: Sequence[Generation]) -> list[Sample | None]:
        for generation in generations:
            generation.state = generation.state or _Row(generation.request, list(generation.request.context))
        rows: list[_Row] = [generation.state for generation in generations]
        if not self._oldest:
            self._oldest.update(rows[:1])
        if len(self.store) > self._limit or (self._is_crowded and self._has_ended_turns):
            self._evict(rows)
        try:
            with torch.inference_mode():
                drew = self._pass(rows)
        except BaseException:  # Nodes that were never computed must not be found later.
            self._recent.clear()
            self._oldest.clear()
            self._evict([])
            raise
        return [self._sample_of(row) if row in drew else None for row in rows]

    def _pass(self, rows: Sequence[_Row]) -> set[_Row]:
        """Draws for each row whose context is then whole, and returns those rows."""
        branches, ready = self._extend(rows)
        slots = np.concatenate([branch.path[branch.start :] for branch in branches])
        place = dict(zip(slots.tolist(), range(len(slots)), strict=True))
        ends = list(dict.fromkeys(slot for row in ready for slot in row.path[len(row.tokens) - 1 :]))
        wanted = torch.tensor([place[slot] for slot in ends], dtype=torch.long, device=self._model.model.device)
        logits = self._model.logits(branches, wanted, self.store)
        self._draw(ready, logits, {slot: number for number, slot in enumerate(ends)})
        return set(ready)

    def _draw(self, rows: Sequence[_Row], logits: Tensor, place: dict[int, int]) -> None:
        """A token for each row, and another for as long as it draws what was guessed."""
        while rows:
            places = [place[row.path[len(row.tokens) - 1]] for row in rows]
            distinct, indices = np.unique(places, return_inverse=True)
            draws = self._drawing(logits[distinct.tolist()], indices.tolist(), [row.request.rng for row in rows])
            guessed_right = []
            for row, (token, logprob) in zip(rows, draws, strict=True):
                if row.guesses and row.guesses.pop(0) == token:
                    guessed_right.append(row)
                else:
                    del row.path[len(row.tokens) :]
                row.tokens.append(token)
                row.logprobs.append(logprob)
                if self._drafts:
                    self._drafts.note(row.tokens)
            rows = guessed_right

    def _extend(self, rows: Sequence[_Row]) -> tuple[list[Branch], list[_Row]]:
        """Gives the rows their nodes. Returns the nodes to compute, and the rows that draw."""
        fresh, ready, computing, room = [], [], set[int](), _NEW_CONTEXT_A_PASS
        self._is_crowded = False
        for row in rows:
            if room <= 0 and not row.logprobs:
                continue
            start = len(self._path(row))
            if (missing := len(row.tokens) - start) > 1:
                if row is not rows[0] and len(self.store) + missing > 3 * self._capacity // 4:
                    self._is_crowded, room = True, 0
                if room <= 0:
                    continue
                missing = min(missing, room)
                room -= missing
            self.store.grow(row.path, tokens := row.tokens[start : start + missing])
            row.computed += 0 if row.logprobs else missing
            if len(row.path) == len(row.tokens):
                ready.append(row)
                # Logits are not kept, so a node from an earlier pass is computed again for them.
                start = min(start, len(row.tokens) - 1)
                tokens = row.tokens[start:] + self._guess(row, len(rows))
            for is_shared, run in groupby(range(start, len(row.path)), lambda at: row.path[at] in computing):  # noqa: B023
                if not is_shared:
                    own = list(run)
                    fresh.append((row.path[: own[-1] + 1], tokens[own[0] - start : own[-1] + 1 - start]))
            computing.update(row.path[start:])
        return [Branch(np.array(path), tokens) for path, tokens in sorted(fresh)], ready

    def _guess(self, row: _Row, rows: int) -> list[int]:
        """Extends the row's path by the nodes of its guesses."""
        most = row.request.max_tokens - len(row.logprobs) - 1
        row.guesses = self._drafts.after(row.tokens, most, rows) if self._drafts else []
        if row.guesses:
            tokens = row.tokens + row.guesses
            self.store.grow(row.path, tokens[len(self.store.follow(row.path, tokens)) :])
        return row.guesses

    def _path(self, row: _Row) -> "array[int]":
        if row.evictions != self._evictions:
            row.path, row.evictions = array("q"), self._evictions
        return self.store.follow(row.path, row.tokens)

    def _sample_of(self, row: _Row) -> Sample | None:
        stopped = row.tokens[-1] in self._drawing.stop_ids
        if not (stopped or len(row.logprobs) >= row.request.max_tokens):
            return None
        self._recent.appendleft(row.tokens)
        self._oldest.discard(row)
        self._has_ended_turns, known = True, len(row.request.context)
        return Sample(tuple(row.tokens[known:]), tuple(row.logprobs), stopped, cached=max(0, known - row.computed))

    def _evict(self, rows: Sequence[_Row]) -> None:
        """Leaves room to grow. The first and the oldest row stay whatever their length, so that something goes on."""
        spared = [*rows[:1], *self._oldest]
        live = [(self._path(row), len(self.store)) for row in spared]
        live += [(self._path(row), 3 * self._capacity // 4) for row in rows[1:]]
        recent = [(self.store.follow(array("q"), tokens), self._capacity // 2) for tokens in self._recent]
        self.store.keep([*live, *recent])
        self._limit = max(self._capacity, 4 * len(self.store) // 3)
        self._evictions += 1
        self._has_ended_turns = False
