"""Seconds for a GRPO step, beside TRL's GRPOTrainer: of the tiny policy, or with --pretrained of a real model.

Both take the same steps of `mcp_perturb` under its faults, in float32, with one update a step and no KL term. simrl
samples freely. TRL is then made to draw the same tokens, and the time that this takes is not charged to it. Both sides
must give the same ids, masks and rewards. TRL has gradient checkpointing off. The sides take turns for some rounds,
and the medians are given.

The tiny policy starts from the default run's warm start, which the first run makes and keeps, and takes 8 x 8 episodes
a step after one step that is not timed. simrl runs it in process, as TRL's episodes run, and through the Ray pool as
in training, where the CPU time is that of all processes. The pool uses a second core, so TRL runs on one thread and on
two. The pretrained model takes 4 x 8 episodes with the same adapters on both sides, in process and on all cores.

Measured: sampling, one and the same environment, advantages and the update. Not measured: start-up, drawing tasks,
logging and checkpoints. simrl leaves flat groups out of the update, as in any run, and TRL does not. An untrained model
has many, so its last update is also timed with made-up rewards under which no group is flat. That update's share of the
matrix rate counts the operations of linear layers alone, against all of its time.
"""

import argparse
import json
import resource
import subprocess
import sys
import timeit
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
from transformers import AutoConfig

from simrl.core.files import BUNDLED
from simrl.learn.local import LocalLearner
from simrl.learn.lora import lora_config
from simrl.rollout.cluster import ray_cluster
from simrl.rollout.pool import SimulatorPool
from simrl.train.config import RunConfig
from simrl.train.plan import Plan

SCENARIO = "scenario=mcp_perturb"
PRETRAINED = "ibm-granite/granite-4.0-350m"


class RecordingLearner(LocalLearner):
    def __init__(self, spec):
        super().__init__(spec, "cpu")
        self.steps, self.metrics = [], []

    def step(self):
        self._groups = self._submitted[0].groups
        self.steps.append(list(chain(*self._groups)))
        self.metrics.append(super().step()[1])

    def update_with_no_flat_group(self):
        """On the last step's episodes: its seconds, and its operations in linear layers."""
        operations = []

        def count(linear, inputs, output):
            products = 1 + output.requires_grad * (inputs[0].requires_grad + linear.weight.requires_grad)
            operations.append(2 * output.numel() * linear.in_features * products)

        for module in self._model.module.modules():
            if type(module) is torch.nn.Linear:
                module.register_forward_hook(count)
        with measured() as cost:
            self._optimizer.update([[(tokens, n % 2) for n, (_, tokens) in enumerate(g)] for g in self._groups], 1)
        return cost.wall_s, sum(operations)


def default_config(*settings):
    with initialize_config_dir(str(BUNDLED / "conf"), version_base="1.3"):
        return RunConfig.model_validate(OmegaConf.to_container(compose("config", [SCENARIO, *settings])))


def warm_start():
    run = SCRATCH / "warm-start"
    if not (run / "start").exists():
        brief = ["train.steps=1", "eval.tasks=1", "eval.per_perturbation=0", "wandb.mode=disabled"]
        command = [sys.executable, "-m", "simrl.run", SCENARIO, *brief, f"run_dir={run}"]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return str(run / "start")


def train(config, policy, steps, untimed, pool):
    learner = RecordingLearner(config.learner_spec)
    learner.load(policy, [steps[0][0].task])

    def take(some):
        for groups in some:
            learner.submit(pool, groups)
            learner.step()

    take(steps[:untimed])
    settle()
    with measured() as cost:
        take(steps[untimed:])
    return cost, learner


def in_process(plan, *work):
    environments = [plan.specs["grounded"]["mcp_perturb"].build() for _ in range(plan.config.pool.episodes)]
    return train(plan.config, *work, SimpleNamespace(environments=lambda n: environments[:n], answers_at_once=True))


def through_the_pool(plan, *work):
    spec = plan.specs["grounded"]["mcp_perturb"]
    with ray_cluster(plan.config.ray), closing(SimulatorPool.start(spec, plan.config.pool.size_for([spec]))) as pool:
        return train(plan.config, *work, pool)


def outcomes(steps):
    return [[(tokens.ids, tokens.mask, episode.reward) for episode, tokens in step] for step in steps]


def under_trl(plan, policy, steps, untimed, rollouts, micro_batch):
    from peers import trl_trainer

    settings, tasks = plan.config.policy, [group.task for group in chain(*steps)]
    config = AutoConfig.from_pretrained(policy)
    lora = lora_config(config, settings.lora_rank, settings.lora_layers) if settings.lora_rank else None
    cost, theirs = trl_trainer.train(policy, tasks, rollouts, micro_batch, untimed=untimed, lora=lora)
    for ours, (ids, mask, reward) in zip(chain(*outcomes(rollouts)), chain(*theirs), strict=True):
        # A turn that runs out of tokens is closed by a token that simrl gives, and that TRL is made to draw.
        assert (ours[0], ours[1][:-1], ours[2]) == (ids, mask[:-1], reward), "TRL did other work"
    return cost


def matrix_rate():
    """Operations a second in a large product, on the threads that are in use."""
    rows, weights = torch.randn(1024, 1024), torch.randn(4096, 1024)
    return 2 * 1024 * weights.numel() / min(timeit.repeat(lambda: rows @ weights.T, number=1, repeat=30))


def compare(options):
    real = [f"policy.model={options.policy or PRETRAINED}", "policy.lora_rank=16", "policy.turn_tokens=128"]
    real += [f"policy.lora_layers={options.lora_layers}", "train.groups=4"]
    plan = Plan.of(default_config(*real) if options.pretrained else default_config())
    policy = plan.config.policy.model or options.policy or warm_start()
    untimed, timed, rounds, micro_batch = (0, 1, 1, 4) if options.pretrained else (1, 15, 3, 16)
    timed, micro_batch = options.steps or timed, options.trl_micro_batch or micro_batch
    work = policy, [plan.groups(step) for step in range(1, untimed + timed + 1)], untimed

    costs, report, cores = defaultdict(list), {}, torch.get_num_threads()
    for _ in range(options.rounds or rounds):
        cost, ours = in_process(plan, *work)
        costs["simrl, in process"].append(cost)
        if not options.pretrained:
            cost, pooled = through_the_pool(plan, *work)
            costs["simrl, through the pool"].append(cost)
            assert outcomes(pooled.steps) == outcomes(ours.steps), "the pool did other work"
        elif not report:  # Before TRL takes its memory.
            (update_s, operations), rate = ours.update_with_no_flat_group(), matrix_rate()
            report = {
                "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
                "rollout_s": ours.metrics[-1]["seconds/rollout"],
                "update_s_with_no_flat_group": update_s,
                "matrix_gflops": rate / 1e9,
                "update_share_of_matrix_rate": operations / update_s / rate,
            }
        for threads in [cores] if options.pretrained else [1, 2]:
            torch.set_num_threads(threads)
            name = f"TRL {version('trl')}, {threads} thread{'s' * (threads > 1)}"
            costs[name].append(under_trl(plan, *work, ours.steps, micro_batch))

    sides = {
        name: {
            "seconds": median(cost.wall_s for cost in each) / timed,
            "range": [bound(cost.wall_s for cost in each) / timed for bound in (min, max)],
            "cpu_seconds": median(cost.cpu_s for cost in each) / timed,
        }
        for name, each in costs.items()
    }
    best = min(side["seconds"] for name, side in sides.items() if name.startswith("TRL"))
    sides = {name: side | {"ratio": best / side["seconds"]} for name, side in sides.items()}
    if report:
        report["ratio_with_no_flat_group"] = best / (report["rollout_s"] + report["update_s_with_no_flat_group"])
    episodes = list(chain(*outcomes(ours.steps[untimed:])))
    return report | {
        "ratio": sides["simrl, in process" if options.pretrained else "simrl, through the pool"]["ratio"],
        "episodes": len(episodes),
        "tokens": sum(len(ids) for ids, _, _ in episodes),
        "sampled_tokens": sum(sum(mask) for _, mask, _ in episodes),
        "flat_groups": sum(metrics["learner/flat_groups"] for metrics in ours.metrics[untimed:]) / timed,
        "sides": sides,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pretrained", action="store_true", help=f"{PRETRAINED} with LoRA, or the model at --policy")
    parser.add_argument("--lora-layers", type=int, default=16, help="how many of its top layers have adapters")
    parser.add_argument("--steps", type=int, help="by default 15, or 1 with --pretrained")
    parser.add_argument("--rounds", type=int, help="by default 3, or 1 with --pretrained")
    parser.add_argument("--policy", help="the `start` folder of a default run")
    parser.add_argument("--trl-micro-batch", type=int, help="episodes in a backward pass of TRL's: 16, or 4")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    report = compare(options)
    if options.json:
        print(json.dumps(report))
        return
    print(f"{'':24}{'s/step':>9}{'range':>18}{'CPU s/step':>12}{'x faster TRL':>14}")
    for name, side in report.pop("sides").items():
        span = "{:.3f}-{:.3f}".format(*side["range"])
        print(f"{name:24}{side['seconds']:9.3f}{span:>18}{side['cpu_seconds']:12.3f}{side['ratio']:14.2f}")
    print(", ".join(f"{name} {round(value, 2):,}" for name, value in report.items()))
    print(f"target: {8 if options.pretrained else 3}; {describe_load()}")


if __name__ == "__main__":
    main()
