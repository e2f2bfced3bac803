import json
from random import Random

import pytest

from simrl.runs.evaluation_file import appending
from tests.cli.test_eval import CLOSE, careful, careless
from tests.servers import Reply, error

FLAKY = """
perturbations:
  - {name: busy, probability: 0.5, max_in_a_row: 1, effect: {kind: error, message: "503"}}
  - {name: harmless, probability: 0.5, split: test, effect: {kind: edit, append: "!"}}
"""
USAGE = {"prompt_tokens": 9, "completion_tokens": 1}


def moody(request):
    """What it does depends on its seed alone."""
    tries = len(request.messages) == 1 and Random(request.body["seed"]).random() < 0.5
    return Reply(calls=CLOSE.calls, usage=USAGE) if tries else Reply("Done.", usage=USAGE)


@pytest.fixture
def evaluate(cli, tracker, monkeypatch):
    monkeypatch.setattr("simrl.models.clients.routing._LONGEST_BACKOFF_S", 0)

    def evaluate(server, *flags, scenario=FLAKY):
        return cli("eval", tracker(scenario), "--agent", server.url, "--tasks", 2, "-k", 1, "--json", *flags)

    return evaluate


def test_each_rate_sets_every_probability_and_the_fault_that_hurts_most_is_named(serve, evaluate, tmp_path):
    report = evaluate(serve(careless), "--tasks", 8, "--rates", "1,0,0.5", "--report", tmp_path / "page.html").json
    assert [(row["rate"], row["success"]) for row in report["rates"][:2]] == [(1, 0), (0, 1)]
    assert report["rates"][2]["when_fired"].keys() == {"busy", "harmless"}
    assert report["rates"][2]["success"] == report["perturbed"]["success"] == 1 - report["perturbed"]["fired"]
    assert report["worst_fault"].items() >= {"name": "busy", "success": 0, "clean_success": 1}.items()
    assert report["spent"]["agent_requests"] == 2 * 8 * 5  # Rate 0 is `clean`, and each fault alone is a split.
    page = (tmp_path / "page.html").read_text()
    assert "scripted succeeds in 0% of episodes at a fault rate of 1, against 100% with no faults" in page


def test_a_fault_with_no_probability_stays_as_written(serve, evaluate):
    scenario = FLAKY + "  - {name: first, on_calls: [1], effect: {kind: error, message: no}}"
    report = evaluate(serve(careless), "--rates", "0", "--per-perturbation", 0, scenario=scenario).json
    assert (report["rates"][0]["when_fired"].keys(), report["unrated"]) == ({"first"}, ["first"])


@pytest.mark.parametrize(
    ("agent", "least", "missed"), [(careful, "1", []), (careless, "0.9", ["rate:1"]), (careless, "1,0", [])]
)
def test_a_threshold_sets_the_exit_code(serve, evaluate, agent, least, missed):
    result = evaluate(serve(agent), "--rates", "0,1", "--fail-under", least)
    assert (result.code, result.json["passed"]) == (len(missed), not missed)
    assert [miss["condition"] for miss in result.json["misses"]] == missed
    assert ("success under rate:1 is 0, and --fail-under asks for 0.9" in result.err) == bool(missed)


def test_an_agent_that_faults_crash_does_not_pass_on_the_episodes_that_are_left(serve, evaluate):
    server = serve(lambda request: error(400, "crashed") if "503" in request.last else careless(request))
    result = evaluate(server, "--tasks", 8, "--per-perturbation", 0, "--fail-under", "1")
    perturbed, (miss,) = result.json["perturbed"], result.json["misses"]
    assert (result.code, perturbed["success"], miss["lost"]) == (1, 1, perturbed["agent_failures"])
    assert miss["success"] == perturbed["episodes"] / 8
    assert f"with {miss['lost']} unscored episodes counted as failed" in result.err


def test_an_evaluation_that_was_stopped_resumes_within_a_condition_and_ends_as_one_that_was_not(
    serve, evaluate, cli, tmp_path
):
    file, flags = tmp_path / "episodes.jsonl", ("--tasks", 3, "-k", 2, "--concurrency", 1)
    whole = evaluate(server := serve(moody), *flags).json
    twelfth = [number for number, request in enumerate(server.requests) if len(request.messages) == 1][11]
    assert evaluate(serve(moody), *flags, "--out", file, "--token-budget", 10 * twelfth).code == 1
    kept = [json.loads(line) for line in file.read_text().splitlines()]
    assert len(kept) == 10  # All 6 of `clean`, and a part of `perturbed`.
    file.write_text(file.read_text() + '{"evaluation": {"scen')
    assert cli("report", file, "--out", tmp_path / "page.html").code == 0
    assert "has played fewer tasks under perturbed" in (tmp_path / "page.html").read_text()

    server = serve(moody)
    resumed = evaluate(server, *flags, "--out", file)
    assert "holds 10 scored episodes" in resumed.err
    assert {**resumed.json, "spent": 0} == {**whole, "spent": 0}
    paid = whole["spent"]["agent_requests"] - sum(record["counts"]["agent_requests"] for record in kept)
    assert len(server.requests) == paid
    finished = file.read_bytes()
    assert evaluate(server, *flags, "--out", file).json == resumed.json
    assert (len(server.requests), file.read_bytes()) == (paid, finished)


def test_episodes_lost_to_an_outage_are_played_again_and_tasks_may_be_added(serve, evaluate, tmp_path):
    flags = ("--out", tmp_path / "episodes.jsonl")
    assert evaluate(serve(error(500, "on fire")), *flags, scenario="").code == 1
    clean = evaluate(serve(careless), *flags, "--tasks", 3, scenario="").json["clean"]
    assert (clean["episodes"], clean["agent_failures"]) == (3, 0)


def test_two_evaluations_are_never_mixed(serve, evaluate, cli, tmp_path):
    file, other, server = tmp_path / "a.jsonl", tmp_path / "b.jsonl", serve(careless)
    evaluate(server, "--out", file, scenario="")
    evaluate(server, "--out", other, "-k", 2, scenario="")
    kept = file.read_bytes()
    with appending(file):
        refused = {"another command is writing": evaluate(server, "--out", file, scenario="")}
    refused |= {
        "tries was 1, and is now 2": evaluate(server, "--out", file, "-k", 2, scenario=""),
        "the scenario, or a pack": evaluate(server, "--out", file),
        "agent was 'scripted'": evaluate(serve(careless, models=("new",)), "--out", file, scenario=""),
        "--seed": evaluate(server, "--out", file, "--seed", 1, scenario=""),
        "it has another --tries": cli("report", file, other, "--out", tmp_path / "page.html"),
        "a page shows those or runs": cli("report", file, tmp_path, "--out", tmp_path / "page.html"),
    }
    assert [cause for cause, result in refused.items() if result.code != 2 or cause not in result.err] == []
    assert file.read_bytes() == kept


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("my notes", "is no evaluation to resume"),
        ('{"condition": "clean", "task": "close"}\n', "is from release 0.1"),
        ('{"evaluation": {"version": 2}}\n', "this is evaluation format 2"),
        ('{"evaluation": {"version": 1}}\n', "evaluation.scenario: Field required"),
    ],
)
def test_a_file_that_is_no_evaluation_is_refused_and_kept(serve, evaluate, write, text, cause):
    result = evaluate(serve(careless), "--out", file := write("mine.jsonl", text))
    assert (result.code, cause in result.err, file.read_text()) == (2, True, text)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        *((["--rates", rates], "numbers from 0 to 1") for rates in ("", "20%", "0,2", "nan", "0," * 50 + "1")),
        (["--rates", "0.2,.20"], "has a rate twice"),
        (["--rates", "0,1"], "has a `probability` to set"),
        (["--fail-under", "0.5,0.5"], "one for each of --rates"),
        (["--report", "tracker.yaml"], "is not a simrl report; name another file with --report"),
        (["--report", "tracker.yaml/page.html"], "cannot write the report"),
        (["--report", "same", "--out", "same"], "name the same file"),
    ],
)
def test_bad_flags_are_refused_before_the_agent_is_asked(cli, tracker, monkeypatch, tmp_path, flags, cause):
    monkeypatch.chdir(tmp_path)
    result = cli("eval", tracker(), "--checkpoint", "nowhere", *flags)
    assert (result.code, cause in result.err) == (2, True)


def test_a_folder_is_scored_as_one_with_two_tasks_in_a_row_from_each_scenario(serve, cli, tracker, write, tmp_path):
    tracker()
    for name in "abc":
        extra = {
            "a": FLAKY,
            "b": "tasks: [{id: close, user: {says: [Thanks.]}}]",
            "c": "tools: [{name: c, sql: SELECT 1}]",
        }
        write(f"many/{name}.yaml", f"extends: ../base.yaml\nname: {name}\n{extra[name]}")
    file, server = tmp_path / "episodes.jsonl", serve(careless)
    flags = ("eval", tmp_path / "many", "--agent", server.url, "-k", 1, "--concurrency", 2, "--out", file, "--json")
    assert cli(*flags, "--tasks", 3).json["scenarios"] == 2
    report = cli(*flags, "--tasks", 8, "--rates", "1").json
    assert (report["scenario"], report["clean"]["success"], report["clean"]["episodes"]) == ("a and 2 more", 1, 8)
    clean = [line for line in map(json.loads, file.read_text().splitlines()) if line["condition"] == "clean"]
    order = "".join(line["scenario"] for line in clean)
    assert (sorted(order[:6:2]), order[1::2], order[6:]) == (list("abc"), order[::2], order[:2])
    assert len({(line["scenario"], line["seed"]) for line in clean}) == 8
    assert all(bool(line["messages"]) == (line["scenario"] == "b") for line in clean)
    assert report["rates"][0]["success"] == 1 - order.count("a") / 8


def test_tasks_with_the_same_tools_are_played_together_and_saved_in_their_order(serve, cli, tracker, write, tmp_path):
    tracker()
    for name in "ab":
        write(f"many/{name}.yaml", f"extends: ../base.yaml\nname: {name}\ntools: [{{name: {name}, sql: SELECT 1}}]")
    offered, file = [], tmp_path / "episodes.jsonl"

    def idle(request):
        offered.extend({tool["function"]["name"] for tool in request.body["tools"]} & {"a", "b"})
        return Reply("Done.")

    cli("eval", tmp_path / "many", "--agent", serve(idle).url, "-k", 1, "--tasks", 8, "--concurrency", 1)
    assert "".join(offered) in ("aaaabbbb", "bbbbaaaa")
    cli("eval", tmp_path / "many", "--agent", serve(idle).url, "-k", 1, "--tasks", 8, "--out", file)
    assert [json.loads(line)["position"] for line in file.read_text().splitlines()[:8]] == list(range(8))


def test_the_terminal_and_the_page_both_call_a_stand_in_a_simulation(serve, cli, tracker, tmp_path):
    flags = ("--tasks", 1, "-k", 1, "--env", "real", "--report", tmp_path / "page.html")
    result = cli("eval", tracker("real: {stand_in: true}"), "--agent", serve(careless).url, *flags)
    for text in (result.out, (tmp_path / "page.html").read_text()):
        assert "Measured in simulation only, on a stand-in" in text
