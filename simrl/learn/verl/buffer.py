"""What passes between a learner and its agent loops besides tokens: the group requests, and their episodes.

verl stores a row's columns with every episode, so a row holds only its step and its group's number.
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

    def __init__(self) -> None:
        self._requests: dict[tuple[int, int], tuple[SharedPlayer, GroupRequest[Any]]] = {}
        self._outcomes: dict[int, dict[tuple[int, int], Episode | Exception]] = {}

    def fill(self, player: SharedPlayer, requests: list[GroupRequest[Any]]) -> None:
        self._requests |= {(request.step, request.index): (player, request) for request in requests}

    def request(self, step: int, group: int) -> tuple[SharedPlayer, GroupRequest[Any]]:
        return self._requests[step, group]

    def record(self, step: int, group: int, member: int, outcome: Episode | Exception) -> None:
        self._outcomes.setdefault(step, {})[group, member] = outcome

    def take_outcomes(self, step: int) -> dict[tuple[int, int], Episode | Exception]:
        """By group and member, where a group's guide comes after its last. The step's requests are then forgotten."""
        self._requests = {key: value for key, value in self._requests.items() if key[0] != step}
        return self._outcomes.pop(step, {})
