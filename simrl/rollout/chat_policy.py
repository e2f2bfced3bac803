"""A model behind an OpenAI-compatible endpoint as the agent, through native tool calls."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from simrl.core.calls import Call, Tool, to_json
from simrl.core.draws import digest, seed_for
from simrl.core.episode import Episode, Turn
from simrl.core.errors import EnvironmentFailure, RunFailure
from simrl.envs.protocol import Environment
from simrl.models.chat import ChatModel, Completion, ContextOverflow, Message
from simrl.models.replies import inert, restored, without_thoughts
from simrl.models.spending import RoleMeter
from simrl.rollout.concurrent import run_episodes
from simrl.rollout.episode import Action
from simrl.scenario.tasks import Task

AGENT_FAILURES = "agent_failures"
"""The count that marks an episode as lost to the agent's endpoint, and not to the environment."""


class ChatAgent:
    def __init__(self, model: ChatModel, task: Task, seed: int) -> None:
        self._model = model
        self._seed = seed
        self._key = f"{task.id}/{task.seed}"
        self._tools = list(map(_as_function, task.tools))
        self._names = {_api_name(tool.name): tool.name for tool in task.tools}
        self._messages: list[Message] = [{"role": "user", "content": inert(task.prompt)}]
        self._call_ids: list[str] = []
        self.counts = RoleMeter(role="agent")

    async def act(self, turns: Sequence[Turn]) -> Action:
        for call_id, turn in zip(self._call_ids, turns, strict=True):
            self._messages.append({"role": "tool", "tool_call_id": call_id, "content": inert(turn.observation)})
        completion = await self._ask()
        if completion is None or completion.cut_off:
            return Action(cut_off=True)
        text = (without_thoughts(completion.text) or "").strip()
        if not completion.calls:
            return Action(answer=restored(text))
        # Nine letters and digits is the one form of id that every provider takes.
        self._call_ids = [digest(len(self._messages), index)[:9] for index in range(len(completion.calls))]
        calls = [_as_message(call_id, call) for call_id, call in zip(self._call_ids, completion.calls, strict=True)]
        self._messages.append({"role": "assistant", "content": inert(text), "tool_calls": calls})
        return Action(tuple(map(self._as_meant, completion.calls)))

    async def _ask(self) -> Completion | None:
        """None once the episode has filled the context, which truncates it as it would in training."""
        seed = seed_for(self._seed, len(self._messages))
        try:
            return await self._model.complete(
                self._messages, key=self._key, seed=seed, tools=self._tools, meter=self.counts
            )
        except EnvironmentFailure as error:
            if isinstance(error, ContextOverflow) and self._call_ids:
                return None
            # It is no more the agent's mistake than a broken simulator is, and likewise gets no grade.
            failure = EnvironmentFailure(f"the agent's endpoint failed: {error}")
            failure.counts = {AGENT_FAILURES: 1}
            raise failure from None
        except RunFailure as error:
            raise RunFailure(f"the agent: {error}") from None

    def _as_meant(self, call: Call) -> Call:
        return Call(self._names.get(call.name, call.name), json.loads(restored(to_json(call.arguments))))


async def run_chat_agents(
    model: ChatModel,
    environments: Sequence[Environment],
    tasks: Sequence[Task],
    seed: int,
    on_episode: Callable[[Episode], object],
) -> list[Episode]:
    def make_agent(index: int, task: Task) -> ChatAgent:
        return ChatAgent(model, task, seed_for(seed, index))

    rollouts = await run_episodes(environments, tasks, make_agent, on_episode=on_episode)
    return [replace(episode, counts={**episode.counts, **agent.counts}) for episode, agent in rollouts]


def _as_function(tool: Tool) -> dict[str, Any]:
    # OpenAI refuses parameters that do not say that they are an object.
    return replace(tool, name=_api_name(tool.name), parameters=tool.parameters | {"type": "object"}).as_function()


def _api_name(name: str) -> str:
    """MCP allows names that the chat API refuses."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return name if plain == name and 0 < len(name) <= 64 else f"{plain[:57]}_{digest(name)[:6]}"


def _as_message(call_id: str, call: Call) -> Message:
    # Servers refuse a history with malformed arguments, which would turn the agent's mistake into their failure.
    arguments = inert(to_json(call.arguments)) if isinstance(call.arguments, dict) else "{}"
    return {"id": call_id, "type": "function", "function": {"name": _api_name(call.name), "arguments": arguments}}
