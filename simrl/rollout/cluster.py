"""Starting or joining Ray."""

import logging
import os
import secrets
import shutil
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from pydantic import AfterValidator, PositiveInt

from simrl.core.console import Terminated
from simrl.core.errors import RunFailure
from simrl.core.validation import Model
from simrl.rollout import ray_private

_NO_TELEMETRY = {"RAY_USAGE_STATS_ENABLED": "0", "VLLM_NO_USAGE_STATS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_PRIVATE_CLUSTER = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's name for "this node is 127.0.0.1", on any system.
    "VLLM_HOST_IP": "127.0.0.1",
    "RAY_worker_niceness": "0",  # At Ray's 15, any other program on the machine starves the learner.
    # Ray would start a worker for each CPU in advance, and use none of them, since they have the wrong HOME.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Tasks and episodes travel inside their calls. A driver that has anything in the object store is ended on the
    # spot when the node goes, as that does when a scheduler signals every process at once.
    "RAY_max_direct_call_object_size": str(10 * 2**20),
}
# It kills its own process group once its input closes, as that does however we die.
_KEEPER = ("/bin/sh", "-c", 'trap "" TERM; read _; kill -s KILL 0')
_CONNECT_TIMEOUT_S = 10
_TOKEN = secrets.token_hex(32)
"""One for all the private Rays of this process, since Ray goes on using the first token that it has read."""


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port) if port.isdecimal() and int(port) < 2**16 else 0


def _names_a_head(address: str) -> str:
    if address.startswith("ray://"):
        raise ValueError("Ray Client cannot drive a run; start it on a node of the cluster, with ray.address=auto")
    if "://" in address:
        raise ValueError("this is the address for `ray job submit`; submit the run there, and it joins that cluster")
    if address not in ("auto", "local") and not all(_host_and_port(address)):
        raise ValueError(f"expected auto, local or the head's HOST:PORT, such as head:6379, not {address!r}")
    return address


class RaySettings(Model):
    address: Annotated[str, AfterValidator(_names_a_head)] | None = None
    """A cluster to join, by default the one in RAY_ADDRESS. With none, or `local`, a private Ray starts here."""
    object_store_mb: PositiveInt = 256
    keep_logs: bool = False
    """A private Ray's session folder, which holds its logs, stays when it stops."""

    @property
    def cluster(self) -> str | None:
        """The one to join. `ray job submit` sets RAY_ADDRESS for its job; a URL there is meant for Ray's own tools."""
        ambient = os.environ.get("RAY_ADDRESS", "")
        if self.address in (None, "auto") and ambient and "://" not in ambient:
            return None if ambient == "local" else ambient
        return None if self.address == "local" else self.address


@contextmanager
def ray_cluster(settings: RaySettings, **resources: int) -> Iterator[None]:
    """Ray, for the length of the block. One that the caller has already started is used and left running.

    `resources` are the logical `num_cpus` and `num_gpus` of a private Ray. A cluster has its own.
    """
    cluster = settings.cluster
    # Ray reads some of these as it is imported.
    for name, value in (_NO_TELEMETRY | ({} if cluster else _PRIVATE_CLUSTER)).items():
        os.environ.setdefault(name, value)
    if not cluster and "RAY_AUTH_TOKEN_PATH" not in os.environ:
        # Ray would keep a token of its own making in HOME, and its workers have another HOME than it does.
        os.environ.setdefault("RAY_AUTH_TOKEN", _TOKEN)
    with _sigterm_as_interrupt() as handle_it_again, ExitStack() as stack:
        import ray

        if not ray.is_initialized():
            ray_private.read_loopback_setting_again()
            if cluster:
                _join(cluster)
            else:
                stack.enter_context(_private_ray(settings, resources))
            stack.callback(ray.shutdown)
            handle_it_again()
        yield


def _join(address: str) -> None:
    import ray

    try:
        if address != "auto":  # Ray itself would try for minutes, in silence.
            socket.create_connection(_host_and_port(address), _CONNECT_TIMEOUT_S).close()
        with _environment_variable("RAY_ADDRESS", address):
            ray.init(address, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        advice = "start the run on one of the cluster's nodes, with the same Python, Ray and token"
        raise RunFailure(f"cannot join Ray at {address}: {str(error).strip().rstrip('.')}; {advice}") from None


@contextmanager
def _private_ray(settings: RaySettings, resources: dict[str, int]) -> Iterator[None]:
    with TemporaryDirectory(prefix="simrl-home-") as home, ExitStack() as last:
        # Unless this file is in HOME, Ray asks the clouds' metadata addresses where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        workers = {"env_vars": {"HOME": str(Path.home())}}
        # Ray's processes go in the keeper's group. Its agents would else outlive it by a minute, and a signal to our
        # own group would end it before we have tidied up.
        keeper = subprocess.Popen(_KEEPER, stdin=subprocess.PIPE, process_group=0)
        try:
            with _environment_variable("HOME", home), ray_private.processes_in_group(keeper.pid):
                session = _start(settings, workers, resources)
            if not settings.keep_logs:
                last.callback(_remove_session, session)
            yield
        finally:
            keeper.communicate(b"\n")


def _start(settings: RaySettings, workers: dict[str, Any], resources: dict[str, int]) -> Path:
    """Gives the session's folder."""
    import ray

    try:
        context = ray.init(
            "local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            object_store_memory=settings.object_store_mb * 2**20,
            runtime_env=workers,
            **resources,
        )
    except Exception as error:  # Ray raises the bare class.
        raise RunFailure(f"cannot start Ray: {error}") from None
    return Path(context.address_info["session_dir"])


def _remove_session(session: Path) -> None:
    shutil.rmtree(session, ignore_errors=True)
    if (latest := session.with_name("session_latest")).resolve() == session.resolve():
        latest.unlink(missing_ok=True)


@contextmanager
def _environment_variable(name: str, value: str) -> Iterator[None]:
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before


@contextmanager
def _sigterm_as_interrupt() -> Iterator[Callable[[], object]]:
    """Gives what sets the handler again, since `ray.init` puts its own in place, which exits with the signal."""
    if threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return
    received = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt  # The one exception that gets through `ray.get` and asyncio as it is.

    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield partial(signal.signal, signal.SIGTERM, interrupt)
    except BaseException as error:
        if received or (isinstance(error, SystemExit) and error.code == signal.SIGTERM):
            raise Terminated from None
        raise
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
