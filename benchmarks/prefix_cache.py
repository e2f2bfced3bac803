"""The share of a world model's prompt tokens that real vLLM serves from its prefix cache. The target is 85%.

The pool launches vLLM (`--vllm PATH`, else the one on PATH) with an empty cache. Each rollout of a group makes
its own random calls, so that rollouts share no more than they would in training.
"""

import argparse
import asyncio
import os
import shutil
from collections import Counter

from simrl import Call, EnvironmentSpec, load_scenario, make_task
from simrl.core.draws import stream
from simrl.models.chat import LaunchSettings, ModelSettings
from simrl.models.spending import rates
from simrl.rollout.cluster import RaySettings, ray_cluster
from simrl.rollout.concurrent import run_episodes
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.tasks import Script

GROUP = 8
LABELS = ("bug", "docs", "perf", "test")
# Left to itself a model this small writes replies that are asked for again, and a repeated prompt is a free hit.
WELL_FORMED = {"structured_outputs": {"regex": r'\[\{"id": [1-5][0-9]\}(, \{"id": [1-5][0-9]\}){0,2}\]'}}
ON_CPU = {"VLLM_CPU_KVCACHE_SPACE": "2", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "TORCHDYNAMO_DISABLE": "1"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vllm", default=os.environ.get("SIMRL_VLLM", "vllm"))
    parser.add_argument("--groups", type=int, default=2)
    parser.add_argument("--turns", type=int, default=6)
    options = parser.parse_args()

    launch = LaunchSettings(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        gpus=1 if shutil.which("nvidia-smi") else 0,
        executable=options.vllm,
        arguments=("--dtype=float32", "--enforce-eager"),
        env=ON_CPU,
    )
    settings = ModelSettings(launch=launch, temperature=0.6, max_tokens=64, extra_body=WELL_FORMED, timeout_s=1800)
    scenario = load_scenario("mcp_perturb")
    tasks = [make_task(scenario, seed=index // GROUP).under(()) for index in range(options.groups * GROUP)]

    def agent(index, task):
        labels = stream("labels", index).choices(LABELS, k=options.turns)
        return ScriptedAgent(Script(tuple(Call("list_issues", {"label": label}) for label in labels)))

    with ray_cluster(RaySettings()):
        from simrl.rollout.launch import launched
        from simrl.rollout.pool import SimulatorPool

        with launched(settings) as running:
            pool = SimulatorPool.start(EnvironmentSpec(scenario, "llm", running), 2)
            episodes = [
                episode for episode, _ in asyncio.run(run_episodes(pool.environments(len(tasks)), tasks, agent))
            ]
            pool.close()

    failures = [episode.failure for episode in episodes if episode.failure]
    assert not failures, failures[0]
    print(f"{options.groups} groups of {GROUP}, {options.turns} turns each")
    for number in range(options.turns):
        show(f"turn {number + 1}", [episode.turns[number] for episode in episodes])
    show("all", episodes)


def show(label, parts):
    counts = sum((Counter(part.counts) for part in parts), Counter())
    requests, tokens = counts["simulator_requests"], counts["simulator_prompt_tokens"]
    hits = rates(counts)["simulator_cache_hit_rate"]
    print(f"{label:8}{requests:5} requests {tokens:9,} prompt tokens {hits:7.1%} cached")


if __name__ == "__main__":
    main()
