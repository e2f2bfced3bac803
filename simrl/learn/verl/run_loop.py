"""The agent loop of `learner=verl`, which plays the run's tasks in the run's pool. Importing this registers it."""

import asyncio
from functools import cache
from typing import Any

import ray
from verl.experimental.agent_loop.agent_loop import AgentLoopOutput, register

from simrl.learn.verl.agent_loop import EpisodeLoop
from simrl.learn.verl.buffer import BUFFER, Assignment


@register("simrl_run")
class RunLoop(EpisodeLoop):
    async def run(self, sampling_params: dict[str, Any], **row: Any) -> list[AgentLoopOutput]:
        group, member = int(row["index"]), row["session_id"]
        given: Assignment = await _buffer().assignment.remote(group)
        draws = (given.group.seed, group * self.rollout_config.n + member)
        try:
            async with _room(given.concurrency):
                episode, outputs = await self.play(given.pool, given.group.task, sampling_params, given.limits, draws)
        except Exception as error:
            # verl would log it, and train on as if the episode had never been asked for.
            await _buffer().record.remote(group, member, error)
            return []
        await _buffer().record.remote(group, member, episode)
        return outputs


@cache
def _buffer() -> Any:
    return ray.get_actor(BUFFER)


@cache
def _room(concurrency: int) -> asyncio.Semaphore:
    return asyncio.Semaphore(concurrency)
