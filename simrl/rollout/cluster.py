"""Starting or joining Ray."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from unittest.mock import patch

from pydantic import AfterValidator, PositiveInt

from simrl.core.errors import RunFailure
from simrl.core.validation import Model

_NO_TELEMETRY = {"RAY_USAGE_STATS_ENABLED": "0", "VLLM_NO_USAGE_STATS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_PRIVATE_CLUSTER = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's name for "this node is 127.0.0.1", on any system.
    "VLLM_HOST_IP": "127.0.0.1",
    "RAY_worker_niceness": "0",  # At Ray's 15, any other program on the machine starves the learner.
}


def _not_a_client(address: str) -> str:
    if address.startswith("ray://"):
        raise ValueError("Ray Client cannot drive a run; start it on a node of the cluster, with ray.address=auto")
    return address


class RaySettings(Model):
    address: Annotated[str, AfterValidator(_not_a_client)] | None = None
    """A cluster to join. Without one, a private Ray starts on this machine."""
    object_store_mb: PositiveInt = 256


@contextmanager
def ray_cluster(settings: RaySettings, **resources: int) -> Iterator[None]:
    """Ray, for the length of the block. One that the caller has already started is used and left running."""
    # Ray reads some of these as it is imported.
    for name, value in (_NO_TELEMETRY | ({} if settings.address else _PRIVATE_CLUSTER)).items():
        os.environ.setdefault(name, value)
    if not settings.address and "RAY_AUTH_TOKEN_PATH" not in os.environ:
        # Ray would keep a token of its own making in HOME, and its workers have another HOME than it does.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    if ray.is_initialized():
        yield
        return
    # In case Ray was imported before now, as it is by verl.
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") != "0"
    with TemporaryDirectory(prefix="simrl-home-") as home:
        try:
            if settings.address:
                ray.init(settings.address, logging_level=logging.ERROR)
            else:
                # Unless this file is in HOME, Ray asks the clouds' metadata addresses where it is running.
                Path(home, "ray_bootstrap_config.yaml").write_text("{}")
                workers = {"env_vars": {"HOME": str(Path.home())}}
                with patch.dict(os.environ, HOME=home):
                    ray.init(
                        "local",
                        include_dashboard=False,
                        logging_level=logging.ERROR,
                        object_store_memory=settings.object_store_mb * 2**20,
                        runtime_env=workers,
                        **resources,
                    )
        except ConnectionError as error:
            raise RunFailure(f"cannot reach Ray: {error}") from None
        try:
            yield
        finally:
            ray.shutdown()
