"""The agent loop of simrl's verl learner, which plays what is in the rollout buffer. Importing this registers it."""

import asyncio
from functools import cache, lru_cache
from typing import Any

import ray
from verl.experimental.agent_loop.agent_loop import AgentLoopOutput, register

from simrl.core.draws import stream
from simrl.learn.protocol import Player
from simrl.learn.verl.agent_loop import EpisodeLoop
from simrl.learn.verl.buffer import BUFFER, RolloutBuffer, SharedPlayer
from simrl.rollout.actors import Actor


@register("simrl_run")
class RunLoop(EpisodeLoop):
    async def run(self, sampling_params: dict[str, Any], **row: Any) -> list[AgentLoopOutput]:
        step, group, member = int(row["global_steps"]), int(row["index"]), row["session_id"]
        shared, request = await _buffer().call(RolloutBuffer.request, step, group)
        rng = stream(request.seed, group * request.size + member)
        try:
            async with _slots(shared.concurrency):
                episode, outputs = await self.play(await _fetched(shared), request.task, sampling_params, rng)
        except Exception as error:
            # verl would log it, and train on as if the episode had never been asked for.
            await _buffer().call(RolloutBuffer.record, step, group, member, error)
            return []
        await _buffer().call(RolloutBuffer.record, step, group, member, episode)
        return outputs


@cache
def _buffer() -> Actor[RolloutBuffer]:
    return Actor(ray.get_actor(BUFFER))


@lru_cache(maxsize=8)
def _fetched(shared: SharedPlayer) -> asyncio.Future[Player[Any]]:
    return asyncio.ensure_future(shared.player)


@cache
def _slots(concurrency: int) -> asyncio.Semaphore:
    """For all the steps that are under way. The earliest step's episodes are first in line."""
    return asyncio.Semaphore(concurrency)
