"""Guessing the next tokens of a turn from the turns written so far, so that one forward pass can check several.

This is speculative decoding with n-gram drafts. Tool calls repeat each other, and a pass over a few nodes costs hardly
more than a pass over one, since both read every weight. A guess changes no sample: each token is still drawn from the
model, and the guesses are used only for as long as they equal what is drawn.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

_CONTEXTS = (24, 8, 3)
"""How many tokens before a guess are matched, longest first."""
_LONGEST_DRAFT = 16
_PASS_COST = 24
"""What a pass costs besides its nodes, in nodes."""
_MOST_CONTEXTS = 200_000


class Drafts:
    def __init__(self, stop_ids: Collection[int]) -> None:
        self._stop_ids = stop_ids
        self._followers: defaultdict[tuple[int, ...], Counter[int]] = defaultdict(Counter)

    def note(self, tokens: Sequence[int]) -> None:
        """The last of them has just been drawn."""
        if len(self._followers) > _MOST_CONTEXTS:  # A sampler that serves for ever must not grow for ever.
            self._followers.clear()
        for length in _CONTEXTS:
            self._followers[tuple(tokens[-length - 1 : -1])][tokens[-1]] += 1

    def after(self, tokens: Sequence[int], most: int, rows: int) -> list[int]:
        """Guesses for one of a pass's `rows`, for as long as each is likely enough to pay for its node."""
        text, chance = list(tokens[-_CONTEXTS[0] :]), 1.0
        known = len(text)
        while len(text) - known < min(most, _LONGEST_DRAFT):
            matches = (self._followers.get(tuple(text[-length:])) for length in _CONTEXTS)
            if not (followers := next(filter(None, matches), None)):
                break
            ((token, count),) = followers.most_common(1)
            chance *= count / (followers.total() + 0.15)
            if token in self._stop_ids or chance < max(0.3, rows / (rows + _PASS_COST)):
                break
            text.append(token)
        return text[known:]
