"""Seconds for a GRPO step of the tiny policy, beside TRL's GRPOTrainer.

Both start from the default run's warm start, and take the same steps of 8 x 8 episodes of `mcp_perturb` under its
faults, in float32, with one update a step and no KL term. simrl samples freely. TRL is then made to
draw the same tokens, and the time that this takes is not charged to it. Both sides must give the same ids, masks and
rewards. TRL has gradient checkpointing off, and the micro-batch that is fastest for it here. simrl's pool uses a
second core, so TRL runs on one thread and on two. The sides take turns for some rounds, and the medians are given.

Measured: sampling, one and the same environment, advantages and the update. TRL's episodes run in its own process.
simrl's run so once, and once through the Ray pool as in training, where the CPU time is that of all processes. Not
measured: start-up, a first step, drawing tasks, logging and checkpoints. The first run makes the warm start, and
keeps it.
"""

import argparse
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from importlib.metadata import version
from itertools import chain
from statistics import median
from types import SimpleNamespace

import torch
from hydra import compose, initialize_config_dir
from measuring import describe_load, measured, settle
from omegaconf import OmegaConf
from peers import SCRATCH

from simrl.core.files import BUNDLED
from simrl.learn.local import LocalLearner
from simrl.rollout.cluster import ray_cluster
from simrl.rollout.pool import SimulatorPool
from simrl.train.config import RunConfig
from simrl.train.plan import Plan

SCENARIO = "scenario=mcp_perturb"


class RecordingLearner(LocalLearner):
    steps = ()

    def step(self):
        self.steps += (list(chain(*self._submitted[0].groups)),)
        return super().step()


def default_config():
    with initialize_config_dir(str(BUNDLED / "conf"), version_base="1.3"):
        return RunConfig.model_validate(OmegaConf.to_container(compose("config", [SCENARIO])))


def warm_start():
    run = SCRATCH / "warm-start"
    if not (run / "start").exists():
        brief = ["train.steps=1", "eval.tasks=1", "eval.per_perturbation=0", "wandb.mode=disabled"]
        subprocess.run([sys.executable, "-m", "simrl.run", SCENARIO, *brief, f"run_dir={run}"], check=True)
    return str(run / "start")


def train(config, policy, steps, pool):
    """The cost of all steps but the first, and each step's rollouts."""
    learner = RecordingLearner(config.learner_spec, "cpu")
    learner.load(policy, [steps[0][0].task])
    learner.submit(pool, steps[0])
    learner.step()
    settle()
    with measured() as cost:
        for groups in steps[1:]:
            learner.submit(pool, groups)
            learner.step()
    return cost, learner.steps


def in_process(plan, policy, steps):
    environments = [plan.specs["grounded"]["mcp_perturb"].build() for _ in range(plan.config.pool.episodes)]
    return train(
        plan.config,
        policy,
        steps,
        SimpleNamespace(environments=lambda count: environments[:count], answers_at_once=True),
    )


def through_the_pool(plan, policy, steps):
    spec = plan.specs["grounded"]["mcp_perturb"]
    with ray_cluster(plan.config.ray), closing(SimulatorPool.start(spec, plan.config.pool.size_for([spec]))) as pool:
        return train(plan.config, policy, steps, pool)


def outcomes(steps):
    return [[(tokens.ids, tokens.mask, episode.reward) for episode, tokens in step] for step in steps]


def under_trl(policy, steps, rollouts, micro_batch, threads):
    from peers import trl_trainer

    torch.set_num_threads(threads)
    cost, theirs = trl_trainer.train(policy, list(chain(*steps)), rollouts, micro_batch)
    for ours, (ids, mask, reward) in zip(chain(*outcomes(rollouts[1:])), chain(*theirs[1:]), strict=True):
        # A turn that runs out of tokens is closed by a token that simrl gives, and that TRL is made to draw.
        assert (ours[0], ours[1][:-1], ours[2]) == (ids, mask[:-1], reward), "TRL did other work"
    return cost


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--policy", help="the `start` folder of a default run")
    parser.add_argument("--trl-micro-batch", type=int, default=16, help="episodes in one of TRL's backward passes")
    options = parser.parse_args()
    plan = Plan.of(default_config())
    policy = options.policy or warm_start()
    steps = [plan.groups(step) for step in range(1, options.steps + 2)]

    costs, trl = defaultdict(list), {1: f"TRL {version('trl')}, 1 thread", 2: f"TRL {version('trl')}, 2 threads"}
    for _ in range(options.rounds):
        cost, rollouts = in_process(plan, policy, steps)
        costs["simrl, in process"].append(cost)
        cost, pooled = through_the_pool(plan, policy, steps)
        costs["simrl, through the pool"].append(cost)
        assert outcomes(pooled) == outcomes(rollouts), "the pool did other work"
        for threads, name in trl.items():
            costs[name].append(under_trl(policy, steps, rollouts, options.trl_micro_batch, threads))

    ours = list(chain(*outcomes(rollouts[1:])))
    tokens, sampled = sum(len(ids) for ids, _, _ in ours), sum(sum(mask) for _, mask, _ in ours)
    print(f"{len(ours)} episodes, {tokens:,} tokens, {sampled:,} sampled: the same on every side")
    walls = {name: sorted(cost.wall_s / options.steps for cost in each) for name, each in costs.items()}
    best = min(median(walls[name]) for name in trl.values())
    print(f"{'':24}{'s/step':>8}{'range':>14}{'CPU s/step':>12}{'x faster TRL':>14}")
    for name, wall in walls.items():
        cpu = median(cost.cpu_s for cost in costs[name]) / options.steps
        print(f"{name:24}{median(wall):8.3f}{wall[0]:8.3f}-{wall[-1]:.3f}{cpu:12.3f}{best / median(wall):14.2f}")
    print(f"target: 3; {describe_load()}")


if __name__ == "__main__":
    main()
