"""A model that a command asks directly, outside any episode."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from simrl.core.errors import EnvironmentFailure, RunFailure
from simrl.models.chat import ChatModel, ModelSettings
from simrl.models.opening import opened_model

R = TypeVar("R")


def with_model(settings: ModelSettings, purpose: str, work: Callable[[ChatModel], Awaitable[R]]) -> R:
    """There is no episode to drop, so a model that fails ends the command."""

    async def run() -> R:
        async with opened_model(settings) as model:
            return await work(model)

    try:
        return asyncio.run(run())
    except EnvironmentFailure as failure:
        raise RunFailure(f"the world model could not {purpose}: {failure}") from None


def asker(model: ChatModel, key: str) -> Callable[[list[dict[str, str]]], Awaitable[str]]:
    """From messages to the text of a reply. Requests with one `key` go to one replica."""

    async def ask(messages: list[dict[str, str]]) -> str:
        return (await model.complete(messages, key=key)).text

    return ask
