"""How fast worlds are built and searched: `python benchmarks/world_build.py [WORLDS]`, 1,000 by default."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from simrl import State, load_scenario, make_task
from simrl.worlds.tools import SearchTools
from simrl.worlds.world import read_world

THEME = "smartphones_2029"


def build(count: int, folder: str) -> None:
    command = [sys.executable, "-m", "simrl", "world", "build", THEME, "--count", str(count), "--jobs", "2"]
    start = time.perf_counter()
    process = subprocess.Popen([*command, "--out", folder], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    files = list(Path(folder).glob("*.sqlite"))
    assert (status, len(files)) == (0, count)
    disk = sum(path.stat().st_size for path in files) / 2**20
    print(
        f"{count:>5} worlds: {wall:.1f} s, {cpu:.1f} s of CPU, peak {usage.ru_maxrss >> 10} MiB, files {disk:.0f} MiB"
    )


def search(folder: str) -> None:
    """By names, as proofs do, and by whole questions, whose common words match most pages."""
    times: dict[str, list[float]] = {"a name": [], "a whole question": []}
    for path in sorted(Path(folder).glob("*.sqlite"))[:50]:
        world = read_world(path)
        with State(world.snapshot) as state:
            tools = SearchTools(state)
            for question in world.questions:
                for kind, query in zip(times, (question.proof[-1].query, question.text), strict=True):
                    start = time.perf_counter()
                    tools.web_search(query)
                    times[kind].append(1000 * (time.perf_counter() - start))
    for kind, taken in times.items():
        print(f"a search for {kind}: median {median(taken):.2f} ms, p99 {quantiles(taken, n=100)[-1]:.2f} ms")


def draw(count: int = 15_000) -> None:
    scenario, start = load_scenario("search_fictional"), time.perf_counter()
    size = max(len(make_task(scenario, seed=seed).initial_state) for seed in range(count))
    each = 1000 * (time.perf_counter() - start) / count
    print(
        f"drawing {count:,} tasks of search_fictional: {each:.2f} ms each, worlds included; state {size / 1024:.0f} KiB"
    )


if __name__ == "__main__":
    worlds = int(sys.argv[1]) if sys.argv[1:] else 1_000
    with TemporaryDirectory() as few, TemporaryDirectory() as many:
        build(worlds // 10, few)
        build(worlds, many)
        search(many)
    draw()
