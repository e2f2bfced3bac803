"""What verl's own processes load: a dataset for its SFT trainer, and a one-turn agent loop for its PPO trainer."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow.parquet
import torch
from verl.experimental.agent_loop.agent_loop import AgentLoopMetrics, AgentLoopOutput, register

from simrl.core.draws import stream
from simrl.core.errors import EnvironmentFailure
from simrl.core.files import write_text
from simrl.learn.verl.agent_loop import EpisodeLoop
from simrl.learn.verl.policy import EnginePolicy
from simrl.models.chat import ModelSettings
from simrl.models.opening import open_model
from simrl.models.sampling import SampleRequest
from simrl.rollout.token_policy import TokenLimits
from simrl.worldmodel.stages.data import Query
from simrl.worldmodel.stages.endpoints import Outages
from simrl.worldmodel.stages.reward import Scorer


class TokenDataset(torch.utils.data.Dataset[dict[str, torch.Tensor]]):
    """Ids and masks as the local learner has them. verl's own dataset could not mask single turns."""

    def __init__(self, parquet_files: str, **_: Any) -> None:
        self._rows = pyarrow.parquet.read_table(parquet_files)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        ids, mask = (torch.tensor(self._rows[column][index].as_py()) for column in ("ids", "mask"))
        return {"input_ids": ids, "position_ids": torch.arange(len(ids)), "loss_mask": mask}


@register("simrl_turn")
class TurnLoop(EpisodeLoop):
    """verl's single-turn loop would not tell a reward function that a reply was cut off, and refuses some templates."""

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> list[AgentLoopOutput]:
        try:
            return await self._answer(sampling_params, row, _judging(row["extra_info"]["scoring"]))
        except Exception as error:
            # verl would log it, and train on as if the turn had never been asked for.
            note = Path(row["extra_info"]["scoring"]).with_name(f"failure-{uuid4().hex}.txt")
            write_text(note, str(error) or repr(error))
            raise

    async def _answer(
        self, sampling: dict[str, Any], row: dict[str, Any], judging: "_Judging"
    ) -> list[AgentLoopOutput]:
        rollout, info = self.rollout_config, row["extra_info"]
        query, prompt = Query(info["trajectory"], list(row["raw_prompt"]), info["reply"]), tuple(info["prompt_ids"])
        limits = TokenLimits(rollout.max_model_len, rollout.response_length)
        policy = EnginePolicy(self.client, rollout.name, sampling, self.chat, limits)
        rng = stream(rollout.seed, int(row["global_steps"]), query.trajectory, row["session_id"])
        sample = await policy.sample(query.trajectory, SampleRequest(prompt, limits.turn, rng))
        written = sample.ids[:-1] if sample.ids and sample.ids[-1] in judging.stop_ids else sample.ids
        try:
            score = await judging.score(query, judging.opening + self.chat.decode(written) if sample.stopped else None)
        except EnvironmentFailure as failure:
            judging.outages.add(failure)
            return []
        if score.rubric or score.invalid_verdict:  # A reply with no observation was never put to the judge.
            judging.outages.end()
        versions = {"min_global_steps": policy.versions[0], "max_global_steps": policy.versions[-1]}
        output = AgentLoopOutput(
            prompt_ids=prompt,
            response_ids=sample.ids,
            response_mask=[1] * len(sample.ids),
            response_logprobs=sample.logprobs,
            reward_score=score.reward,
            num_turns=1,
            metrics=AgentLoopMetrics(),
            extra_fields={"reward_extra_info": {"acc": float(score.exact)}} | versions,
        )
        return [output]


@dataclass(frozen=True)
class _Judging:
    score: Scorer
    opening: str
    stop_ids: list[int]
    outages: Outages


@cache
def _judging(path: str) -> _Judging:
    given = json.loads(Path(path).read_text(encoding="utf-8"))
    judge = open_model(ModelSettings.model_validate(given["judge"])) if given["judge"] else None
    score = Scorer(given["domain"], judge, given["prompt"])
    return _Judging(score, given["opening"], given["stop_ids"], Outages(given["replies_a_step"]))
