"""Finding the processes that a command started, and those that it left."""

import os
import signal
import time
from contextlib import contextmanager, suppress

import psutil


def environment_with(**changes):
    """Without what an earlier test's Ray has put there."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "VLLM_"))} | changes


@contextmanager
def paused(job):
    job.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        job.send_signal(signal.SIGCONT)


def descendants(pid, word=""):
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * (word in " ".join(process.cmdline()))
    return found


def survivors(processes):
    """Those that are still there after a while, which are then ended."""
    deadline = time.monotonic() + 30
    while True:
        alive = {}
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    alive[process] = process.cmdline()
        if not alive or time.monotonic() > deadline:
            send(signal.SIGKILL, alive)
            return list(alive.values())
        time.sleep(0.1)


def send(number, processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
