"""Runs a server, and ends it and all that it started once simrl lets go of it or dies.

    python guard.py SCRATCH COMMAND...

A process that is killed cleans nothing up, so this one stands by. It leads the process group that
the server runs in, and shares the server's standard input, where it watches for the hang-up without
reading. It runs as a script, on the standard library alone, to stay small and start fast.
"""

import os
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

GRACE_S = 0.7
"""To exit after its input closes, and again after SIGTERM."""


def guard(scratch: str, command: list[str]) -> None:
    host = os.getppid()
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    # Handlers and not SIG_IGN, which the server would inherit.
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")

    events = select.poll()
    events.register(sys.stdin, select.POLLHUP)
    events.register(woken, select.POLLIN)
    # A fork of the host may hold the pipe open after the host's death, hence the second test.
    while not events.poll(500) and os.getppid() == host:
        pass

    with suppress(subprocess.TimeoutExpired):
        if status := server.wait(GRACE_S):
            print(f"(exit status {status})", file=sys.stderr, flush=True)
    os.killpg(0, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        server.wait(GRACE_S)
    server.kill()
    server.wait()
    if os.getppid() != host:
        shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    if os.getpgrp() != os.getpid():
        sys.exit("the guard ends its whole process group, so it must be started as the leader of a new one")
    guard(sys.argv[1], sys.argv[2:])
