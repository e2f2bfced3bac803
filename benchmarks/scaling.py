"""Time and memory of a whole training step at ten times the usual episodes, turns, state size and tools.

A step is sampling from an untrained policy, the twin under `mcp_perturb`'s faults, grading and the update, in one
process. The policy is the tiny one, which is shown no tools, or with --tree a small Llama that reads them and is run as
a token tree. The draws are replaced by scripted calls, so that every episode has the stated length. Memory is the peak
of the resident set over what the process held before the step. Neither may grow more than the tokens do, or tenfold.
"""

import argparse
import ctypes
import gc
import json
import multiprocessing
import os
import re
from asyncio import run
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

import torch
from grpo_step import default_config
from measuring import describe_load, measured
from transformers import LlamaConfig, LlamaForCausalLM

from simrl import Call, EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.learn.optimizer import PolicyOptimizer
from simrl.models.local.drawing import Drawing
from simrl.models.local.local_model import LocalModel
from simrl.rollout.policy_format import PolicyFormat
from simrl.rollout.scripted import ScriptedAgent
from simrl.rollout.token_policy import TokenLimits, TokenPolicy
from simrl.rollout.tool_calls import format_call
from simrl.tiny.model import new_model, train_tokenizer

CONFIG = default_config()
GROUP_SIZE = CONFIG.train.group_size
CONTEXT = 32_768
LABELS = ("bug", "docs", "perf", "test")

# Every list is paged, so that a larger state makes no reply longer.
SCENARIO = """
extends: mcp_perturb
state:
  tables:
    issues:
      rows: {rows}
      columns:
        id: {{range: [1, {rows}], unique: true}}
        label: [bug, docs, perf, test]
        state: [open]
        assignee: null
perturbations: [{{name: pagination, probability: 1}}]
limits: {{calls: {turns}}}
tools: {more_tools}
"""


@dataclass(frozen=True)
class Size:
    episodes: int = 64
    turns: int = 4
    rows: int = 400
    tools: int = 3


class Dictation:
    """Draws as usual, and then takes the script's token. Each episode gets a script at its first draw."""

    def __init__(self, end, scripts):
        self.stop_ids, self._drawing = {end}, Drawing({end}, 1.0)
        self._scripts = defaultdict(map(iter, scripts).__next__)

    def __call__(self, logits, rows, rngs):
        drawn = self._drawing(logits, rows, rngs)
        return [(next(self._scripts[rng]), logprob) for rng, (_, logprob) in zip(rngs, drawn, strict=True)]


def make_model(tokenizer, *, tree):
    if not tree:
        return new_model(tokenizer, CONFIG.policy.tiny.layers, CONFIG.policy.tiny.width, CONTEXT).eval()
    sizes = {"hidden_size": 256, "intermediate_size": 768, "num_attention_heads": 4, "num_key_value_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=2, **sizes)).eval()


def script(turns, rng):
    """A list and a write by turns, and then an answer."""
    calls = (
        Call("close_issues", {"ids": rng.sample(range(1, 100), 2)})
        if turn % 2
        else Call("list_issues", {"label": rng.choice(LABELS)})
        for turn in range(turns)
    )
    return [*map(format_call, calls), "Done."]


def prepare(size, tokenizer, tree):
    """A function that takes one step of this size, and returns its number of tokens."""
    with TemporaryDirectory() as folder:
        like = load_scenario("mcp_perturb").tools[2].model_dump(include={"description", "parameters", "sql"})
        more_tools = json.dumps([like | {"name": f"assign_{number}"} for number in range(3, size.tools)])
        (path := Path(folder, "scaled.yaml")).write_text(SCENARIO.format(**vars(size), more_tools=more_tools))
        scenario = load_scenario(path)
    groups = [make_task(scenario, "close", seed) for seed in range(size.episodes // GROUP_SIZE)]
    tasks = [task for task in groups for _ in range(GROUP_SIZE)]
    end = tokenizer.eos_token
    scripts = [tokenizer.encode(end.join(script(size.turns, Random(n))) + end) for n in range(size.episodes)]
    model = LocalModel(make_model(tokenizer, tree=tree))
    optimizer = PolicyOptimizer(model, CONFIG.learner, CONFIG.policy.default_lr, 1.0)

    def step():
        sampler = model.sampler(Dictation(tokenizer.eos_token_id, scripts))
        policy = TokenPolicy(sampler, PolicyFormat(tokenizer), TokenLimits(CONTEXT, 100))
        rollouts = run(policy.run([EnvironmentSpec(scenario).build() for _ in tasks], tasks, 0, lockstep=True))
        assert all(episode.status == "done" and len(episode.turns) == size.turns for episode, _ in rollouts)
        # Made-up rewards, so that no group is flat and every episode is trained on.
        pairs = [(agent.trajectory, float(index % 2)) for index, (_, agent) in enumerate(rollouts)]
        optimizer.update([pairs[start : start + GROUP_SIZE] for start in range(0, len(pairs), GROUP_SIZE)], 1)
        return sum(len(trajectory.ids) for trajectory, _ in pairs)

    return step


def resident_mib(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(size, *policy):
    prepare(Size(episodes=GROUP_SIZE, rows=20), *policy)()  # What is loaded at the first use is not the step's.
    step = prepare(size, *policy)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Starts the peak afresh.
    before = resident_mib("VmRSS")
    with measured() as cost:
        tokens = step()
    return tokens, cost.wall_s, cost.cpu_s, resident_mib("VmHWM") - before


async def make_tokenizer():
    scenario, texts = load_scenario("mcp_perturb"), []
    async with EnvironmentSpec(scenario).opened() as environment:
        for task in (make_task(scenario, "close", seed) for seed in range(100)):
            episode = await run_episode(environment, ScriptedAgent(task.solution), task)
            texts += [task.prompt, *script(2, Random(task.seed)), *(turn.observation for turn in episode.turns)]
    return train_tokenizer(texts, LABELS, CONFIG.policy.tiny.vocabulary)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tree", action="store_true")
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.set_num_threads(1)
    tokenizer, usual = run(make_tokenizer()), Size()
    if options.tree:  # Under any template but the tiny policy's own, the tools are listed in a system prompt.
        tokenizer.chat_template += "{# another #}"
    sizes = {"usual": usual} | {f"10x {name}": replace(usual, **{name: 10 * n}) for name, n in vars(usual).items()}
    gc.freeze()  # Or a collection in a forked process would copy the pages of all that is imported.
    print(f"usual: {usual.episodes} episodes of {usual.turns} calls, on {usual.rows} rows, with {usual.tools} tools")
    print(f"{'':14}{'tokens':>8}{'wall s':>8}{'CPU s':>8}{'MiB':>7}{'x CPU':>8}{'x MiB':>8}")
    # A process for each measure, so that none finds memory that another has freed.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as processes:
        for name, size in sizes.items():
            tries = [processes.apply(measure, (size, tokenizer, options.tree)) for _ in range(options.repeats)]
            tokens, wall_s, cpu_s, mib = map(median, zip(*tries, strict=True))
            if size is usual:
                usual_s, usual_mib = cpu_s, mib
            print(f"{name:14}{tokens:8}{wall_s:8.2f}{cpu_s:8.2f}{mib:7.0f}{cpu_s / usual_s:8.1f}{mib / usual_mib:8.1f}")
    print(f"medians of {options.repeats}; target: at most 10; {describe_load()}")


if __name__ == "__main__":
    main()
