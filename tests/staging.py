"""For the stages of `simrl wm`: a turn to predict, a world that a tiny model learns in seconds, and scripted models."""

import json
import re

import pytest

from simrl.cli.main import main
from simrl.worldmodel.stages.data import Query
from tests.benchmark_records import load, save, verdict

TRUTH = '[{"id": 2}]'
QUERY = Query(
    "trajectory",
    [
        {"role": "system", "content": "Simulate."},
        {"role": "user", "content": "### Turn 1\n**Action:**\nclose 1"},
        {"role": "assistant", "content": '**Environment Observation:**\n[{"id": 1}]'},
        {"role": "user", "content": "### Turn 2\n**Action:**\nlist bugs"},
    ],
    f"**Environment Observation:**\n{TRUTH}",
)

LOCKERS = """\
name: lockers
tools:
  - name: look
    description: What is in the locker.
    parameters: {type: object, properties: {}}
    sql: SELECT count FROM lockers
  - name: label
    description: Label the locker.
    parameters: {type: object, properties: {text: {type: string}}, required: [text]}
    sql: UPDATE lockers SET text = :text RETURNING text
state:
  tables:
    lockers:
      rows: [1, 1]
      columns: {id: {range: [100, 130]}, owner: {range: [200, 230]}, count: {range: [1, 4]}, text: none}
perturbations:
  - {name: busy, instruction: Refuse with a 503., probability: 0.2, effect: {kind: error, message: 503 busy}}
  - {name: slow, instruction: Time out., probability: 0.2, split: test, effect: {kind: timeout}}
holdout: 0.2
tasks:
  - id: label
    prompt: Label the locker.
    checks: [{called: label}]
    solution:
      - {name: look}
      - {name: label, arguments: {text: spare keys for the side door}}
"""


def reasoned(thought, observation):
    return f"<think>{thought}</think><predicted_observation>{observation}</predicted_observation>"


def locker_reasoner(request):
    """It works the reply out from the prompt, as a real reasoner must."""
    if "`busy`" in request.last:
        return reasoned("Refused.", "503 busy")
    if '"label"' in request.last:
        return reasoned("Saved.", json.dumps([{"text": "spare keys for the side door"}]))
    count = re.search(r'"count": (\d)', request.messages[0]["content"])[1]
    return reasoned(f"It is {count}.", json.dumps([{"count": int(count)}]))


def comparing_judge(request):
    """Five for the truth, three for a reply that starts like it, and otherwise one."""
    predicted, true = re.findall(r"(?:Predicted|True) Observation:\*\*\n`+\n(.*?)\n`+", request.last, re.DOTALL)[-2:]
    return verdict(5 if predicted == true else 3 if predicted[:5] == true[:5] else 1)


def succeed(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    assert stop.value.code == 0


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """The scenario and its perturbed traces, as arguments."""
    folder = tmp_path_factory.mktemp("lockers")
    (scenario := folder / "lockers.yaml").write_text(LOCKERS)
    traces = folder / "traces.jsonl"
    succeed("record", scenario, "--env", "grounded", "--condition", "perturbed", "--episodes", 240, "--out", traces)
    return [scenario, "--traces", traces]


@pytest.fixture(scope="module")
def warmed(world, tmp_path_factory):
    """After CPT on traces of which half are from an older server, with other keys. So it is often wrong."""
    folder, records = tmp_path_factory.mktemp("models") / "cpt", load(world[2])
    for message in (message for record in records[::2] for message in record["messages"] if message["role"] == "tool"):
        message["content"] = message["content"].replace('"count"', '"total"').replace('"text"', '"name"')
    traces = ["--traces", save(folder.with_name("mixed.jsonl"), records), "--holdout", 0.3]
    succeed("wm", "cpt", world[0], *traces, "--model", "tiny", "--out", folder, "--steps", 80, "--batch", 8)
    return folder


def report_of(folder):
    return json.loads((folder / "simrl_stage.json").read_text())
