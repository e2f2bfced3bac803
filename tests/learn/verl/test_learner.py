"""verl's real trainer, on the CPU."""

import json
import os
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from simrl.core.files import BUNDLED
from simrl.runs.store import RunStore
from simrl.train.plan import Plan
from tests.servers import SMOLLM, error
from tests.test_run import BRIEF, COMMAND, config, summary_of

pytestmark = pytest.mark.slow


def train(*overrides):
    done = subprocess.run([*COMMAND, *overrides], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    return done


SETTINGS = ("scenario=mcp_perturb", *BRIEF, "train.steps=3")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run of three steps under verl."""
    train("learner=verl", *SETTINGS, f"run_dir={(folder := tmp_path_factory.mktemp('verl'))}")
    return folder


@pytest.mark.long
@pytest.mark.fragile
def test_verl_trains_on_the_tasks_and_faults_of_a_local_run_and_leaves_the_same_files(finished, cli):
    store, summary, local = RunStore(finished), summary_of(finished), Plan.of(config(*SETTINGS))

    for batch in store.batches("train"):
        wanted = [(group.task.id, group.task.seed) for group in local.groups(batch.step) for _ in range(8)]
        assert [(episode.task, episode.seed) for episode in batch.episodes] == wanted
        assert any(episode.perturbations for episode in batch.episodes)
    metrics = store.metrics()
    assert list(metrics) == [1, 2, 3]
    learnt = [step["learner/grad_norm"] > 0 for step in metrics.values()]
    assert learnt == [step["learner/flat_groups"] < 1 for step in metrics.values()] != [False] * 3
    # The engine samples from the weights that were last trained, and verl scores the very tokens that it sampled.
    assert all(step["verl/training/rollout_probs_diff_max"] < 1e-4 for step in metrics.values())
    assert metrics[2]["verl/critic/score/mean"] == pytest.approx(metrics[2]["train/reward"], abs=1e-5)

    assert (summary["evaluated_on"], summary["after"]["perturbed"]["episodes"]) == ("real", 6)
    assert (finished / "policy/model.safetensors").is_file()
    assert max(path.name for path in finished.glob("checkpoints/*")) == "step-3"
    assert any(finished.glob("wandb/offline-run-*"))
    assert cli("compare", finished, "--json").json["arms"]["controlled"]["perturbed"]["mean"] is not None


@pytest.mark.long
@pytest.mark.fragile
def test_a_longer_run_resumes_with_the_weights_and_the_optimizer_of_verls_checkpoint(finished, tmp_path):
    import torch
    from safetensors.torch import load_file

    def shard(folder, step, part):
        return torch.load(folder / f"checkpoints/step-{step}/actor/{part}_world_size_1_rank_0.pt", weights_only=False)

    def farthest(weights, others):
        return max((weights[name] - weight).abs().max().item() for name, weight in others.items())

    folder = shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("wandb"))
    train("learner=verl", *SETTINGS, "train.steps=4", f"run_dir={folder}")
    *earlier, last = RunStore(folder).metrics().values()
    assert earlier == list(RunStore(finished).metrics().values())
    assert last["verl/training/rollout_probs_diff_max"] < 1e-4
    assert {state["step"].item() for state in shard(folder, 4, "optim")["state"].values()} == {4}
    third, fourth = (
        {name: weight.to_local() for name, weight in shard(run, step, "model").items()}
        for run, step in ((finished, 3), (folder, 4))
    )
    # One step of Adam moves no weight by much more than the learning rate.
    start, step = load_file(finished / "start/model.safetensors"), 1.1 * last["learner/lr"]
    assert 0 < farthest(fourth, third) < step < farthest(fourth, start)


@pytest.mark.long
@pytest.mark.parametrize("ahead", [0, 2])
def test_verl_drops_failed_episodes_and_goes_on_from_its_checkpoint_after_a_worker_dies(
    tracker, serve, tmp_path, ahead
):
    def script(request):
        if request.number % 7 == 3:
            return error(500, "no capacity")
        return json.dumps([{"id": number} for number in range(1, 6)])

    folder, server = tmp_path / "run", serve(script)
    model = ("simulator=llm", f"world_model.urls=[{server.url}]", "world_model.retries=0")
    settings = (f"scenario={tracker()}", "learner=verl", *BRIEF, *model, "train.steps=6", f"run_dir={folder}")
    settings += (f"train.max_staleness={ahead}",)
    with subprocess.Popen([*COMMAND, *settings], stderr=(log := tmp_path / "log").open("w")) as job:
        while job.poll() is None and not (folder / "checkpoints/step-2").exists():
            time.sleep(0.05)
        processes = psutil.Process(job.pid).children(recursive=True)
        next(process for process in processes if "AgentLoopWorker" in " ".join(process.cmdline())).kill()
    assert job.returncode == 0, log.read_text()[-5000:]
    assert "the learner died" in log.read_text()

    store = RunStore(folder)
    plan, played = Plan.of(config(*settings)), [(b.step, e) for b in store.batches("train") for e in b.episodes]
    wanted = [
        (step, group.id, group.task.seed) for step in range(1, 7) for group in plan.groups(step) for _ in range(8)
    ]
    assert [(step, episode.group, episode.seed) for step, episode in played] == wanted
    staleness = {step - 1 - episode.policy_version for step, episode in played}
    assert min(staleness) == 0 and bool(ahead) <= max(staleness) <= ahead
    for step in store.metrics().values():
        assert step["train/env_failures"] > 0
        assert step["verl/critic/score/mean"] == pytest.approx(step["train/reward"], abs=1e-5)


@pytest.mark.long
def test_an_experiment_runs_arm_after_arm_with_a_kl_term_and_verls_group_filter(tmp_path):
    arms = ("+experiment=sim_vs_real", "experiment.seeds=[0]", "experiment.arms=[controlled,real_perturbed]")
    learner = ("learner=verl", "learner.algorithm=gspo", "learner.kl=0.01")
    refilling = "+learner.verl.algorithm.filter_groups.enable=true"
    train(*arms, *learner, refilling, *BRIEF, "train.groups=2", "train.steps=2", f"run_dir={tmp_path}")
    for arm in ("controlled-0", "real_perturbed-0"):
        first, second = RunStore(tmp_path / arm).metrics().values()
        assert first["learner/kl"] == pytest.approx(0, abs=1e-7)
        assert second["learner/kl"] > 0
        assert first["train/episodes"] + second["train/episodes"] > 2 * 2 * 8


@pytest.mark.long
@pytest.mark.parametrize("engine", ["transformers", "vllm"])
def test_a_pretrained_model_trains_with_either_engine(engine, tracker, tmp_path):
    if not find_spec(engine):
        pytest.skip(f"{engine} is not installed")
    brief = ("train.steps=2", "train.groups=1", "train.group_size=2", "eval.tasks=1", "policy.turn_tokens=12")
    # An untrained model earns nothing, so only the entropy term can move its weights.
    moved = ("+learner.verl.actor_rollout_ref.actor.entropy_coeff=1.0", "learner.lr=1e-4")
    policy = (f"policy.model={SMOLLM}", "policy.context=512", f"policy.lora_rank={4 * (engine != 'vllm')}")
    learner = ("learner=verl", "learner.device=cpu", f"learner.engine={engine}", "train.checkpoint_every=2")
    train(f"scenario={tracker()}", *brief, *moved, *policy, *learner, f"run_dir={tmp_path / 'run'}")
    for step in RunStore(tmp_path / "run").metrics().values():
        assert step["learner/grad_norm"] > 0
        # verl rounds merged adapters to bfloat16 on their way to the engine.
        assert step["verl/training/rollout_probs_diff_max"] < (1e-3 if engine == "vllm" else 2e-2)
    assert json.loads((tmp_path / "run/policy/config.json").read_text())["architectures"] == ["LlamaForCausalLM"]


@pytest.mark.long
@pytest.mark.fragile
def test_the_example_trains_from_verls_own_command(finished, cli, tmp_path):
    from simrl.learn.settings import flattened
    from simrl.learn.verl.options import process_environment
    from simrl.learn.verl.ppo import ON_CPU

    few = ("--tasks", "8", "--test-tasks", "2")
    assert cli("export", "mcp_perturb", "--out", tmp_path / "data/mcp_perturb", *few).code == 0
    smaller = {
        "actor_rollout_ref": {
            "model": {
                "path": finished / "start",
                "external_lib": "[simrl.learn.verl.advantage,simrl.learn.verl.engine]",
            },
            "actor": {"strategy": "fsdp2", "ppo_mini_batch_size": 4},
            "rollout": {"name": "transformers", "tensor_model_parallel_size": 1},
        },
        "data": {"train_batch_size": 4, "max_response_length": 256, "dataloader_num_workers": 0},
        "reward.num_workers": 0,
        "transfer_queue.backend.SimpleStorage.num_data_storage_units": 1,
        "trainer": {"n_gpus_per_node": 1, "total_training_steps": 2, "val_before_train": False},
        "ray_kwargs.ray_init": {"address": "local", "num_cpus": 8, "num_gpus": 1, "include_dashboard": False},
    }
    # verl starts this Ray itself. Without the file, Ray would ask the clouds' metadata addresses where it runs.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    private = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        [BUNDLED / "examples/verl_main_ppo.sh", *(f"++{key}={value}" for key, value in flattened(ON_CPU | smaller))],
        env=os.environ | process_environment(on_cpu=True) | private | path,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-5000:]
    assert "training/global_step:2" in done.stdout
    assert "val-core/mcp_perturb/perturbed/acc/mean@1" in done.stdout
