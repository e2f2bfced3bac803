"""From a model's settings to the model: a client of its servers, or its folder hosted in process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from simrl.models.chat import ChatModel, ModelSettings


def open_model(settings: ModelSettings) -> ChatModel:
    """Cheap: all users of equal settings in an event loop share connections, bounds, health and budget."""
    # Each is imported only when it is used, since torch takes seconds to load and the OpenAI SDK most of one.
    if settings.path:
        from simrl.models.local.hosted import HostedModel

        return HostedModel(settings)
    from simrl.models.clients.client import SharedModel

    return SharedModel(settings)


@asynccontextmanager
async def opened_model(settings: ModelSettings) -> AsyncIterator[ChatModel]:
    """For the length of the block."""
    model = open_model(settings)
    try:
        yield model
    finally:
        await model.close()
