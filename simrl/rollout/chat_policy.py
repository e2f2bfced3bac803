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
from simrl.scenario.dialects import without_old_forms
from simrl.scenario.parameters import as_one_object
from simrl.scenario.tasks import Task

AGENT_FAILURES = "agent_failures"
"""The count that marks an episode as lost to the agent's endpoint, and not to the environment."""

_THINK_TAG = re.compile(r"(</?think>)")


class ChatAgent:
    def __init__(self, model: ChatModel, task: Task, seed: int) -> None:
        self._model = model
        self._seed = seed
        self._key = f"{task.id}/{task.seed}"
        self._tools = list(map(_as_function, task.tools))
        self._names = {_api_name(tool.name): tool.name for tool in task.tools}
        self._messages: list[Message] = [{"role": "system", "content": inert(task.system)}] if task.system else []
        self._messages.append({"role": "user", "content": inert(task.prompt)})
        self._last: Completion | None = None
        self.counts = RoleMeter(role="agent")

    async def hear(self, text: str) -> None:
        # Servers refuse a history in which an answer has neither calls nor content.
        self._messages[-1] = {**self._messages[-1], "content": self._messages[-1]["content"] or ""}
        self._messages.append({"role": "user", "content": inert(text)})

    async def act(self, turns: Sequence[Turn]) -> Action:
        self._messages += self._results(turns)
        completion = self._last = await self._ask()
        if completion is None or completion.cut_off:
            return Action(cut_off=True)
        self._messages.append(_as_history(completion, len(self._messages)))
        if not completion.calls:
            return Action(answer=restored((without_thoughts(completion.text) or "").strip()))
        return Action(tuple(map(self._as_meant, completion.calls)))

    def _results(self, turns: Sequence[Turn]) -> list[Message]:
        if self._last and self._last.refused_call:  # There is no call to answer, so the user does.
            said = f"{turns[0].observation}\nThe server says: {self._last.refused_call}"
            return [{"role": "user", "content": inert(said)}]
        calls = self._messages[-1].get("tool_calls", ())
        return [
            {"role": "tool", "tool_call_id": call["id"], "content": inert(turn.observation)}
            for call, turn in zip(calls, turns, strict=True)
        ]

    async def _ask(self) -> Completion | None:
        """None once the episode has filled the context, which truncates it as it would in training."""
        seed = seed_for(self._seed, len(self._messages))
        try:
            return await self._model.complete(
                self._messages, key=self._key, seed=seed, tools=self._tools, meter=self.counts
            )
        except EnvironmentFailure as error:
            if isinstance(error, ContextOverflow) and self._last:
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
    positions: Sequence[int] = (),
) -> list[Episode]:
    """`positions` are the tasks' places in a larger evaluation, which their seeds follow."""

    def make_agent(index: int, task: Task) -> ChatAgent:
        return ChatAgent(model, task, seed_for(seed, positions[index] if positions else index))

    rollouts = await run_episodes(environments, tasks, make_agent, on_episode=on_episode)
    return [replace(episode, counts={**episode.counts, **agent.counts}) for episode, agent in rollouts]


def _as_function(tool: Tool) -> dict[str, Any]:
    parameters = as_one_object(without_old_forms(tool.parameters))
    return replace(tool, name=_api_name(tool.name), parameters=parameters).as_function()


def _api_name(name: str) -> str:
    """MCP allows names that the chat API refuses."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return name if plain == name and 0 < len(name) <= 64 else f"{plain[:57]}_{digest(name)[:6]}"


def _as_history(completion: Completion, position: int) -> Message:
    """The message as it came, but for what a server would refuse in a history or take for a new turn."""
    message = {"content": completion.text, **completion.message, "role": "assistant"}
    if isinstance(message["content"], str):
        pieces = _THINK_TAG.split(message["content"])
        message["content"] = "".join(piece if _THINK_TAG.fullmatch(piece) else inert(piece) for piece in pieces)
    entries: dict[str, Message] = {}
    for entry, call in zip(message.pop("tool_calls", None) or (), completion.calls, strict=False):
        call_id = entry.get("id")
        if not (call_id and isinstance(call_id, str)) or call_id in entries:
            call_id = digest(position, len(entries))[:9]  # Nine letters and digits: every provider takes that.
        function = entry["function"] | {"name": _api_name(call.name), "arguments": _arguments(entry["function"], call)}
        entries[call_id] = entry | {"id": call_id, "type": entry.get("type") or "function", "function": function}
    return message | {"tool_calls": list(entries.values())} if entries else message


def _arguments(function: Message, call: Call) -> str:
    # Servers refuse a history with malformed arguments, which would turn the agent's mistake into their failure.
    if not isinstance(call.arguments, dict):
        return "{}"
    written = function.get("arguments")
    return inert(written if isinstance(written, str) and written.strip() else to_json(call.arguments))
