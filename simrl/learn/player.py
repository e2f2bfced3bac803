"""A run's player, and the part of a learner that is the same for both kinds."""

import asyncio
from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from random import Random
from uuid import uuid4

from simrl.learn.protocol import Engine, GroupRequest, Learner, LearnerSpec, Played, Player
from simrl.learn.start import Start
from simrl.models.local.local_model import LocalModel
from simrl.rollout.concurrent import run_to_end
from simrl.rollout.guide import Guide, GuideAgent
from simrl.rollout.policy_format import PolicyFormat
from simrl.rollout.pool import SimulatorPool
from simrl.rollout.recall import Recall
from simrl.rollout.token_policy import TokenAgent, TokenLimits, local_policy
from simrl.scenario.tasks import Task


@dataclass(frozen=True)
class PoolPlayer(Player[Task]):
    """Plays a scenario's tasks in the environments of a pool."""

    pool: SimulatorPool
    chat: PolicyFormat
    limits: TokenLimits
    concurrency: int = 1
    """Of `play_all`."""
    recall: Recall | None = None

    def play_all(self, model: LocalModel, temperature: float, tasks: Sequence[Task], seed: Hashable) -> list[Played]:
        policy = local_policy(model, self.chat, self.limits, temperature, self.recall)
        environments = self.pool.environments(min(self.concurrency, len(tasks)))
        rollouts = asyncio.run(policy.run(environments, tasks, seed, lockstep=self.pool.answers_at_once))
        return [Played(episode, agent.trajectory) for episode, agent in rollouts]

    async def play(self, engine: Engine, task: Task, rng: Random) -> Played:
        async with self.pool.environment() as environment:
            episode, agent = await run_to_end(environment, lambda: self.agent(engine, task, copy(rng)), task)
        return Played(episode, agent.trajectory)

    async def demonstrate(self, guide: Guide) -> Played:
        async with self.pool.environment() as environment:
            episode, agent = await run_to_end(
                environment, partial(GuideAgent, guide, self.chat, self.limits), guide.task
            )
        return Played(episode, agent.trajectory)

    def agent(self, engine: Engine, task: Task, rng: Random) -> TokenAgent:
        return TokenAgent(partial(engine.sample, uuid4().hex, self.chat.stop_ids), self.chat, self.limits, task, rng)


class BaseLearner(Learner):
    def __init__(self, spec: LearnerSpec) -> None:
        self.spec = spec

    def load(self, source: str, examples: Sequence[Task]) -> str:
        self._start = start = Start.of(source, self.spec.policy)
        for task in examples:
            start.prompt_tokens(task)
        self.take_up(start, start.limits.context)
        return start.identity()

    def submit(self, pool: SimulatorPool, groups: Sequence[GroupRequest], spares: Sequence[GroupRequest] = ()) -> None:
        self.submit_to(self.player(pool), groups, spares)

    def player(self, pool: SimulatorPool, recall: Recall | None = None) -> PoolPlayer:
        return PoolPlayer(pool, self._start.chat, self._start.limits, self.spec.concurrency, recall)
