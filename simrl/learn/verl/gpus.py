"""The GPUs that verl reserves, on a Ray cluster or on this machine. This loads no verl."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from simrl.core.errors import RunFailure
from simrl.learn.settings import LearnerSettings

TIMEOUT_S = 120
CPUS_A_GPU = 3
"""What verl reserves beside each GPU."""


def reserved_cpus(learner: LearnerSettings) -> int:
    """Its workers, its queue's controller and storage, and room to place the actors that take none."""
    return learner.nodes * (CPUS_A_GPU * learner.gpus_per_node + 1) + 4


@contextmanager
def gpus_held(learner: LearnerSettings) -> Iterator[None]:
    """Wait until what verl will ask for is free, since verl would wait for ever, and hold it for the block.

    Models that are launched meanwhile cannot then take a part of each node.
    """
    import ray

    bundles = [{"CPU": CPUS_A_GPU, "GPU": 1}] * learner.gpus_per_node
    nodes = learner.nodes if learner.kind == "verl" else 0
    groups = [ray.util.placement_group(bundles, "STRICT_PACK") for _ in range(nodes)]
    try:
        if not all(group.wait(TIMEOUT_S) for group in groups):
            raise RunFailure(
                f"within {TIMEOUT_S} s, Ray did not have {learner.nodes} x {learner.gpus_per_node} free GPUs with "
                f"{CPUS_A_GPU} CPUs beside each; see `ray status`"
            )
        yield
    finally:
        for group in groups:
            ray.util.remove_placement_group(group)


def release_gpus() -> None:
    """verl's placement groups would outlive the learner that made them, until the job ends."""
    import ray

    job = ray.get_runtime_context().get_job_id()
    for identity, group in ray.util.placement_group_table().items():
        if identity.endswith(job) and "verl_group" in group["name"] and group["state"] != "REMOVED":
            ray.util.remove_placement_group(ray.util.get_placement_group(group["name"]))


def local_gpus() -> int:
    import torch

    return torch.cuda.device_count()


def free_local_gpus() -> None:
    """Of the models that this process has finished with."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()
