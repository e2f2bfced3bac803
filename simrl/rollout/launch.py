"""Launching a world model's replicas on Ray, each on GPUs of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from simrl.core.errors import RunFailure
from simrl.models.chat import LaunchSettings, ModelSettings
from simrl.models.vllm_server import VllmServer

_PLACEMENT_TIMEOUT_S = 120
_STOP_TIMEOUT_S = 30


class ReplicaHost(VllmServer):
    """The actor. It holds the GPUs, which Ray makes the only ones that its server can see."""

    def address(self) -> str:
        return str(ray.util.get_node_ip_address())


@contextmanager
def launched(settings: ModelSettings, log_dir: Path | None = None) -> Iterator[ModelSettings]:
    """The settings with `urls` filled in, for the length of the block. Ray must be running.

    Settings that already have URLs, or nothing to launch, come back as they are.
    """
    launch = settings.launch
    if settings.urls or launch is None:
        yield settings
        return
    _require_gpus(launch)
    name = settings.name or launch.model
    # A second thread lets `stop` through while `start` is still waiting.
    actor = ray.remote(ReplicaHost).options(num_cpus=0, num_gpus=launch.gpus, max_concurrency=2)
    logs = [log_dir and log_dir.absolute() / f"vllm-{number}.log" for number in range(launch.replicas)]
    hosts = [actor.remote(launch, name, settings.api_key_env, log) for log in logs]
    placed = []
    try:
        addresses = _results([host.address.remote() for host in hosts], _PLACEMENT_TIMEOUT_S)
        placed = hosts
        urls = _results([host.start.remote(address) for host, address in zip(hosts, addresses, strict=True)])
        yield settings.model_copy(update={"urls": tuple(urls), "name": name})
    finally:
        if placed:
            ray.wait([host.stop.remote() for host in placed], num_returns=len(placed), timeout=_STOP_TIMEOUT_S)
        for host in hosts:
            ray.kill(host)


def _require_gpus(launch: LaunchSettings) -> None:
    nodes = [int(node["Resources"].get("GPU", 0)) for node in ray.nodes() if node["Alive"]]
    if launch.gpus and sum(gpus // launch.gpus for gpus in nodes) < launch.replicas:
        raise RunFailure(
            f"the world model needs {launch.replicas} x {launch.gpus} GPUs, with each replica on one node, but Ray's"
            f" nodes have {', '.join(map(str, nodes))}; lower world_model.launch.replicas or .gpus, join a larger"
            " cluster with ray.address, or name running servers in world_model.urls"
        )


def _results(calls: list[Any], timeout_s: float | None = None) -> list[str]:
    """The first failure is raised at once, without waiting for the other calls."""
    try:
        pending = calls
        while pending:
            done, pending = ray.wait(pending, timeout=timeout_s)
            if not done:
                raise RunFailure(f"Ray had no free GPUs for the world model within {timeout_s:g} s; see `ray status`")
            ray.get(done)
        return list(ray.get(calls))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayActorError as error:
        raise RunFailure(f"the actor of a vLLM replica died: {error}") from None
