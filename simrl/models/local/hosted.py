"""A Hugging Face folder as a chat model in this process: requests of one moment are sampled as one batch."""

import asyncio
import socket
import time
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from operator import eq
from pathlib import Path
from random import Random
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import torch

from simrl.core.concurrency import Batcher, Later
from simrl.core.errors import RunFailure
from simrl.models.chat import Completion, ContextOverflow, Message, ModelSettings
from simrl.models.chat_format import ChatFormat
from simrl.models.local.drawing import Drawing
from simrl.models.local.local_model import LocalModel
from simrl.models.local.policy import is_tiny, read_pretrained, stop_ids
from simrl.models.local.tree_sampler import TreeSampler
from simrl.models.sampling import Generation, Sample, SampleRequest, Trajectory
from simrl.models.spending import charge, charge_tokens, check_budget

_MAX_TOKENS = 1024
"""In a reply, where neither the settings nor the folder say."""
_KV_BYTES = 2**30
"""For the keys and values of a batch, and as much again for those kept from turn to turn."""


@dataclass(frozen=True)
class _Request:
    generation: Generation
    last_reply: int
    """Where the last reply of the history starts."""


class _Host:
    """The model, and the keys and values of recent turns. All users of equal settings in a process share it."""

    def __init__(self, settings: ModelSettings) -> None:
        assert settings.path is not None
        saved = read_pretrained(settings.path)
        on_gpu = torch.cuda.is_available() and not is_tiny(saved.config)
        model, tokenizer = saved.load("cuda", "bfloat16") if on_gpu else saved.load(), saved.tokenizer
        config, defaults = model.config.get_text_config(), model.generation_config
        thinking = {} if settings.thinking is None else {"enable_thinking": settings.thinking}
        self.format = ChatFormat(tokenizer, thinking)
        self.context: int | None = settings.context_length or getattr(config, "max_position_embeddings", None)
        self.spent: Counter[str] = Counter()
        self._batchers: WeakKeyDictionary[asyncio.AbstractEventLoop, Batcher[_Request, Sample]] = WeakKeyDictionary()
        temperature = (defaults.temperature or 1.0) if settings.temperature is None else settings.temperature
        stops = {self.format.end_of_turn, *stop_ids(model, tokenizer)}
        self._sampler = LocalModel(model).sampler(Drawing(stops, temperature, settings.top_k, settings.top_p))
        self._max_tokens = settings.max_tokens or defaults.max_new_tokens or _MAX_TOKENS
        self._most_rows = settings.concurrency
        self._most_tokens = _KV_BYTES // (2 * config.num_hidden_layers * config.hidden_size * model.dtype.itemsize)
        self._recent: OrderedDict[tuple[int, ...], tuple[tuple[int, ...], Any]] = OrderedDict()
        """By a turn's prompt: the tokens that its cache covers, and the cache."""
        self._busy = Lock()

    async def ask(self, prompt: Trajectory, seed: int | None) -> Completion:
        """Requests that arrive while the model works join its next batch."""
        ids, mask, started = tuple(prompt.ids), prompt.mask, time.monotonic()
        room = min(self._max_tokens, self.context - len(ids)) if self.context else self._max_tokens
        last_reply = next((at for at in range(len(mask) - 1, 0, -1) if mask[at] and not mask[at - 1]), 0)
        request = _Request(Generation(SampleRequest(ids, room, Random(seed))), last_reply)
        batcher = Batcher[_Request, Sample](lambda requests: asyncio.to_thread(self._answer, requests))
        try:
            sample = await self._batchers.setdefault(asyncio.get_running_loop(), batcher).ask(request)
        except torch.OutOfMemoryError:
            raise RunFailure("the hosted model ran out of memory; lower its `concurrency`") from None
        return Completion(
            self.format.decode(sample.ids[:-1] if sample.stopped else sample.ids),
            cut_off=not sample.stopped,
            prompt_tokens=len(ids),
            cached_tokens=sample.cached,
            completion_tokens=len(sample.ids),
            latency_s=time.monotonic() - started,
        )

    def _answer(self, requests: Sequence[_Request]) -> Sequence[Sample | Later]:
        with self._busy:
            if not isinstance(self._sampler, TreeSampler):
                return self._in_rows(requests)
            samples = self._sampler.advance([request.generation for request in requests[: self._most_rows]])
            return [sample or Later.LATER for sample in samples] + [Later.LATER] * (len(requests) - len(samples))

    def _in_rows(self, requests: Sequence[_Request]) -> list[Sample]:
        """A sampler of rows keeps nothing itself, and has no bound on its memory."""
        resumed, samples = [self._resumed(request) for request in requests], {}
        for batch in self._batches([asked for asked, _ in resumed]):
            for index, sample in zip(batch, self._sampler.sample([resumed[i][0] for i in batch]), strict=True):
                asked, known = resumed[index]
                if sample.cache is not None:
                    self._recent[asked.context] = asked.context + sample.ids[:-1], sample.cache
                    self._recent.move_to_end(asked.context)
                samples[index] = replace(sample, cache=None, cached=known)
            self._forget_oldest()
        return [samples[index] for index in range(len(requests))]

    def _resumed(self, request: _Request) -> tuple[SampleRequest, int]:
        """With the cache of an earlier try at this turn, or else of the turn before; and how many tokens it saves."""
        asked = request.generation.request
        ids = asked.context
        covered, cache = self._recent.get(ids) or self._recent.get(ids[: request.last_reply]) or ((), None)
        # The history holds a reply without its thoughts, or another try's, so the two may part anywhere in it.
        known = sum(takewhile(bool, map(eq, covered, ids[:-1])))
        return replace(asked, cache=cache[..., :known, :] if cache is not None and known else None), known

    def _batches(self, requests: Sequence[SampleRequest]) -> Iterator[list[int]]:
        """First turns go apart, since every row of a batch reads as many new tokens as the one with the most."""
        for is_first in (True, False):
            indices = [index for index, request in enumerate(requests) if (request.cache is None) == is_first]
            indices.sort(key=lambda index: -len(requests[index].context))
            while indices:
                size = max(1, min(self._most_rows, self._most_tokens // len(requests[indices[0]].context)))
                yield indices[:size]
                del indices[:size]

    def _forget_oldest(self) -> None:
        tokens = sum(len(covered) for covered, _ in self._recent.values())
        while tokens > self._most_tokens or len(self._recent) > 2 * self._most_rows:
            tokens -= len(self._recent.popitem(last=False)[1][0])


@lru_cache(maxsize=2)
def _host(settings_json: str, saved_at: int) -> _Host:
    return _Host(ModelSettings.model_validate_json(settings_json))


class HostedModel:
    """It makes no tool calls, and nothing holds it to a JSON schema: the caller checks what it writes."""

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._folder = Path(settings.path or "")
        self._loaded: _Host | None = None

    async def complete(
        self,
        messages: Sequence[Message],
        *,
        key: str,
        seed: int | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        json_schema: Mapping[str, Any] | None = None,
        meter: Counter[str] | None = None,
    ) -> Completion:
        if tools:
            raise RunFailure(f"the model in {self._folder} is hosted in process, where it makes no tool calls")
        host = self._host
        check_budget(self._settings, host.spent)
        prompt = host.format.conversation(messages)
        if host.context and len(prompt.ids) >= host.context:
            raise ContextOverflow(f"the messages take {len(prompt.ids):,} tokens, and the context is {host.context:,}")
        completion = await host.ask(prompt, seed)
        charge_tokens(host.spent, completion)
        if meter is not None:
            charge_tokens(meter, completion)
            charge(meter, requests=1, seconds=completion.latency_s)
        return completion

    async def name(self) -> str:
        return self._settings.name or self._folder.name

    async def context_length(self) -> int | None:
        return self._host.context

    async def count_tokens(self, messages: Sequence[Message]) -> int | None:
        # Some templates refuse a conversation in which no user speaks.
        return len(self._host.format.conversation([*messages, {"role": "user", "content": ""}]).ids)

    async def close(self) -> None:
        self._loaded = None

    @property
    def _host(self) -> _Host:
        if self._loaded is None:
            if not (config := self._folder / "config.json").is_file():
                raise RunFailure(
                    f"the node {socket.gethostname()} cannot see the model in {self._folder}; put it (or "
                    "world_model.tiny.cache) on shared storage, or keep the pool where it is with pool.labels"
                )
            settings = self._settings.model_dump_json(include=set(ModelSettings.model_fields))
            self._loaded = _host(settings, config.stat().st_mtime_ns)
        return self._loaded
