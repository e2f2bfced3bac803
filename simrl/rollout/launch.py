"""Launching a world model's replicas on Ray, each on GPUs of its own."""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Any

import ray
from pydantic import ConfigDict, PrivateAttr

from simrl.core.console import err
from simrl.core.errors import RunFailure
from simrl.envs.factory import SimulatingModelSettings
from simrl.models.chat import LaunchSettings, ModelSettings
from simrl.models.clients.vllm_server import VllmServer

_PLACEMENT_TIMEOUT_S = 120
_STOP_TIMEOUT_S = 30
_ANSWER_TIMEOUT_S = 10
_LOOK_EVERY_S = 5


class ReplicaHost:
    """The actor. It holds the GPUs, which Ray makes the only ones that its server can see.

    It starts the server unasked, so that it does so again wherever Ray restarts it.
    """

    def __init__(self, launch: LaunchSettings, name: str, api_key_env: str | None, log: Path | None) -> None:
        self._server = VllmServer(launch, name, api_key_env, log)
        self._url: Future[str] = Future()
        Thread(target=self._start, daemon=True).start()

    def url(self) -> str:
        """Waits for the server to start."""
        return self._url.result()

    def url_if_healthy(self) -> str | None:
        has_started = self._url.done() and not self._url.exception()
        return self.url() if has_started and self._server.is_healthy() else None

    def stop(self) -> None:
        self._server.stop()

    def _start(self) -> None:
        try:
            self._url.set_result(self._server.start(ray.util.get_node_ip_address()))
        except Exception as error:
            self._url.set_exception(error)


class Launched(SimulatingModelSettings):
    """Settings that also know who hosts each URL."""

    model_config = ConfigDict(extra="allow")  # It stands in for any subclass, and keeps that one's settings.

    _hosts: tuple[Any, ...] = PrivateAttr(())

    @classmethod
    def of(cls, settings: ModelSettings, hosts: list[Any]) -> "Launched":
        launched = cls.model_construct(settings.model_fields_set, **dict(settings))
        launched._hosts = tuple(hosts)
        return launched


class Replicas:
    """Follows a launched model. A replica that comes back on another node, or with a new host, has a new URL."""

    def __init__(self, launched: Launched) -> None:
        self.settings = launched
        self._looking: asyncio.Task[bool] | None = None
        self._looked_at = time.monotonic()

    def glance(self) -> None:
        """Brings `settings` up to date now and then, and does not wait."""
        if time.monotonic() > self._looked_at + _LOOK_EVERY_S:
            self._look()

    async def waited_out_an_outage(self) -> bool:
        """False if a replica is healthy now. Else True once one is, which may take as long as a first start."""
        assert self.settings.launch is not None
        timeout_s, was_down = self.settings.launch.startup_timeout_s, False
        try:
            async with asyncio.timeout(timeout_s):
                while not await asyncio.shield(self._look()):
                    was_down = True
                    await asyncio.sleep(1 - time.monotonic() % 1)  # All who wait wake together, and share a look.
        except TimeoutError:
            raise RunFailure(
                f"every replica of {self.settings.name} is down, and none came back within launch.startup_timeout_s,"
                f" {timeout_s:g} s; see `ray status` and their logs"
            ) from None
        return was_down

    def _look(self) -> asyncio.Task[bool]:
        if self._looking is None or self._looking.done():
            self._looking, self._looked_at = asyncio.create_task(self._any_is_healthy()), time.monotonic()
        return self._looking

    async def _any_is_healthy(self) -> bool:
        healthy = await asyncio.gather(*map(_url_if_healthy, self.settings._hosts))
        urls = tuple(new or old for new, old in zip(healthy, self.settings.urls, strict=True))
        if urls != self.settings.urls:
            self.settings = self.settings.model_copy(update={"urls": urls})
        return any(healthy)


async def _url_if_healthy(host: Any) -> str | None:
    with suppress(TimeoutError, ray.exceptions.RayError):
        url: str | None = await asyncio.wait_for(host.url_if_healthy.remote(), _ANSWER_TIMEOUT_S)
        return url
    return None


@contextmanager
def launched(settings: ModelSettings, log_dir: Path | None = None) -> Iterator[ModelSettings]:
    """The settings with `urls` filled in, for the length of the block. Ray must be running.

    Settings that already have URLs, or nothing to launch, come back as they are.
    """
    launch = settings.launch
    if settings.urls or launch is None:
        yield settings
        return
    name = settings.name or launch.model
    # Further threads let `stop` through while `url` is still waiting.
    actor = ray.remote(ReplicaHost).options(num_cpus=0, num_gpus=launch.gpus, max_restarts=-1, max_concurrency=8)
    logs = [log_dir and log_dir.absolute() / f"vllm-{number}.log" for number in range(launch.replicas)]
    hosts = [actor.remote(launch, name, settings.api_key_env, log) for log in logs]
    placed = []
    try:
        _results([host.__ray_ready__.remote() for host in hosts], _PLACEMENT_TIMEOUT_S)
        placed = hosts
        where = f"; its logs are in {log_dir}" if log_dir else ""
        err.print(f"Starting {name}, which may take up to {launch.startup_timeout_s:g} s{where}.", soft_wrap=True)
        urls = _results([host.url.remote() for host in hosts])
        err.print(f"{name} answers at {', '.join(urls)}.", soft_wrap=True)
        yield Launched.of(settings.model_copy(update={"urls": tuple(urls), "name": name}), hosts)
    finally:
        if placed:
            ray.wait([host.stop.remote() for host in placed], num_returns=len(placed), timeout=_STOP_TIMEOUT_S)
        for host in hosts:
            ray.kill(host)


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
