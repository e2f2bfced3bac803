import asyncio
import os
import pickle
import random
import signal
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import pytest

from simrl import Action, Call, EnvironmentSpec, load_scenario, make_task
from simrl.core.errors import RunFailure
from simrl.models.chat import LaunchSettings, ModelSettings
from simrl.rollout.cluster import RaySettings, ray_cluster
from simrl.rollout.concurrent import run_episodes, run_to_end
from simrl.rollout.scripted import ScriptedAgent
from tests.rollout.launching import fake_vllm

pytestmark = pytest.mark.slow

# The least that is an MCP server, so that it starts at once. It keeps its count in a file.
SERVER = """
import json, os, sys
from pathlib import Path

count, log = Path(sys.argv[1], "count"), Path(sys.argv[2])
with log.open("a") as file:
    print(os.getpid(), file=file)
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        version = request["params"]["protocolVersion"]
        result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": {"name": "c", "version": ""}}
    elif request["method"] == "tools/call":
        name = request["params"]["name"]
        if name == "crash":
            sys.exit("it crashed")
        count.write_text(str(int(count.read_text()) + 1))
        result = {"content": [{"type": "text", "text": str(os.getpid()) if name == "whoami" else count.read_text()}]}
    else:
        result = {"tools": []}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
COUNTER = """
tools: [{name: add}, {name: whoami}, {name: crash}]
state: {files: {count: "0"}}
tasks: [{id: three, prompt: Count to three., checks: [{file: count, equals: "3"}]}]
real: {command: [python, server.py, "{workdir}", LOG], reuse: true, concurrency: SERVERS}
"""


@pytest.fixture(scope="module")
def ray():
    with ray_cluster(RaySettings()):
        import ray

        yield ray


@pytest.fixture
def start(ray):
    from simrl.rollout.pool import SimulatorPool

    with ExitStack() as stack:
        yield lambda spec, size, **more: stack.enter_context(closing(SimulatorPool.start(spec, size, **more)))


@pytest.fixture
def counter(write, tmp_path):
    def counter(servers):
        write("server.py", SERVER)
        text = COUNTER.replace("LOG", str(tmp_path / "pids")).replace("SERVERS", str(servers))
        return EnvironmentSpec(load_scenario(write("counter.yaml", text)), "real")

    return counter


class Calls:
    """Makes one call a turn, and does something else before its third."""

    def __init__(self, calls, meanwhile=lambda: None):
        self.waiting, self.meanwhile, self.made = list(calls), meanwhile, 0

    async def act(self, turns):
        if self.made == 2:
            self.meanwhile()
        self.made += 1
        return Action((self.waiting.pop(0),)) if self.waiting else Action()


ADD, WHOAMI, CRASH = (Call(name, {}) for name in ("add", "whoami", "crash"))
CLOSES = [Call("close_issues", {"ids": [number]}) for number in range(1, 6)]


def servers_started(tmp_path):
    return [int(pid) for pid in (tmp_path / "pids").read_text().split()]


def test_episodes_whose_actor_dies_go_on_where_they_were(ray, start, tracker):
    scenario = load_scenario(tracker("perturbations: [{include: flaky_api}]"))
    pool, tasks, agents = start(EnvironmentSpec(scenario), 2), [make_task(scenario, seed=n) for n in range(6)], []
    pid = ray.get(pool.actors[1].__ray_call__.remote(lambda _: os.getpid()))

    def agent(index, task):
        agents.append(index)
        return Calls(CLOSES, lambda: len(agents) <= 6 and index == 1 and os.kill(pid, signal.SIGKILL))

    disturbed, calm = (asyncio.run(run_episodes(pool.environments(4), tasks, agent)) for _ in range(2))
    assert [episode for episode, _ in disturbed] == [episode for episode, _ in calm]
    assert sorted(agents) == sorted([*range(6)] * 2)
    assert ray.get(pool.actors[1].__ray_call__.remote(lambda _: os.getpid())) != pid


def test_an_actor_restarts_with_scenarios_too_large_to_be_sent_inline(ray, start, tracker):
    noise = random.Random(0).randbytes(11 * 2**20).hex()
    scenario = load_scenario(tracker()).model_copy(update={"description": noise})
    pool = start(EnvironmentSpec(scenario), 1)
    os.kill(ray.get(pool.actors[0].__ray_call__.remote(lambda _: os.getpid())), signal.SIGKILL)
    played = asyncio.run(run_to_end(pool.environments(1)[0], lambda: Calls(CLOSES), make_task(scenario)))
    assert played.episode.status == "done"


def test_an_actor_that_is_gone_for_good_stops_the_run(ray, start, tracker):
    scenario = load_scenario(tracker())
    pool = start(EnvironmentSpec(scenario), 1)
    ray.kill(pool.actors[0])
    with pytest.raises(RunFailure, match="simulator actor cannot be started"):
        asyncio.run(run_to_end(pool.environments(1)[0], lambda: Calls(CLOSES), make_task(scenario)))


def test_labels_that_no_node_has_are_an_error_and_not_a_wait(ray, tracker):
    from simrl.rollout.pool import SimulatorPool

    with pytest.raises(RunFailure, match="ray start --labels=role=simulator"):
        SimulatorPool.start(EnvironmentSpec(load_scenario(tracker())), 1, {"role": "simulator"})


def test_episodes_wait_for_a_launched_replica_and_follow_it_to_its_new_url(ray, start, tracker, tmp_path):
    from simrl.rollout.launch import launched

    launch = LaunchSettings(model="works", executable=fake_vllm(tmp_path), gpus=0, env={"PID_FILE": f"{tmp_path}/pids"})
    scenario, calls = load_scenario(tracker()), [Call("list_issues", {"label": "none"})] * 3

    def kill_the_host():
        if len(servers_started(tmp_path)) == 2 and not killed:
            killed.append(host)
            for pid in (host, servers_started(tmp_path)[0]):
                with suppress(ProcessLookupError):  # The server may have followed its host already.
                    os.kill(pid, signal.SIGKILL)

    with launched(ModelSettings(launch=launch, retries=0)) as model:
        host, killed = ray.get(model._hosts[0].__ray_call__.remote(lambda _: os.getpid())), []
        pool = start(EnvironmentSpec(scenario, "llm", model), 1)
        tasks = [make_task(scenario, seed=seed) for seed in range(8)]
        rollouts = asyncio.run(run_episodes(pool.environments(4), tasks, lambda *_: Calls(calls, kill_the_host)))
    assert [(e.seed, e.status, len(e.turns)) for e, _ in rollouts] == [(seed, "done", 3) for seed in range(8)]
    assert len(servers_started(tmp_path)) == 4  # Each has a worker.


def test_a_real_server_that_dies_costs_no_episode_unless_the_episode_kills_it(start, counter, tmp_path):
    spec = counter(servers=1)
    pool, task = start(spec, 1), make_task(spec.scenario)

    def run(*calls):
        agents = []

        def agent():
            agents.append(Calls(calls, lambda: len(agents) == 1 and os.kill(servers_started(tmp_path)[-1], 9)))
            return agents[-1]

        return asyncio.run(run_to_end(pool.environments(1)[0], agent, task)).episode, len(agents)

    repeated, tries = run(ADD, ADD, ADD)
    assert ([turn.observation for turn in repeated.turns], repeated.reward, tries) == (["1", "2", "3"], 1, 1)
    # The new server would have answered otherwise, so the episode starts again.
    restarted, tries = run(WHOAMI, WHOAMI, WHOAMI)
    assert (len({turn.observation for turn in restarted.turns}), restarted.reward, tries) == (1, 1, 2)
    broken, _ = run(ADD, CRASH)
    assert broken.status == "env_failure"
    assert "it crashed" in broken.failure


def test_processes_share_a_pool_within_its_capacity_and_reuse_its_servers(ray, start, counter, tmp_path):
    spec = counter(servers=3)
    pool, task = start(spec, 2, name="shared"), make_task(spec.scenario)
    assert type(pool).start(spec, 2, name="shared") == pool
    assert len(pickle.dumps(pool)) < 20_000

    @ray.remote(num_cpus=0)
    def worker(pool):
        class Three:
            async def act(self, turns):
                await asyncio.sleep(0.01)
                return Action() if turns else Action((Call("add", {}),) * 3)

        async def episode():
            async with pool.environment() as environment:
                return (await run_to_end(environment, Three, task)).episode

        async def episodes():
            return await asyncio.gather(*(episode() for _ in range(12)))

        return asyncio.run(episodes())

    elsewhere = worker.remote(pool)
    here = asyncio.run(run_episodes(pool.environments(99), [task] * 60, lambda *_: Calls([ADD] * 3)))
    episodes = [*ray.get(elsewhere), *(episode for episode, _ in here)]
    assert [[turn.observation for turn in episode.turns] for episode in episodes] == [["1", "2", "3"]] * 72
    assert len(servers_started(tmp_path)) == 3


def test_an_environment_comes_back_from_a_client_that_is_cancelled_or_dies(ray, start, counter):
    spec = counter(servers=1)
    pool, task = start(spec, 4), make_task(spec.scenario)

    @ray.remote(num_cpus=0, max_retries=0)
    def die_in_an_episode(pool):
        asyncio.run(pool.environments(1)[0].reset(task))
        time.sleep(0.1)
        os._exit(1)

    async def hold(held):
        async with pool.environment() as environment:
            await environment.reset(task)
            held.set()
            await asyncio.sleep(600)

    async def cancel_a_holder_and_a_waiter():
        held = asyncio.Event()
        both = [asyncio.create_task(hold(held)) for _ in range(2)]
        await held.wait()
        for client in both:
            client.cancel()
        await asyncio.wait(both)

    asyncio.run(cancel_a_holder_and_a_waiter())
    with pytest.raises(ray.exceptions.WorkerCrashedError):
        ray.get(die_in_an_episode.remote(pool), timeout=60)
    last = run_to_end(pool.environments(1)[0], lambda: Calls([ADD] * 3), task)
    assert asyncio.run(asyncio.wait_for(last, 60)).episode.reward == 1


def test_one_pool_serves_scenarios_of_different_kinds_each_within_its_own_capacity(start, counter, tracker, tmp_path):
    real, twin = counter(servers=3), EnvironmentSpec(load_scenario(tracker()))
    pool = start([real, twin], 2)
    tasks = [make_task(spec.scenario, seed=seed) for spec in (real, twin) for seed in range(7)]
    environments = pool.environments(8)

    async def in_lockstep():
        """No episode goes on until every environment has begun one."""
        arrived, everyone = [], asyncio.Condition()

        class Waits(Calls):
            async def act(self, turns):
                if not self.made:
                    arrived.append(self)
                    async with everyone:
                        everyone.notify_all()
                        await everyone.wait_for(lambda: len(arrived) >= len(environments))
                return await super().act(turns)

        def agent(_, task):
            return Waits([ADD] * 3 if task.scenario == "counter" else CLOSES[:1])

        return await asyncio.wait_for(run_episodes(environments, tasks, agent), 120)

    episodes = [episode for episode, _ in asyncio.run(in_lockstep())]
    assert [[turn.observation for turn in episode.turns] for episode in episodes[:7]] == [["1", "2", "3"]] * 7
    assert [(episode.status, episode.turns[0].executed) for episode in episodes[7:]] == [("done", True)] * 7
    assert len(servers_started(tmp_path)) == 3
    with pytest.raises(RunFailure, match="has no scenario 'other'"):
        asyncio.run(environments[0].reset(replace(tasks[0], scenario="other")))
    with pytest.raises(RunFailure, match="two are named 'counter'"):
        start([real, real], 1)


def test_a_conversation_goes_on_where_it_was_when_its_actor_dies(ray, start):
    scenario = load_scenario("support")
    pool, task = start(EnvironmentSpec(scenario), 1), make_task(scenario, "cancel").under(())
    pid = ray.get(pool.actors[0].__ray_call__.remote(lambda _: os.getpid()))

    class Killing(ScriptedAgent):
        async def hear(self, text):
            if text == task.user.says[-1]:
                os.kill(pid, signal.SIGKILL)

    ((episode, _),) = asyncio.run(run_episodes(pool.environments(1), [task], lambda *_: Killing(task.solution)))
    assert episode.reward == 1 and tuple(message.text for message in episode.messages[2::2]) == task.user.says
