"""verifiers' StatefulToolEnv with its token-in, token-out client. `rollout_speed.py` runs it in its own environment."""

import asyncio
import json
import sys
from types import SimpleNamespace

import uvloop
import verifiers as vf
from renderers.qwen3 import Qwen3Renderer
from rollout_work import EPISODES, GROUP_SIZE, LOGPROB, SPEC, measure, qwen_like_tokenizer, training_steps
from verifiers.clients.renderer_client import RendererClient

from simrl import Call


class ScenarioEnv(vf.StatefulToolEnv):
    def __init__(self, tools):
        async def reward(completion, state):
            return (await state["environment"].grade(completion[-1].content)).reward

        # It wants a way to build a dataset, and never uses it: each group's rows are handed to it.
        super().__init__(dataset=lambda: None, rubric=vf.Rubric([reward]), max_turns=-1)
        self.tool_defs = [vf.Tool(**tool.signature()) for tool in tools]
        self.tool_map = dict.fromkeys((tool.name for tool in tools), self._call)
        self.parts = []
        self._environments = [SPEC.build() for _ in range(EPISODES)]

    async def setup_state(self, state):
        index = state["example_id"]
        state["environment"] = self._environments[index]
        state["sampling_args"] = {"seed": index}  # It tells the mock which episode asks.
        await state["environment"].reset(self.parts[index].task)

    def update_tool_args(self, tool_name, tool_args, messages, state):
        return {"environment": state["environment"], "call": Call(tool_name, tool_args)}

    async def _call(self, environment, call):
        return (await environment.step(call)).observation


class MockServer:
    """Takes the place of the OpenAI client, so that neither HTTP nor the request's JSON is charged to verifiers."""

    base_url = "mock"
    replies = ()

    async def get(self, *_, **__):
        return {}

    async def post(self, endpoint, body, **_):
        return SimpleNamespace(content=next(self.replies[body["sampling_params"]["seed"]]))


def as_reply(ids):
    logprobs = {"content": [{"token": f"token_id:{token}", "logprob": LOGPROB} for token in ids]}
    return json.dumps({"choices": [{"token_ids": ids, "logprobs": logprobs, "finish_reason": "stop"}]}).encode()


class Verifiers:
    def __init__(self, tokenizer, steps):
        self._replies = {id(part): list(map(as_reply, part.turns)) for parts in steps for part in parts}
        self._env, self._server = ScenarioEnv(steps[0][0].task.tools), MockServer()
        # A bare renderer runs inline, which costs less than the usual pool of threads.
        self._client = RendererClient(self._server, Qwen3Renderer(tokenizer))

    async def roll_out(self, parts):
        self._env.parts, self._server.replies = parts, [iter(self._replies[id(part)]) for part in parts]
        rows = [{"prompt": [{"role": "user", "content": p.task.prompt}], "example_id": n} for n, p in enumerate(parts)]
        groups = (
            self._env.run_group(
                rows[start : start + GROUP_SIZE], self._client, "mock", {}, state_columns=["trajectory"]
            )
            for start in range(0, len(rows), GROUP_SIZE)
        )
        return [output for group in await asyncio.gather(*groups) for output in group]

    def outcome(self, output):
        assert not output["error"], output["error"]
        mask = []
        for tokens in (step["tokens"] for step in output["trajectory"]):
            mask += [0] * (len(tokens["prompt_ids"]) - len(mask)) + tokens["completion_mask"]
        return tokens["prompt_ids"] + tokens["completion_ids"], mask, output["reward"]


if __name__ == "__main__":
    tokenizer = qwen_like_tokenizer()
    steps = training_steps(tokenizer, int(sys.argv[1]))
    print(json.dumps(uvloop.run(measure(Verifiers(tokenizer, steps), steps))))
