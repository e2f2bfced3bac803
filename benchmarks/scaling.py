"""Time and memory of a whole training step at ten times the usual episodes, turns and state size.

A step is sampling from an untrained tiny policy, the twin under `mcp_perturb`'s faults, grading and the update, in one
process. The draws are replaced by scripted calls, so that every episode has the stated length. Memory is the peak of
the resident set over what the process held before the step. Neither may grow more than tenfold.
"""

import argparse
import ctypes
import gc
import multiprocessing
import os
import re
from asyncio import run
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import torch
from grpo_step import default_config
from measuring import describe_load, measured

from simrl import Call, EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.learn.optimizer import PolicyOptimizer
from simrl.models.local.sampler import TransformersSampler
from simrl.rollout.policy_format import PolicyFormat
from simrl.rollout.scripted import ScriptedAgent
from simrl.rollout.token_policy import TokenLimits, TokenPolicy
from simrl.rollout.tool_calls import format_call
from simrl.tiny.model import new_model, train_tokenizer

CONFIG = default_config()
GROUP_SIZE = CONFIG.train.group_size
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
"""


@dataclass(frozen=True)
class Size:
    episodes: int = 64
    turns: int = 4
    rows: int = 400


class DictatedSampler(TransformersSampler):
    """Runs the model and draws as usual, and then takes the script's token. Episodes first ask in their order."""

    def __init__(self, model, end, scripts):
        super().__init__(model, {end}, 1.0)
        self._unclaimed, self._scripts = iter(scripts), {}

    def sample(self, requests):
        for rng in (request.rng for request in requests if request.rng not in self._scripts):
            self._scripts[rng] = SimpleNamespace(random=iter(next(self._unclaimed)).__next__)
        return super().sample([replace(request, rng=self._scripts[request.rng]) for request in requests])

    def _draw(self, logits, rows, tokens):
        drawn = super()._draw(logits, rows, [0.5] * len(rows))
        return [(token, logprob) for token, (_, logprob) in zip(tokens, drawn, strict=True)]


def script(turns, rng):
    """A list and a write by turns, and then an answer."""
    calls = (
        Call("close_issues", {"ids": rng.sample(range(1, 100), 2)})
        if turn % 2
        else Call("list_issues", {"label": rng.choice(LABELS)})
        for turn in range(turns)
    )
    return [*map(format_call, calls), "Done."]


def prepare(size, tokenizer):
    """A function that takes one step of this size, and returns its number of tokens."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, "scaled.yaml")).write_text(SCENARIO.format(**vars(size)))
        scenario = load_scenario(path)
    groups = [make_task(scenario, "close", seed) for seed in range(size.episodes // GROUP_SIZE)]
    tasks = [task for task in groups for _ in range(GROUP_SIZE)]
    end = tokenizer.eos_token
    scripts = [tokenizer.encode(end.join(script(size.turns, Random(n))) + end) for n in range(size.episodes)]
    model = new_model(tokenizer, CONFIG.policy.tiny.layers, CONFIG.policy.tiny.width, CONFIG.policy.context).eval()
    optimizer = PolicyOptimizer(model, CONFIG.learner, CONFIG.policy.default_lr, 1.0)

    def step():
        sampler = DictatedSampler(model, tokenizer.eos_token_id, scripts)
        policy = TokenPolicy(sampler, PolicyFormat(tokenizer), TokenLimits(CONFIG.policy.context, 100))
        rollouts = run(policy.run([EnvironmentSpec(scenario).build() for _ in tasks], tasks, 0, lockstep=True))
        assert all(episode.status == "done" and len(episode.turns) == size.turns for episode, _ in rollouts)
        # Made-up rewards, so that no group is flat and every episode is trained on.
        pairs = [(agent.trajectory, float(index % 2)) for index, (_, agent) in enumerate(rollouts)]
        optimizer.update([pairs[start : start + GROUP_SIZE] for start in range(0, len(pairs), GROUP_SIZE)], 1)
        return sum(len(trajectory.ids) for trajectory, _ in pairs)

    return step


def resident_mib(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(size, tokenizer):
    prepare(Size(episodes=GROUP_SIZE, rows=20), tokenizer)()  # What is loaded at the first use is not the step's.
    step = prepare(size, tokenizer)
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
    repeats = parser.parse_args().repeats
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.set_num_threads(1)
    tokenizer, usual = run(make_tokenizer()), Size()
    sizes = {"usual": usual} | {f"10x {name}": replace(usual, **{name: 10 * n}) for name, n in vars(usual).items()}
    gc.freeze()  # Or a collection in a forked process would copy the pages of all that is imported.
    print(f"usual: {usual.episodes} episodes of {usual.turns} calls, on {usual.rows} rows")
    print(f"{'':14}{'tokens':>8}{'wall s':>8}{'CPU s':>8}{'MiB':>7}{'x CPU':>8}{'x MiB':>8}")
    # A process for each measure, so that none finds memory that another has freed.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as processes:
        for name, size in sizes.items():
            tries = [processes.apply(measure, (size, tokenizer)) for _ in range(repeats)]
            tokens, wall_s, cpu_s, mib = map(median, zip(*tries, strict=True))
            if size is usual:
                usual_s, usual_mib = cpu_s, mib
            print(f"{name:14}{tokens:8}{wall_s:8.2f}{cpu_s:8.2f}{mib:7.0f}{cpu_s / usual_s:8.1f}{mib / usual_mib:8.1f}")
    print(f"medians of {repeats}; target: at most 10; {describe_load()}")


if __name__ == "__main__":
    main()
