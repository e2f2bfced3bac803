"""Episodes per CPU-second of the rollout path, beside verl's ToolAgentLoop and verifiers.

Each side runs the same steps of 8 x 8 episodes of `mcp_perturb` under its faults. A mock policy answers at once, in
the same process, with the tokens of the scenario's teacher. All sides must give the same ids, masks and rewards.

Measured on every side: the chat template and tokenizer, parsing calls, the loop, token bookkeeping, and one and the
same environment (reset, SQL, faults and checks). Through the pool, so is every process of Ray. Not measured:
start-up, a first step, drawing tasks, the transport to a model server, and making tensors.

verifiers 0.3.1 is the last release that runs an episode inside its own process; 0.4 starts a program for each. The
first run installs it in a scratch environment, and fetches SmolLM2's tokenizer.
"""

import argparse
import asyncio
import json
import subprocess
from importlib.metadata import version
from pathlib import Path

from measuring import describe_load
from peers import python_with
from rollout_work import CONTEXT, EPISODES, LOGPROB, SPEC, measure, qwen_like_tokenizer, training_steps

from simrl.models.sampling import Sample, Sampler
from simrl.rollout.cluster import RaySettings, ray_cluster
from simrl.rollout.policy_format import PolicyFormat
from simrl.rollout.token_policy import TokenLimits, TokenPolicy

VERIFIERS = "verifiers==0.3.1", "renderers==0.1.10"


class MockSampler(Sampler):
    def __init__(self, parts):
        self._parts = iter(parts)

    def sample(self, requests):
        # In lockstep, the first batch holds every episode in order. From then on, its cache says which one asks.
        scripts = [request.cache or iter(next(self._parts).turns) for request in requests]
        return [Sample(ids := tuple(next(script)), (LOGPROB,) * len(ids), True, script) for script in scripts]


class Simrl:
    def __init__(self, tokenizer, environments):
        self._tokenizer = tokenizer
        self._environments = environments

    async def roll_out(self, parts):
        # A new PolicyFormat, or this scenario's few prompts and replies would be remembered from earlier steps.
        policy = TokenPolicy(MockSampler(parts), PolicyFormat(self._tokenizer), TokenLimits(CONTEXT, CONTEXT))
        return await policy.run(self._environments, [part.task for part in parts], 0, lockstep=True)

    def outcome(self, rollout):
        return rollout.agent.trajectory.ids, rollout.agent.trajectory.mask, rollout.episode.reward


def simrl_in_process(tokenizer, steps):
    return asyncio.run(measure(Simrl(tokenizer, [SPEC.build() for _ in range(EPISODES)]), steps))


def simrl_through_the_pool(tokenizer, steps):
    with ray_cluster(RaySettings()):
        from simrl.rollout.pool import SimulatorPool

        pool = SimulatorPool.start(SPEC, 1)
        result = asyncio.run(measure(Simrl(tokenizer, pool.environments(EPISODES)), steps))
        pool.close()
    return result


def verl(tokenizer, steps):
    from peers.verl_loop import Verl

    return asyncio.run(measure(Verl(tokenizer, steps[0][0].task.tools), steps))


def verifiers(steps):
    command = [python_with(*VERIFIERS), "-m", "peers.verifiers_env", str(len(steps))]
    return json.loads(subprocess.run(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=12)
    tokenizer = qwen_like_tokenizer()
    steps = training_steps(tokenizer, 1 + parser.parse_args().steps)
    ours = {
        "simrl, in process": simrl_in_process(tokenizer, steps),
        "simrl, through the pool": simrl_through_the_pool(tokenizer, steps),
    }
    peers = {f"verl {version('verl')}": verl(tokenizer, steps), VERIFIERS[0].replace("==", " "): verifiers(steps)}

    work = ours["simrl, in process"]
    for name, result in (ours | peers).items():
        assert result["episodes"] == work["episodes"], f"{name} did other work"
    episodes, best_s = len(work["episodes"]), min(result["cpu_s"] for result in peers.values())
    print(f"{episodes} episodes, {work['tokens']:,} tokens, {work['sampled']:,} sampled: the same on every side")
    print(f"{'':24}{'wall s':>8}{'CPU s':>8}{'episodes/CPU s':>16}{'x the faster peer':>19}")
    for name, result in (ours | peers).items():
        wall_s, cpu_s = result["wall_s"], result["cpu_s"]
        print(f"{name:24}{wall_s:8.2f}{cpu_s:8.2f}{episodes / cpu_s:16.0f}{best_s / cpu_s:19.2f}")
    print(f"target: 2; {describe_load()}")


if __name__ == "__main__":
    main()
