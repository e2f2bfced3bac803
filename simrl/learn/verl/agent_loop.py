"""simrl's episode loop as an agent loop of verl's."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from random import Random
from typing import Any

from omegaconf import OmegaConf
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopMetrics, AgentLoopOutput

from simrl.core.draws import digest, stream
from simrl.core.validation import validate
from simrl.envs.factory import EnvironmentSpec
from simrl.learn.player import PoolPlayer
from simrl.learn.protocol import Played, Player, T
from simrl.learn.verl.dataset import LoopSettings, task_of
from simrl.learn.verl.policy import EnginePolicy
from simrl.rollout.policy_format import PolicyFormat
from simrl.rollout.pool import SimulatorPool
from simrl.rollout.token_policy import TokenLimits


class EpisodeLoop(AgentLoopBase):  # type: ignore[misc]
    """verl makes one for each episode."""

    def __init__(self, trainer_config: Any, server_manager: Any, **_: Any) -> None:
        # Not verl's constructor, which builds a tokenising of its own, and refuses a chat format that it does not know.
        self.client = server_manager
        self.rollout_config = trainer_config.config.actor_rollout_ref.rollout

    async def play(
        self, player: Player[T], task: T, sampling: dict[str, Any], rng: Random
    ) -> tuple[Played, list[AgentLoopOutput]]:
        """The episode, and what verl may learn from it: nothing, if the environment failed."""
        policy = EnginePolicy(self.client, self.rollout_config.name, sampling)
        episode, tokens = await player.play(policy, task, rng)
        played = Played(replace(episode, policy_version=policy.versions[0] if policy.versions else None), tokens)
        return played, [as_row(played, policy.versions)] if episode.grade and any(tokens.mask) else []


def as_row(played: Played, versions: Sequence[int | None], **more: Any) -> AgentLoopOutput:
    """`versions` are those of the weights that wrote it. `more` goes with it through verl's queue."""
    episode, tokens = played
    assert episode.grade is not None
    start = tokens.mask.index(1)
    return AgentLoopOutput(
        prompt_ids=tokens.ids[:start],
        response_ids=tokens.ids[start:],
        response_mask=tokens.mask[start:],
        response_logprobs=tokens.logprobs[start:],
        reward_score=episode.grade.reward,
        num_turns=len(versions),
        metrics=AgentLoopMetrics(),
        extra_fields={
            "reward_extra_info": {"acc": float(episode.grade.success), "calls": len(episode.turns)},
            "min_global_steps": versions[0],
            "max_global_steps": versions[-1],
            **more,
        },
    )


class ScenarioLoop(EpisodeLoop):
    """For verl's own command, on what `simrl export` wrote. Its settings are those of `LoopSettings`."""

    def __init__(self, *, simrl: Any, trainer_config: Any, tokenizer: Any, **parts: Any) -> None:
        super().__init__(trainer_config, **parts)
        self.chat = _chat_format(tokenizer, _frozen(trainer_config.config.data.apply_chat_template_kwargs))
        self._settings, self._spec, self._pool = _started(_frozen(simrl))

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> list[AgentLoopOutput]:
        rollout, step = self.rollout_config, int(row["global_steps"])
        task = task_of(self._spec.scenario, row["extra_info"], step)
        context = len(self.chat.prompt(task.prompt, task.tools, task.system)) + rollout.response_length
        limits = TokenLimits(min(context, rollout.max_model_len or context), self._settings.turn_tokens)
        rng = stream(rollout.seed, step, task.id, task.seed, row["session_id"])
        _, outputs = await self.play(PoolPlayer(self._pool, self.chat, limits), task, sampling_params, rng)
        return outputs


def _frozen(settings: Any) -> str:
    return json.dumps(OmegaConf.to_container(OmegaConf.create(settings), resolve=True))


@cache
def _chat_format(tokenizer: Any, options: str) -> PolicyFormat:
    return PolicyFormat(tokenizer, json.loads(options))


@cache
def _started(frozen: str) -> tuple[LoopSettings, EnvironmentSpec, SimulatorPool]:
    """verl's agent workers find one pool by its name, so a real server's limit holds over all of them."""
    settings = validate(LoopSettings, json.loads(frozen))
    spec = settings.spec()
    return settings, spec, SimulatorPool.start(spec, settings.simulators, name=f"simrl-{digest(frozen)}")
