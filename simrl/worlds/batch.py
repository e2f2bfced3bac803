"""Building many worlds or scenarios into a folder, on several cores."""

import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import Pool
from pathlib import Path
from typing import TypeVar

from simrl.core.errors import InputError, Place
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
    """A file that holds the same world already is left as it is, so an interrupted build can be run again."""
    path = folder / f"{re.sub(r'[^-_0-9A-Za-z]', '_', world.theme)}-{world.number:07d}.sqlite"
    if not path.exists() or replace:
        save_world(world, path)
    elif path.read_bytes() != world.snapshot:
        raise InputError.at(Place(str(path)), "this file holds something else; choose another --out, or pass --force")
    return path
