"""`python -m simrl.run`, end to end."""

import hashlib
import json
import os
import subprocess
import sys
import time
from collections import Counter
from unittest.mock import patch

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from simrl import InputError
from simrl.core.errors import RunFailure
from simrl.core.files import BUNDLED
from simrl.rollout.cluster import RaySettings, ray_cluster
from simrl.run import main, run
from simrl.runs.store import RunStore
from simrl.train.config import RunConfig
from simrl.train.plan import Plan
from tests.processes import descendants, survivors
from tests.servers import SMOLLM, error

BRIEF = (
    "policy.tiny.episodes=300",
    "policy.tiny.steps=200",
    "eval.tasks=6",
    "eval.per_perturbation=0",
    "train.groups=4",
)
COMMAND = (sys.executable, "-m", "simrl.run")


def config(*overrides):
    with initialize_config_dir(str(BUNDLED / "conf"), version_base="1.3"):
        return RunConfig.model_validate(OmegaConf.to_container(compose("config", list(overrides))))


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.fixture
def simulated(write):
    """mcp_perturb without its real server, which is slower to start."""
    return write("simulated.yaml", "extends: mcp_perturb\nreal: null\n")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ((), "name a scenario"),
        (("+scenario=mcp_pertrub",), "did you mean 'mcp_perturb'?"),
        (("scenario=mcp_perturb", "arm=controled"), "did you mean 'controlled'?"),
        (("+scenario=mcp_perturb", "train.step=3"), "train.step"),
        (("+scenario=mcp_perturb", "+train.step=3"), "did you mean 'steps'?"),
        (("+scenario=mcp_perturb", "simulator=llm"), "world_model.urls="),
        (("+scenario=mcp_perturb", "policy.model=x", "policy.dtype=bfloat16"), "needs policy.lora_rank"),
        (("+scenario=mcp_perturb", "ray.address=ray://head:10001"), "ray.address=auto"),
        (("+scenario=mcp_perturb", "+perturbations=[nowhere.yaml]"), "nowhere.yaml:1: "),
    ],
)
def test_bad_input_exits_with_two_and_leaves_nothing(overrides, cause, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
    monkeypatch.setattr("sys.argv", ["run", *overrides, *(["eval.tasks=2"] if overrides else [])])
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code == 2
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_with_nothing_to_imitate_the_error_names_a_pretrained_model(tracker):
    with pytest.raises(InputError, match=r"policy\.model="):
        Plan.of(config(f"scenario={tracker('tasks: [{id: close, solution: null}]')}"))


def test_arms_train_on_the_same_tasks_and_never_on_a_test_task_or_a_held_out_fault():
    controlled, uncontrolled = (
        Plan.of(config("scenario=mcp_perturb", "eval.tasks=30", f"arm={arm}")) for arm in ("controlled", "uncontrolled")
    )
    with_faults, without = (
        [group.task for step in range(1, 9) for group in plan.groups(step)] for plan in (controlled, uncontrolled)
    )
    assert [task.under(()) for task in with_faults] == without
    assert {p.split for task in with_faults for p in task.perturbations} == {"train"}
    assert {task.split for task in with_faults} == {"train"}
    assert {task.split for task in controlled.sources[0][1].evaluation} == {"test"}


def test_a_shared_server_with_no_reset_is_neither_trained_on_nor_scored_on(tracker):
    path = tracker("real: {url: 'http://127.0.0.1:1/mcp', snapshot: dump}")
    assert {kind for kind, _ in Plan.of(config(f"scenario={path}", "eval.tasks=1")).evaluations()} == {"grounded"}
    with pytest.raises(InputError, match="would share its state"):
        Plan.of(config(f"scenario={path}", "eval.tasks=1", "arm=real"))


def test_a_stand_in_is_not_compared_with_the_twin_that_it_is():
    plan = Plan.of(config("scenario=search_fictional", "eval.tasks=1"))
    assert {kind for kind, _ in plan.evaluations()} == {"real"}


def test_the_pool_has_two_actors_unless_each_would_load_a_model_or_it_is_told():
    def size(*settings):
        plan = Plan.of(config("scenario=mcp_perturb", *settings))
        return plan.config.pool.size_for(plan.specs[plan.training_kind].values())

    hosted = ("simulator=llm", "world_model=tiny")
    assert (size(), size(*hosted), size(*hosted, "pool.size=3")) == (2, 1, 3)


def test_a_world_model_that_nothing_needs_is_not_launched():
    settings = ("scenario=mcp_perturb", "eval.tasks=1", "world_model=agentworld_35b")
    assert [Plan.of(config(*settings, f"simulator={kind}")).launched_gpus for kind in ("grounded", "llm")] == [0, 4]


def test_each_config_of_a_sweep_has_a_folder_of_its_own():
    base, longer, other = (
        Plan.of(config("scenario=mcp_perturb", "eval.tasks=2", change)).folder()
        for change in ("seed=0", "train.steps=999", "learner.lr=0.1")
    )
    assert base == longer != other


@pytest.mark.slow
def test_the_main_job_learns_to_recover_on_the_real_server(tmp_path):
    home, folder = tmp_path / "home", tmp_path / "run"
    home.mkdir()
    shorter = (
        "policy.tiny.episodes=1500",
        "policy.tiny.steps=700",
        "train.steps=40",
        "eval.tasks=90",
        "eval.per_perturbation=3",
    )
    done = subprocess.run(
        [*COMMAND, "+scenario=mcp_perturb", f"run_dir={folder}", *shorter],
        env=os.environ | {"HOME": str(home)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    summary = summary_of(folder)
    assert summary["after"]["perturbed"]["success"] >= summary["before"]["perturbed"]["success"] + 0.15
    assert summary["after"]["clean"]["success"] >= 0.8
    assert (summary["evaluated_on"], summary["after"]["perturbed"]["episodes"]) == ("real", 90)
    assert summary["simulated"]["after"]["perturbed"] == summary["after"]["perturbed"]
    assert "no world model" in done.stdout
    assert "only pagination" in done.stdout
    assert list(home.iterdir()) == []
    assert any(folder.glob("wandb/offline-run-*/files/media/table/episodes*"))

    from transformers import AutoModelForCausalLM, AutoTokenizer

    weights = (folder / "policy" / "model.safetensors").read_bytes()
    assert summary["weights_sha256"] == hashlib.sha256(weights).hexdigest()
    model, tokenizer = (kind.from_pretrained(folder / "policy") for kind in (AutoModelForCausalLM, AutoTokenizer))
    message = {"role": "user", "content": "Close every open issue labelled docs."}
    inputs = tokenizer.apply_chat_template([message], add_generation_prompt=True, return_tensors="pt")
    written = tokenizer.decode(model.generate(**inputs, max_new_tokens=10)[0])
    assert '{"name": "list_issues", "arguments": {"label": "docs"}}' in written


@pytest.mark.slow
class TestOnOneRay:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def ray(cls):
        # Ray's workers get the environment as it is when Ray starts.
        with patch.dict(os.environ, WM_KEY="sk-very-secret"), ray_cluster(RaySettings()):
            yield

    @pytest.mark.long
    @pytest.mark.fragile
    def test_a_run_killed_and_extended_on_another_pool_ends_as_an_unbroken_one(self, simulated, tmp_path):
        settings = (f"scenario={simulated}", *BRIEF, "wandb.mode=disabled", "train.checkpoint_every=2")
        unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
        run(config(*settings, f"run_dir={unbroken}", "train.steps=14"))

        with subprocess.Popen([*COMMAND, *settings, f"run_dir={broken}", "train.steps=12", "pool.size=3"]) as job:
            while job.poll() is None and not any(broken.glob("checkpoints/step-*")):
                time.sleep(0.02)
            children = descendants(job.pid)
            job.kill()
        assert not (broken / "summary.json").exists()
        assert survivors(children) == []

        with pytest.raises(InputError, match=r"learner\.lr was null"):
            run(config(*settings, f"run_dir={broken}", "learner.lr=0.1"))
        for steps in (12, 14):  # 12 steps of 4 tasks end an epoch of the 3 in the file.
            run(config(*settings, f"run_dir={broken}", f"train.steps={steps}", "pool.size=1"))
        assert summary_of(broken) == summary_of(unbroken)
        assert list(RunStore(broken).batches("train")) == list(RunStore(unbroken).batches("train"))
        assert summary_of(broken)["weights_sha256"] != RunStore(broken).facts()["start"]

    def test_an_experiment_trains_its_arms_from_one_start_and_compares_them(self, tmp_path, capsys):
        arms = "experiment.arms=[controlled,real]"
        settings = config(
            "+experiment=sim_vs_real",
            "+scenario=mcp_perturb",
            *BRIEF,
            "train.steps=2",
            "experiment.seeds=[1]",
            arms,
            f"run_dir={tmp_path}",
        )
        run(settings)
        controlled, real = RunStore(tmp_path / "controlled-1"), RunStore(tmp_path / "real-1")
        assert controlled.facts()["start"] == real.facts()["start"]
        assert "spent/real_calls" in real.metrics()[1]
        assert "spent/real_calls" not in controlled.metrics()[1]
        assert not any(episode.perturbations for batch in real.batches("train") for episode in batch.episodes)

        printed = capsys.readouterr().out
        assert "controlled - real" in printed.replace("\N{MINUS SIGN}", "-")
        run(settings)
        assert capsys.readouterr().out == printed

    def test_one_policy_trains_on_two_scenarios_and_is_scored_on_each(self, simulated, tracker, tmp_path, capsys):
        brief = ("policy.tiny.episodes=40", "policy.tiny.steps=20", "eval.tasks=3", "eval.per_perturbation=0")
        mixture = (f"+scenario=[{simulated},{tracker()}]", "weights=[3,1]", "train.groups=4", "train.group_size=2")
        run(config(*mixture, *brief, "train.steps=2", "wandb.mode=disabled", f"run_dir={tmp_path / 'run'}"))
        summary, (_, second) = summary_of(tmp_path / "run"), RunStore(tmp_path / "run").batches("train")
        assert Counter(episode.scenario for episode in second.episodes) == {"simulated": 6, "tracker": 2}
        assert [(e.group, e.policy_version) for e in second.episodes[::2]] == [(f"2.{n}", 1) for n in range(4)]
        for end in ("before", "after"):
            assert [its["clean"]["episodes"] for its in summary[end]["per_scenario"].values()] == [3, 3]
        assert list(summary["after"]["per_scenario"]["tracker"]["per_task"]) == ["close"]
        printed = capsys.readouterr().out
        assert "tracker: perturbed" in printed and "of the groups gave no gradient" in printed

    def test_a_wrong_policy_is_refused_before_a_world_model_is_launched(self, tracker, tmp_path):
        launch = ("simulator=llm", "world_model=agentworld_35b", "world_model.launch.gpus=0")
        with pytest.raises(InputError, match="nowhere"):
            run(config(f"scenario={tracker()}", *launch, "policy.model=./nowhere", f"run_dir={tmp_path / 'run'}"))
        assert not (tmp_path / "run/logs").exists()

    def test_a_multirun_gives_each_job_its_folder(self, tracker, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
        briefer = ("policy.tiny.steps=1", "eval.tasks=1", "train.steps=0", "wandb.mode=disabled")
        monkeypatch.setattr(
            "sys.argv", ["run", "-m", f"+scenario={tracker()}", "policy.tiny.episodes=1", *briefer, "seed=3,4"]
        )
        main()
        assert sorted(summary_of(folder)["seed"] for folder in tmp_path.glob("runs/tracker-controlled-*")) == [3, 4]

    def test_a_pretrained_model_trains_with_lora_and_its_sampler_agrees_with_its_learner(self, tracker, tmp_path):
        brief = ("train.steps=1", "train.groups=1", "train.group_size=2", "eval.tasks=1", "policy.turn_tokens=12")
        lora = (f"policy.model={SMOLLM}", "policy.lora_rank=4", "learner.kl=0.01", "learner.algorithm=gspo")
        run(config(f"scenario={tracker()}", *brief, *lora, f"run_dir={tmp_path / 'run'}", "wandb.mode=disabled"))
        metrics = RunStore(tmp_path / "run").metrics()[1]
        assert metrics["learner/logprob_gap"] < 1e-3
        assert metrics["learner/kl"] == pytest.approx(0, abs=1e-6)
        assert summary_of(tmp_path / "run")["tasks"] == "evaluated on training tasks"
        assert json.loads((tmp_path / "run/policy/config.json").read_text())["architectures"] == ["LlamaForCausalLM"]

    @pytest.mark.long
    @pytest.mark.fragile
    def test_a_world_model_is_metered_budgeted_and_can_stop_the_run(self, tracker, serve, tmp_path):
        folder = tmp_path / "run"
        server = serve(lambda request: json.dumps([{"id": number} for number in range(1, 6)]))
        model = (f"world_model.urls=[{server.url}]", "world_model.api_key_env=WM_KEY", "world_model.retries=0")
        settings = (f"scenario={tracker()}", *BRIEF, "simulator=llm", *model, f"run_dir={folder}")
        run(config(*settings, "train.steps=1"))
        metrics, summary = RunStore(folder).metrics()[1], summary_of(folder)
        assert metrics["train/success"] > 0.5  # So short a warm start still garbles some calls.
        assert (metrics["simulation/drift"], metrics["simulation/dropped"]) == (0, 0)
        assert summary["spent"]["simulator_requests"] == len(server.requests)
        assert summary["evaluated_on"] == "llm"

        with pytest.raises(RunFailure, match="token budget is spent"):
            run(config(*settings, "train.steps=9", "world_model.token_budget=100"))
        server.script = lambda request: error(500, "no capacity for sk-very-secret")
        with pytest.raises(RunFailure, match=r"3 bad steps in a row.*no capacity"):
            run(config(*settings, "train.steps=9"))
        assert [path.name for path in folder.glob("checkpoints/*")] == ["step-1"]
        assert not any(b"sk-very-secret" in path.read_bytes() for path in folder.rglob("*") if path.is_file())
