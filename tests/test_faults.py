"""A real `python -m simrl.run` is interrupted, and then resumed on a cluster that loses a node."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from simrl.core.files import BUNDLED
from simrl.runs.store import RunStore
from tests.processes import descendants, environment_with, paused, send, survivors
from tests.rollout.launching import fake_vllm

pytestmark = pytest.mark.slow

STEPS = 6
SETTINGS = (
    *("arm=real_perturbed", f"train.steps={STEPS}", "train.groups=2", "eval.tasks=4", "eval.per_perturbation=0"),
    *("policy.tiny.episodes=300", "policy.tiny.steps=200"),
)
SCENARIO = """
extends: mcp_perturb
real: {command: [python, serve.py, "{database}"], concurrency: 2}
"""
SPREAD = """
from simrl import EnvironmentSpec, load_scenario
from simrl.rollout.cluster import RaySettings, ray_cluster

with ray_cluster(RaySettings()):
    import ray

    from simrl.rollout.pool import SimulatorPool

    actors = SimulatorPool.start(EnvironmentSpec(load_scenario("mcp_perturb")), 2).actors
    nodes = [actor.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id()) for actor in actors]
    print(len(set(ray.get(nodes))), "nodes")
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@contextmanager
def running(*arguments, cwd, **environment):
    """In a process group of its own, as a shell runs a command. It writes to `cwd / "stderr"`."""
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job inherits SIG_IGN.
    with (cwd / "stderr").open("w") as log:
        options = {"stderr": log, "cwd": cwd, "env": environment_with(**environment), "preexec_fn": interruptible}
        with subprocess.Popen([sys.executable, *arguments], process_group=0, **options, **PIPES) as job:
            try:
                yield job
            except BaseException as error:
                job.kill()
                error.add_note((cwd / "stderr").read_text())
                raise


def training(folder, *settings, **environment):
    """Its server is a script that imports the file beside it."""
    home = folder / "scenario"
    home.mkdir(parents=True, exist_ok=True)
    shutil.copy(BUNDLED / "scenarios/mcp_perturb/server.py", home / "tracker.py")
    (home / "serve.py").write_text("from tracker import server\nserver.run()\n")
    (home / "s.yaml").write_text(SCENARIO)
    command = ("-m", "simrl.run", "scenario=scenario/s.yaml", "run_dir=run", *SETTINGS, *settings)
    return running(*command, cwd=folder, **environment)


def until(job, condition):
    deadline = time.monotonic() + 300
    while not (result := condition()):
        assert job.poll() is None, "the run ended too soon"
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def last_step(folder):
    return max((int(path.name.removeprefix("step-")) for path in folder.glob("run/checkpoints/step-*")), default=0)


@contextmanager
def two_nodes():
    """The environment that a driver needs, and the script that holds the cluster."""
    with TemporaryDirectory() as home:  # Short, for the sockets in it.
        # Without this file in HOME, Ray asks the clouds' metadata addresses where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "300",
        }
        command = [sys.executable, "-P", Path(__file__).with_name("two_nodes.py")]
        with subprocess.Popen(command, env=environment_with(**environment), cwd=home, **PIPES) as nodes:
            yield environment, nodes


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    """A run that got Ctrl-C in its third step or so: its folder, its exit status and the processes that it had."""
    folder = tmp_path_factory.mktemp("interrupted")
    with training(folder) as job:
        until(job, lambda: last_step(folder) >= 2)
        with paused(job):
            processes = descendants(job.pid)
            assert all(descendants(job.pid, part) for part in ("raylet", "Agent", "serve.py", "wandb"))
            os.killpg(job.pid, signal.SIGINT)
        return folder, job.wait(60), processes


def test_ctrl_c_leaves_one_line_and_no_process(interrupted):
    folder, status, processes = interrupted
    assert (status, survivors(processes)) == (130, [])
    said = (folder / "stderr").read_text()
    assert said.endswith("\nInterrupted. The same command resumes the run.\n")
    assert "Traceback" not in said
    assert 2 <= last_step(folder) < STEPS - 1


@pytest.mark.long
@pytest.mark.fragile
def test_a_run_that_loses_the_pools_node_ends_as_an_undisturbed_one(interrupted, tmp_path):
    calm, disturbed = tmp_path / "calm", tmp_path / "disturbed"
    for folder in (calm, disturbed):
        shutil.copytree(interrupted[0] / "run", folder / "run", ignore=shutil.ignore_patterns("wandb"))
    shutil.rmtree(calm / "run/checkpoints")  # It shares the warm start, and takes every step itself.
    with training(calm, "wandb.mode=disabled") as job:
        assert job.wait(300) == 0

    with two_nodes() as (environment, nodes):
        address, raylet = nodes.stdout.readline().strip(), int(nodes.stdout.readline())
        with running("-c", SPREAD, cwd=tmp_path, RAY_ADDRESS=address, **environment) as job:
            assert "2 nodes\n" in job.stdout

        settings = (f"ray.address={address}", "+pool.labels.role=simulator", "wandb.mode=disabled")
        with training(disturbed, *settings, **environment) as job:
            until(job, lambda: "Run folder" in (disturbed / "stderr").read_text())
            shutil.rmtree(disturbed / "scenario")
            until(job, lambda: last_step(disturbed) > last_step(interrupted[0]))
            with paused(job):
                servers = descendants(raylet, "serve.py")
                assert servers
                send(signal.SIGSTOP, servers)  # So that the node dies with episodes under way.
            time.sleep(1)
            assert last_step(disturbed) < STEPS
            print(file=nodes.stdin, flush=True)
            replacement = int(nodes.stdout.readline())
            until(job, lambda: descendants(replacement, "serve.py"))
            assert job.wait(300) == 0
        assert survivors(descendants(replacement, "serve.py")) == []

    summaries = [json.loads((folder / "run/summary.json").read_text()) for folder in (calm, disturbed)]
    stores = [RunStore(folder / "run") for folder in (calm, disturbed)]
    assert summaries[0]["weights_sha256"] == summaries[1]["weights_sha256"] != stores[0].facts()["start"]
    for phase in ("train", "after"):
        assert list(stores[0].batches(phase)) == list(stores[1].batches(phase))
    assert [(batch.step, len(batch.episodes)) for batch in stores[1].batches("train")] == [
        (step, 16) for step in range(1, STEPS + 1)
    ]
    assert not any(episode.failure for batch in stores[1].batches("train") for episode in batch.episodes)


DRIVER = """
import sys, time
from contextlib import closing
from pathlib import Path

from simrl import EnvironmentSpec, load_scenario, make_task
from simrl.core.console import exit_on_error
from simrl.models.chat import LaunchSettings, ModelSettings
from simrl.rollout.cluster import RaySettings, ray_cluster
from simrl.runs.folder import claim

with exit_on_error(), claim(Path("run"), {}, 1), ray_cluster(RaySettings()):
    import ray

    from simrl.rollout.launch import launched
    from simrl.rollout.pool import SimulatorPool
    from simrl.rollout.requests import ResetRequest

    scenario = load_scenario("mcp_perturb")
    launch = LaunchSettings(model="works", executable=sys.argv[1], gpus=0, env={"PID_FILE": "/dev/null"})
    pool = SimulatorPool.start(EnvironmentSpec(scenario, "real"), 1)
    with closing(pool), launched(ModelSettings(launch=launch)):
        actor = pool.actors[0]
        ray.get(actor.serve.remote([("an environment", ResetRequest(scenario.name, make_task(scenario)))], None))
        ray.wait([a_steps_episodes := actor.__ray_call__.remote(lambda _: bytes(2**20))])
        print("up", flush=True)
        ray.get(actor.__ray_call__.options(max_task_retries=-1).remote(lambda _: time.sleep(600)))
"""


@contextmanager
def driver(folder):
    """It waits for Ray, as a run's does, with a real server and a replica up."""
    with running("-c", DRIVER, fake_vllm(folder), cwd=folder) as job:
        assert "up\n" in job.stdout
        assert all(descendants(job.pid, part) for part in ("Agent", "server.py", "fake_vllm"))
        yield job, descendants(job.pid)


def test_sigkill_leaves_no_process(tmp_path):
    with driver(tmp_path) as (job, processes):
        job.kill()
        assert survivors(processes) == []


def test_sigterm_to_every_process_leaves_one_line_and_no_process(tmp_path):
    with driver(tmp_path) as (job, processes):
        # The worst order: the node is gone by the time that the driver hears of it.
        [raylet] = descendants(job.pid, "raylet/raylet")
        raylet.terminate()
        until(job, lambda: raylet.status() == psutil.STATUS_ZOMBIE)
        send(signal.SIGTERM, processes)
        job.terminate()
        assert job.wait(90) == 143
        starting, started, *rest = (tmp_path / "stderr").read_text().splitlines()
        assert starting.startswith("Starting works") and started.startswith("works answers at")
        assert rest == ["Interrupted. The same command resumes the run."]
        assert survivors(processes) == []
