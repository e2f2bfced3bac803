"""Whether the simulator pool adds to a slow world model's latency: 512 episodes at once, against a mock.

No schedule can finish before the episode whose own waits add up to the most. The targets are at most 1.15 times
that, and under 2 GB for the driver, Ray and the actors together.
"""

import argparse
import asyncio
import math
import multiprocessing
import re
import socket
import time
from functools import partial

from aiohttp import web
from measuring import cpu_s, describe_load, memory_gb, total

from simrl import Call, EnvironmentSpec, load_scenario, make_task
from simrl.core.draws import stream
from simrl.models.chat import ModelSettings
from simrl.rollout.cluster import RaySettings, ray_cluster
from simrl.rollout.concurrent import run_episodes
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.tasks import Script

MEDIAN_S, SIGMA, TURNS, GROUP = 2.0, 0.8, 8, 8


def latency(label):
    return stream("latency", label).lognormvariate(math.log(MEDIAN_S), SIGMA)


def labels(episode):
    """No issue carries them, so the true reply is always `[]`. Each tells the mock how long to wait."""
    return [f"episode-{episode}-turn-{turn}" for turn in range(TURNS)]


def serve_mock(listener):
    async def chat(request):
        body = await request.json()
        await asyncio.sleep(latency(re.search(r"episode-\d+-turn-\d+", body["messages"][-1]["content"])[0]))
        return web.json_response({"choices": [{"message": {"content": "[]"}, "finish_reason": "stop"}]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    web.run_app(app, sock=listener, backlog=4096, print=None, access_log=None)


async def measure(pool, tasks, mock):
    def agent(index, task):
        return ScriptedAgent(Script(tuple(Call("list_issues", {"label": label}) for label in labels(index))))

    ours = partial(total, without=[mock.pid])
    environments = pool.environments(len(tasks))
    # As in any training step but the first, the actors are up and have imported the client.
    await asyncio.gather(*(environment.reset(tasks[0]) for environment in environments[: len(pool.actors)]))
    cpu_before_s, start, peak_gb = ours(cpu_s), time.monotonic(), 0
    running = asyncio.create_task(run_episodes(environments, tasks, agent))
    ended = []
    running.add_done_callback(lambda _: ended.append(time.monotonic()))
    while not ended:
        peak_gb = max(peak_gb, await asyncio.to_thread(ours, memory_gb))
        await asyncio.wait([running], timeout=5)
    return [episode for episode, _ in running.result()], ended[0] - start, peak_gb, ours(cpu_s) - cpu_before_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=512)
    parser.add_argument("--actors", type=int, default=2)
    options = parser.parse_args()

    listener = socket.create_server(("127.0.0.1", 0))
    mock = multiprocessing.Process(target=serve_mock, args=[listener], daemon=True)
    mock.start()
    model = ModelSettings(urls=f"http://127.0.0.1:{listener.getsockname()[1]}/v1", name="mock")
    scenario = load_scenario("mcp_perturb")
    tasks = [make_task(scenario, seed=index // GROUP).under(()) for index in range(options.episodes)]
    with ray_cluster(RaySettings()):
        from simrl.rollout.pool import SimulatorPool

        pool = SimulatorPool.start(EnvironmentSpec(scenario, "llm", model), options.actors)
        episodes, wall_s, peak_gb, busy_s = asyncio.run(measure(pool, tasks, mock))
        pool.close()

    failures = [episode.failure for episode in episodes if episode.failure]
    assert not failures, failures[0]
    requests = sum(episode.counts["simulator_requests"] for episode in episodes)
    slowest_s = max(sum(map(latency, labels(index))) for index in range(options.episodes))
    print(f"{len(episodes)} episodes, {requests:.0f} requests, {options.actors} actors")
    print(f"slowest episode's own waits  {slowest_s:.1f} s")
    print(f"all episodes                 {wall_s:.1f} s, {wall_s / slowest_s:.3f} times that (target: 1.15)")
    print(f"peak memory                  {peak_gb:.2f} GB (target: 2)")
    print(f"processor time               {busy_s:.1f} s, {describe_load()}")


if __name__ == "__main__":
    main()
