"""Time and memory over a process and all its descendants, so that Ray and its actors count too."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil


def total(figure, root=None, without=()):
    """`figure(process)` summed over `root`, by default this process, and all under it but the ids `without`."""
    root, figures = root or psutil.Process(), []
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                figures.append(0 if process.pid in without else figure(process))
    return sum(figures)


def cpu_s(process):
    return sum(process.cpu_times()[:2])


def memory_gb(process):
    """The proportional set size, so that pages shared between processes count once."""
    return process.memory_full_info().pss / 1e9


@dataclass
class Cost:
    wall_s: float = 0.0
    cpu_s: float = 0.0


@contextmanager
def measured() -> Iterator[Cost]:
    """The cost of the block, once it has ended."""
    gc.freeze()  # As a run's learner does, and here for every side.
    cost, others, wall, own = Cost(), _others_cpu_s(), time.perf_counter(), time.process_time()
    yield cost
    cost.wall_s = time.perf_counter() - wall
    cost.cpu_s = time.process_time() - own + _others_cpu_s() - others


def settle():
    """Wait until Ray's processes have done starting up, which goes on for seconds after they first answer."""
    for _ in range(60):
        with measured() as cost:
            time.sleep(1)
        if cost.cpu_s < 0.08:
            return


def describe_load():
    return f"load average {psutil.getloadavg()[0]:.1f} on {psutil.cpu_count()} cores"


def _others_cpu_s():
    # This process has a finer clock than the kernel's ticks.
    return total(cpu_s, without=[psutil.Process().pid])
