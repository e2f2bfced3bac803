"""`simrl serve --openenv` with OpenEnv's own clients, examples/openenv_harness.py and the code in docs/openenv.md."""

import json
import os
import socket
import subprocess
import sys

import pytest

from simrl import EnvironmentSpec, load_scenario, run_episode
from simrl.rollout.scripted import CarefulAgent
from simrl.scenario.splits import TaskSource
from tests.manual import ROOT, blocks

SESSIONS = 32


@pytest.fixture
def openenv_python():
    if "SIMRL_OPENENV_PYTHON" not in os.environ:
        pytest.skip("SIMRL_OPENENV_PYTHON does not name the Python of a virtual environment with openenv")
    return os.environ["SIMRL_OPENENV_PYTHON"]


@pytest.mark.slow
async def test_openenvs_clients_play_32_sessions_at_once_exactly_as_simrl_does(openenv_python, write):
    scenario = load_scenario("mcp_perturb")
    async with EnvironmentSpec(scenario).opened() as environment:
        tasks = TaskSource(scenario, 0).training("openenv", 0, 0, SESSIONS)
        episodes = [await run_episode(environment, CarefulAgent(scenario, task), task) for task in tasks]
    assert sum(bool(episode.perturbations) and episode.reward > 0 for episode in episodes) > SESSIONS / 2
    expected = [[e.prompt, *(turn.observation for turn in e.turns), e.reward] for e in episodes]
    sessions = [
        {"reset": {"seed": seed}, "calls": [(t.name, t.arguments) for t in episode.turns], "answer": episode.answer}
        for seed, episode in enumerate(episodes)
    ]
    (manual,) = (block.text for block in blocks("python") if block.page == "docs/openenv.md")

    command = f"-m simrl serve mcp_perturb --openenv --port 0 --max-sessions {SESSIONS}".split()
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            plan = {"sessions": sessions, "manual": manual.replace("http://127.0.0.1:8000", url)}
            clients = [
                openenv_python,
                "-I",
                ROOT / "tests/openenv_clients.py",
                url,
                write("plan.json", json.dumps(plan)),
            ]
            result = subprocess.run(clients, capture_output=True, text=True, timeout=600)
        finally:
            server.terminate()
    assert (result.returncode, server.returncode) == (0, 0), result.stderr

    seen = json.loads(result.stdout.splitlines()[-1])
    assert seen["sessions"] == expected
    assert len(seen["refusals"]) == 1 and "CAPACITY_REACHED" in seen["refusals"][0]
    assert seen["tool_client"] == seen["harness"] == expected[0]
    assert seen["tools"] == [*(tool.name for tool in tasks[0].tools), "submit_answer"]
    assert seen["validation"] is True


def test_a_port_that_is_taken_or_given_without_openenv_is_refused(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = cli("serve", "mcp_perturb", "--openenv", "--port", port)
    assert result.code == 2 and f"cannot listen on 127.0.0.1:{port}" in result.err
    result = cli("serve", "mcp_perturb", "--port", 1)
    assert result.code == 2 and "need --openenv" in result.err
