"""Building many worlds or scenarios into a folder, on several cores."""

import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import Pool
from pathlib import Path
from typing import TypeVar

from simrl.core.files import write_once
from simrl.worlds.world import World, save_world

T = TypeVar("T")

_WORTH_A_PROCESS = 10


@contextmanager
def building(build: Callable[[int], T], numbers: range, jobs: int) -> Iterator[Iterator[T]]:
    """What each number gives, in order. Workers write nothing, so none leaves a file when the caller is stopped."""
    if (jobs := min(jobs, len(numbers) // _WORTH_A_PROCESS)) < 2:
        yield map(build, numbers)
        return
    with Pool(jobs, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)) as pool:
        # A batch at a time: a pool would otherwise run ahead of a slow disk, and hold every world in memory.
        size = 16 * jobs
        yield (world for start in range(0, len(numbers), size) for world in pool.imap(build, numbers[start:][:size]))


def keep(world: World, folder: Path, *, replace: bool) -> Path:
    path = folder / f"{re.sub(r'[^-_0-9A-Za-z]', '_', world.theme)}-{world.number:07d}.sqlite"
    if replace:
        save_world(world, path)
    else:
        write_once(path, world.snapshot, "choose another --out, or pass --force")
    return path
