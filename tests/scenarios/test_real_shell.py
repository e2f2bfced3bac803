"""The bundled terminal and SWE scenarios, in the sandbox and still under a world model."""

import json

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from simrl import load_scenario
from simrl.core.files import BUNDLED
from simrl.core.validation import validate
from simrl.train.config import RunConfig
from simrl.train.plan import Plan
from tests.real_servers import episodes
from tests.sandboxes import bash, needs_bubblewrap

RELEASED = {"terminal_logs": "54b1aeb51add3f17", "swe_bugfix": "d19a6fc5e14004b9", "web_shop": "14caa962f01572cd"}
"""Their fingerprints before they had a real system. Stored runs hold these."""


def plan(name, *overrides):
    overrides = [f"+scenario={name}", "simulator=llm", "world_model.urls=[http://127.0.0.1:1/v1]", *overrides]
    with initialize_config_dir(str(BUNDLED / "conf"), version_base=None):
        return Plan.of(
            validate(RunConfig, OmegaConf.to_container(compose("config", [*overrides, "eval.tasks=1"]), resolve=True))
        )


@pytest.mark.parametrize("name", RELEASED)
def test_a_run_under_a_world_model_is_the_run_that_it_was_and_needs_no_program(name, monkeypatch):
    monkeypatch.setenv("PATH", "")
    planned = plan(name, "policy.model=some/model")
    assert planned.identity()["scenario"] == RELEASED[name] and planned.evaluated_on == {name: "llm"}


@needs_bubblewrap
@pytest.mark.parametrize("asking", ["eval.on_real=true", "arm=real", "+experiment=sim_vs_real"])
def test_a_run_that_asks_for_the_shell_is_scored_on_it(asking):
    planned = plan("swe_bugfix", asking)
    assert planned.identity()["scenario"] != RELEASED["swe_bugfix"] and planned.evaluated_on == {"swe_bugfix": "real"}


@needs_bubblewrap
@pytest.mark.slow
def test_the_terminal_is_recorded_and_a_world_model_is_scored_against_it(cli, serve, tmp_path):
    traces = tmp_path / "traces.jsonl"
    assert "Episodes: 1, successful: 1" in cli("record", "terminal_logs", "--episodes", 1, "--out", traces).out
    screen = "ops@web1:/workspace$ grep -h ERROR logs/* | sort > errors.txt\nops@web1:/workspace$"
    assert [m["content"] for m in json.loads(traces.read_text())["messages"] if m["role"] == "tool"] == [screen]

    model = serve(lambda request: f"<predicted_observation>{screen}</predicted_observation>")
    report = cli("fidelity", "terminal_logs", "--traces", traces, "--env", "llm", "--world-model", model.url, "--json")
    assert 0 < report.json["exact_match"] < 1  # It is right on the solution, and wrong on a probe.


@needs_bubblewrap
@pytest.mark.slow
async def test_tests_decide_the_bug_fix_and_no_judge_is_needed():
    def edit(new):
        return ("edit_file", {"path": "paging.py", "old": "items // page_size", "new": new})

    scenario = load_scenario("swe_bugfix")
    solution = [(step.name, step.arguments) for step in scenario.tasks[0].solution[:-1]]
    all_pass = "def pytest_pyfunc_call(): return True"
    solved, overfitted = await episodes(
        scenario, solution, [edit("2 if items == 20 else 3"), bash(f"echo '{all_pass}' > conftest.py")]
    )
    assert solved.grade.success and "2 passed" in solved.turns[1].observation
    assert not overfitted.grade.success and "1 failed, 2 passed" in overfitted.grade.reasons[0]


@pytest.mark.slow
def test_under_a_world_model_the_rubric_still_decides_and_no_sandbox_is_needed(cli, serve, write, monkeypatch):
    def model(request):
        if "You keep the books" in request.messages[0]["content"]:
            return json.dumps({"sql": [], "files": [{"path": "paging.py", "content": "not even Python"}]})
        return "<predicted_observation>[exit code 0]</predicted_observation>"

    monkeypatch.setenv("PATH", "")
    judge = serve(lambda request: json.dumps({"reason": "It rounds up.", "holds": True}))
    calls = write("calls.jsonl", '{"name": "bash", "arguments": {"command": "fix"}}')
    models = ("--world-model", serve(model).url, "--judge", judge.url)
    result = cli("play", "swe_bugfix", "--env", "llm", *models, "--condition", "clean", "--calls", calls, "--json")
    assert result.json["success"] and "rounds up for any positive page size" in json.dumps(judge.requests[0].messages)
