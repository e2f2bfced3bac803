"""Turns that a policy has written already, so that an evaluation does not pay for them twice.

A task has the same random stream under every condition. So until a fault fires, its episodes are the same.
"""

from collections.abc import Awaitable, Callable

from simrl.models.sampling import Sample, SampleRequest

Sampling = Callable[[SampleRequest], Awaitable[Sample]]

_MOST_TOKENS = 2_000_000


class Recall:
    """For one set of weights, at one temperature."""

    def __init__(self) -> None:
        self._samples: dict[int, Sample] = {}
        self._tokens = 0

    async def sample(self, afresh: Sampling, request: SampleRequest) -> Sample:
        key = hash((request.context, request.max_tokens, request.rng.getstate()))
        if known := self._samples.get(key):
            for _ in known.ids:  # As drawing them did.
                request.rng.random()
            return known
        sample = await afresh(request)
        # A sample that carries its keys and values is too large to keep, and the next turn needs them.
        if sample.cache is None and self._tokens < _MOST_TOKENS:
            self._samples[key] = sample
            self._tokens += len(sample.ids)
        return sample
