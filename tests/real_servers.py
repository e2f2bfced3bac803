"""Real MCP servers for tests: the official ones from .tools, and one that misbehaves on request."""

import json
import os
import time
from pathlib import Path

import psutil
import pytest

from benchmarks.twin_match import with_installed_server
from simrl import Call, EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.tasks import Script

WAYWARD = str(Path(__file__).parent / "envs/backends/wayward_server.py")


def official(name):
    """The bundled scenario, on the installed copy of its server."""
    scenario = with_installed_server(load_scenario(name))
    if scenario.real.command[0] == "npx":
        pytest.skip(f"not installed: npm install --prefix .tools {scenario.real.command[2]}")
    return scenario


def wayward(folder, *, checks=({"called": "run"},), real=(), **keys):
    """The path of a scenario on the wayward server."""
    document = {
        "tools": [{"name": name} for name in ("say", "refuse", "hang", "crash", "run", "sql", "absent")],
        "tasks": [{"id": "try", "prompt": "Try it.", "checks": list(checks)}],
        "real": {"command": ["python", WAYWARD]} | dict(real),
    }
    path = folder / "wayward.json"
    path.write_text(json.dumps(document | keys, indent=1))
    return path


def run(code):
    """A call that the wayward server answers by evaluating Python."""
    return ("run", {"code": code})


async def episodes(scenario, *scripts, kind="real"):
    """One unperturbed episode for each list of calls, all on one environment."""
    scenario = load_scenario(scenario) if isinstance(scenario, Path) else scenario
    task = make_task(scenario).under(())
    async with EnvironmentSpec(scenario, kind).opened() as environment:
        agents = [ScriptedAgent(Script(tuple(Call(*call) for call in calls))) for calls in scripts]
        return [await run_episode(environment, agent, task) for agent in agents]


def said(episode):
    return [turn.observation for turn in episode.turns]


def survivors(pids, wait_s=20):
    """Those still running after a while. A zombie has ended: it waits only for its parent."""

    def runs(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + wait_s
    while (running := list(filter(runs, pids))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return running


@pytest.fixture(autouse=True)
def no_process_left():
    before = psutil.Process().children(recursive=True)
    yield
    started = [child.pid for child in psutil.Process(os.getpid()).children(recursive=True) if child not in before]
    assert not survivors(started, wait_s=2)
