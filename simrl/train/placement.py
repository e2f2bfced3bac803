"""What a run needs of a cluster, and whether the cluster has it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from simrl.core.errors import InputError
from simrl.learn.verl.gpus import reserved_cpus
from simrl.train.plan import Plan


@dataclass(frozen=True)
class Demand:
    who: str
    count: int
    gpus: int
    """For each of `count`, on one node."""

    def __str__(self) -> str:
        return f"{self.who} {self.count} x {self.gpus}"


def gpu_demands(plan: Plan) -> list[Demand]:
    learner, demands = plan.config.learner, []
    if learner.kind == "verl":
        demands.append(Demand("learner", learner.nodes, learner.gpus_per_node))
    elif learner.device == "cuda":
        demands.append(Demand("learner", 1, 1))
    for role, model in plan.models().items():
        if model.launch and model.launch.gpus and not model.urls:
            demands.append(Demand(role, model.launch.replicas, model.launch.gpus))
    return demands


def check_gpus(demands: Sequence[Demand], nodes: Sequence[int]) -> None:
    """`nodes` holds the GPUs of each. The largest parts are placed first, each where it leaves least over."""
    free = list(nodes)
    for part in sorted((demand.gpus for demand in demands for _ in range(demand.count)), reverse=True):
        if not (roomy := [gpus for gpus in free if gpus >= part]):
            raise InputError(
                f"the run needs these GPUs, each part on one node: {', '.join(map(str, demands))}; Ray's nodes have "
                f"{', '.join(map(str, nodes))}. Join a larger cluster with ray.address, ask for fewer "
                "(learner.nodes, learner.gpus_per_node, world_model.launch), or set learner.device=cpu"
            )
        free[free.index(min(roomy))] -= part


def private_resources(plan: Plan) -> dict[str, int]:
    """What a private Ray is told that this machine has. verl's actors reserve more CPUs than they use."""
    learner = plan.config.learner
    if learner.kind != "verl":
        return {}
    cpus = {"num_cpus": max(os.cpu_count() or 1, reserved_cpus(plan.config.learner))}
    return cpus | ({"num_gpus": 1 + plan.launched_gpus} if learner.on_cpu(plan.config.policy) else {})


def check_cluster(plan: Plan, run_dir: Path | None) -> None:
    """Against the Ray that is running."""
    import ray

    from simrl.rollout.actors import check_shared

    nodes = [node for node in ray.nodes() if node["Alive"]]
    check_gpus(gpu_demands(plan), [int(node["Resources"].get("GPU", 0)) for node in nodes])
    for model in plan.models().values():
        if model.path and run_dir:
            check_shared(Path(model.path), "memory", "a model that the pool loads", plan.config.pool.labels)
    if plan.config.learner.kind != "verl":
        return
    needed = reserved_cpus(plan.config.learner)
    if (cpus := sum(node["Resources"].get("CPU", 0) for node in nodes)) < needed:
        raise InputError(f"verl reserves {needed} CPUs for this run, and Ray's nodes have {cpus:g}")
    if run_dir:
        check_shared(run_dir, "GPU", "where verl's workers write checkpoints")
    if folder := plan.config.policy.folder if plan.config.policy.model else run_dir:
        check_shared(folder, "CPU", "where verl's workers read the policy")
