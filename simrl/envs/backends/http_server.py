"""The programs around a REST API: the server that simrl starts, and the commands that load and dump its state."""

import asyncio
import os
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from secrets import token_hex
from typing import IO

from simrl.core.errors import EnvironmentFailure
from simrl.envs.backends.launch import command_line, environment, guarded
from simrl.envs.backends.secrets import Mask
from simrl.envs.backends.workspace import Workspace
from simrl.scenario.real import RealHttp

POLL_S = 0.05
_MAX_LINE_BYTES = 64 * 2**20
_BASICS = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")


class HttpServer:
    """One copy of the server, with its scratch folder. For a running server, there is only the folder."""

    def __init__(self, real: RealHttp) -> None:
        self._real = real
        self._held = ExitStack()
        self._guard: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] = self._held.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        self.workspace = Workspace(real)
        self._held.callback(self.workspace.remove)
        self.placeholders = {
            "workdir": str(self.workspace.workdir),
            "database": str(self.workspace.database),
            "scratch": str(self.workspace.root),
            "token": token_hex(20),
            "port": str(self._free_port()) if real.command else "",
        }

    @property
    def has_exited(self) -> bool:
        return self._guard is not None and self._guard.poll() is not None

    def start(self) -> None:
        command = guarded(command_line(self._real, self.placeholders), self.workspace.root, _MAX_LINE_BYTES)
        self._guard = self._spawn(command, subprocess.PIPE)

    def listens(self) -> bool:
        with socket.socket() as probe:
            probe.settimeout(1)
            return probe.connect_ex(("127.0.0.1", int(self.placeholders["port"]))) == 0

    async def run(self, key: str) -> None:
        """`load` or `dump`, if it is set. Raises `EnvironmentFailure`."""
        if key not in self._real.commands:
            return
        self._log.truncate(0)
        try:
            process = self._spawn(command_line(self._real, self.placeholders, key), subprocess.DEVNULL)
        except OSError as error:
            raise EnvironmentFailure(f"real.{key}: cannot run it: {error.strerror}") from None
        try:
            status = await asyncio.to_thread(process.wait, self._real.timeout_s)
        except subprocess.TimeoutExpired:
            raise self.failure(f"real.{key} did not end in {self._real.timeout_s:g} s (real.timeout_s)") from None
        finally:
            await _end(process, signal.SIGKILL)
        if status:
            raise self.failure(f"real.{key} ended with status {status}")

    def failure(self, cause: str) -> EnvironmentFailure:
        mask = Mask(self._real)
        tail = mask.log_tail(self._log)
        return EnvironmentFailure(mask.message(cause) + (f". Its output ends:\n{tail}" if tail else ""))

    async def close(self) -> None:
        with self._held:
            if self._guard:
                assert self._guard.stdin is not None
                self._guard.stdin.close()
                await _end(self._guard, signal.SIGTERM)  # The guard sees to whatever outlives that.

    def _spawn(self, words: list[str], stdin: int) -> subprocess.Popen[bytes]:
        basics = {name: os.environ[name] for name in _BASICS if name in os.environ}
        return subprocess.Popen(
            words,
            cwd=self.workspace.command_folder(),
            env=basics | environment(self._real, self.placeholders),
            stdin=stdin,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )

    def _free_port(self) -> int:
        """Until the server listens, the system may offer its port again. Holding the same UDP port tells the other
        copies, in any process, that it is taken: two episodes must never share a server."""
        claim = self._held.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        for _ in range(100):
            with socket.socket() as probe, suppress(OSError):
                probe.bind(("127.0.0.1", 0))
                claim.bind(probe.getsockname())
                return int(claim.getsockname()[1])
        raise EnvironmentFailure("there is no free port on 127.0.0.1 for the real server")


async def _end(process: subprocess.Popen[bytes], how: signal.Signals) -> None:
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, how)
        await asyncio.to_thread(process.wait)
