"""`simrl record` tries repeated, reordered and wrong calls, and `simrl fidelity` judges a twin by them."""

import json
from pathlib import Path

import pytest

from simrl import Turn, load_scenario
from simrl.core.traces import read_traces
from simrl.rollout.probes import probe_calls
from tests.real_servers import official, wayward

SCENARIOS = Path(__file__).parents[2] / "scenarios"
CARELESS = """
class Careless(Memory):
    def create_entities(self, entities):
        super().create_entities(entities)
        return json.dumps(entities, indent=2)  # As if each were new. The server leaves out those that exist.
"""


@pytest.mark.slow
def test_a_twin_that_lets_a_thing_be_made_twice_is_found_out_on_the_official_memory_server(cli, write, tmp_path):
    entity = {"name": "Quill", "entityType": "team", "observations": []}
    solution = [{"name": "create_entities", "arguments": {"entities": [entity]}}]
    task = {"id": "make", "prompt": "Add Quill.", "checks": [{"called": "create_entities"}], "solution": solution}
    real = {"command": official("memory").real.command}
    right = write("right.json", json.dumps({"extends": "memory", "real": real, "tasks": [task]}))
    write("careless.py", (SCENARIOS / "memory/twin.py").read_text() + CARELESS)
    careless = write("careless.yaml", "extends: right.json\ntwin: careless.py:Careless")

    def reports(name, *options):
        assert cli("record", right, "--task", "make", "--out", tmp_path / name, *options).code == 0
        return [cli("fidelity", twin, "--traces", tmp_path / name, "--json").json for twin in (right, careless)]

    assert [(r["exact_match"], r["verdict"]) for r in reports("plain", "--no-probes")] == [(1, "untested")] * 2
    faithful, found_out = reports("probed")
    assert (faithful["verdict"], faithful["repeated_writes"], faithful["traces"]) == ("good", 1, 1)
    assert (found_out["verdict"], found_out["repeated_writes"], found_out["worst"][0]["probe"]) == ("poor", 0, 1)
    shown = cli("fidelity", right, "--traces", tmp_path / "plain").out
    assert "not judged: any error; a call of " in shown and "a repeated call of create_entities" in shown


def test_one_tools_missed_repeat_is_not_lost_among_many_good_turns(cli, tracker, write):
    def trace(*steps):
        messages = []
        for name, arguments, reply in steps:
            call = {"function": {"name": name, "arguments": arguments}}
            messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": reply}]
        return json.dumps({"messages": messages})

    scenario = tracker("tools: [{name: make, sql: [UPDATE issues SET id = id, SELECT 1 AS made]}]")
    good = trace(*[("close_issues", {"ids": [1]}, '[{"id": 1}]')] * 30)
    bad = trace(("make", {}, '[{"made": 1}]'), ("make", {}, '[{"made": 0}]'))
    report = cli("fidelity", scenario, "--traces", write("t.jsonl", f"{good}\n{bad}"), "--json").json
    assert report["repeated_writes"] > 0.9
    assert (report["tools"]["make"]["repeated_writes"], report["verdict"]) == (0, "fair")


def test_probes_repeat_reverse_and_spoil_the_calls_within_the_schema(tracker):
    move = "{name: move, sql: DELETE FROM issues, parameters: {properties: {to: {type: string}, how: {enum: [fast]}}}}"
    made = [("list_issues", {"label": "bug"}), ("close_issues", {"ids": [1, 2]})]
    made += [("move", {"to": "/workspace", "how": "fast"})]
    probes = probe_calls(load_scenario(tracker(f"tools: [{move}]")), [Turn(*call, "") for call in [*made, ("x", {})]])
    repeated, reordered, wrong = ([(call.name, call.arguments) for call in probe] for probe in probes.values())
    assert (repeated[:-1:2], repeated[1::2], reordered) == (made, made, [*made[::-1], made[0]])
    assert wrong[1::2] == made and [arguments for _, arguments in wrong[:-1:2]] == [
        {"label": "bug-no-such"},
        {"ids": [987_655, 2]},
        {"to": "/workspace/no-such", "how": "fast"},
    ]


@pytest.mark.slow
def test_a_server_that_is_not_restored_is_probed_only_on_request_and_may_die_of_it(cli, tmp_path):
    solution = [{"name": "run", "arguments": {"code": "1"}}]
    path = wayward(tmp_path, tasks=[{"id": "a", "prompt": "a", "checks": [{"called": "run"}], "solution": solution}])
    cli("record", path, "--out", tmp_path / "t")
    result = cli("record", path, "--out", tmp_path / "t", "--append", "--probes")
    assert result.code == 0 and "the wrong calls ended early" in result.err
    assert [[len(probe) for probe in trace.probes] for trace in read_traces(tmp_path / "t")] == [[], [2, 0]]
