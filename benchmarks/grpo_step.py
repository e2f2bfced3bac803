"""Seconds for a GRPO step of the tiny policy, beside TRL's GRPOTrainer.

Both start from the default run's warm start, and take the same steps of 8 x 8 episodes of `mcp_perturb` under its
faults, in float32 on one thread, with one update a step and no KL term. simrl samples freely. TRL is then made to
draw the same tokens, and the time that this takes is not charged to it. Both sides must give the same ids, masks and
rewards. TRL has gradient checkpointing off, and the micro-batch that is fastest for it here.

Measured: sampling, one and the same environment, advantages and the update. TRL's episodes run in its own process.
simrl's run so once, and once through the Ray pool as in training, where the CPU time is that of all processes. Not
measured: start-up, a first step, drawing tasks, logging and checkpoints. The first run makes the warm start, and
keeps it.
"""

import argparse
import subprocess
import sys
from contextlib import closing
from importlib.metadata import version
from itertools import chain
from types import SimpleNamespace

from hydra import compose, initialize_config_dir
from measuring import describe_load, measured, settle
from omegaconf import OmegaConf
from peers import SCRATCH

from simrl.core.files import BUNDLED
from simrl.learn.config import RunConfig
from simrl.learn.local import LocalLearner
from simrl.learn.plan import Plan
from simrl.rollout.cluster import ray_cluster
from simrl.rollout.pool import SimulatorPool

SCENARIO = "scenario=mcp_perturb"


class RecordingLearner(LocalLearner):
    steps = ()

    def _roll_out(self, *arguments):
        self.steps += (super()._roll_out(*arguments),)
        return self.steps[-1]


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
    learner = RecordingLearner(config.policy, config.learner, config.seed, config.pool.episodes, "cpu")
    learner.load(policy, steps[0][0])
    learner.train(pool, steps[0], config.train.group_size, 1)
    settle()
    with measured() as cost:
        for step, tasks in enumerate(steps[1:], start=2):
            learner.train(pool, tasks, config.train.group_size, step)
    return cost, learner.steps


def in_process(plan, policy, steps):
    lanes = [plan.spec("grounded").build() for _ in range(plan.config.pool.episodes)]
    return train(plan.config, policy, steps, SimpleNamespace(lanes=lambda count: lanes[:count], answers_at_once=True))


def through_the_pool(plan, policy, steps):
    with ray_cluster(plan.config.ray), closing(SimulatorPool.start(plan.spec("grounded"), 1)) as pool:
        return train(plan.config, policy, steps, pool)


def outcomes(steps):
    return [
        [(agent.trajectory.ids, agent.trajectory.mask, episode.reward) for episode, agent in step] for step in steps
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--policy", help="the `start` folder of a default run")
    parser.add_argument("--trl-micro-batch", type=int, default=16, help="episodes in one of TRL's backward passes")
    options = parser.parse_args()
    plan = Plan.of(default_config())
    policy = options.policy or warm_start()
    steps = [plan.training_tasks(step) for step in range(1, options.steps + 2)]

    costs = {}
    costs["simrl, in process"], rollouts = in_process(plan, policy, steps)
    costs["simrl, through the pool"], pooled = through_the_pool(plan, policy, steps)
    assert outcomes(pooled) == outcomes(rollouts), "the pool did other work"
    from peers import trl_trainer

    trl, theirs = trl_trainer.train(policy, list(chain(*steps)), rollouts, options.trl_micro_batch)
    costs[f"TRL {version('trl')}"], ours = trl, list(chain(*outcomes(rollouts[1:])))
    for (our_ids, our_mask, our_reward), (ids, mask, reward) in zip(ours, chain(*theirs[1:]), strict=True):
        # A turn that runs out of tokens is closed by a token that simrl gives, and that TRL is made to draw.
        assert (our_ids, our_mask[:-1], our_reward) == (ids, mask[:-1], reward), "TRL did other work"

    tokens, sampled = sum(len(ids) for ids, _, _ in ours), sum(sum(mask) for _, mask, _ in ours)
    print(f"{len(ours)} episodes, {tokens:,} tokens, {sampled:,} sampled: the same on every side")
    print(f"{'':24}{'wall s/step':>12}{'CPU s/step':>12}{'x TRL, wall':>13}{'x TRL, CPU':>12}")
    for name, cost in costs.items():
        seconds = f"{cost.wall_s / options.steps:12.3f}{cost.cpu_s / options.steps:12.3f}"
        print(f"{name:24}{seconds}{trl.wall_s / cost.wall_s:13.2f}{trl.cpu_s / cost.cpu_s:12.2f}")
    print(f"target: 3; {describe_load()}")


if __name__ == "__main__":
    main()
