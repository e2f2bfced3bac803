"""What a run needs of a cluster, and whether the cluster has it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simrl.core.errors import InputError, RunFailure
from simrl.train.plan import Plan

TIMEOUT_S = 120
_CPUS_A_GPU = 3
"""What verl reserves beside each GPU."""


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
    cpus = {"num_cpus": max(os.cpu_count() or 1, _verl_cpus(plan))}
    return cpus | ({"num_gpus": 1 + plan.launched_gpus} if learner.on_cpu(plan.config.policy) else {})


def check_cluster(plan: Plan, run_dir: Path | None) -> None:
    """Against the Ray that is running."""
    import ray

    nodes = [node for node in ray.nodes() if node["Alive"]]
    check_gpus(gpu_demands(plan), [int(node["Resources"].get("GPU", 0)) for node in nodes])
    for model in plan.models().values():
        if model.path and run_dir:
            check_shared(Path(model.path), "memory", "a model that the pool loads", plan.config.pool.labels)
    if plan.config.learner.kind != "verl":
        return
    if (cpus := sum(node["Resources"].get("CPU", 0) for node in nodes)) < _verl_cpus(plan):
        raise InputError(f"verl reserves {_verl_cpus(plan)} CPUs for this run, and Ray's nodes have {cpus:g}")
    if run_dir:
        check_shared(run_dir, "GPU", "where verl's workers write checkpoints")
    if folder := plan.config.policy.folder if plan.config.policy.model else run_dir:
        check_shared(folder, "CPU", "where verl's workers read the policy")


def check_shared(path: Path, resource: str, why: str, labels: Mapping[str, str] | None = None) -> None:
    """Refuse a path that some node with this resource and these labels cannot see."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    for node in ray.nodes():
        matches = node["Resources"].get(resource) and (labels or {}).items() <= node["Labels"].items()
        if node["Alive"] and node["NodeID"] != here and matches:
            exists = ray.remote(num_cpus=0, scheduling_strategy=on_node(node["NodeID"]))(lambda: path.exists())
            if not ray.get(exists.remote()):
                address = node["NodeManagerAddress"]
                raise InputError(f"the node {address} cannot see {path}, {why}; put it on storage that the nodes share")


@contextmanager
def verl_gpus_held(plan: Plan) -> Iterator[None]:
    """Wait until what verl will ask for is free, since verl would wait for ever, and hold it for the block.

    Models that are launched meanwhile cannot then take a part of each node.
    """
    import ray

    learner = plan.config.learner
    bundles = [{"CPU": _CPUS_A_GPU, "GPU": 1}] * learner.gpus_per_node
    nodes = learner.nodes if learner.kind == "verl" else 0
    groups = [ray.util.placement_group(bundles, "STRICT_PACK") for _ in range(nodes)]
    try:
        if not all(group.wait(TIMEOUT_S) for group in groups):
            raise RunFailure(
                f"within {TIMEOUT_S} s, Ray did not have {learner.nodes} x {learner.gpus_per_node} free GPUs with "
                f"{_CPUS_A_GPU} CPUs beside each; see `ray status`"
            )
        yield
    finally:
        for group in groups:
            ray.util.remove_placement_group(group)


def release_verl_gpus() -> None:
    """verl's placement groups would outlive the learner that made them, until the job ends."""
    import ray

    job = ray.get_runtime_context().get_job_id()
    for identity, group in ray.util.placement_group_table().items():
        if identity.endswith(job) and "verl_group" in group["name"] and group["state"] != "REMOVED":
            ray.util.remove_placement_group(ray.util.get_placement_group(group["name"]))


def on_node(node_id: str, *, soft: bool = False) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(node_id, soft=soft)


def _verl_cpus(plan: Plan) -> int:
    """Its workers, its queue's controller and storage, and room to place the actors that take none."""
    learner = plan.config.learner
    return learner.nodes * (_CPUS_A_GPU * learner.gpus_per_node + 1) + 4
