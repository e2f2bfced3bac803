import pytest
from ruamel.yaml import YAML

from simrl import InputError, load_scenario
from simrl.learn.verl.dataset import LoopSettings, task_of
from simrl.train.plan import Plan
from tests.test_run import config


def rows(path):
    import pyarrow.parquet

    return pyarrow.parquet.read_table(path).to_pylist()


def test_rows_stand_for_the_tasks_of_a_run(cli, tmp_path):
    assert cli("export", "mcp_perturb", "--out", tmp_path / "data", "--tasks", 8, "--test-tasks", 3).code == 0
    plan = Plan.of(config("scenario=mcp_perturb", "eval.tasks=3", "eval.per_perturbation=0"))
    train, test = rows(tmp_path / "data/train.parquet"), rows(tmp_path / "data/test.parquet")
    assert [task_of(plan.mixture.scenarios[0], row["extra_info"], step=1) for row in train] == [
        group.task for group in plan.groups(1)
    ]
    scored = [*plan.evaluations()["real", "clean"], *plan.evaluations()["real", "perturbed"]]
    assert [task_of(plan.mixture.scenarios[0], row["extra_info"], step=1) for row in test] == scored
    assert [row["data_source"] for row in test] == ["mcp_perturb/clean"] * 3 + ["mcp_perturb/perturbed"] * 3


def test_the_loop_finds_its_files_from_any_folder(cli, tracker, tmp_path, monkeypatch):
    tracker()
    monkeypatch.chdir(tmp_path)
    cli("export", "tracker.yaml", "--perturbations", "flaky_api", "--out", "data", "--tasks", 1, "--test-tasks", 1)
    (loop,) = YAML().load(tmp_path / "data/agent_loop.yaml")
    monkeypatch.chdir("data")
    assert loop["simrl"]["perturbations"] == ["flaky_api"]
    assert LoopSettings(**loop["simrl"]).spec().scenario.perturbations


def test_a_changed_scenario_a_newer_dataset_and_a_taken_folder_are_refused(cli, tracker, tmp_path):
    command = ("export", tracker(), "--out", tmp_path / "data", "--tasks", 1, "--test-tasks", 1)
    cli(*command)
    info = rows(tmp_path / "data/train.parquet")[0]["extra_info"]
    changed = load_scenario(tracker("tasks: [{id: close, prompt: Close them.}]"))
    with pytest.raises(InputError, match="has changed since the dataset was written"):
        task_of(changed, info, step=1)
    with pytest.raises(InputError, match="dataset format 2"):
        task_of(changed, info | {"version": 2}, step=1)
    assert "choose another --out" in cli(*command).err


def test_a_conversation_keeps_its_system_prompt_and_its_user_model(cli, tracker, tmp_path):
    path, url = tracker("system: Be brief.\ntasks: [{id: close, user: {goal: Win.}}]"), "http://127.0.0.1:1/v1"
    cli("export", path, "--user-model", url, "--out", tmp_path / "data", "--tasks", 1, "--test-tasks", 1)
    (row,), (loop,) = rows(tmp_path / "data/train.parquet"), YAML().load(tmp_path / "data/agent_loop.yaml")
    spec = LoopSettings(**loop["simrl"]).spec()
    assert row["prompt"][0] == {"role": "system", "content": "Be brief."} and spec.playing_user.urls == (url,)
    assert task_of(spec.scenario, row["extra_info"], step=1).user.goal == "Win."
