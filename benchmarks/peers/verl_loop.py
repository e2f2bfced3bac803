"""verl's ToolAgentLoop, with the scenario's tools as `BaseTool`s."""

import asyncio
import io
from contextlib import redirect_stdout
from typing import Any

from hydra import compose, initialize_config_module
from rollout_work import CONTEXT, EPISODES, LOGPROB, SPEC
from verl.experimental.agent_loop.agent_loop import DictConfigWrap, ToolListWrap
from verl.experimental.agent_loop.tool_agent_loop import ToolAgentLoop
from verl.tools.base_tool import BaseTool
from verl.tools.schemas import OpenAIFunctionSchema, OpenAIFunctionToolSchema, ToolResponse
from verl.utils.dataset.rl_dataset import RLHFDataset
from verl.workers.rollout.replica import TokenOutput

from simrl import Call


class Function(OpenAIFunctionSchema):
    parameters: dict[str, Any]
    """verl's own class drops keywords such as `items`, and the prompts would differ."""


class Schema(OpenAIFunctionToolSchema):
    function: Function


class ScenarioTool(BaseTool):
    async def execute(self, instance_id, parameters, agent_data):
        turn = await agent_data.tools_kwargs["environment"].step(Call(self.name, parameters))
        return ToolResponse(text=turn.observation), 0.0, {}


class MockServer:
    def __init__(self, part):
        self._turns = iter(part.turns)

    async def generate(self, **_):
        ids = next(self._turns)
        return TokenOutput(token_ids=ids, log_probs=[LOGPROB] * len(ids))


class Verl:
    def __init__(self, tokenizer, tools):
        rollout = {"prompt_length": CONTEXT, "response_length": CONTEXT, "multi_turn.max_tool_response_length": CONTEXT}
        with initialize_config_module("verl.trainer.config", version_base=None):
            self._config = compose("ppo_trainer", [f"actor_rollout_ref.rollout.{k}={v}" for k, v in rollout.items()])
        with redirect_stdout(io.StringIO()):  # Each tool prints its schema.
            self._tools = [ScenarioTool({}, Schema(**tool.as_function())) for tool in tools]
        self._tokenizer = tokenizer
        self._environments = [SPEC.build() for _ in range(EPISODES)]

    async def roll_out(self, parts):
        return await asyncio.gather(*map(self._episode, parts, self._environments))

    def outcome(self, output):
        mask = [0] * len(output.prompt_ids) + output.response_mask
        return output.prompt_ids + output.response_ids, mask, output.reward_score

    async def _episode(self, part, environment):
        # verl's worker also makes a loop for each episode, but through Hydra, and then pads its output into tensors.
        loop = ToolAgentLoop(
            trainer_config=DictConfigWrap(self._config),
            server_manager=MockServer(part),
            tokenizer=self._tokenizer,
            processor=None,
            hf_model_type="qwen3",
            dataset_cls=RLHFDataset,
            data_config=DictConfigWrap(self._config.data),
            tools=ToolListWrap(self._tools),
        )
        await environment.reset(part.task)
        prompt = [{"role": "user", "content": part.task.prompt}]
        output = await loop.run({"logprobs": True}, raw_prompt=prompt, tools_kwargs={"environment": environment})
        output.reward_score = (await environment.grade(self._tokenizer.decode(part.turns[-1][:-1]))).reward
        return output
