"""verl's rollout engine as the policy of an episode."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from simrl.learn.protocol import Engine
from simrl.models.sampling import Sample, SampleRequest


@dataclass(frozen=True)
class EnginePolicy(Engine):
    client: Any
    """verl's `LLMServerClient`."""
    engine: str
    sampling: dict[str, Any]
    versions: list[int | None] = field(default_factory=list)
    """The steps whose weights have answered, by which verl tells how stale an episode is."""

    async def sample(self, conversation: str, stop_ids: Collection[int], request: SampleRequest) -> Sample:
        settings = self.sampling | {
            "max_tokens": request.max_tokens,
            "stop_token_ids": sorted(stop_ids),
            "logprobs": True,
        }
        if self.engine == "transformers":  # vLLM samples seeded requests one by one.
            settings["seed"] = request.rng.getrandbits(31)
        reply = await self.client.generate(conversation, prompt_ids=list(request.context), sampling_params=settings)
        self.versions.extend(reply.extra_fields.get(f"{end}_global_steps") for end in ("min", "max"))
        ids = tuple(reply.token_ids)
        # verl calls it "completed" when the tokens ran out, too.
        ended = bool(ids) and (len(ids) < request.max_tokens or ids[-1] in stop_ids)
        return Sample(
            ids, tuple(reply.log_probs or ()), stopped=ended and reply.stop_reason not in ("aborted", "abort")
        )
