"""The bundled `gitea`: its twin, and the real Gitea where that is on PATH."""

import asyncio
import json
import shutil
import time

import pytest

from benchmarks.gitea_match import compare
from simrl import Call, EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.core.files import BUNDLED
from simrl.envs.backends import check_real_training
from simrl.envs.backends.http_server import HttpServer
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.tasks import Script
from tests.real_servers import no_process_left, said  # noqa: F401

REPO = {"owner": "acme", "repo": "shop"}
REAL = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("gitea"), reason="gitea is not on PATH")]


def on_the_server(test):
    return REAL[0](REAL[1](test))


def hasty(task):
    """What an agent does that trusts the API, and something of the reply that misleads or stops it."""
    given = task.vars

    def call(name, **arguments):
        return Call(name, REPO | arguments)

    def on_issue(name, **body):
        return call(name, index=given.get("issue"), body=body)

    create = call("issueCreateIssue", body={"title": given.get("title")})
    return {
        "close_blocked": ([on_issue("issueEditIssue", state="closed")], '"status": 412'),
        "oldest": ([call("issueListIssues", limit=100)], f'"X-Total-Count": "{given.get("total")}"'),
        "count_labelled": ([call("issueListIssues", labels=given["new_label"])], '"body": [{"number"'),
        "new_label": ([on_issue("issueAddLabel", labels=[given["new_label"]])], '"status": 200'),
        "remove_label": ([call("issueRemoveLabel", index=given.get("issue"), id=given.get("id", 0) % 5 + 1)], "204"),
        "add_assignee": ([on_issue("issueEditIssue", assignees=[given.get("login")])], '"status": 201'),
        "reopen": ([call("issueListIssues", q=given.get("title")), create], '"body": []'),
        "report": ([create, create], '"status": 201'),
        "comment": ([on_issue("issueCreateComment", body=given.get("text"))] * 2, '"status": 201'),
    }[task.id]


@pytest.mark.parametrize("kind", ["grounded", pytest.param("real", marks=REAL)])
async def test_each_solution_scores_1_and_each_task_traps_a_hasty_agent_with_nothing_injected(kind):
    scenario = load_scenario("gitea")
    check_real_training(scenario)
    async with EnvironmentSpec(scenario, kind).opened() as environment:
        for task in (make_task(scenario, spec.id).under(()) for spec in scenario.tasks):
            solved = await run_episode(environment, ScriptedAgent(task.solution), task)
            calls, sign = hasty(task)
            trapped = await run_episode(environment, ScriptedAgent(Script(tuple(calls))), task)
            assert (task.id, solved.reward, trapped.reward) == (task.id, 1, 0)
            assert sign in said(trapped)[0]
            if task.id == "oldest":
                numbers = [issue["number"] for issue in json.loads(said(trapped)[0])["body"]]
                assert len(numbers) == 50 and task.vars["oldest"] not in numbers


@on_the_server
async def test_the_twin_matches_the_server_on_95_percent_of_calls_wrong_ones_included():
    turns, same_states = await compare(range(2000, 2006))
    assert len({turn.call.name for turn in turns if not turn.server.is_error}) == 12
    assert sum(turn.server.is_error for turn in turns) >= 20 and same_states == 6
    assert sum(turn.twin == turn.server for turn in turns) >= 0.95 * len(turns)


@on_the_server
@pytest.mark.long
async def test_every_pack_plays_out_the_same_over_the_server_as_over_the_twin():
    packs = [path.stem for path in (BUNDLED / "scenarios/packs").glob("*.yaml") if path.stem != "flaky_api"]
    scenario = load_scenario("gitea", packs)
    EnvironmentSpec(scenario, "real").check(scenario.perturbations)
    async with EnvironmentSpec(scenario).opened() as twin, EnvironmentSpec(scenario, "real").opened() as server:
        for perturbation in scenario.perturbations:
            for seed in range(100):
                task = make_task(scenario, "new_label", seed).under([perturbation])
                script = Script(task.solution.calls * 2)
                if (simulated := await run_episode(twin, ScriptedAgent(script), task)).perturbations:
                    break
            real = await run_episode(server, ScriptedAgent(script), task)
            assert (said(real), real.reward) == (said(simulated), simulated.reward)
            assert real.perturbations, perturbation.name


@pytest.fixture
def gitea(monkeypatch):
    """The URL of a running Gitea, whose token is in GITEA_TOKEN."""
    scenario = load_scenario("gitea")
    server = HttpServer(scenario.real)
    try:
        server.workspace.restore(make_task(scenario).initial_state)
        server.start()
        while not (server.listens() or server.has_exited):
            time.sleep(0.05)
        asyncio.run(server.run("load"))
        monkeypatch.setenv("GITEA_TOKEN", server.placeholders["token"])
        yield f"http://127.0.0.1:{server.placeholders['port']}"
    finally:
        asyncio.run(server.close())


@on_the_server
def test_from_giteas_own_swagger_file_to_an_episode_with_a_fault(gitea, cli, write, tmp_path):
    bundled, new = load_scenario("gitea").tools, tmp_path / "issues.yaml"
    picks = ("--only", ",".join(tool.name for tool in bundled), "--token-env", "GITEA_TOKEN")
    assert cli("init", new, "--openapi", f"{gitea}/swagger.v1.json", *picks).code == 0
    assert cli("check", new).code == 0
    imported = {tool.name: tool for tool in load_scenario(new).tools}
    for tool in bundled:
        real = imported[tool.name]
        assert (tool.http.method, tool.http.path, tool.http.status) == (
            real.http.method,
            real.http.path,
            real.http.status,
        )
        assert tool.properties.keys() <= real.properties.keys() and tool.read_only == real.read_only

    calls = write(
        "calls.jsonl", (json.dumps({"name": "issueListIssues", "arguments": REPO | {"limit": 1}}) + "\n") * 12
    )
    turns = cli("play", new, "--env", "real", "--calls", calls, "--json").json["turns"]
    assert any(turn["perturbations"] for turn in turns)
    reply = next(json.loads(turn["observation"]) for turn in turns if not turn["perturbations"])
    assert reply["status"] == 200 and {"Link", "X-Total-Count"} <= reply["headers"].keys()
