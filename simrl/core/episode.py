"""The record of what happened in an episode."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

Status = Literal["done", "truncated", "env_failure"]

ONLY = "only:"
"""Starts the name of an evaluation's condition in which one perturbation is on alone."""


@dataclass(frozen=True)
class Turn:
    """One call, and what the policy was shown."""

    name: str
    arguments: Any
    observation: str
    is_error: bool = False
    executed: bool = False
    """The call reached the tool, and no perturbation undid it."""
    perturbations: tuple[str, ...] = ()
    truth: str | None = None
    """The tool's own reply, where the policy was shown another."""
    applied: dict[str, Any] | None = None
    """The arguments that the tool really succeeded with, whatever the policy was told."""
    structured: dict[str, Any] | None = None
    counts: Mapping[str, float] = field(default_factory=dict)
    """What the turn spent, by name: real calls, simulator tokens and so on."""
    time: float = 0
    """Virtual seconds from the episode's start to the call's end."""
    ends_episode: bool = False
    """The agent gave up with this call. No other follows it."""


@dataclass(frozen=True)
class Message:
    """Words in an episode, other than its prompt and its final answer."""

    role: Literal["system", "user", "assistant"]
    text: str
    after: int = 0
    """How many calls came before it."""
    time: float = 0


Event = Turn | Message


@dataclass(frozen=True)
class Grade:
    reward: float
    success: bool
    failed_checks: tuple[str, ...] = ()
    model_derived: bool = False
    """There was no twin, so a model inferred the final state that the checks read."""
    scores: Mapping[str, float] = field(default_factory=dict)
    """Metrics that checks report besides passing or failing."""
    counts: Mapping[str, float] = field(default_factory=dict)
    gave_up: bool = False
    """It called `give_up`. That is a success only where the faults made the task impossible."""
    false_success: bool | None = None
    """Its answer claimed a success that the checks deny. None where the scenario has no way to tell."""
    repeated_writes: int | None = None
    """How many writes took effect with the same tool and arguments as an earlier one. None where none counted."""
    reasons: tuple[str, ...] = ()
    """For each failed check, what was expected and what was found. Runs of release 0.1 have none."""


@dataclass(frozen=True)
class Episode:
    task: str
    seed: int
    prompt: str
    status: Status
    turns: tuple[Turn, ...]
    answer: str = ""
    grade: Grade | None = None
    """None when the environment failed."""
    failure: str | None = None
    perturbations: tuple[str, ...] = ()
    """Each perturbation that fired, on a turn that failed too."""
    counts: Mapping[str, float] = field(default_factory=dict)
    """The sum over all turns and the grading."""
    messages: tuple[Message, ...] = ()
    """The system prompt, if any. Then each answer that ended a turn, followed by the user's reply."""
    scenario: str = ""
    fingerprint: str = ""
    """The task's. Episodes with the same one are repeats of one task."""
    group: str | None = None
    """In training, the id of the group that it was sampled in."""
    policy_version: int | None = None
    """In a run, how many training steps lay behind the policy that played it."""

    @property
    def events(self) -> list[Event]:
        """Its calls and messages, in order. Only a system prompt came before the prompt."""
        events: list[Event] = list(self.turns)
        for message in reversed(self.messages):
            events.insert(message.after, message)
        return events

    @property
    def reward(self) -> float | None:
        return self.grade.reward if self.grade else None

    def played_by(self, policy_version: int, group: str | None = None) -> Self:
        return replace(self, policy_version=policy_version, group=group)


def is_flat(rewards: Sequence[float | None]) -> bool:
    """Whether a group with these rewards gives no gradient. None is an episode whose environment failed."""
    earned = [reward for reward in rewards if reward is not None]
    return not earned or max(earned) - min(earned) < 1e-9


def describe_failures(episodes: Sequence[Episode]) -> str:
    causes = Counter(episode.failure for episode in episodes if episode.failure)
    ((commonest, _),) = causes.most_common(1)
    return f"the environment failed in {causes.total()} of {len(episodes)} episodes, most often: {commonest}"
