"""An interactive bash on a pseudo-terminal."""

import fcntl
import os
import re
import select
import termios
import time
from collections.abc import Callable
from contextlib import suppress

from .output import Output
from .processes import Processes, Status, statuses

_TICK_S = 0.01
_LEAST_S = 0.2
"""So that a short duration still shows what a quick command prints."""
_ROWS, _COLUMNS = 50, 160
_BASH = ["bash", "--norc", "-i"]
_ENVIRONMENT = {"PS1": r"\u@\h:\w\$ ", "TERM": "vt100", "HISTFILE": "/dev/null"}
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[()].|.)|[\x00\x07\x0e\x0f]")


class Terminal:
    def __init__(self, processes: Processes, limit: int, pause: Callable[[float], None]) -> None:
        """`pause` lets so many seconds pass, or fewer, and reads `output` meanwhile."""
        self._keyboard, self._input = os.openpty()
        termios.tcsetwinsize(self._input, (_ROWS, _COLUMNS))
        self.output = Output(self._keyboard, limit)
        self._pause = pause
        self._open_line = ""
        try:
            self._shell = processes.start(_BASH, _ENVIRONMENT, self._input, self._input, first=_take_terminal)
        except OSError:
            self.close()
            raise

    @property
    def has_ended(self) -> bool:
        return self._shell.returncode is not None

    def wait_for_prompt(self, most_s: float) -> None:
        """What is typed before it would be shown twice."""
        deadline = time.monotonic() + most_s
        while not (self._open_line.endswith("$ ") or self.has_ended) and time.monotonic() < deadline:
            self._pause(_TICK_S)
            self._open_line += self.output.take()

    def type(self, keys: bytes, duration: float, most_s: float) -> str:
        """The screen from the line that was typed on, after `duration`, or as soon as nothing more can happen.

        Time in which a process waits for a core does not count, so that a busy machine shows the same screen.
        """
        before, then = statuses(), time.monotonic()
        deadline, elapsed = then + most_s, 0.0
        while elapsed < max(duration, _LEAST_S) and then < deadline and not self.has_ended:
            with suppress(BlockingIOError):
                keys = keys[os.write(self._keyboard, keys[:1024]) :]
            self._pause(_TICK_S)
            is_unread = bool(keys or select.select([self._input], [], [], 0)[0])
            after, now = statuses(), time.monotonic()
            if any(status.state in "RD" for status in after.values()):
                elapsed += max(0, _cpu_s(after) - _cpu_s(before))
            elif after != before:
                elapsed += _TICK_S
            elif list(after) == [self._shell.pid] and not is_unread:
                break
            else:
                elapsed += now - then
            before, then = after, now
        for _ in range(32):  # The terminal holds no more than this many reads.
            self.output.read()
        screen = _plain(self._open_line + self.output.take())
        self._open_line = screen.rpartition("\n")[2][-1000:]
        return screen.rstrip()

    def close(self) -> None:
        self.output.close()
        os.close(self._input)


def _take_terminal() -> None:
    """So that Ctrl-C reaches the command in the foreground."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _cpu_s(processes: dict[int, Status]) -> float:
    return sum(status.cpu_s for status in processes.values())


def _plain(text: str) -> str:
    """As it reads on a screen. Colours go, and a line that was written over keeps its last words."""
    lines = _ESCAPE.sub("", text).split("\n")
    # Where a typed line reaches the edge, bash goes on with a space and a return.
    return "\n".join(line.rstrip("\r").replace(" \r", "").rpartition("\r")[2] for line in lines)
