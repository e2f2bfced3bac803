"""What the driver of a run asks of a learner, and what passes between them."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, Self

from typing_extensions import TypeVar

from simrl.core.episode import Episode
from simrl.learn.settings import LearnerSettings, PolicySettings
from simrl.models.sampling import Sample, SampleRequest, Trajectory
from simrl.scenario.tasks import Task

if TYPE_CHECKING:
    from simrl.models.local.local_model import LocalModel
    from simrl.models.local.policy import Pretrained
    from simrl.rollout.guide import Guide
    from simrl.rollout.pool import SimulatorPool


class Prompted(Protocol):
    @property
    def prompt(self) -> str: ...


T = TypeVar("T", bound=Prompted, default=Task)
T_contra = TypeVar("T_contra", contravariant=True)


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
    max_staleness: int = 0
    """How many steps may be submitted beyond the one that is next to be trained on."""
    is_guided: bool = False
    """A group may get a guide."""
    learns_replies: bool = False
    """A group may have a `reply_weight`."""
    warm_up_steps: int = 0


@dataclass(frozen=True)
class GroupRequest(Generic[T]):
    """A task to play `size` times."""

    step: int
    index: int
    """Among the groups of its step."""
    task: T
    size: int
    seed: Hashable
    """The step's. Each episode samples from a stream of its own, by its position in the step."""
    guide: "Guide | None" = None
    """It plays the task if none of the episodes succeeds. With a `size` of 0, it plays alone."""
    call_weight: float = 1
    """Scales the advantage of the guide's own tokens."""
    reply_weight: float = 0
    """The advantage that the tokens of tool replies are trained with, in every episode."""

    @property
    def id(self) -> str:
        return f"{self.step}.{self.index}"


@dataclass(frozen=True)
class Group:
    episodes: tuple[Episode, ...]
    """Each carries the group's id and the version of the policy that played it."""
    guide: Episode | None = None
    """It is not the policy's, and so counts in no success."""

    @classmethod
    def of(
        cls, request: GroupRequest[Any], episodes: Iterable[Episode], policy_version: int, guide: Episode | None = None
    ) -> Self:
        own = tuple(episode.played_by(policy_version, request.id) for episode in episodes)
        return cls(own, guide and replace(guide, group=request.id))


class Played(NamedTuple):
    episode: Episode
    trajectory: Trajectory


class Example(NamedTuple):
    """The tokens whose mask is 1 are made likelier in proportion to the advantage."""

    trajectory: Trajectory
    advantage: float


class Engine(Protocol):
    """A policy that is served by other processes."""

    async def sample(self, conversation: str, stop_ids: Collection[int], request: SampleRequest) -> Sample:
        """Requests of one `conversation` go to one replica, for its prefix cache."""


class Player(Protocol[T_contra]):
    """Makes graded episodes of tasks: a run's in its pool, or a world model's single turns. verl's is pickled."""

    def play_all(
        self, model: "LocalModel", temperature: float, tasks: Sequence[T_contra], seed: Hashable
    ) -> list[Played]:
        """With a model in this process. The task at `index` samples from `stream(seed, index)`."""

    async def play(self, engine: Engine, task: T_contra, rng: Random) -> Played: ...

    async def demonstrate(self, guide: "Guide") -> Played | None:
        """The guide's episode, in the policy's tokens. Only a scenario's player has one."""
        return None


class Learner(Protocol):
    def load(self, source: str, examples: Sequence[Task]) -> str:
        """Take up the starting policy, check that these prompts fit it, and return what identifies it."""

    def method(self) -> str:
        """How it computes tokens, in words for the user. It may have none."""
        return ""

    def evaluate(self, pool: "SimulatorPool", tasks: Sequence[Task]) -> list[Episode]: ...

    def submit(
        self, pool: "SimulatorPool", groups: Sequence[GroupRequest], spares: Sequence[GroupRequest] = ()
    ) -> None:
        """Roll out one step's groups, or start to. A learner that filters groups replaces them from `spares`."""

    def take_up(self, start: "Pretrained", context: int) -> None:
        """In place of `load`, for a model that will play no scenario. `context` bounds an episode's tokens."""

    def submit_to(
        self, player: Player[T], groups: Sequence[GroupRequest[T]], spares: Sequence[GroupRequest[T]] = ()
    ) -> None:
        """As `submit`, with any player."""

    def step(self) -> tuple[list[Group], dict[str, float]]:
        """Update the policy from the earliest step that was submitted. Returns what was played, and metrics."""

    def save(self, checkpoint: Path) -> None: ...

    def restore(self, checkpoint: Path) -> None: ...

    def export(self, folder: Path) -> str:
        """Save the policy for transformers to load, and return its weights' hash. Nothing may follow this."""
