"""A vLLM server that lives no longer than the process that started it."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from simrl.core.errors import RunFailure
from simrl.models.chat import LaunchSettings
from simrl.models.clients.keys import find_key, without_traces_of_key

# The command runs beside a watcher, which kills their whole process group when our end of its input closes.
# The system closes that end however we die, so not even SIGKILL leaves a worker holding a GPU.
_TETHER = 'exec 3<&0; (trap "" TERM; read _ <&3; kill -s KILL 0) & exec "$@" 3<&- </dev/null'
_GRACE_S = 15
_RESTART_DELAY_S = 2
_RESTARTS_IN_A_ROW = 3
_QUOTED_BYTES = 200_000


def serve_arguments(launch: LaunchSettings, name: str, host: str, port: int) -> list[str]:
    return [
        "serve",
        launch.model,
        f"--served-model-name={name}",
        f"--tensor-parallel-size={max(launch.gpus, 1)}",
        # vLLM leaves the cache off for some architectures, and reports its hits only when asked to.
        "--enable-prefix-caching",
        "--enable-prompt-tokens-details",
        *launch.arguments,
        f"--host={host}",
        f"--port={port}",
    ]


class VllmServer:
    def __init__(self, launch: LaunchSettings, name: str, api_key_env: str | None, log: Path | None) -> None:
        self._launch = launch
        self._name = name
        self._api_key_env = api_key_env
        self._log_path = log
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._stopped = False
        self._reservation = socket.socket()

    def start(self, host: str) -> str:
        """Returns the base URL, once the server is healthy. Should it crash later, it is started again there."""
        # Bound but not listening, it lets vLLM have the port, and keeps the system from giving it to anyone else.
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind((host, 0))
        port = self._reservation.getsockname()[1]
        url = f"http://{host}:{port}/v1"
        self._key = find_key(self._api_key_env, url) if self._api_key_env else ""
        self._command = [self._executable(), *serve_arguments(self._launch, self._name, host, port)]
        self._address = host, port
        self._log = self._open_log()
        self._log_start = self._log.tell()
        threading.Thread(target=self._keep_running, args=[self._bring_up()], daemon=True).start()
        return url

    def is_healthy(self) -> bool:
        with suppress(OSError, HTTPException), closing(HTTPConnection(*self._address, timeout=5)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._end()
            self._reservation.close()

    def _open_log(self) -> IO[bytes]:
        if self._log_path:
            with suppress(OSError):  # Another node need not have the run's folder.
                self._log_path.parent.mkdir(parents=True, exist_ok=True)
                return self._log_path.open("a+b")
        self._log_path = None
        return TemporaryFile("a+b")

    def _bring_up(self) -> subprocess.Popen[bytes] | None:
        """A healthy process, or None once the server has been stopped."""
        process, timeout_s = self._spawn(), self._launch.startup_timeout_s
        deadline = time.monotonic() + timeout_s
        while process and not self.is_healthy():
            if process.poll() is not None:
                raise self._failure(f"exited with code {process.returncode} as it started")
            if time.monotonic() > deadline:
                raise self._failure(f"was not healthy after launch.startup_timeout_s, {timeout_s:g} s")
            time.sleep(0.25)
        return process

    def _executable(self) -> str:
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        if found := shutil.which(Path(self._launch.executable).expanduser(), path=path):
            return found
        raise RunFailure(
            f"cannot find {self._launch.executable!r} on {socket.gethostname()}: install vLLM, give its path in"
            " world_model.launch.executable, or name running servers in world_model.urls"
        )

    def _spawn(self) -> subprocess.Popen[bytes] | None:
        env = {"VLLM_NO_USAGE_STATS": "1"} | os.environ | self._launch.env
        # vLLM runs the compilers that were installed with it.
        env["PATH"] = os.pathsep.join([str(Path(self._command[0]).parent), *os.get_exec_path(env)])
        if self._key:
            env["VLLM_API_KEY"] = self._key  # As an argument, it would be in the log and in `ps`.
        with self._lock:
            self._end()
            if not self._stopped:
                self._process = subprocess.Popen(
                    ["/bin/sh", "-c", _TETHER, "sh", *self._command],
                    stdin=subprocess.PIPE,
                    stdout=self._log,
                    stderr=subprocess.STDOUT,
                    env=env,
                    start_new_session=True,
                )
            return self._process

    def _keep_running(self, process: subprocess.Popen[bytes] | None) -> None:
        while process:
            code = process.wait()
            # A job that is being ended loses its processes one by one, and the server may go just before this one.
            time.sleep(_RESTART_DELAY_S)
            self._report(self._failure(f"exited with code {code}, and is being started again"))
            process = self._restart()

    def _restart(self) -> subprocess.Popen[bytes] | None:
        for _ in range(_RESTARTS_IN_A_ROW):
            try:
                return self._bring_up()
            except RunFailure as failure:
                self._report(failure)
        self.stop()
        return None

    def _report(self, failure: RunFailure) -> None:
        if not self._stopped:
            print(failure, file=sys.stderr)

    def _end(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(_GRACE_S)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()

    def _failure(self, what: str) -> RunFailure:
        start = max(self._log_start, os.fstat(self._log.fileno()).st_size - _QUOTED_BYTES)
        lines = os.pread(self._log.fileno(), _QUOTED_BYTES, start).decode(errors="replace").splitlines()
        # A worker's error is the cause, and lies far above the traceback with which the server ends.
        causes = [line for line in lines[:-10] if re.search(r"\w(Error|Exception): ", line)][:5]
        quoted = [f"  {without_traces_of_key(line, self._key)[:500]}" for line in causes + lines[-10:]]
        log = f"its log, {self._log_path}," if self._log_path else "its log"
        return RunFailure("\n".join([f"vLLM on {socket.gethostname()} {what}; {log} says:", *quoted]))
