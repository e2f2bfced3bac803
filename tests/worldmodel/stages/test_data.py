# ruff: noqa: F811
import json

import pytest

from simrl.core.errors import InputError
from simrl.scenario.loading import load_scenario
from simrl.worldmodel.stages.data import load_data, queries
from simrl.worldmodel.stages.report import Report, SplitRule, check_destination, read_report
from simrl.worldmodel.stages.settings import StageSettings
from tests.benchmark_records import load, save
from tests.staging import LOCKERS, world  # noqa: F401


def data_of(scenario, *traces, earlier=None, **settings):
    return load_data(load_scenario(scenario), StageSettings(model="m", out="o", traces=traces, **settings), earlier)


def test_recorded_faults_come_back_with_their_instructions(world):
    data = data_of(world[0], world[2])
    turns = [turn for transcript in data.train for turn in transcript.turns]
    assert {("Refuse with a 503." in turn.request, turn.observation.text == "503 busy") for turn in turns} == {
        (True, True),
        (False, False),
    }


def test_a_later_stage_with_other_traces_and_another_seed_keeps_the_split(world, tmp_path):
    records = load(world[2])
    first = data_of(world[0], save(tmp_path / "first.jsonl", records[:120]), holdout=0.3)
    later = data_of(world[0], save(tmp_path / "later.jsonl", records[100:70:-1]), earlier=first.rule, seed=9)
    states = [{t.state for t in side} for side in (first.train, first.test, later.train, later.test)]
    assert states[2] < states[0] and states[3] < states[1] and not states[0] & states[1]


def test_repeats_strangers_and_held_out_faults_are_left_out_and_counted(cli, world, tmp_path):
    records = load(world[2])[:20]
    cli("record", world[0], "--env", "grounded", "--condition", "heldout", "--episodes", 3, "--out", tmp_path / "held")
    stranger = json.loads(json.dumps(records[0]).replace('"look"', '"peek"').replace('"name": "label"', '"name": "x"'))
    mixed = save(tmp_path / "mixed.jsonl", [*records, *records[:2], stranger])
    data = data_of(world[0], mixed, tmp_path / "held", holdout=0.5, split_by="state")
    assert len(data.train) + len(data.test) == 20
    assert [note.removeprefix("Left out: ").replace(" of 26 traces, which", "") for note in data.notes] == [
        "1 make no valid call to a tool of 'lockers'.",
        "3 were recorded under a held-out perturbation.",
        "2 repeat another.",
        "2 of 52 calls, which name an unknown tool or break its schema.",
    ]


def test_traces_whose_initial_state_is_a_guess_are_pointed_out(world, tmp_path):
    records = load(world[2])[:20]
    guessed = save(tmp_path / "guessed.jsonl", [*records[1:], records[0] | {"task": "elsewhere"}])
    assert "1 of 20 traces name no task of 'lockers'" in data_of(world[0], guessed, test_size=0).notes[0]


def test_from_one_state_the_split_is_by_trajectory_and_a_shared_opening_counts_as_seen(cli, tracker, write, tmp_path):
    scenario, traces = tracker(), tmp_path / "traces.jsonl"
    for number in range(8):
        listing = '{"name": "list_issues", "arguments": {"label": "bug"}}'
        calls = write("calls.jsonl", f'{listing}\n{{"name": "close_issues", "arguments": {{"ids": [{number}]}}}}')
        cli("record", scenario, "--env", "grounded", "--calls", calls, "--out", traces, "--append")
    data = data_of(scenario, traces, holdout=0.5)
    assert data.rule == SplitRule(by="trajectory", share=0.5)
    assert not {t.trajectory for t in data.train} & {t.trajectory for t in data.test}
    assert [data.is_seen(data.test[0].messages(turn)[:-1]) for turn in (1, 2)] == [True, False]


def test_one_turn_of_each_trajectory_is_asked_and_more_only_add_to_it(world):
    train = data_of(world[0], world[2]).train
    one, two = (list(queries(train, most, lambda query: True)) for most in (1, 2))
    assert [query.trajectory for query in one] == list(dict.fromkeys(transcript.trajectory for transcript in train))
    assert one == two[::2] and {len(query.messages) for query in one} == {2, 4}
    assert len(list(queries(train, 1, lambda query: len(query.messages) == 2))) == len(one)


@pytest.mark.parametrize(
    ("change", "problem"),
    [({}, "of 1 different traces"), ({"perturbations": ["flaky"]}, r"one.jsonl:1: .* under 'flaky'")],
)
def test_traces_that_cannot_be_used_are_refused(world, tmp_path, change, problem):
    with pytest.raises(InputError, match=problem):
        data_of(world[0], save(tmp_path / "one.jsonl", [load(world[2])[0] | change]))


def report(scenario="lockers", share=0.1, earlier=None, files=()):
    facts = {"stage": "cpt", "model": "m", "objective": "loss", "settings": {}, "data": {}, "notes": []}
    return Report(scenario=scenario, split=SplitRule(by="state", share=share), earlier=earlier, files=files, **facts)


def test_a_scenario_keeps_its_split_through_stages_on_others():
    last = report("other", 0.2, earlier=report("lockers", 0.3))
    assert (last.split_of("lockers").share, last.split_of("other").share, last.split_of("new")) == (0.3, 0.2, None)


def test_a_turn_that_a_demonstration_answers_is_not_tested(world, write):
    text = "spare keys for the side door"
    shown = [{"name": "label", "arguments": {"text": text}, "observation": f'[{{"text":"{text}"}}]'}]
    shown += [{"name": "look", "observation": json.dumps([{"count": count}])} for count in (1, 2, 3, 4)]
    traces = save(write("clean.jsonl", ""), [record for record in load(world[2])[:60] if "503" not in str(record)])
    data = data_of(write("some.yaml", f"{LOCKERS}demonstrations: {json.dumps(shown[:2])}"), traces, holdout=0.5)
    turns = {
        (turn.observation.text, data.is_seen(t.messages(n)[:-1]))
        for t in data.test
        for n, turn in enumerate(t.turns, 1)
    }
    assert turns == {(f'[{{"text": "{text}"}}]', True), *((f'[{{"count": {n}}}]', n == 1) for n in (1, 2, 3, 4))}
    with pytest.raises(InputError, match="every turn of the test split"):
        data_of(write("all.yaml", f"{LOCKERS}demonstrations: {json.dumps(shown)}"), traces, holdout=0.5)


def test_only_a_stages_own_files_are_replaced_and_only_by_force(write, tmp_path):
    mine, ours = write("mine/notes.txt", "keep").parent, write("ours/config.json", "{}").parent
    report(files=["config.json"]).write(ours)
    for path, force, problem in [
        (mine, True, "no stage"),
        (mine / "notes.txt", True, "no stage"),
        (ours, False, "--f"),
    ]:
        with pytest.raises(InputError, match=problem):
            check_destination(path, force=force)
    check_destination(ours, force=True)
    check_destination(tmp_path / "new", force=False)
    write("ours/README.md", "My model card.")
    with pytest.raises(InputError, match=r"would also delete README\.md"):
        check_destination(ours, force=True)


@pytest.mark.parametrize(
    ("text", "problem"), [('{"version": 2}', "upgrade simrl"), ("{", "json:1: "), ("", "json:1: ")]
)
def test_a_report_that_cannot_be_read_is_never_taken_for_none(write, text, problem):
    with pytest.raises(InputError, match=problem):
        read_report(write("model/simrl_stage.json", text).parent)
