"""Run by a Python that has OpenEnv and no simrl: `python tests/openenv_clients.py URL PLAN`. It prints what it saw.

PLAN is a JSON file with, for each session, the arguments of its reset and its calls.
"""

import asyncio
import json
import runpy
import sys
from pathlib import Path

from openenv.cli._validation import validate_running_environment
from openenv.core.env_server.mcp_types import CallToolAction
from openenv.core.generic_client import GenericEnvClient
from openenv.core.harness import HarnessRunLimits, MCPHarnessAdapter, ModelStepResult
from openenv.core.llm_client import LLMResponse, ToolCall
from openenv.core.mcp_client import MCPToolClient


async def all_at_once(url, sessions):
    """Every session is mid-episode before any makes its second call, and one more then finds the server full."""
    barrier, refusals = asyncio.Barrier(len(sessions)), []

    async def play(session):
        async with GenericEnvClient(base_url=url) as env:
            seen = [(await env.reset(**session["reset"])).observation["prompt"]]
            for name, arguments in session["calls"]:
                step = await env.step({"type": "call_tool", "tool_name": name, "arguments": arguments})
                seen.append(step.observation["result"]["data"])
                if len(seen) == 2:
                    if await barrier.wait() == 0:
                        refusals.append(await refusal(url))
                    await barrier.wait()
            return [*seen, (await env.step({"type": "answer", "text": session["answer"]})).reward]

    return await asyncio.gather(*map(play, sessions)), refusals


async def refusal(url):
    try:
        async with GenericEnvClient(base_url=url) as env:
            await env.reset()
    except RuntimeError as error:
        return str(error)


async def with_the_tool_client(url, session):
    async with MCPToolClient(base_url=url) as env:
        tools = [tool.name for tool in await env.list_tools()]
        seen = [(await env.reset(**session["reset"])).observation.prompt]
        seen += [await env.call_tool(name, **arguments) for name, arguments in session["calls"]]
        last = await env.step(CallToolAction(tool_name="submit_answer", arguments={"answer": session["answer"]}))
        return tools, [*seen, last.reward]


def under_the_harness(url, session):
    """As TRL's adapter runs a session, with a script for the model."""
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/openenv_harness.py"))
    replies = [LLMResponse("", [ToolCall("id", name, arguments)]) for name, arguments in session["calls"]]
    script = iter([*replies, LLMResponse(session["answer"], [])])
    opened = example["SimrlSessions"](url).create([], seed=session["reset"]["seed"], episode_id="rollout")
    limits = HarnessRunLimits(max_turns=100)
    messages = MCPHarnessAdapter().run_white_box(lambda *_: ModelStepResult(next(script)), opened, limits).messages
    reward = opened.verify(messages).env_reward
    opened.close()
    return [*(message["content"] for message in messages if message["role"] != "assistant"), reward]


def main(url, path):
    plan = json.loads(Path(path).read_text())
    seen = {"validation": validate_running_environment(url)["passed"]}
    seen["sessions"], seen["refusals"] = asyncio.run(all_at_once(url, plan["sessions"]))
    seen["tools"], seen["tool_client"] = asyncio.run(with_the_tool_client(url, plan["sessions"][0]))
    seen["harness"] = under_the_harness(url, plan["sessions"][0])
    exec(plan["manual"], {})
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
