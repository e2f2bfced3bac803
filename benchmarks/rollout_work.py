"""The work that every side of `rollout_speed.py` does, and how it is timed."""

import asyncio
from dataclasses import dataclass, replace
from importlib.resources import files

from measuring import measured, settle
from transformers import AutoTokenizer

from simrl import Call, EnvironmentSpec, Task, load_scenario, run_episode
from simrl.core.draws import digest
from simrl.rollout.scripted import TeacherAgent
from simrl.rollout.tool_calls import format_call
from simrl.scenario.splits import TaskSource

GROUPS, GROUP_SIZE = 8, 8
EPISODES = GROUPS * GROUP_SIZE
CONTEXT = 8192
LOGPROB = -0.5

SPEC = EnvironmentSpec(load_scenario("mcp_perturb"))


@dataclass(frozen=True)
class Part:
    """What the mock policy writes in one episode, turn by turn."""

    task: Task
    turns: list[list[int]]


def qwen_like_tokenizer():
    """SmolLM2's 49,000 tokens with Qwen3's tags and chat template, which all three sides know."""
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", unk_token=None)
    tags = ("tool_call", "tool_response", "think")
    tokenizer.add_tokens([f"<{slash}{tag}>" for tag in tags for slash in ("", "/")])
    tokenizer.chat_template = (files("trl") / "chat_templates/qwen3.jinja").read_text()
    return tokenizer


async def write_parts(tokenizer, tasks):
    """The scenario's teacher, with luck of its own in each episode, so that the rollouts of a group differ."""
    parts = []
    async with SPEC.opened() as environment:
        for seed, task in enumerate(task for task in tasks for _ in range(GROUP_SIZE)):
            teacher = TeacherAgent(SPEC.scenario.teacher, replace(task, seed=seed))
            episode = await run_episode(environment, teacher, task)
            texts = [*(format_call(Call(turn.name, turn.arguments)) for turn in episode.turns), episode.answer]
            parts.append(Part(task, [tokenizer.encode(text + tokenizer.eos_token) for text in texts]))
    return parts


def training_steps(tokenizer, count):
    tasks = TaskSource(SPEC.scenario, 0).training("training", 0, 0, count * GROUPS)
    parts = asyncio.run(write_parts(tokenizer, tasks))
    return [parts[start : start + EPISODES] for start in range(0, len(parts), EPISODES)]


async def measure(side, steps):
    """The first step warms up. `side.outcome` gives an episode's token ids, loss mask and reward."""
    await side.roll_out(steps[0])
    results = []
    settle()
    with measured() as cost:
        for parts in steps[1:]:
            results += await side.roll_out(parts)
    outcomes = [side.outcome(result) for result in results]
    return vars(cost) | {
        "episodes": [digest(ids, mask, round(reward, 9)) for ids, mask, reward in outcomes],
        "tokens": sum(len(ids) for ids, _, _ in outcomes),
        "sampled": sum(sum(mask) for _, mask, _ in outcomes),
    }
