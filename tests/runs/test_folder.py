import sqlite3
from contextlib import closing

import pytest

from simrl import Episode, Grade, InputError, Turn
from simrl.runs.folder import claim
from simrl.runs.store import Batch, RunStore
from simrl.runs.summary import score

TURN = Turn(
    "t", {"a": ["é", "\ud800"]}, "503", is_error=True, perturbations=("busy",), truth="[]", counts={"real_calls": 1}
)
WON = Episode("task", 7, "Go.", "done", (TURN,), "Done.", Grade(0.9, True, scores={"f1": 0.5}), perturbations=("busy",))
BROKE = Episode("task", 7, "Go.", "env_failure", (), failure="timed out")


def begin(path, steps_done=0):
    with claim(path, {"seed": 0, "scenario": "abc"}, 10) as folder:
        folder.store.put_facts(start="weights")
        for step in range(1, steps_done + 1):
            folder.store.add(Batch("train", step, "grounded", "perturbed", [WON, BROKE]), {"loss": step / 2})
        folder.checkpoint(steps_done).parent.mkdir()
        folder.checkpoint(steps_done).touch()
    return folder


def test_episodes_come_back_from_the_store_as_they_went_in(tmp_path):
    begin(tmp_path / "a run? 100%", steps_done=1)
    store = RunStore(tmp_path / "a run? 100%")
    assert list(store.batches("train")) == [Batch("train", 1, "grounded", "perturbed", [WON, BROKE])]


def test_rewinding_forgets_the_later_steps(tmp_path):
    store = begin(tmp_path, steps_done=3).store
    store.rewind(2)
    assert [batch.step for batch in store.batches("train")] == [1, 2]
    assert store.metrics() == {1: {"loss": 0.5}, 2: {"loss": 1.0}}


def test_a_failed_environment_is_counted_apart_from_success():
    figures = score([WON, BROKE])
    assert (figures["success"], figures["episodes"], figures["env_failures"], figures["f1"]) == (1, 1, 1, 0.5)


def test_a_newer_store_is_refused_by_name(tmp_path):
    with closing(sqlite3.connect(begin(tmp_path).store.path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="run format 99"):
        RunStore(tmp_path)


@pytest.mark.parametrize(
    ("identity", "steps", "cause"),
    [
        ({"seed": 1, "scenario": "abc"}, 10, "seed was 0 when this run began, and is now 1"),
        ({"seed": 0, "scenario": "xyz"}, 10, "the scenario.* has changed"),
        ({"seed": 0, "scenario": "abc"}, 2, "has done 3 steps"),
    ],
)
def test_another_run_may_not_take_over_a_folder(tmp_path, identity, steps, cause):
    begin(tmp_path, steps_done=3)
    with pytest.raises(InputError, match=cause), claim(tmp_path, identity, steps):
        pass


def test_more_steps_and_settings_from_a_later_release_resume(tmp_path):
    begin(tmp_path, steps_done=3)
    with claim(tmp_path, {"seed": 0, "scenario": "abc", "new": 1}, 50) as folder:
        assert folder.last_step() == 3


def test_a_run_that_never_got_going_leaves_its_folder_free(tmp_path):
    for model in ("misspelt", "right"):
        with claim(tmp_path, {"policy.model": model}, 1) as folder:
            assert folder.store.facts()["identity"] == {"policy.model": model}


def test_two_runs_cannot_share_a_folder(tmp_path):
    with claim(tmp_path, {}, 1), pytest.raises(InputError, match="another run is using"), claim(tmp_path, {}, 1):
        pass


def test_a_folder_with_someone_elses_policy_is_left_alone(tmp_path):
    (tmp_path / "policy").mkdir()
    with pytest.raises(InputError, match="would replace its policy"), claim(tmp_path, {}, 1):
        pass
