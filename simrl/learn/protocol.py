"""What the driver of a run asks of a learner, and what passes between them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self

from simrl.core.episode import Episode
from simrl.learn.settings import LearnerSettings, PolicySettings
from simrl.scenario.tasks import Task

if TYPE_CHECKING:
    from simrl.rollout.pool import SimulatorPool


@dataclass(frozen=True, kw_only=True)
class LearnerSpec:
    """The part of a run's config that a learner is built from."""

    policy: PolicySettings
    learner: LearnerSettings
    seed: int
    steps: int
    groups: int
    group_size: int
    concurrency: int
    """How many episodes may run at once."""


@dataclass(frozen=True)
class GroupRequest:
    """A task to play `size` times."""

    step: int
    index: int
    """Among the groups of its step."""
    task: Task
    size: int
    seed: int
    """The step's. Each episode samples from a stream of its own, by its position in the step."""

    @property
    def id(self) -> str:
        return f"{self.step}.{self.index}"


@dataclass(frozen=True)
class Group:
    episodes: tuple[Episode, ...]
    """Each carries the group's id and the version of the policy that played it."""

    @classmethod
    def of(cls, request: GroupRequest, episodes: Iterable[Episode], policy_version: int) -> Self:
        return cls(tuple(episode.played_by(policy_version, request.id) for episode in episodes))


class Learner(Protocol):
    def load(self, source: str, examples: Sequence[Task]) -> str:
        """Take up the starting policy, check that these prompts fit it, and return what identifies it."""

    def evaluate(self, pool: "SimulatorPool", tasks: Sequence[Task]) -> list[Episode]: ...

    def submit(
        self, pool: "SimulatorPool", groups: Sequence[GroupRequest], spares: Sequence[GroupRequest] = ()
    ) -> None:
        """Roll out one step's groups. A learner that filters groups replaces them from `spares`, in order."""

    def step(self) -> tuple[list[Group], dict[str, float]]:
        """Update the policy from the earliest step that was submitted. Returns what was played, and metrics."""

    def save(self, checkpoint: Path) -> None: ...

    def restore(self, checkpoint: Path) -> None: ...

    def export(self, folder: Path) -> str:
        """Save the policy for transformers to load, and return its weights' hash. Nothing may follow this."""
