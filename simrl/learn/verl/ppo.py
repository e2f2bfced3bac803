"""simrl's settings in the words of verl's PPO trainer."""

import math
from dataclasses import dataclass
from typing import Any

from simrl.learn.settings import LearnerSettings, flattened

MODEL, ACTOR, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("model", "actor", "rollout"))


@dataclass(frozen=True, kw_only=True)
class Job:
    """What is trained, and on how much. The episodes come graded, from the agent loop `loop`."""

    source: str
    lora_rank: int
    lr: float
    temperature: float
    context: int
    groups: int
    group_size: int
    """The most rows that a group can have. verl pads a batch to that, and updates once for each such batch."""
    steps: int
    on_cpu: bool
    loop: str
    loop_module: str
    """The module that registers it."""


def ppo_options(learner: LearnerSettings, job: Job) -> dict[str, Any]:
    engine, is_gspo = learner.engine_on(cpu=job.on_cpu), learner.algorithm == "gspo"
    sequence_parts = max([1, *(size for key, size in flattened(learner.verl) if _splits_sequences(key, size))])
    low, high = learner.clip_range
    modules = [f"{__package__}.advantage", job.loop_module]
    options: dict[str, Any] = {
        "algorithm": {"adv_estimator": "simrl_grpo", "norm_adv_by_std_in_grpo": learner.scale_advantages},
        "data": {"train_batch_size": job.groups, "max_prompt_length": job.context, "max_response_length": job.context},
        MODEL: {
            "path": job.source,
            "lora_rank": job.lora_rank,
            "lora_alpha": 2 * job.lora_rank,
            "external_lib": modules,
        },
        ACTOR: {
            "optim": {
                "lr": job.lr,
                "total_training_steps": job.steps,
                "weight_decay": 0.0,
                "clip_grad": learner.max_grad_norm,
            },
            "policy_loss.loss_mode": "gspo" if is_gspo else "vanilla",
            "loss_agg_mode": "seq-mean-token-mean" if is_gspo else "token-mean",
            "clip_ratio_low": low,
            "clip_ratio_high": high,
            "use_kl_loss": learner.kl > 0,
            "kl_loss_coef": learner.kl,
            "ppo_epochs": learner.epochs,
            "ppo_mini_batch_size": job.groups,
            "use_dynamic_bsz": True,
            "ppo_max_token_len_per_gpu": max(learner.micro_batch_tokens, math.ceil(job.context / sequence_parts)),
        },
        ROLLOUT: {
            "name": engine,
            "n": job.group_size,
            "temperature": job.temperature,
            "max_model_len": job.context,
            "tensor_model_parallel_size": 1,
            "agent": {"default_agent_loop": job.loop, "num_workers": min(8, job.groups)},
        },
        "reward.num_workers": 0,
        "trainer": {"nnodes": learner.nodes, "n_gpus_per_node": learner.gpus_per_node, "resume_mode": "disable"},
        "transfer_queue": {"enable": True, "backend.SimpleStorage.num_data_storage_units": learner.nodes},
    }
    if "model_engine" not in learner.verl:
        options[f"{ACTOR}.strategy"] = "fsdp2"
        options["actor_rollout_ref.ref.fsdp_config.ulysses_sequence_parallel_size"] = sequence_parts
    if engine == "transformers":
        modules.append(f"{__package__}.engine")
        options[f"{MODEL}.lora.merge"] = True  # It takes whole weights only.
    return options | (ON_CPU if job.on_cpu else {})


def _splits_sequences(key: str, size: Any) -> bool:
    return key.startswith(ACTOR) and key.endswith("ulysses_sequence_parallel_size") and isinstance(size, int)


ASYNCHRONOUS = {
    "trainer.v1.trainer_mode": "colocate_async",
    "trainer.v1.sampler.max_off_policy_threshold": None,  # The driver bounds it, and so no group is dropped as stale.
    "algorithm.rollout_correction.rollout_is": "token",
}
_FLOAT32 = {"param_dtype": "fp32", "reduce_dtype": "fp32", "buffer_dtype": "fp32"}
ON_CPU = {
    "trainer.device": "cpu",
    f"{MODEL}.override_config.attn_implementation": "sdpa",
    f"{MODEL}.use_remove_padding": False,
    f"{MODEL}.enable_gradient_checkpointing": False,
    f"{ACTOR}.fsdp_config.mixed_precision": _FLOAT32,
    "actor_rollout_ref.ref.fsdp_config.mixed_precision": _FLOAT32,
    f"{ROLLOUT}.agent.num_workers": 1,
    f"{ROLLOUT}.dtype": "float32",
    f"{ROLLOUT}.enforce_eager": True,
    f"{ROLLOUT}.enable_sleep_mode": False,
    f"{ROLLOUT}.free_cache_engine": False,
    f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes": 128,
}
