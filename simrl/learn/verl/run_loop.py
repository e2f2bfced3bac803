"""The agent loop of simrl's verl learner, which plays what is in the rollout buffer. Importing this registers it."""

import asyncio
from collections import defaultdict
from functools import cache, lru_cache
from typing import Any

import ray
from verl.experimental.agent_loop.agent_loop import AgentLoopOutput, register

from simrl.core.draws import stream
from simrl.core.episode import Episode
from simrl.learn.guidance import guide_examples, guide_if_needed, reply_examples
from simrl.learn.protocol import Example, GroupRequest, Played, Player
from simrl.learn.verl.agent_loop import EpisodeLoop, as_row
from simrl.learn.verl.buffer import BUFFER, RolloutBuffer, SharedPlayer
from simrl.learn.verl.fixed_rows import FIXED_ADVANTAGE
from simrl.rollout.actors import Actor

_ended: defaultdict[str, asyncio.Queue[Episode | None]] = defaultdict(asyncio.Queue)
"""By verl's id for a group, the episodes that its guide waits for. verl runs a whole group in one process."""


@register("simrl_run")
class RunLoop(EpisodeLoop):
    """Of a group's sessions, the first play its episodes, the next is its guide's, and any others do nothing."""

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> list[AgentLoopOutput]:
        step, group, member = int(row["global_steps"]), int(row["index"]), row["session_id"]
        shared, request = await _buffer().call(RolloutBuffer.request, step, group)
        try:
            if member < request.size:
                return await self._roll_out(shared, request, member, row["uid"], sampling_params)
            return await self._guide(shared, request, row["uid"]) if member == request.size and request.guide else []
        except Exception as error:
            # verl would log it, and train on as if the episode had never been asked for.
            await _buffer().call(RolloutBuffer.record, step, group, member, error)
            return []

    async def _roll_out(
        self, shared: SharedPlayer, request: GroupRequest[Any], member: int, uid: str, sampling: dict[str, Any]
    ) -> list[AgentLoopOutput]:
        rng, played = stream(request.seed, request.index * request.size + member), None
        try:
            async with _slots(shared.concurrency):
                played, rows = await self.play(await _fetched(shared), request.task, sampling, rng)
        finally:
            if request.guide:
                _ended[uid].put_nowait(played.episode if played else None)
        await _buffer().call(RolloutBuffer.record, request.step, request.index, member, played.episode)
        return [*_fixed_rows(request, played.episode, reply_examples(request, played)), *rows]

    async def _guide(self, shared: SharedPlayer, request: GroupRequest[Any], uid: str) -> list[AgentLoopOutput]:
        episodes = [episode for _ in range(request.size) if (episode := await _ended[uid].get())]
        _ended.pop(uid, None)
        if not (guide := await guide_if_needed(await _fetched(shared), request, episodes)):
            return []
        await _buffer().call(RolloutBuffer.record, request.step, request.index, request.size, guide.episode)
        return _fixed_rows(request, guide.episode, guide_examples(request, episodes, guide))


def _fixed_rows(request: GroupRequest[Any], episode: Episode, examples: list[Example]) -> list[AgentLoopOutput]:
    return [
        as_row(Played(episode, tokens), [request.step - 1], **{FIXED_ADVANTAGE: advantage})
        for tokens, advantage in examples
    ]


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
