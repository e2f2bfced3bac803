"""All that simrl takes from Ray's private modules. pyproject.toml caps Ray's version for the sake of this file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial


def read_loopback_setting_again() -> None:
    """Ray reads it once, as it is imported, and verl or the caller may have imported it before simrl set it."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = os.environ.get(ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR) != "0"


@contextmanager
def processes_in_group(group: int) -> Iterator[None]:
    """The processes that Ray starts within the block join this process group. `ray.init` has no such option.

    `ray start` could be run in the group, but it posts a report to Ray's makers even with usage statistics off.
    """
    from ray._private import services

    original = services.ConsolePopen
    services.ConsolePopen = partial(original, process_group=group)
    try:
        yield
    finally:
        services.ConsolePopen = original
