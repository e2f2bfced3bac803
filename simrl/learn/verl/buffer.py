"""What passes between a run and its agent loops besides tokens: the tasks, and the episodes that come of them.

verl stores a row's columns with every episode, so a row holds only its number in the rollout buffer.
"""

from dataclasses import dataclass

from simrl.core.episode import Episode
from simrl.learn.protocol import GroupRequest
from simrl.rollout.pool import SimulatorPool
from simrl.rollout.token_policy import TokenLimits

BUFFER = "simrl-rollout-buffer"


@dataclass(frozen=True)
class Assignment:
    """A group request, with what an agent worker needs to play it."""

    group: GroupRequest
    pool: SimulatorPool
    limits: TokenLimits
    concurrency: int
    """How many episodes each agent worker may run at once."""


class RolloutBuffer:
    """The actor."""

    def __init__(self) -> None:
        self._assignments: dict[int, Assignment] = {}
        self._outcomes: dict[tuple[int, int], Episode | Exception] = {}

    def assign(self, assignments: dict[int, Assignment]) -> None:
        self._assignments, self._outcomes = assignments, {}

    def assignment(self, group: int) -> Assignment:
        return self._assignments[group]

    def record(self, group: int, member: int, outcome: Episode | Exception) -> None:
        self._outcomes[group, member] = outcome

    def outcomes(self) -> list[Episode | Exception]:
        return [self._outcomes[key] for key in sorted(self._outcomes)]
