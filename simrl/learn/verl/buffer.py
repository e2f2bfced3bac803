"""What passes between a learner and its agent loops besides tokens: the group requests, and their episodes.

verl stores a row's columns with every episode, so a row holds only its number in the rollout buffer.
"""

from typing import Any, NamedTuple

from simrl.core.episode import Episode
from simrl.learn.protocol import GroupRequest, Player
from simrl.rollout.actors import Pending

BUFFER = "simrl-rollout-buffer"


class SharedPlayer(NamedTuple):
    player: Pending[Player[Any]]
    """In Ray's object store, since it holds a tokenizer, which an agent worker should fetch once a step."""
    concurrency: int
    """How many episodes each agent worker may run at once."""


class RolloutBuffer:
    """The actor."""

    def fill(self, player: SharedPlayer, requests: dict[int, GroupRequest[Any]]) -> None:
        self._player, self._requests = player, requests
        self._outcomes: dict[tuple[int, int], Episode | Exception] = {}

    def request(self, group: int) -> tuple[SharedPlayer, GroupRequest[Any]]:
        return self._player, self._requests[group]

    def record(self, group: int, member: int, outcome: Episode | Exception) -> None:
        self._outcomes[group, member] = outcome

    def outcomes(self) -> list[Episode | Exception]:
        return [self._outcomes[key] for key in sorted(self._outcomes)]
