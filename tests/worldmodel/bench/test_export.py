import json

import pytest

from tests.benchmark_records import load, save, verdict

LIST, CLOSE = ("list_issues", {"label": "docs"}), ("close_issues", {"ids": [6]})


def trace(*exchanges):
    messages = [{"role": "user", "content": "Tidy up."}]
    for (name, arguments), reply in exchanges:
        call = {"function": {"name": name, "arguments": json.dumps(arguments)}}
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": reply}]
    return {"messages": messages}


TIDYING = trace((LIST, '[{"id": 6}]'), (CLOSE, '[{"id": 6, "by": "Zoë"}]'), (LIST, "[]"))


@pytest.fixture
def export(cli, tracker, tmp_path):
    def export(traces, *flags, scenario=""):
        path = save(tmp_path / "traces.jsonl", traces)
        return cli("bench", "export", tracker(scenario), "--traces", path, "--out", tmp_path / "data", *flags)

    export.file = tmp_path / "data/mcp_test.jsonl"
    return export


def test_exported_traces_go_through_the_whole_benchmark(export, cli, serve, tracker, tmp_path):
    assert "3 records of 2 traces" in export([TIDYING, TIDYING]).out
    records = load(export.file)
    assert [(record["turn_idx"], record["total_turns"]) for record in records] == [(1, 3), (2, 3), (3, 3)]
    assert len({record["id"] for record in records}) == 1
    assert records[1]["response"][-1] == '**Environment Observation:**\n[{"id": 6, "by": "Zoë"}]'
    assert records[1]["current_prompt"].startswith('### Turn 2\n**Action:**\n```json\n{\n  "name": "close_issues"')
    assert records[0]["system_str"] == cli("compile", tracker(), "--json").json["system_prompt"]

    out, model = tmp_path / "out", serve("[]")
    judge = serve(lambda request: verdict(5 if "**True Observation:**\n```\n[]\n" in request.last else 1))
    cli("bench", "infer", "--data-dir", export.file.parent, "--model-base-url", model.url, "--output-dir", out)
    predictions = out / "predictions.jsonl"
    result = cli("bench", "judge", "--predictions", predictions, "--judge-base-url", judge.url, "--output-dir", out)
    assert "Overall: 33.33" in result.out


def test_turns_can_be_drawn_and_a_file_is_never_replaced(export):
    export([TIDYING], "--turns", 2)
    assert "this file exists" in export([TIDYING]).err and len(load(export.file)) == 2


def test_a_turn_that_the_system_prompt_gives_away_is_not_asked(export):
    export([TIDYING], scenario="demonstrations: [{name: close_issues, arguments: {ids: [6]}, observation: done}]")
    assert [record["turn_idx"] for record in load(export.file)] == [1, 3]


def test_a_fault_is_announced_in_the_turn_that_met_it(export):
    busy = "perturbations: [{name: busy, instruction: Refuse with 503., effect: {kind: error, message: 503 busy}}]"
    export([trace((LIST, "503 busy"))], "--condition", "perturbed", scenario=busy)
    assert "busy" in load(export.file)[0]["current_prompt"]


def test_traces_of_another_system_are_refused(export):
    result = export([trace((("fly", {}), "ok"))])
    assert result.code == 2 and "no valid call" in result.err and not export.file.exists()


@pytest.mark.parametrize("name", ["filesystem", "memory"])
def test_traces_of_real_servers_export(corpus, cli, tmp_path, name):
    assert cli("bench", "export", name, "--traces", corpus / f"traces/{name}.jsonl", "--out", tmp_path).code == 0
    assert len({record["id"] for record in load(tmp_path / "mcp_test.jsonl")}) == 4
