import asyncio
import threading

import pytest

from simrl import Call, EnvironmentSpec, load_scenario, make_task
from simrl.core.errors import RunFailure
from simrl.rollout.cluster import RaySettings, ray_cluster
from simrl.rollout.concurrent import run_episodes
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.tasks import Script
from tests.servers import HANG, error

pytestmark = pytest.mark.slow

GROUPS, GROUP, TURNS = 16, 4, 3


@pytest.fixture(scope="module")
def pools():
    with ray_cluster(RaySettings()):
        from simrl.rollout.pool import SimulatorPool

        yield SimulatorPool


@pytest.fixture
def simulate(pools, tracker):
    """Runs all the groups at once, on two actors. Each call names its group, and finds nothing."""

    def agent(index, task):
        return ScriptedAgent(Script((Call("list_issues", {"label": f"<{task.seed}>"}),) * TURNS))

    def simulate(settings):
        scenario = load_scenario(tracker())
        tasks = [make_task(scenario, seed=seed) for seed in range(GROUPS) for _ in range(GROUP)]
        pool = pools.start(EnvironmentSpec(scenario, "llm", settings), 2)
        try:
            return [episode for episode, _ in asyncio.run(run_episodes(pool.environments(len(tasks)), tasks, agent))]
        finally:
            pool.close()

    return simulate


def groups_seen(requests):
    return {group for group in range(GROUPS) for request in requests if f"<{group}>" in request.last}


def test_groups_stay_on_a_replica_until_it_is_killed_and_then_lose_no_episode(serve, simulate):
    def dies_on_turn_two(request):
        if len(request.messages) == 2:
            return "[]"
        if sum(len(other.messages) > 2 for other in doomed.requests) == GROUP * len(groups_seen(doomed.requests)):
            threading.Thread(target=doomed.kill).start()
        return HANG

    arrived, everyone = [], threading.Event()

    def together(script):
        async def once_all_have_begun(request):
            arrived.append(request)
            if len(arrived) == GROUPS * GROUP:
                everyone.set()
            while not everyone.is_set():
                await asyncio.sleep(0.01)
            return script(request)

        return once_all_have_begun

    doomed, survivor = serve(together(dies_on_turn_two)), serve(together(lambda request: "[]"))
    episodes = simulate(doomed.settings(urls=[doomed.url, survivor.url], timeout_s=120))

    assert [(episode.status, len(episode.turns)) for episode in episodes] == [("done", TURNS)] * GROUPS * GROUP
    moved = groups_seen(doomed.requests)
    assert moved.isdisjoint(groups_seen([request for request in survivor.requests if len(request.messages) == 2]))
    assert {episode.seed for episode in episodes if episode.counts.get("simulator_failovers")} == moved != set()


def test_a_refused_key_stops_the_run_with_its_cause(serve, simulate):
    with pytest.raises(RunFailure, match="answered 401"):
        simulate(serve(error(401)).settings())
