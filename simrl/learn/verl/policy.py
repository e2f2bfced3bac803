"""verl's rollout engine as the policy of an episode."""

from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any
from uuid import uuid4

from simrl.models.sampling import Sample, SampleRequest
from simrl.rollout.policy_format import PolicyFormat
from simrl.rollout.token_policy import TokenAgent, TokenLimits
from simrl.scenario.tasks import Task


@dataclass(frozen=True)
class EnginePolicy:
    client: Any
    """verl's `LLMServerClient`."""
    engine: str
    sampling: dict[str, Any]
    chat: PolicyFormat
    limits: TokenLimits
    versions: list[int | None] = field(default_factory=list)
    """The steps whose weights have answered, by which verl tells how stale an episode is."""

    def agent(self, task: Task, rng: Random) -> TokenAgent:
        conversation = uuid4().hex  # verl keeps a conversation on one replica, for its prefix cache.
        return TokenAgent(partial(self.sample, conversation), self.chat, self.limits, task, rng)

    async def sample(self, conversation: str, request: SampleRequest) -> Sample:
        settings = self.sampling | {
            "max_tokens": request.max_tokens,
            "stop_token_ids": [self.chat.end_of_turn],
            "logprobs": True,
        }
        if self.engine == "transformers":  # vLLM samples seeded requests one by one.
            settings["seed"] = request.rng.getrandbits(31)
        reply = await self.client.generate(conversation, prompt_ids=list(request.context), sampling_params=settings)
        self.versions.extend(reply.extra_fields.get(f"{end}_global_steps") for end in ("min", "max"))
        ids = tuple(reply.token_ids)
        # verl calls it "completed" when the tokens ran out, too.
        ended = bool(ids) and (len(ids) < request.max_tokens or ids[-1] == self.chat.end_of_turn)
        return Sample(
            ids, tuple(reply.log_probs or ()), stopped=ended and reply.stop_reason not in ("aborted", "abort")
        )
