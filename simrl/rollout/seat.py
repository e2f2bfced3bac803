"""An episode whose agent is outside: a client of `simrl serve`."""

import asyncio
from collections.abc import Sequence
from typing import Any

from simrl.core.calls import Call, Tool
from simrl.core.episode import Turn
from simrl.envs.protocol import Environment
from simrl.rollout.episode import Action, run_episode
from simrl.scenario.tasks import Task
from simrl.scenario.variables import as_text

SUBMIT_ANSWER = Tool(
    "submit_answer",
    "Reply to the user, when you have finished or have a question.",
    {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]},
)
"""For clients that can send nothing but tool calls. Its reply is what the user says next."""
OVER = "The episode is over."


def may_submit(tools: Sequence[Tool]) -> bool:
    """A scenario's own tool of that name comes first."""
    return all(tool.name != SUBMIT_ANSWER.name for tool in tools)


def submitted(call: Call) -> str:
    """Any arguments count as an answer, since a refusal here would escape the episode's limit on calls."""
    return as_text(call.arguments.get("answer", call.arguments) if isinstance(call.arguments, dict) else call.arguments)


class Seat:
    """Starts the episode, and plays it with the actions that it is handed: one at a time, in the order they came."""

    def __init__(self, environment: Environment, task: Task) -> None:
        self._waiting: asyncio.Queue[tuple[Action, asyncio.Future[Turn | str]]] = asyncio.Queue()
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._reply: asyncio.Future[Turn | str] | None = None
        self.episode = asyncio.create_task(run_episode(environment, self, task))

    async def ready(self) -> None:
        """Waits until the environment has been reset, or has failed to be."""
        await _either(self._started, self.episode)

    async def take(self, action: Action) -> Turn | str | None:
        """The turn of its one call, or what the user says to its answer. None where the episode ended with neither."""
        reply: asyncio.Future[Turn | str] = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((action, reply))
        await _either(reply, self.episode)
        if reply.done():
            return reply.result()
        if reply is not self._reply or self.episode.cancelled():
            return None
        # The loop does not come back to its agent after a call that ends the episode.
        return next((turn for turn in self.episode.result().turns[-1:] if turn.ends_episode), None)

    async def act(self, turns: Sequence[Turn]) -> Action:
        if self._reply is None:
            self._started.set_result(None)
        elif turns:
            self._reply.set_result(turns[0])
        action, self._reply = await self._waiting.get()
        return action

    async def hear(self, text: str) -> None:
        assert self._reply is not None
        self._reply.set_result(text)


async def _either(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
