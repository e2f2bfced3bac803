"""The guide: the careful agent, with its turns written in a policy's own tokens, so that the policy can learn them."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Self

from simrl.core.episode import Turn
from simrl.envs.careful.agent import Careful
from simrl.envs.careful.route import Stop, route_of
from simrl.models.sampling import Sample, SampleRequest
from simrl.rollout.episode import Action
from simrl.rollout.policy_format import PolicyFormat
from simrl.rollout.scripted import GeneratorAgent
from simrl.rollout.token_policy import TokenAgent, TokenLimits
from simrl.scenario.schema import Scenario, ToolSpec
from simrl.scenario.tasks import Task

_DONE = "Done."
"""Where a solution has no answer. A chat model should not learn to say nothing."""


@dataclass(frozen=True)
class Guide:
    """All that the careful agent needs for one task. It is far smaller than a scenario, to send to a learner."""

    task: Task
    tools: tuple[ToolSpec, ...]
    route: tuple[Stop, ...]

    @classmethod
    async def of(cls, scenario: Scenario, task: Task) -> Self:
        return cls(task, scenario.tools, tuple(await route_of(scenario, task)))


class GuideAgent:
    """It dictates each turn to a `TokenAgent`. So the calls that run are those that its tokens are read as."""

    def __init__(self, guide: Guide, chat: PolicyFormat, limits: TokenLimits) -> None:
        self._careful = GeneratorAgent(Careful(guide.tools, guide.task, guide.route).play())
        self._chat = chat
        self._writer = TokenAgent(self._dictate, chat, limits, guide.task, Random(0))
        self.trajectory = self._writer.trajectory

    async def hear(self, text: str) -> None:
        await self._writer.hear(text)

    async def act(self, turns: Sequence[Turn]) -> Action:
        action = await self._careful.act(turns)
        self._turn = self._chat.write(action.calls, action.answer or _DONE, is_first=not turns)
        return await self._writer.act(turns)

    async def _dictate(self, request: SampleRequest) -> Sample:
        ids = self._turn[: request.max_tokens]
        return Sample(ids, (0.0,) * len(ids), stopped=ids == self._turn)
