import pytest

from simrl import InputError
from simrl.learn.verl.config import check_trainer, trainer_config
from tests.test_run import config

pytestmark = pytest.mark.slow

ACTOR, ROLLOUT = (f"+learner.verl.actor_rollout_ref.{part}" for part in ("actor", "rollout"))
ON_GPUS = ("policy.model=some/model", "learner.gpus_per_node=8")


def run_config(*overrides):
    return config("scenario=mcp_perturb", "learner=verl", *overrides).learner_spec


def test_a_runs_settings_reach_verl_and_its_own_options_win():
    settings = ("learner.algorithm=gspo", "learner.kl=0.02", "train.group_size=4", "policy.lora_rank=8", *ON_GPUS)
    options = (
        f"{ACTOR}.clip_ratio_low=0.1",
        f"{ROLLOUT}.engine_kwargs.vllm.swap_space=4",
        f"{ROLLOUT}.repetition_penalty=1.1",
    )
    verl = trainer_config(run_config(*settings, *options), "${oc.env:HOME}/start", 512).actor_rollout_ref
    assert (verl.actor.policy_loss.loss_mode, verl.actor.clip_ratio_low, verl.actor.clip_ratio_high) == (
        "gspo",
        0.1,
        4e-4,
    )
    assert (verl.actor.use_kl_loss, verl.actor.kl_loss_coef, verl.actor.optim.lr) == (True, 0.02, 1e-5)
    assert (verl.rollout.name, verl.rollout.n, verl.rollout.max_model_len) == ("vllm", 4, 512)
    assert (verl.rollout.engine_kwargs.vllm.swap_space, verl.rollout.repetition_penalty) == (4, 1.1)
    assert (verl.model.path, verl.model.lora_rank) == ("${oc.env:HOME}/start", 8)


def test_a_gpu_holds_at_least_its_part_of_the_longest_episode():
    split = f"{ACTOR}.fsdp_config.ulysses_sequence_parallel_size=4"
    whole, parted = (trainer_config(run_config(*ON_GPUS, *option), "start", 32768) for option in ((), (split,)))
    assert [config.actor_rollout_ref.actor.ppo_max_token_len_per_gpu for config in (whole, parted)] == [32768, 8192]


def test_one_of_verls_config_groups_can_be_picked():
    check_trainer(megatron := run_config(*ON_GPUS, "+learner.verl.model_engine=megatron"))
    assert trainer_config(megatron, "start", 512).actor_rollout_ref.actor.strategy == "megatron"


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        (f"{ROLLOUT}.gpu_memory_utilisation=0.5", "did you mean 'gpu_memory_utilization'"),
        (f"{ACTOR}.policy_loss.loss_mode=gsop", "did you mean 'gspo'"),
        (f"{ACTOR}.loss_agg_mode=mean", "verl refuses its config: Invalid loss_agg_mode"),
        (f"{ROLLOUT}.tensor_model_parallel_size=3", "replicas of 3 GPUs each do not divide the learner's 8"),
        (f"{ROLLOUT}.tensor_model_parallel_size=0", "must be a whole number above 0"),
        (f"{ACTOR}.fsdp_config.ulysses_sequence_parallel_size=3", "3 does not divide the learner's 8 GPUs"),
        ("+learner.verl.actor_rollout_ref.model.external_lib=mine", "VERL_USE_EXTERNAL_MODULES"),
        ("+learner.verl.trainer.rollout_data_dir=dump", "run.sqlite holds every episode"),
        (f"{ROLLOUT}.n=4", "set train.group_size"),
        ("+learner.verl.model_engine=megatorn", "Could not find 'model_engine/megatorn'"),
        ("learner.nodes=3", "64 episodes do not divide among 24 data-parallel GPUs"),
    ],
)
def test_what_verl_would_stumble_on_later_is_refused_by_name(override, cause):
    with pytest.raises(InputError, match=cause):
        check_trainer(run_config(*ON_GPUS, override))
