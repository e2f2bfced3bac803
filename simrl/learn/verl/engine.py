"""`transformers` as one of verl's rollout engines, for where there is no vLLM. It samples as the local learner does."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from random import Random
from typing import Any

import ray
from torch import Tensor
from verl.workers.rollout import base
from verl.workers.rollout.replica import RolloutReplica, RolloutReplicaRegistry, TokenOutput

from simrl.models.local.policy import load_policy, stop_ids
from simrl.models.local.sampler import TransformersSampler
from simrl.models.sampling import Sample, SampleRequest

_GREEDY = 1e-6

_Manner = tuple[float, frozenset[int]]
"""A temperature and stop tokens. Requests that agree on them share a batch."""


class Server:
    """The actor."""

    def __init__(self, path: str, usual_tokens: int) -> None:
        self._model, tokenizer = load_policy(path)
        self._stop_ids = frozenset(stop_ids(self._model, tokenizer))
        self._usual_tokens = usual_tokens
        self._step: int | None = None
        self._waiting: defaultdict[_Manner, list[tuple[SampleRequest, asyncio.Future[Sample]]]] = defaultdict(list)
        self._sampling = asyncio.Lock()

    async def generate(self, prompt_ids: list[int], sampling_params: dict[str, Any], **_: Any) -> TokenOutput:
        if sampling_params.get("top_p", 1) < 1 or sampling_params.get("top_k", -1) > 0:
            raise ValueError("the transformers engine has no top_p or top_k; use vLLM")
        manner = (
            sampling_params["temperature"] or _GREEDY,
            self._stop_ids.union(sampling_params.get("stop_token_ids", ())),
        )
        tokens = sampling_params.get("max_tokens", self._usual_tokens)
        future: asyncio.Future[Sample] = asyncio.get_running_loop().create_future()
        self._waiting[manner].append(
            (SampleRequest(tuple(prompt_ids), tokens, Random(sampling_params.get("seed"))), future)
        )
        # Whoever gets the lock samples for all who came while the last batch ran.
        async with self._sampling:
            if not future.done():
                await self._sample(manner)
        sample = await future
        return TokenOutput(
            token_ids=sample.ids,
            log_probs=sample.logprobs,
            stop_reason="completed",
            extra_fields={"global_steps": self._step},
        )

    def update(self, weights: dict[str, Tensor], step: int | None) -> None:
        self._model.load_state_dict(weights)
        self._step = step

    def sleep(self) -> None:
        """It holds no GPU memory to give up."""

    async def _sample(self, manner: _Manner) -> None:
        requests, futures = zip(*self._waiting.pop(manner), strict=True)
        temperature, stops = manner
        samples = await asyncio.to_thread(TransformersSampler(self._model, stops, temperature).sample, requests)
        for future, sample in zip(futures, samples, strict=True):
            future.set_result(sample)


def _server_name(rank: int) -> str:
    return f"simrl-transformers-{rank}"


class Replica(RolloutReplica):  # type: ignore[misc]
    async def launch_servers(self) -> None:
        self._server_address = _server_name(self.replica_rank)
        actor = ray.remote(Server).options(name=self._server_address, num_cpus=0, max_concurrency=100_000)
        self._server_handle = actor.remote(self.model_config.path, self.config.response_length)
        self.servers = [self._server_handle]


class WeightSender(base.BaseRollout):  # type: ignore[misc]
    """In each training worker."""

    async def update_weights(
        self, weights: Iterable[tuple[str, Tensor]], global_steps: int | None = None, **_: Any
    ) -> None:
        server = ray.get_actor(_server_name(self.device_mesh.get_rank()))
        await server.update.remote({name: weight.detach().cpu().clone() for name, weight in weights}, global_steps)

    async def resume(self, tags: list[str]) -> None:
        """See `Server.sleep`."""

    async def release(self) -> None:
        """See `Server.sleep`."""


RolloutReplicaRegistry.register("transformers", lambda: Replica)
base._ROLLOUT_REGISTRY["transformers", "async"] = f"{__name__}.WeightSender"
