"""Starting the sandbox's processes under its limits, and watching over them."""

# pathlib is slow to import, and this starts for each episode.
# ruff: noqa: PTH123

import os
import resource
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from .workspace import MAX_FILES, WORKSPACE

_WATCH_EVERY_S = 0.1


class Status(NamedTuple):
    state: str
    cpu_s: float
    """With that of the children which it has waited for."""
    memory_kb: int
    switches: int
    """It rises whenever the process has run and gone to sleep again."""


class Processes:
    def __init__(self, limits: dict[str, int], environment: dict[str, str]) -> None:
        self._limits = limits
        self._environment = environment
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._watched = 0.0
        self._files = 0
        self.notes: list[str] = []
        """What was killed and why, for the next reply."""

    def start(
        self, argv: list[str], env: dict[str, str], stdin: int, output: int, first: Callable[[], Any] = lambda: None
    ) -> subprocess.Popen[bytes]:
        """Its `returncode` is set by `watch`."""

        def prepare() -> None:
            first()
            for limit, value in (
                (resource.RLIMIT_DATA, self._limits["memory_mb"] << 20),
                (resource.RLIMIT_FSIZE, self._limits["disk_mb"] << 20),
                (resource.RLIMIT_NPROC, self._limits["processes"]),
                (resource.RLIMIT_CPU, self._limits["cpu_s"]),
                (resource.RLIMIT_CORE, 0),
            ):
                hard = resource.getrlimit(limit)[1]
                resource.setrlimit(limit, (value if hard < 0 else min(value, hard),) * 2)

        child = subprocess.Popen(
            argv,
            stdin=stdin,
            stdout=output,
            stderr=output,
            cwd=WORKSPACE,
            env=self._environment | env,
            start_new_session=True,
            preexec_fn=prepare,
        )
        self._children[child.pid] = child
        return child

    def watch(self) -> None:
        """Reap what has ended, and enforce the limits that the kernel has only for one process, or not at all."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self._children.pop(ended[0], None):
                    child.returncode = os.waitstatus_to_exitcode(ended[1])
        if time.monotonic() - self._watched < _WATCH_EVERY_S:
            return
        self._watched = time.monotonic()
        sizes = {pid: status.memory_kb for pid, status in statuses().items()}
        while sum(sizes.values()) > self._limits["memory_mb"] << 10:
            del sizes[largest := max(sizes, key=lambda pid: sizes[pid])]
            self._kill(largest, f"killed: over the limit of {self._limits['memory_mb']} MB of memory")
        # Empty files take up no disk, but they do take the kernel's memory.
        files = sum(disk.f_files - disk.f_ffree for disk in map(os.statvfs, (WORKSPACE, "/tmp", "/dev/shm")))
        if files > max(MAX_FILES, self._files):
            self._kill(-1, f"killed: over the limit of {MAX_FILES:,} files")
        self._files = files

    def _kill(self, pid: int, why: str) -> None:
        self.notes += [] if why in self.notes else [why]
        kill(pid)


def kill(pid: int) -> None:
    """A negative number is a process group, and -1 is every process in the sandbox but this one."""
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def statuses() -> dict[int, Status]:
    """Of every process but this one."""
    found = {}
    for pid in (int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit() and entry.name != "1"):
        with suppress(OSError, IndexError):  # It has just ended.
            stat = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
            lines = (line.split() for line in _read(f"/proc/{pid}/status").split(b"\n"))
            numbers = {line[0]: int(line[1]) for line in lines if len(line) > 1 and line[1].isdigit()}
            cpu_s = sum(map(int, stat[11:15])) / os.sysconf("SC_CLK_TCK")
            memory_kb = numbers.get(b"RssAnon:", 0) + numbers.get(b"RssShmem:", 0)
            found[pid] = Status(stat[0].decode(), cpu_s, memory_kb, numbers.get(b"voluntary_ctxt_switches:", 0))
    return found


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
