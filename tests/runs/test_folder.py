import os
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from zipfile import ZipFile

import pytest

from simrl import Episode, Grade, InputError, Turn
from simrl.core.errors import RunFailure
from simrl.core.files import written_whole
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
        ({"seed": 0, "scenario": "abc", "new": 1}, 10, "new was at its default when this run began, and is now 1"),
        ({"seed": 0, "scenario": "abc"}, 2, "has done 3 steps"),
    ],
)
def test_another_run_may_not_take_over_a_folder(tmp_path, identity, steps, cause):
    begin(tmp_path, steps_done=3)
    with pytest.raises(InputError, match=cause), claim(tmp_path, identity, steps):
        pass


def test_a_run_resumes_with_more_steps(tmp_path):
    begin(tmp_path, steps_done=3)
    with claim(tmp_path, {"seed": 0, "scenario": "abc"}, 50) as folder:
        assert folder.last_step() == 3


def test_a_run_that_never_got_going_leaves_its_folder_free(tmp_path):
    for model in ("misspelt", "right"):
        with claim(tmp_path, {"policy.model": model}, 1) as folder:
            assert folder.store.facts()["identity"] == {"policy.model": model}


def test_a_checkpoint_is_a_whole_file_or_folder(tmp_path):
    folder = begin(tmp_path, steps_done=1)
    for name in ("step-2", "step-10", ".step-11.partial", "step-12 copy"):
        (tmp_path / "checkpoints" / name / "actor").mkdir(parents=True)
    assert folder.last_step() == 10
    folder.keep_checkpoints(2)
    assert [folder.checkpoint(step).exists() for step in (1, 2, 10)] == [False, True, True]


@pytest.mark.parametrize("inside", ["", "actor/optim_rank_0.pt"], ids=["a file", "a folder"])
def test_a_cut_checkpoint_is_set_aside_for_the_one_before_and_the_last_one_is_never_given_up(tmp_path, capsys, inside):
    folder = begin(tmp_path, steps_done=0)
    files = [folder.checkpoint(step) / inside for step in (4, 5)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        with ZipFile(file, "w") as archive:
            archive.writestr("weights", "0" * 1000)
    assert folder.resume_step() == 5
    os.truncate(files[1], 600)
    assert folder.resume_step() == 4 and "step-5 is cut short" in " ".join(capsys.readouterr().err.split())
    assert len(list(tmp_path.glob("checkpoints/step-5*"))) == 1
    os.truncate(files[0], 0)
    with pytest.raises(InputError, match="step-4:1: this checkpoint is cut short"):
        folder.resume_step()
    assert files[0].exists()


@contextmanager
def no_file_grows_past(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def store_a_step(folder):
    folder.store.add(Batch("train", 3, "grounded", "perturbed", [WON] * 2000), {"loss": 1})


def save_a_checkpoint(folder):
    with written_whole(folder.checkpoint(3)) as scratch:
        scratch.write_bytes(bytes(10**6))


def save_with_torch(folder):
    import torch

    with written_whole(folder.checkpoint(3)) as scratch, scratch.open("wb") as file:
        torch.save(torch.zeros(10**6), file)


def save_with_safetensors(folder):
    import numpy as np
    from safetensors.numpy import save_file

    with written_whole(folder.checkpoint(3)) as scratch:
        save_file({"weights": np.zeros(10**6)}, scratch)


SLOW_WRITES = [pytest.param(write, marks=pytest.mark.slow) for write in (save_with_torch, save_with_safetensors)]


@pytest.mark.parametrize("write", [store_a_step, save_a_checkpoint, *SLOW_WRITES])
def test_a_disk_with_no_room_is_named_and_loses_no_finished_step(tmp_path, write):
    identity = begin(tmp_path, steps_done=2).store.facts()["identity"]
    with (
        pytest.raises(RunFailure, match=rf"{tmp_path}.*: cannot write: .*make room on the disk"),
        claim(tmp_path, identity, 10) as folder,
        no_file_grows_past(100_000),
    ):
        write(folder)
    with claim(tmp_path, identity, 10) as folder:
        assert [batch.episodes for batch in folder.store.batches("train")] == [[WON, BROKE]] * 2
        assert [path.name for path in tmp_path.glob("checkpoints/*")] == ["step-2"]
        write(folder)


def test_a_run_that_had_no_room_to_begin_may_begin_later(tmp_path):
    with pytest.raises(RunFailure, match="make room"), no_file_grows_past(5000), claim(tmp_path, {}, 1):
        pass
    with claim(tmp_path, {}, 1) as folder:
        assert folder.last_step() == 0


def test_a_kill_in_the_middle_of_a_write_loses_no_finished_step(tmp_path):
    store = begin(tmp_path, steps_done=2).store
    size = store.path.stat().st_size
    writer = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.execute("PRAGMA cache_size = 1")
database.execute("UPDATE episodes SET record = hex(zeroblob(100000))")
os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-S", "-c", writer, store.path]).returncode == -signal.SIGKILL
    assert store.path.stat().st_size > size
    assert [batch.episodes for batch in RunStore(tmp_path).batches("train")] == [[WON, BROKE]] * 2


def test_two_runs_cannot_share_a_folder(tmp_path):
    with claim(tmp_path, {}, 1), pytest.raises(InputError, match="another command is using"), claim(tmp_path, {}, 1):
        pass


def test_a_folder_with_someone_elses_policy_is_left_alone(tmp_path):
    (tmp_path / "policy").mkdir()
    with pytest.raises(InputError, match="would replace its policy"), claim(tmp_path, {}, 1):
        pass
