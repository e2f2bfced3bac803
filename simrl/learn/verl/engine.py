"""`transformers` as one of verl's rollout engines, for where there is no vLLM. It samples as the local learner does."""

import asyncio
from collections.abc import Iterable
from functools import partial
from random import Random
from typing import Any

import ray
from torch import Tensor
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import TokenOutput

from simrl.core.concurrency import Batcher
from simrl.learn.verl.internals import SingleServerReplica, register_engine
from simrl.models.local.drawing import Drawing
from simrl.models.local.local_model import LocalModel
from simrl.models.local.policy import load_policy, stop_ids
from simrl.models.sampling import Sample, SampleRequest

_GREEDY = 1e-6
_Reply = tuple[Sample, int | None]
"""With the step whose weights wrote it."""


class Server:
    """The actor."""

    def __init__(self, path: str, default_tokens: int) -> None:
        module, tokenizer = load_policy(path)
        self._model = LocalModel(module)
        self._stop_ids = frozenset(stop_ids(module, tokenizer))
        self._default_tokens = default_tokens
        self._step: int | None = None
        self._sampling = asyncio.Lock()
        self._batchers: dict[tuple[float, frozenset[int]], Batcher[SampleRequest, _Reply]] = {}
        """Requests share a batch if they agree on the temperature and the stop tokens."""

    async def generate(self, prompt_ids: list[int], sampling_params: dict[str, Any], **_: Any) -> TokenOutput:
        if sampling_params.get("top_p", 1) < 1 or sampling_params.get("top_k", -1) > 0:
            raise ValueError("the transformers engine has no top_p or top_k; use vLLM")
        stops = self._stop_ids.union(sampling_params.get("stop_token_ids", ()))
        key = sampling_params["temperature"] or _GREEDY, stops
        batcher = self._batchers.setdefault(key, Batcher(partial(self._sample, *key)))
        tokens = sampling_params.get("max_tokens", self._default_tokens)
        request = SampleRequest(tuple(prompt_ids), tokens, Random(sampling_params.get("seed")))
        sample, step = await batcher.ask(request)
        return TokenOutput(
            token_ids=sample.ids,
            log_probs=sample.logprobs,
            stop_reason="completed",
            extra_fields={"global_steps": step},
        )

    async def update(self, weights: dict[str, Tensor], step: int | None) -> None:
        async with self._sampling:
            self._model.module.load_state_dict(weights)
            self._step = step

    def sleep(self, **_: Any) -> None:
        """It holds no GPU memory to give up, and so can also go on sampling during an update."""

    abort_all_requests = resume_generation = sleep

    async def _sample(self, temperature: float, stops: frozenset[int], requests: list[SampleRequest]) -> list[_Reply]:
        async with self._sampling:
            samples = await asyncio.to_thread(self._model.sampler(Drawing(stops, temperature)).sample, requests)
            return [(sample, self._step) for sample in samples]


def _server_name(rank: int) -> str:
    return f"simrl-transformers-{rank}"


class Replica(SingleServerReplica):
    async def launch_servers(self) -> None:
        name = _server_name(self.replica_rank)
        actor = ray.remote(Server).options(name=name, num_cpus=0, max_concurrency=100_000)
        self.set_server(name, actor.remote(self.model_config.path, self.config.response_length))


class WeightSender(BaseRollout):  # type: ignore[misc]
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


register_engine("transformers", Replica, WeightSender)
