"""A sandbox's first process. Each line of its input is a request in JSON, which it answers with one line.

The kernel lets no other process of the sandbox signal it, and ends them all when it exits, at the end of its input.
"""

# pathlib is slow to import, and this starts for each episode.
# ruff: noqa: PTH123

import ctypes
import json
import os
import select
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from . import workspace
from .output import Output
from .processes import Processes, kill, statuses
from .terminal import Terminal

_PR_SET_DUMPABLE = 4
_TICK_S = 0.005
_IDLE_TICK_S = 0.1
_MOST_OUTPUTS = 256

Reply = dict[str, Any]


class Supervisor:
    def __init__(self, limits: dict[str, int], environment: dict[str, str]) -> None:
        self._processes = Processes(limits, environment)
        self._disk_bytes, self._output_bytes = limits["disk_mb"] << 20, limits["output_kb"] << 10
        self._outputs: list[Output] = []
        """Also those of earlier commands, to which a job in the background may still write."""
        self._terminal: Terminal | None = None
        self._hang_up = select.poll()
        self._hang_up.register(sys.stdin, select.POLLHUP)

    def serve(self) -> None:
        print("{}", flush=True)
        while True:
            while not self._pause(_IDLE_TICK_S, [sys.stdin]):
                pass
            name, arguments = json.loads(sys.stdin.readline())
            try:
                reply = getattr(self, name)(**arguments)
            except OSError as error:  # The disk is full, say, or a command made /workspace unreadable.
                reply = {"refused": error.strerror}
            print(json.dumps(reply), flush=True)

    def fill(self, entries: list[workspace.Entry]) -> Reply:
        workspace.fill(entries)
        return {}

    def read(self) -> Reply:
        entries, excess = workspace.read(self._disk_bytes)
        return {"entries": entries, "excess": excess}

    def run(self, argv: list[str], env: dict[str, str], stdin: str, timeout_s: float) -> Reply:
        (given, giving), (printed, printing) = os.pipe(), os.pipe()
        self._outputs.append(output := Output(printed, self._output_bytes))
        deadline, unsent = time.monotonic() + timeout_s, memoryview(stdin.encode())
        with open(giving, "wb", buffering=0) as pipe:
            try:
                command = self._processes.start(argv, env, given, printing)
            finally:
                os.close(given)
                os.close(printing)
            os.set_blocking(giving, False)
            while command.returncode is None and time.monotonic() < deadline:
                with suppress(BrokenPipeError):
                    unsent = unsent[pipe.write(unsent) or 0 :] if unsent else unsent
                if not unsent:
                    pipe.close()
                self._pause(_TICK_S)
        if (code := command.returncode) is None:
            kill(-command.pid)
        output.read()
        return self._reply(output.take()) | {"exit_code": 128 - code if code and code < 0 else code}

    def type(self, keys: str, duration: float, timeout_s: float) -> Reply:
        if self._terminal and self._terminal.has_ended:
            self._terminal.close()
            self._terminal = None
        if self._terminal is None:
            self._terminal = Terminal(self._processes, self._output_bytes, self._sleep)
            self._outputs.insert(0, self._terminal.output)
            self._terminal.wait_for_prompt(timeout_s)
        return self._reply(self._terminal.type(keys.encode(), duration, timeout_s))

    def stop_jobs(self) -> Reply:
        while statuses():
            kill(-1)
            self._pause(_TICK_S)
        return {}

    def _reply(self, output: str) -> Reply:
        notes, self._processes.notes = self._processes.notes, []
        return {"output": output, "notes": notes}

    def _sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._pause(left)

    def _pause(self, seconds: float, awaited: Sequence[Any] = ()) -> bool:
        """Until something is printed, at the latest. True if one of `awaited` can be read."""
        self._outputs = [output for output in self._outputs if output.is_open]
        if len(self._outputs) > _MOST_OUTPUTS:
            self._outputs.pop(1).close()
        ready = select.select([*awaited, *self._outputs], [], [], seconds)[0]
        if self._hang_up.poll(0):  # Even in the middle of a command, since simrl may have been killed.
            sys.exit()
        for output in self._outputs:
            output.read()
        self._processes.watch()
        return any(file in ready for file in awaited)


def main() -> None:
    # Should the machine run out of memory, the sandbox goes before the trainer does.
    with open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    # Commands run as the same user, who could otherwise trace this process, or write its replies through /proc.
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    os.umask(0o022)
    Supervisor(**json.loads(sys.stdin.readline())).serve()


if __name__ == "__main__":
    main()
