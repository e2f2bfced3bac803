"""What an episode on a real server costs: `python benchmarks/real_speed.py`. One server, running solutions."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable
from statistics import median
from time import perf_counter

import psutil
from twin_match import SCENARIOS, with_installed_server

from simrl import EnvironmentSpec, load_scenario, make_task

EPISODES = 300


async def measure(name: str) -> str:
    scenario = with_installed_server(load_scenario(name))
    tasks = [make_task(scenario, scenario.tasks[n % len(scenario.tasks)].id, n).under(()) for n in range(EPISODES)]
    seconds: defaultdict[str, list[float]] = defaultdict(list)

    async def timed(part: str, work: Awaitable[object]) -> None:
        started = perf_counter()
        await work
        seconds[part].append(perf_counter() - started)

    async with EnvironmentSpec(scenario, "real").opened() as environment:
        await timed("start", environment.reset(tasks[0]))
        started = perf_counter()
        for task in tasks:
            assert task.solution is not None
            await timed("reset", environment.reset(task))
            for call in task.solution.calls:
                await timed("call", environment.step(call))
            await timed("read back and grade", environment.grade(task.solution.answer))
        rate = EPISODES / (perf_counter() - started)
        memory = sum(child.memory_info().rss for child in psutil.Process().children(recursive=True))
    medians = ", ".join(f"{part} {median(times) * 1000:.1f} ms" for part, times in seconds.items())
    return f"{name}: {medians}; {rate:.0f} episodes/s; {memory / 2**20:.0f} MiB for the server and its guard"


if __name__ == "__main__":
    for scenario_name in SCENARIOS:
        print(asyncio.run(measure(scenario_name)))
