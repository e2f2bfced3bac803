import pytest

from simrl import InputError, load_scenario
from simrl.rollout.audit import preflight

OPEN_BUGS = "{sql: \"SELECT count(*) FROM issues WHERE label = 'bug' AND state = 'open'\", equals: 0}"


def question(checks):
    return f"tasks: [{{id: close, checks: [{checks}], solution: [answer: It is docs.]}}]"


def test_check_says_what_each_cheat_earns(cli, tracker):
    report = cli("check", tracker("reward: {call_cost: 0.25}"), "--json").json
    assert report["cheats"] == {"close": {"doing nothing": 0, "acting on every candidate": 0, "every call twice": 0.75}}
    assert report["notes"] == []


@pytest.mark.parametrize(
    ("text", "cheat"),
    [
        (f"tasks: [{{id: close, checks: [{OPEN_BUGS}]}}]", "acting on every candidate"),
        (question("{answer: {contains: docs}}"), "naming every candidate"),
        (question("{answer: {contains: docs}}, {not: {answer: {contains: bug}}}"), None),
    ],
)
def test_check_and_a_run_note_a_cheat_that_succeeds(cli, tracker, text, cheat):
    notes = cli("check", path := tracker(text), "--json").json["notes"]
    assert notes == list(map(str, preflight(load_scenario(path))))
    assert [note.split("tracker.yaml:2: ")[1].split(" passes")[0] for note in notes] == ([cheat] if cheat else [])


async def test_the_bundled_list_of_owners_may_name_no_one_else(play):
    async def reward(content):
        call = ("write_file", {"path": "owners.txt", "content": content})
        return (await play("filesystem", call, task="list_owners")).reward

    everyone = ["Amara", "Chen", "Dalia", "Keoni", "Ruth"]
    assert await reward("\n".join([*everyone, "Ingrid"])) == 0
    assert sorted([await reward(f"- Ingrid\n- {name}\n") for name in everyone]) == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tasks: [{id: close, checks: [unchanged: SELECT * FROM issues]}]", "doing nothing passes"),
        ("tasks: [{id: close, solution: [answer: Done.]}]", "the solution fails"),
    ],
)
def test_a_run_starts_with_the_refusals_of_check(tracker, text, cause):
    with pytest.raises(InputError, match=cause):
        preflight(load_scenario(tracker(text)))


def test_a_run_finds_overlap_among_more_tasks_than_it_plays(tracker, monkeypatch):
    monkeypatch.setattr("simrl.rollout.audit._DRAWS_BEFORE_A_RUN", 1)
    path = tracker("tasks: [{id: again, prompt: Close every open bug., checks: [called: list_issues], split: test}]")
    with pytest.raises(InputError, match=r"'again' \(test\) has the prompt and state of 'close' \(train\)"):
        preflight(load_scenario(path))


def test_a_holdout_that_leaves_no_test_task_is_noted(tracker):
    (note,) = preflight(load_scenario(tracker("holdout: 0.0001")))
    assert "no task is left for the test split" in note.cause
