import json

import pytest

from simrl import load_scenario
from simrl.core.errors import InputError


def lines(count, **last):
    tasks = [{"id": f"t{n}", "prompt": f"Say {n}.", "checks": [{"answer": {"equals": n}}]} for n in range(count)]
    tasks[-1] |= last
    return "".join(json.dumps(task) + "\n" for task in tasks)


def test_tasks_come_from_a_file_and_later_entries_change_them(tracker, write):
    write("more.jsonl", lines(3))
    path = tracker(
        "tasks: [{id: close, remove: true}, {from: more.jsonl}, {id: t1, remove: true}, {id: t2, split: test}]"
    )
    assert [(task.id, task.split) for task in load_scenario(path).tasks] == [("t0", None), ("t2", "test")]


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ({"id": "t0"}, "'t0' is already defined on line 1"),
        ({"promt": "Hi."}, "unknown key 'promt'"),
        ({"checks": [{"unchanged": "SELECT lable FROM issues"}]}, "no such column: lable"),
        ({"checks": [{"called": "close_issues", "with": {"idz": []}}]}, "has no argument 'idz'"),
    ],
)
def test_a_mistake_far_down_a_file_of_tasks_is_found(tracker, write, last, cause):
    more = write("more.jsonl", lines(110, **last))
    with pytest.raises(InputError) as raised:
        load_scenario(tracker("tasks: [{from: more.jsonl}]"))
    assert str(raised.value).startswith(f"{more}:110: ") and cause in str(raised.value)


def test_check_plays_every_task_of_a_large_file_and_tallies_them(cli, tracker, write):
    path = tracker("tasks: [{from: more.jsonl}]")
    write("more.jsonl", lines(110))
    assert (
        "\n  110 of 111  unverified: it has no solution\n  1 of 111    verified on 1 draw\n" in cli("check", path).out
    )
    more = write("more.jsonl", lines(110, solution=[{"answer": "wrong"}]))
    assert cli("check", path).err.startswith(f"{more}:110: task 't109', seed 0: the solution fails")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("{from: none.jsonl}", "there is no file"),
        ("{from: empty.jsonl}", "empty.jsonl holds no tasks"),
        ("{from: more.jsonl, split: test}", "unknown key 'split'"),
    ],
)
def test_a_wrong_import_is_refused_at_its_line(tracker, write, entry, cause):
    write("more.jsonl", lines(1))
    write("empty.jsonl", "")
    with pytest.raises(InputError, match=rf"tracker.yaml:2: {cause}"):
        load_scenario(tracker(f"tasks: [{entry}]"))
