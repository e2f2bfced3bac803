import shutil
from pathlib import Path

import pytest

from simrl.train.identity import stored_identity
from tests.test_run import config

VERL = "+learner.verl.actor_rollout_ref.rollout"


def identity(*overrides):
    return config("scenario=x", "learner=verl", "world_model=agentworld_35b", *overrides).identity()


@pytest.mark.parametrize(
    "change",
    [
        "train.steps=7",
        "pool.size=3",
        "world_model.launch.replicas=2",
        "judge.retries=0",
        "train.keep_checkpoints=5",
        f"{VERL}.gpu_memory_utilization=0.5",
        f"{VERL}.engine_kwargs.vllm.cpu_offload_gb=4",
    ],
)
def test_an_operational_setting_may_change(change):
    assert identity(change) == identity()


@pytest.mark.parametrize(
    "change",
    [
        "train.groups=7",
        "world_model.launch.model=other",
        "+policy.template.enable_thinking=false",
        f"{VERL}.engine_kwargs.vllm.kv_cache_dtype=fp8",
        f"{VERL}.engine_kwargs.vllm.mamba_ssm_cache_dtype=float16",
    ],
)
def test_any_other_makes_another_run(change):
    assert identity(change) != identity()


def test_a_run_that_was_stored_without_such_an_option_in_its_identity_is_still_the_same_run():
    now = config("scenario=x", "learner=verl", f"{VERL}.engine_kwargs.vllm.kv_cache_dtype=fp8")
    facts = {"identity": now.identity() | {"learner.verl": {}}, "start": "0", "config": now.model_dump(mode="json")}
    assert stored_identity(facts) == now.identity()


@pytest.mark.slow
def test_a_run_from_before_presets_ran_ahead_goes_on_synchronously(tmp_path):
    from simrl.run import _synchronous_plans
    from simrl.runs.store import RunStore

    folder = shutil.copytree(
        next((Path(__file__).parents[1] / "formats/0.1").rglob("run.sqlite")).parent, tmp_path / "old"
    )
    ahead = ("scenario=mcp_perturb", "learner=verl", "train.max_staleness=1", "eval.tasks=1")
    for _ in range(2):
        (plan,) = _synchronous_plans(config(*ahead, f"run_dir={folder}")).values()
        assert plan.config.train.max_staleness == 0
        RunStore(folder).upgrade("mcp_perturb")
    assert not _synchronous_plans(config(*ahead, f"run_dir={tmp_path / 'new'}"))
