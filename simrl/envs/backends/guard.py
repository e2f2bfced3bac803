"""Runs a server, and ends it and all that it started once simrl lets go of it or dies.

    python guard.py SCRATCH MAX_LINE_BYTES COMMAND...

A process that is killed cleans nothing up, so this one stands by. It leads the process group that
the server runs in, and shares the server's standard input, where it watches for the hang-up without
reading. It also passes the server's output on, and ends a server whose line is too long, which the
SDK would gather without limit. It runs as a script, on the standard library alone, to stay small and start fast.
"""

import os
import select
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress

GRACE_S = 0.7
"""To exit after its input closes, and again after SIGTERM."""
MAX_LOG_BYTES = 16 * 2**20
"""Of standard error, a file of which only the end is ever read."""


def relay(server: subprocess.Popen[bytes], max_line_bytes: int) -> None:
    assert server.stdout is not None
    line_bytes = 0
    with suppress(OSError):
        while chunk := os.read(server.stdout.fileno(), 2**16):
            first_end = chunk.find(b"\n")
            if line_bytes + (len(chunk) if first_end < 0 else first_end) > max_line_bytes:
                server.kill()
                os.write(2, f"(a line of its output is over the limit of {max_line_bytes >> 20} MiB)\n".encode())
                break
            line_bytes = line_bytes + len(chunk) if first_end < 0 else len(chunk) - chunk.rfind(b"\n") - 1
            while chunk:
                chunk = chunk[os.write(1, chunk) :]
    server.stdout.close()


def guard(scratch: str, max_line_bytes: int, command: list[str]) -> None:
    host = os.getppid()
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    # Handlers and not SIG_IGN, which the server would inherit.
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        server = subprocess.Popen(command, stdout=subprocess.PIPE)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    relaying = threading.Thread(target=relay, args=(server, max_line_bytes), daemon=True)
    relaying.start()

    events = select.poll()
    events.register(sys.stdin, select.POLLHUP)
    events.register(woken, select.POLLIN)
    # A fork of the host may hold the pipe open after the host's death, hence the second test.
    while not events.poll(500) and os.getppid() == host:
        if os.fstat(2).st_size > MAX_LOG_BYTES:
            os.ftruncate(2, 0)

    with suppress(subprocess.TimeoutExpired):
        if status := server.wait(GRACE_S):
            print(f"(exit status {status})", file=sys.stderr, flush=True)
    os.killpg(0, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        server.wait(GRACE_S)
    server.kill()
    server.wait()
    relaying.join(GRACE_S)
    if os.getppid() != host:
        shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    if os.getpgrp() != os.getpid():
        sys.exit("the guard ends its whole process group, so it must be started as the leader of a new one")
    guard(sys.argv[1], int(sys.argv[2]), sys.argv[3:])
