import io
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from simrl.core.files import BUNDLED

EXAMPLES = Path(__file__).parents[2] / "examples"
CLOSE_ALL = '{"name": "close_issues", "arguments": {"ids": [1, 2, 3, 4, 5]}}\n'


@pytest.mark.parametrize("path", sorted((BUNDLED / "scenarios").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_bundled_scenario_passes_its_check(cli, path):
    result = cli("check", path.stem, "--seeds", 2)
    assert (result.code, result.err) == (0, "")


def test_check_says_when_each_perturbation_fires_and_whether_the_call_executes(cli):
    lines = cli("check", "mcp_perturb", "--perturbations", EXAMPLES / "stale_reads.yaml", "--json").json[
        "perturbations"
    ]
    assert lines["lagging_replica"] == "stale on list_issues, in 50% of calls, at most 1 in a row; the call executes"
    assert lines["intermittent_error"].endswith("the call does not execute")


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("{id: close, checks: []}", "needs checks"),
        ("{id: close, checks: [{unchanged: SELECT * FROM issues WHERE id = 6}]}", "doing nothing passes"),
        ("{id: close, solution: [{name: close_issues, arguments: {ids: [1]}}]}", "the solution fails"),
    ],
)
def test_check_refuses_an_unfair_task_at_its_line(cli, tracker, task, cause):
    path = tracker(f"tasks:\n  - {task}")
    result = cli("check", path)
    assert result.code == 2
    assert result.err.startswith(f"{path}:3: ")
    assert cause in result.err


def test_check_refuses_state_checks_that_a_url_could_never_answer(cli, tracker):
    result = cli("check", tracker("real: {url: 'http://127.0.0.1:1/mcp'}"))
    assert result.code == 2
    assert "real.snapshot" in result.err


def test_check_says_unverified_where_it_cannot_tell(cli, tracker):
    result = cli("check", tracker("tasks: [{id: close, solution: null}]"))
    assert result.code == 0
    assert "unverified" in result.out


def test_compile_gives_the_prompt_the_tools_and_the_task(cli, tracker):
    compiled = cli("compile", tracker(), "--json").json
    assert compiled["task_prompt"] == "Close every open bug."
    assert [list(tool) for tool in compiled["tools"]] == [["name", "description", "parameters"]] * 2
    assert "The token may not reopen issues." in compiled["system_prompt"]


def test_play_replays_a_file_for_consecutive_seeds(cli, tracker, write):
    path = tracker("perturbations: [{name: busy, probability: 0.5, effect: {kind: error}}]")
    calls = write("calls.jsonl", CLOSE_ALL)
    episodes = cli("play", path, "--calls", calls, "--episodes", 12, "--json").json_lines
    outcomes = {
        (e["status"], e["reward"], e["turns"][0]["executed"], *e["turns"][0]["perturbations"]) for e in episodes
    }
    assert outcomes == {("done", 1.0, True), ("done", 0.0, False, "busy")}
    assert cli("play", path, "--calls", calls, "--seed", 7, "--json").json == episodes[7]


def test_a_calls_file_as_windows_saves_it_plays_the_same(cli, tracker, tmp_path):
    calls = tmp_path / "calls.jsonl"
    calls.write_bytes(("\ufeff" + CLOSE_ALL + '\n{"answer": "Fermé"}\n').replace("\n", "\r\n").encode())
    assert cli("play", tracker(), "--calls", calls, "--json").json["reward"] == 1


def test_a_bad_calls_file_names_its_lines(cli, tracker, write):
    calls = write("calls.jsonl", CLOSE_ALL + '{"nam": "x"}\n{"answer": 1}\n' + CLOSE_ALL)
    result = cli("play", tracker(), "--calls", calls, "--json")
    assert (result.code, result.out) == (2, "")
    assert result.err.splitlines() == [
        f"{calls}:2: unknown key 'nam'; did you mean 'name'?",
        f"{calls}:4: nothing may follow the answer",
    ]


def test_a_person_can_type_the_calls(cli, tracker, monkeypatch):
    typed = (
        'list_issues label=bug\nlist_issues oops\nclose_issues ids=[1, 2, 3]\nclose_issues {"ids": [4, 5]}\nanswer ok\n'
    )
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    episode = cli("play", tracker(), "--json").json
    assert [turn["arguments"] for turn in episode["turns"]] == [{"label": "bug"}, {"ids": [1, 2, 3]}, {"ids": [4, 5]}]
    assert episode["reward"] == 1


def test_help_and_quit_are_not_calls_unless_a_tool_has_that_name(cli, tracker, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("help\nexit\nquit\nlist_issues label=bug\n"))
    result = cli(
        "play", tracker("tools: [{name: exit, parameters: {properties: {code: {}}}, sql: SELECT 1}]"), "--json"
    )
    assert [turn["name"] for turn in result.json["turns"]] == ["exit"]
    assert (result.err.count("  exit(code?)"), result.err.count("  list_issues(label)")) == (2, 2)
    assert "> exit\n" in result.err


def test_check_says_how_to_try_a_scenario_that_has_no_twin(cli, tracker):
    assert "--env" not in cli("check", tracker()).out
    path = tracker("tools: [{name: ping}]")
    assert f"simrl play {path} --env llm" in (printed := cli("check", path).out) and "--env real" not in printed
    assert f"simrl play {path} --env real" in cli("check", tracker("tools: [{name: ping}]\nreal: {command: [cat]}")).out


@pytest.mark.parametrize("group", [[], ["world"], ["wm"], ["bench"]])
def test_the_list_of_commands_cuts_no_summary(cli, group):
    assert "..." not in cli(*group, "--help").out.partition("Commands:")[2]


def test_the_version_and_the_way_to_train_can_be_found(cli):
    assert cli("--version").out == f"simrl {version('simrl')}\n"
    result = cli("train", "mcp_perturb")
    assert result.code == 2 and "python -m simrl.run +scenario=" in result.err


def test_authoring_loads_nothing_slow():
    program = (
        "import atexit, json, sys; from simrl.cli.main import main;"
        "atexit.register(lambda: print(json.dumps(list(sys.modules)), file=sys.stderr)); main(['check', 'mcp_perturb'])"
    )
    loaded = json.loads(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr)
    assert not {"torch", "ray", "verl", "transformers", "openai", "mcp", "scipy", "numpy", "faker", "wandb"} & set(
        loaded
    )


def test_the_example_agent_succeeds_clean_and_mostly_fails_under_faults():
    printed = subprocess.run(
        [sys.executable, EXAMPLES / "own_agent.py"], capture_output=True, check=True, text=True
    ).stdout
    clean, perturbed = (int(line.split()[1]) for line in printed.splitlines())
    assert clean == 50
    assert perturbed < 20


def test_check_notes_a_pack_entry_that_finds_no_tool(cli, tracker):
    path = tracker("tools: [{name: close_issues, remove: true}]\ntasks: [{id: close, solution: null}]")
    packs = ["--perturbations", "partial_batches", "--perturbations", "permissions"]
    batch, approval = cli("check", path, *packs, "--json").json["notes"]
    assert "partial_batches.yaml:5: perturbation 'partial_batch' is left out: none of its tools requires" in batch
    assert "'approval_pending' is left out: no tool writes" in approval
    assert f"Notes\n  {batch}\n  {approval}\n" in cli("check", path, *packs).out
    assert cli("check", tracker(), *packs, "--json").json["notes"] == []


@pytest.mark.parametrize("odd", ["n/a", "1,200", "1,200.5", "$12", "#DIV/0!"])
def test_check_notes_figures_that_are_read_as_text(cli, tracker, write, odd):
    write("prices.csv", f"zip;name;price\n01234;a;9\n04321;b;{odd}\n99999;c;10\n")
    (note,) = cli("check", tracker("state: {tables: {prices: prices.csv}}"), "--json").json["notes"]
    assert f"tracker.yaml:2: column 'price' of table 'prices' is text, since {odd!r} is not a plain number" in note
    declared = "state: {tables: {prices: prices.csv}, schema: 'CREATE TABLE prices (zip, name, price TEXT)'}"
    assert cli("check", tracker(declared), "--json").json["notes"] == []


def test_check_refuses_a_join_whose_columns_share_a_name(cli, tracker):
    result = cli("check", tracker("tools: [{name: pairs, sql: 'SELECT * FROM issues a JOIN issues b USING (id);'}]"))
    assert result.code == 2
    assert "tracker.yaml:2: tool 'pairs': two columns are named 'label'" in result.err


def test_a_file_that_extends_its_own_name_is_told_so(cli, write):
    assert "own.yaml:1: this goes in a circle" in cli("check", write("own.yaml", "extends: own")).err


def test_sql_takes_an_argument_with_a_dash_and_answers_in_json_past_the_largest_number(cli, tracker, write):
    path = tracker("tools: [{name: square, parameters: {properties: {a-b: {}}}, sql: 'SELECT :a_b * :a_b AS n'}]")
    calls = write("c.jsonl", "".join(f'{{"name": "square", "arguments": {{"a-b": {n}}}}}\n' for n in (3, 1e300)))
    turns = cli("play", path, "--calls", calls, "--json").json["turns"]
    assert [turn["observation"] for turn in turns] == ['[{"n": 9}]', '[{"n": "inf"}]']


def test_arguments_nested_past_the_limit_are_an_error_observation(cli, tracker, write):
    call = {"name": "close_issues", "arguments": '{"ids": [1], "x": ' + "[" * 100 + "]" * 100 + "}"}
    (turn,) = cli("play", tracker(), "--calls", write("c.jsonl", json.dumps(call)), "--json").json["turns"]
    assert (turn["is_error"], turn["executed"]) == (True, False)
