"""What a sampler is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Protocol


@dataclass(frozen=True)
class SampleRequest:
    context: tuple[int, ...]
    max_tokens: int
    rng: Random
    """The episode's own, so that what it samples does not depend on its neighbours in a batch."""
    cache: Any = None
    """From the last sample of this conversation, whose context and tokens `context` must start with."""


@dataclass(frozen=True)
class Sample:
    ids: tuple[int, ...]
    logprobs: tuple[float, ...]
    stopped: bool
    """The last id is a stop token. Otherwise the tokens ran out."""
    cache: Any = None
    cached: int = 0
    """How many tokens of the context the sampler found among its own, with no `cache` in the request."""


@dataclass(eq=False)
class Generation:
    """A request, until it is answered."""

    request: SampleRequest
    state: Any = None
    """The sampler's."""


class Sampler(Protocol):
    def sample(self, requests: Sequence[SampleRequest]) -> list[Sample]: ...

    def advance(self, generations: Sequence[Generation]) -> Sequence[Sample | None]:
        """Do some of the work. One that gets None is to be passed again, beside any that have come since."""
        return self.sample([generation.request for generation in generations])


@dataclass
class Trajectory:
    """An episode's tokens. It only grows, and its three lists have one length."""

    ids: list[int]
    mask: list[int]
    """1 where the policy sampled the token."""
    logprobs: list[float]
    user_spans: list[range] = field(default_factory=list)
    """Where the user spoke between two of the policy's turns. No loss is ever put on these tokens."""

    @classmethod
    def starting(cls, prompt: Sequence[int]) -> "Trajectory":
        return cls(list(prompt), [0] * len(prompt), [0.0] * len(prompt))

    def add_given(self, ids: Sequence[int]) -> None:
        self.ids += ids
        self.mask += [0] * len(ids)
        self.logprobs += [0.0] * len(ids)

    def add_user_message(self, ids: Sequence[int]) -> None:
        self.user_spans.append(range(len(self.ids), len(self.ids) + len(ids)))
        self.add_given(ids)

    def add_sampled(self, ids: Sequence[int], logprobs: Sequence[float]) -> None:
        self.ids += ids
        self.mask += [1] * len(ids)
        self.logprobs += logprobs
