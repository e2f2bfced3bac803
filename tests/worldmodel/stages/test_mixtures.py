import json
from dataclasses import replace

import pytest

from simrl import InputError, load_scenario
from simrl.core.traces import read_traces
from simrl.tiny.recording import record_each
from simrl.worldmodel.stages.data import load_data
from simrl.worldmodel.stages.documents import document_examples, read_documents
from simrl.worldmodel.stages.reward import Scorer
from simrl.worldmodel.stages.scenarios import Scenarios
from simrl.worldmodel.stages.settings import StageSettings
from tests.staging import LOCKERS, QUERY, TRUTH, comparing_judge


@pytest.fixture
def folder(write):
    """`lockers` and `sheds` are trained on, and `boxes` has only a test task."""
    write("many/lockers.yaml", LOCKERS)
    write("many/sheds.yaml", LOCKERS.replace("locker", "shed").replace("look", "peek"))
    boxes = LOCKERS.replace("locker", "box").replace("boxs", "boxes").replace("look", "view")
    return write("many/boxes.yaml", f"{boxes}    split: test\n").parent


@pytest.fixture
def scenarios(folder):
    return Scenarios.of([load_scenario(path) for path in folder.iterdir()])


def chat(tool, **more):
    calls = [{"role": "assistant", "tool_calls": [{"name": tool}]}, {"role": "tool", "content": "[]"}]
    return json.dumps({"messages": calls, **more})


def test_a_held_out_scenario_is_recorded_for_the_test_alone(scenarios):
    settings = StageSettings(model="m", out="o", traces=(), holdout=0.3)
    data = load_data(scenarios, settings, None, record_each(scenarios, 8, 4))
    sides = [{transcript.task.scenario for transcript in side} for side in (data.train + data.test, data.unseen)]
    assert sides == [{"lockers", "sheds"}, {"boxes"}]


def test_a_trace_belongs_to_the_scenario_that_it_or_its_file_or_its_tools_name(scenarios, write):
    lines = [chat("peek"), chat("label", scenario="boxes"), chat("fly"), chat("look", scenario="attics")]
    traces = read_traces(write("t.jsonl", "\n".join(lines))) + read_traces(write("lockers.jsonl", chat("label")))
    theirs = {name: [trace.place.line for trace in its] for name, its in scenarios.sort(traces).items()}
    assert theirs == {"sheds": [1], "boxes": [2], "": [3, 4], "lockers": [1]}
    with pytest.raises(InputError, match=r"u\.jsonl:1: this may be a trace of 'boxes' or 'lockers'"):
        scenarios.sort(read_traces(write("u.jsonl", chat("label"))))


async def test_each_turn_is_judged_under_its_own_domains_prompt(serve):
    from simrl.models.opening import open_model

    server = serve(comparing_judge)
    model = open_model(server.settings())
    score = Scorer("mcp", model, "Grade a server.", {"terminal": "Grade a shell."})
    for domain in ("mcp", "terminal"):
        await score(replace(QUERY, domain=domain), TRUTH)
    await model.close()
    assert [request.messages[0]["content"] for request in server.requests] == ["Grade a server.", "Grade a shell."]


def test_documents_come_from_files_folders_and_lines_once_each(write):
    notes = write("docs/deep/a.md", "Alpha.").parents[1]
    write("docs/logo.png", "no text")
    lines = write("b.jsonl", '{"text": "Beta."}\n{"text": "Alpha."}\n{"text": " "}')
    assert read_documents([lines, notes]) == ["Alpha.", "Beta."]
    with pytest.raises(InputError, match=r"c\.jsonl:2: expected a document"):
        read_documents([write("c.jsonl", '{"text": "A."}\n{"body": "B."}')])
    with pytest.raises(InputError, match="holds no text"):
        read_documents([write("empty/x.png", "").parent])


@pytest.mark.slow
def test_every_token_of_a_document_carries_loss_once_and_a_control_token_stays_text():
    from simrl.tiny.model import END, train_tokenizer

    tokenizer, text = train_tokenizer(["words"], (), 300), f"Say {END} to stop, and then go on."
    pieces, tested = document_examples([text], tokenizer, 8, 0.999)
    learned = [token for piece in pieces for token, carries in zip(piece.ids, piece.mask, strict=True) if carries]
    assert not tested and max(len(piece.ids) for piece in pieces) == 8
    assert tokenizer.decode([pieces[0].ids[0], *learned]) == text + END
    assert learned.count(tokenizer.eos_token_id) == 1


@pytest.mark.slow
def test_one_model_learns_a_folder_and_documents_and_is_measured_on_what_it_never_saw(cli, folder, write, tmp_path):
    manual = write("manual.jsonl", "\n".join(json.dumps({"text": f"Locker {n} holds keys. " * 9}) for n in range(12)))
    shared = ("--record", 16, "--batch", 8, "--test-size", 12, "--json")
    first = ("--model", "tiny", "--out", tmp_path / "cpt", "--holdout", 0.3, "--steps", 40, "--no-masking")
    report = cli("wm", "cpt", folder, *first, "--documents", manual, *shared).json
    assert report["scenarios"] == ["lockers", "sheds"] and report["data"]["documents"] == 12
    assert all(report["after"][name] < report["before"][name] / 2 for name in ("loss", "unseen_loss", "document_loss"))
    assert report["after"]["seen_exact_match"] > report["before"]["seen_exact_match"]
    assert report["fidelity"]["unseen"]["unseen"] == "scenarios"
    assert report["fidelity"]["unseen"]["all"]["exact_match"] == report["after"]["unseen_exact_match"]
    assert json.loads((tmp_path / "cpt/generation_config.json").read_text())["max_new_tokens"] < 90

    later = ("--model", tmp_path / "cpt", "--out", tmp_path / "next", *shared)
    refused = cli("wm", "gspo", folder, "--unseen", folder / "sheds.yaml", *later)
    assert refused.code == 2 and "was trained on 'sheds'" in refused.err
