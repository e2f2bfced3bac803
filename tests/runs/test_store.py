import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from simrl import Episode, Grade, InputError, Turn
from simrl.core.episode import Message
from simrl.runs.store import Batch, RunStore
from simrl.runs.summary import results

RELEASED = Path(__file__).parents[1] / "formats/0.1/run"


def query(folder, sql):
    with closing(sqlite3.connect(folder / "run.sqlite")) as database:
        return database.execute(sql).fetchall()


def test_calls_and_messages_are_stored_as_one_list_of_events(tmp_path):
    turns = (Turn("wait", {"seconds": 5}, "ok", time=5), Turn("ping", {}, "pong", time=5))
    messages = (Message("system", "Be brief."), Message("assistant", "Which?", 1, 5), Message("user", "That.", 1, 5))
    episode = Episode("t", 0, "Go", "done", turns, "Done", Grade(1, True), messages=messages, scenario="s")
    store = RunStore.create(tmp_path, {"identity": {}})
    store.add(Batch("train", 3, "grounded", "clean", [episode.played_by(2, "3.0")]))
    (stored,) = next(store.batches("train")).episodes
    assert stored == episode.played_by(2, "3.0")
    assert stored.events == [messages[0], turns[0], *messages[1:], turns[1]]
    columns = "scenario, group_id, policy_version, record ->> '$.events[1].time'"
    assert query(tmp_path, f"SELECT {columns} FROM episodes") == [("s", "3.0", 2, 5)]


def test_format_1_is_read_without_a_write_and_reads_the_same_once_upgraded(tmp_path):
    store = RunStore(shutil.copytree(RELEASED, tmp_path / "run"))
    before = [list(store.batches(phase)) for phase in ("before", "train", "after")]
    assert store.path.read_bytes() == (RELEASED / "run.sqlite").read_bytes()
    last = before[1][-1].episodes[-1]
    assert (last.scenario, last.policy_version, last.group[:2]) == ("pantry", 1, "2.")
    store.upgrade("pantry")
    assert query(tmp_path / "run", "PRAGMA user_version") == [(2,)]
    assert [list(store.batches(phase)) for phase in ("before", "train", "after")] == before


def test_an_upgrade_that_fails_leaves_format_1(tmp_path):
    store = RunStore(shutil.copytree(RELEASED, tmp_path / "run"))
    with closing(sqlite3.connect(store.path)) as database, database:
        database.execute("UPDATE episodes SET record = '{' WHERE id = 9")
    dump = query(tmp_path / "run", "SELECT * FROM episodes")
    with pytest.raises(ValueError):
        store.upgrade("pantry")
    assert query(tmp_path / "run", "SELECT * FROM episodes") == dump


def test_a_newer_format_is_refused_by_name(tmp_path):
    RunStore.create(tmp_path, {"identity": {}})
    query(tmp_path, "PRAGMA user_version = 3")
    with pytest.raises(InputError, match="run format 3, and this simrl reads up to 2"):
        RunStore(tmp_path)


def test_results_are_given_for_each_scenario_and_task_in_its_own_environment():
    def episode(scenario, task, won):
        return Episode(task, 0, "", "done", (), grade=Grade(won, bool(won)), scenario=scenario)

    batches = [
        Batch("after", 1, "real", "clean", [episode("a", "x", 1), episode("a", "y", 0)]),
        Batch("after", 1, "grounded", "clean", [episode("a", "x", 0), episode("b", "x", 1)]),
        Batch("after", 1, "grounded", "only:busy", [episode("b", "x", 0)]),
    ]
    scores = results(batches, {"a": "real", "b": "grounded"})
    a, b = scores["per_scenario"]["a"], scores["per_scenario"]["b"]
    assert (scores["clean"]["success"], a["clean"]["success"], b["clean"]["success"]) == (2 / 3, 0.5, 1)
    assert {task: its["clean"]["success"] for task, its in a["per_task"].items()} == {"x": 1, "y": 0}
    assert b["per_perturbation"]["busy"]["success"] == 0 and "per_perturbation" not in a
