import json
import resource

import pytest

from simrl.core.traces import read_traces
from tests.real_servers import no_process_left, wayward  # noqa: F401
from tests.servers import Reply, ScriptedServer, in_turn


def steps(trace):
    return [(step.call.name, step.observation, step.is_error) for step in trace.exchanges]


@pytest.mark.slow
def test_solutions_are_recorded_on_the_real_server_as_traces_that_the_twin_reproduces(cli, tmp_path):
    out = tmp_path / "new/traces.jsonl"
    result = cli("record", "mcp_perturb", "--out", out, "--episodes", 2, "--seed", 5)
    assert result.code == 0 and "Episodes: 6, successful: 6" in result.out
    traces = read_traces(out)
    assert [(t.task, t.seed) for t in traces] == [(id, seed) for seed in (5, 6) for id in ("close", "assign", "newest")]
    assert [tool.name for tool in traces[0].tools] == ["list_issues", "close_issues", "assign_issues"]
    assert cli("fidelity", "mcp_perturb", "--traces", out, "--env", "grounded", "--json").json["exact_match"] == 1


@pytest.mark.slow
def test_a_calls_file_is_recorded_with_its_errors_and_odd_text(cli, tmp_path, write):
    calls = write("calls.jsonl", r'{"name": "run", "arguments": {"code": "\"é\ud800\""}}' + '\n{"name": "absent"}')
    assert cli("record", wayward(tmp_path), "--calls", calls, "--out", tmp_path / "t.jsonl").code == 0
    (trace,) = read_traces(tmp_path / "t.jsonl")
    assert trace.exchanges[0].call.arguments == {"code": '"é\ud800"'}
    assert steps(trace)[1] == ("absent", "Unknown tool absent", True)


@pytest.mark.slow
def test_a_failure_stops_the_recording_and_keeps_what_came_before(cli, tmp_path):
    tasks = [{"id": n, "prompt": n, "checks": [{"called": n}], "solution": [{"name": n}]} for n in ("absent", "crash")]
    result = cli("record", wayward(tmp_path, tasks=tasks), "--out", tmp_path / "t.jsonl")
    assert result.code == 1 and "task 'crash', seed 0" in result.err and "out of memory" in result.err
    assert [trace.task for trace in read_traces(tmp_path / "t.jsonl")] == ["absent"]


def test_the_teacher_can_be_recorded_under_faults(cli, tmp_path):
    options = ["--env", "grounded", "--teacher", "--condition", "perturbed", "--episodes", 8]
    assert cli("record", "mcp_perturb", "--out", tmp_path / "t.jsonl", *options).code == 0
    assert any("503" in text and failed for t in read_traces(tmp_path / "t.jsonl") for _, text, failed in steps(t))


@pytest.mark.slow
def test_a_model_at_an_endpoint_can_make_the_calls(cli, tmp_path):
    with ScriptedServer(in_turn(Reply(calls=[("run", {"code": "6 * 7"})]), "It is 42.")) as endpoint:
        result = cli("record", wayward(tmp_path), "--agent", endpoint.url, "--out", tmp_path / "t.jsonl")
    (trace,) = read_traces(tmp_path / "t.jsonl")
    assert (result.code, steps(trace), trace.answer) == (0, [("run", "42", False)], "It is 42.")


def test_an_existing_file_is_added_to_only_on_request_and_only_if_it_holds_traces(cli, tracker, write):
    old = json.dumps({"messages": [{"role": "user", "content": "Hello"}]})
    out, notes = write("t.jsonl", old), write("notes.txt", "my notes")
    record = ["record", tracker(), "--env", "grounded", "--out"]
    refused = cli(*record, out)
    assert (refused.code, out.read_text()) == (2, old) and "--append" in refused.err
    assert (cli(*record, notes, "--append").code, notes.read_text()) == (2, "my notes")
    assert cli(*record, out, "--append").code == 0
    assert [trace.prompt for trace in read_traces(out)] == ["Hello", "Close every open bug."]


@pytest.mark.parametrize(
    ("more", "options", "problem"),
    [
        ("", [], "has no real server"),
        ("", ["--env", "grounded", "--teacher"], "has no teacher"),
        ("", ["--env", "grounded", "--teacher", "--calls", "a"], "give one of"),
        ("tasks: [{id: close, solution: null}]", ["--env", "grounded"], "task 'close' has no solution"),
    ],
)
def test_a_recording_that_could_not_work_is_refused_before_a_file_is_made(
    cli, tracker, tmp_path, more, options, problem
):
    result = cli("record", tracker(more), "--out", tmp_path / "t.jsonl", *options)
    assert result.code == 2 and problem in result.err
    assert not (tmp_path / "t.jsonl").exists()


def test_a_trace_names_the_perturbations_that_were_on_even_if_none_fired(cli, tracker, tmp_path):
    scenario = tracker("perturbations: [{name: busy, instruction: No., on_calls: [9], effect: {kind: timeout}}]")
    for condition in ("clean", "perturbed"):
        cli("record", scenario, "--env", "grounded", "--condition", condition, "--out", tmp_path / "t", "--append")
    assert [trace.perturbations for trace in read_traces(tmp_path / "t")] == [(), ("busy",)]


def test_episodes_recorded_at_once_or_by_split_are_the_same_episodes(cli, tmp_path):
    def recorded(name, *options):
        common = ["--env", "grounded", "--teacher", "--condition", "perturbed", "--episodes", 6]
        assert cli("record", "mcp_perturb", "--out", tmp_path / name, *common, *options).code == 0
        return (tmp_path / name).read_text().splitlines()

    train, test = recorded("train", "--split", "train", "--concurrency", 4), recorded("test", "--split", "test")
    assert sorted(train + test) == sorted(recorded("all")) and len(train) > len(test) > 0


def test_a_full_disk_leaves_whole_lines_to_append_to(cli, tracker, tmp_path):
    out = tmp_path / "t.jsonl"
    record = ["record", tracker(), "--env", "grounded", "--out", out, "--append"]
    cli(*record)
    line, limits = out.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    out.write_bytes(line * 1000)  # The limit holds for every file of this process, so it must be a high one.
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(line) * 1001 + 50, limits[1]))
    try:
        full = cli(*record, "--episodes", 3)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert full.code == 1 and "cannot write" in full.err and f"{out}: 1." in full.err
    assert (cli(*record).code, len(read_traces(out))) == (0, 1002)


@pytest.mark.parametrize(("whole", "part"), [(1, 200), (1, 4), (0, 200)])
def test_append_drops_the_part_of_a_line_that_a_killed_recording_left(cli, tracker, tmp_path, whole, part):
    out = tmp_path / "t.jsonl"
    record = ["record", tracker(), "--env", "grounded", "--out", out, "--append"]
    cli(*record)
    line = out.read_bytes()
    out.write_bytes(line * whole + line[:part])
    assert "part of a trace" in cli(*record).err
    assert out.read_bytes() == line * (whole + 1)
