"""A language model as the agent, with its tokens kept exactly as it sampled them."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import TYPE_CHECKING, Any

from simrl.core.concurrency import Batcher, Later
from simrl.core.draws import stream
from simrl.core.episode import Episode, Turn
from simrl.envs.protocol import Environment
from simrl.models.sampling import Generation, Sample, Sampler, SampleRequest, Trajectory
from simrl.rollout.concurrent import Rollout, run_episodes
from simrl.rollout.episode import Action
from simrl.rollout.notation.syntax import WrittenCall
from simrl.rollout.policy_format import PolicyFormat
from simrl.rollout.recall import Recall, Sampling
from simrl.scenario.tasks import Task

if TYPE_CHECKING:
    from simrl.models.local.local_model import LocalModel


@dataclass(frozen=True)
class TokenLimits:
    context: int
    turn: int


class TokenAgent:
    def __init__(
        self,
        sample: Sampling,
        chat: PolicyFormat,
        limits: TokenLimits,
        task: Task,
        rng: Random,
    ) -> None:
        self.trajectory = Trajectory.starting(chat.prompt(task.prompt, task.tools, task.system))
        self._sample = sample
        self._chat = chat
        self._limits = limits
        self._tools = task.tools
        self._rng = rng
        self._cache: Any = None
        self._calls: Sequence[WrittenCall] = ()
        self._heard: tuple[int, ...] = ()
        self._is_conversation = task.user is not None

    async def hear(self, text: str) -> None:
        self._heard = self._chat.user_message(text, self.trajectory.ids[-1])

    async def act(self, turns: Sequence[Turn]) -> Action:
        tokens, observations = self.trajectory, [turn.observation for turn in turns]
        given = self._chat.results(observations, self._calls, tokens.ids[-1]) if turns else self._heard
        cache, self._cache = self._cache, None
        room = self._limits.context - len(tokens.ids) - len(given)
        if room <= 0:
            return Action(cut_off=True)
        (tokens.add_user_message if given and not turns else tokens.add_given)(given)

        sample = await self._sample(SampleRequest(tuple(tokens.ids), min(room, self._limits.turn), self._rng, cache))
        tokens.add_sampled(sample.ids, sample.logprobs)
        if not sample.stopped:
            if len(tokens.ids) < self._limits.context:
                tokens.add_given([self._chat.end_of_turn])
            return Action(cut_off=True)
        reading = self._chat.read(sample.ids[:-1], self._tools, is_first=not turns)
        self._calls, self._cache = reading.written, sample.cache if reading.written or self._is_conversation else None
        return Action(reading.calls, reading.answer)


@dataclass(frozen=True)
class TokenPolicy:
    sampler: Sampler
    chat: PolicyFormat
    limits: TokenLimits
    recall: Recall | None = None

    async def run(
        self,
        environments: Sequence[Environment],
        tasks: Sequence[Task],
        seed: Hashable,
        *,
        lockstep: bool,
        on_episode: Callable[[Episode], object] = lambda episode: None,
        positions: Sequence[int] = (),
    ) -> list[Rollout[TokenAgent]]:
        """In lockstep, a batch waits for every environment, so its make-up never depends on timing and a run repeats
        to the last bit. Otherwise the sampler takes whoever is ready, and no episode waits for a slow simulator.

        `positions` are the tasks' places in a larger evaluation, which their seeds follow.
        """

        async def advance(generations: list[Generation]) -> list[Sample | Later]:
            # In lockstep every environment is waiting, so there is nothing for a thread to overlap with.
            work = partial(self.sampler.advance, generations)
            return [sample or Later.LATER for sample in (work() if lockstep else await asyncio.to_thread(work))]

        batcher = Batcher[Generation, Sample](advance, wait_for=len(environments) if lockstep else 1)

        def make_agent(index: int, task: Task) -> TokenAgent:
            def sample(request: SampleRequest) -> Awaitable[Sample]:
                return batcher.ask(Generation(request), rank=index)

            sampling = partial(self.recall.sample, sample) if self.recall else sample
            rng = stream(seed, positions[index] if positions else index)
            return TokenAgent(sampling, self.chat, self.limits, task, rng)

        try:
            return await run_episodes(
                environments, tasks, make_agent, on_episode=on_episode, on_environment_end=batcher.leave
            )
        finally:
            batcher.cancel()


def local_policy(
    model: "LocalModel", chat: PolicyFormat, limits: TokenLimits, temperature: float, recall: Recall | None = None
) -> TokenPolicy:
    """A policy that samples in this process, from the model's weights as they are now."""
    from simrl.models.local.drawing import Drawing
    from simrl.models.local.policy import stop_ids

    stops = {*chat.stop_ids, *stop_ids(model.module, chat.tokenizer)}
    return TokenPolicy(model.sampler(Drawing(stops, temperature)), chat, limits, recall)
