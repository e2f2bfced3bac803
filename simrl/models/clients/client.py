"""The chat model that `open_model` gives."""

import asyncio
import copy
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from simrl.core.errors import EnvironmentFailure, RunFailure
from simrl.models.chat import Completion, ContextOverflow, Message, ModelSettings
from simrl.models.clients.bodies import (
    ChatReply,
    ListedModel,
    ModelList,
    TokenCount,
    chat_request,
    sampling_fields,
    with_refused_call,
)
from simrl.models.clients.quirks import Quirks
from simrl.models.clients.replica import BadOutput, Rejection, Replica, RetryableError
from simrl.models.clients.routing import route
from simrl.models.spending import charge, charge_tokens, check_budget

T = TypeVar("T")

_NO_TOOLS = r"tool.choice|not support (tools|function)"


class _Service:
    """What all users of one model share, in one event loop."""

    def __init__(self, settings: ModelSettings) -> None:
        if not settings.urls:
            raise RunFailure("the model has no URL: give one, or launch its servers by training with it")
        self.users = 0
        self.replicas = [Replica(url, settings) for url in settings.urls]
        self._settings = settings
        self._sampling = sampling_fields(settings)
        self._spent: Counter[str] = Counter()
        self._quirks = Quirks()
        self._can_count = True
        self._listing: asyncio.Task[ListedModel] | None = None

    async def complete(self, request: dict[str, Any], key: str, meter: Counter[str]) -> Completion:
        request = {"model": await self.name()} | self._sampling | request

        async def attempt(replica: Replica) -> Completion:
            while True:
                body = self._quirks.applied(request)
                try:
                    return await self._ask(replica, body, request, meter)
                except ContextOverflow:
                    # The prompt alone may fit. With no limit, the server allows what room is left, which is less.
                    if request.pop("max_tokens", None) is None:
                        raise
                except Rejection as rejection:
                    self._learn_from(rejection, body)

        return await self._route(key, attempt, self._settings.retries, meter)

    async def name(self) -> str:
        return self._settings.name or (await self._listed()).id

    async def context_length(self) -> int | None:
        return self._settings.context_length or (await self._listed()).context_length or None

    async def count_tokens(self, messages: Sequence[Message]) -> int | None:
        if not self._can_count:
            return None
        # Qwen's templates refuse a conversation in which no user speaks.
        user = [] if any(message["role"] == "user" for message in messages) else [{"role": "user", "content": ""}]
        body = {"model": await self.name(), "messages": [*messages, *user]}
        try:
            return (await self._route("", lambda replica: replica.ask("../tokenize", body, TokenCount), 0)).count
        except (EnvironmentFailure, RunFailure):
            self._can_count = False
            return None

    async def _ask(
        self, replica: Replica, body: dict[str, Any], request: dict[str, Any], meter: Counter[str]
    ) -> Completion:
        check_budget(self._settings, self._spent)
        start = time.monotonic()
        refused = ""
        try:
            reply = await replica.ask("chat/completions", body, ChatReply)
        except BadOutput as error:
            reply, refused = ChatReply.saying(error.written), error.reason
        finally:
            latency_s = time.monotonic() - start
            charge(meter, requests=1, seconds=latency_s)
        completion, choice = reply.completion(body["messages"], latency_s), reply.choices[0]
        for counts in (meter, self._spent):
            charge_tokens(counts, completion)
        if _ended_early(choice.finish_reason, completion, request):
            completion = replace(completion, cut_off=True)
        # Asking again would give an agent further tries that it gets from no other server.
        if (refused := refused or choice.refused_call) and "tools" in body:
            return with_refused_call(completion, refused)
        is_null = choice.message.content is None and not (completion.cut_off or "tools" in body)
        if is_null or refused or choice.is_broken_off:
            if "seed" in request:
                request["seed"] = (request["seed"] + 1) % 2**31  # Or the retry would be the same reply.
            what = "sent null content" if is_null else f"broke off its reply: {refused or choice.finish_reason}"
            raise RetryableError(f"{replica.url} {what}")
        return completion

    def _learn_from(self, rejection: Rejection, body: dict[str, Any]) -> None:
        """Note a field that this server does not take, or else raise."""
        if self._quirks.learn(rejection.reason, body):
            return
        if "tools" in body and re.search(_NO_TOOLS, rejection.reason):
            raise RunFailure(f"{rejection}; the server must be started with tool calling on") from None
        for field in self._sampling:
            if re.search(rf"\b{re.escape(field)}\b", rejection.reason):
                raise RunFailure(f"{rejection}; change or unset {field}") from None
        raise rejection

    async def _listed(self) -> ListedModel:
        """Hundreds of episodes ask at once, and share one request."""
        listing = self._listing = self._listing or asyncio.create_task(self._list())
        await asyncio.wait([listing])
        if failure := listing.exception():
            if self._listing is listing:
                self._listing = None
            raise copy.copy(failure)  # Each episode writes its own counts on its failure.
        return listing.result()

    async def _list(self) -> ListedModel:
        async def attempt(replica: Replica) -> list[ListedModel]:
            return (await replica.ask("models", None, ModelList)).data

        if name := self._settings.name:
            with suppress(EnvironmentFailure, RunFailure, StopIteration):
                return next(model for model in await self._route("", attempt, 0) if model.id == name)
            return ListedModel(id=name)  # A server need not list its models.
        models = await self._route("", attempt, self._settings.retries)
        if len(models) != 1:
            names = ", ".join(model.id for model in models[:10]) or "none"
            raise RunFailure(f"{self.replicas[0].url} lists {len(models)} models ({names}); name the one to use")
        return models[0]

    async def _route(
        self, key: str, attempt: Callable[[Replica], Awaitable[T]], retries: int, meter: Counter[str] | None = None
    ) -> T:
        meter = Counter() if meter is None else meter
        return await route(
            self.replicas, key, attempt, retries=retries, backoff_s=self._settings.backoff_s, meter=meter
        )


def _ended_early(finish_reason: str | None, completion: Completion, request: Mapping[str, Any]) -> bool:
    """vLLM ends a reply that goes in circles, and hides a length stop once it has parsed a call out of the reply."""
    at_the_limit = completion.completion_tokens == request.get("max_tokens")
    return finish_reason == "repetition" or (finish_reason == "tool_calls" and at_the_limit)


# A service outlives its users, so that opening a model again does not renew its budget.
_services: dict[tuple[asyncio.AbstractEventLoop, str], _Service] = {}


class SharedModel:
    """One user's handle on a service. The last one to close also closes the connections."""

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._joined: _Service | None = None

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
        request = chat_request(messages, seed, tools, json_schema)
        return await self._service().complete(request, key, Counter() if meter is None else meter)

    async def name(self) -> str:
        return await self._service().name()

    async def context_length(self) -> int | None:
        return await self._service().context_length()

    async def count_tokens(self, messages: Sequence[Message]) -> int | None:
        return await self._service().count_tokens(messages)

    async def close(self) -> None:
        service, self._joined = self._joined, None
        if service:
            service.users -= 1
            for replica in service.replicas:
                if not service.users:
                    await replica.close()

    def _service(self) -> _Service:
        if self._joined is None:
            for ended in [key for key in _services if key[0].is_closed()]:
                del _services[ended]
            key = (asyncio.get_running_loop(), self._settings.model_dump_json())
            self._joined = _services[key] = _services.get(key) or _Service(self._settings)
            self._joined.users += 1
        return self._joined
