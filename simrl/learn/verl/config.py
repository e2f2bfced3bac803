"""From a run's settings to the config of verl's trainer, and what may be wrong with that."""

import copy
import io
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib.util import find_spec
from typing import TYPE_CHECKING

from hydra.errors import InstantiationException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from simrl.core.errors import InputError, suggest
from simrl.learn.protocol import LearnerSpec
from simrl.learn.settings import flattened, is_among
from simrl.learn.verl.architecture import adapt_to_model, sequence_parallelism
from simrl.learn.verl.options import compose_verl, process_environment
from simrl.learn.verl.ppo import ACTOR, ASYNCHRONOUS, MODEL, ROLLOUT, Job, ppo_options

if TYPE_CHECKING:
    from simrl.models.local.policy import Pretrained

_LABEL = "learner.verl."
"""What errors put before the key of one of the user's options."""
_BYPASS = "algorithm.rollout_correction.bypass_mode"


def _of_trainer(names: str, advice: str) -> dict[str, str]:
    return {f"trainer.{name}": advice for name in names.split()}


_OWN_COMMAND = "run verl's own command for that (docs/clusters.md)"
SET_ELSEWHERE = {
    f"{MODEL}.path": "set policy.model",
    f"{MODEL}.lora_rank": "set policy.lora_rank",
    f"{MODEL}.external_lib": "name your modules in VERL_USE_EXTERNAL_MODULES",
    f"{ROLLOUT}.agent.default_agent_loop": _OWN_COMMAND,
    f"{ROLLOUT}.agent.agent_loop_manager_class": _OWN_COMMAND,
    f"{ROLLOUT}.n": "set train.group_size",
    f"{ROLLOUT}.name": "set learner.engine",
    f"{ROLLOUT}.temperature": "set policy.temperature",
    f"{ROLLOUT}.max_model_len": "set policy.context",
    f"{ROLLOUT}.val_kwargs": "evaluation samples as training does",
    f"{ACTOR}.checkpoint.async_save": _OWN_COMMAND,
    "data.train_batch_size": "set train.groups",
    "data.apply_chat_template_kwargs": "set policy.template",
    "data": "the scenario gives the tasks, and policy.context their length",
    "trainer.nnodes": "set learner.nodes",
    "trainer.n_gpus_per_node": "set learner.gpus_per_node",
    "trainer.total_training_steps": "set train.steps",
    "trainer.total_epochs": "set train.steps",
    "trainer.save_freq": "set train.checkpoint_every",
    **_of_trainer("default_local_dir default_hdfs_dir max_actor_ckpt_to_keep", "see train.keep_checkpoints"),
    **_of_trainer("resume_mode resume_from_path", "the same command on the same run_dir resumes"),
    **_of_trainer("logger project_name experiment_name", "the run logs to wandb; see wandb.mode and wandb.project"),
    **_of_trainer("test_freq val_before_train val_only", "a run is evaluated before and after"),
    **_of_trainer("rollout_data_dir validation_data_dir log_val_generations", "run.sqlite holds every episode"),
    "trainer.use_v1": _OWN_COMMAND,
    "trainer.v1.trainer_mode": "set train.max_staleness",
    **_of_trainer("v1.colocate_async v1.sampler.max_off_policy_threshold", "set train.max_staleness"),
    "ray_kwargs": "set ray.address",
}
"""Options that would be ignored, or would put verl at odds with the run."""


def trainer_config(run: LearnerSpec, source: str, context: int, label: str = _LABEL) -> DictConfig:
    """For the policy at `source`, whose episodes may take `context` tokens."""
    for key, _ in flattened(run.learner.verl):
        if owned := next((prefix for prefix in SET_ELSEWHERE if is_among(key, [prefix])), None):
            raise InputError(f"{_LABEL}{key}: {SET_ELSEWHERE[owned]}")
    policy = run.policy
    if policy.lora_rank and "model_engine" in run.learner.verl:
        raise InputError(f"policy.lora_rank is for verl's FSDP engine; with another, set {_LABEL}{MODEL}.lora.rank")
    if (run.is_guided or run.learns_replies) and dict(flattened(run.learner.verl)).get(_BYPASS):
        raise InputError(f"{_LABEL}{_BYPASS} takes the engine's probabilities, and a guide or a tool's reply has none")
    job = Job(
        source=source,
        lora_rank=policy.lora_rank,
        lr=run.learner.lr or policy.default_lr,
        temperature=policy.temperature,
        context=context,
        groups=run.groups,
        group_size=run.group_size * (1 + run.is_guided + run.learns_replies),
        steps=run.steps,
        on_cpu=run.learner.on_cpu(policy),
        loop="simrl_run",
        loop_module=f"{__package__}.run_loop",
    )
    ours = ppo_options(run.learner, job) | {"data.apply_chat_template_kwargs": policy.template}
    ours |= ASYNCHRONOUS if run.max_staleness else {}
    return compose_verl("ppo_trainer", ours, run.learner.verl, label)


def config_for_model(run: LearnerSpec, start: "Pretrained", context: int, label: str = _LABEL) -> DictConfig:
    config = trainer_config(run, start.source, context, label)
    adapt_to_model(config, start.config, label, run.policy.lora_layers)
    return config


def check_trainer(run: LearnerSpec) -> None:
    check_config(trainer_config(run, run.policy.model or "the tiny policy", run.policy.context), _LABEL)


def check_config(config: DictConfig, label: str) -> None:
    """Refuse what verl would refuse only minutes into its start, or never."""
    os.environ.setdefault("VERL_LOGGING_LEVEL", "ERROR")  # Else it warns that this process has no GPU.
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    if not find_spec("vllm"):  # A dry run may lack it, and verl would load it to check the rank of unmerged adapters.
        config = copy.deepcopy(config)
        config.actor_rollout_ref.model.lora.merge = True
    try:
        if problems := [*_misspelt(config, label), *_gpu_arithmetic(config, label)]:
            raise InputError(*problems)
        omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            validate_config(config, need_reference_policy(config), need_critic(config))
    except (AssertionError, ValueError, TypeError, InstantiationException, OmegaConfBaseException) as error:
        raise InputError(f"verl refuses its config: {error.__cause__ or error}") from None


def trainer_environment(config: DictConfig) -> dict[str, str]:
    """For every process of verl's."""
    from verl.trainer.constants_ppo import get_ppo_ray_runtime_env

    return process_environment(on_cpu=config.trainer.device == "cpu") | {
        "TRANSFER_QUEUE_ENABLE": "1",
        **get_ppo_ray_runtime_env(config)["env_vars"],
    }


def _misspelt(config: DictConfig, label: str) -> Iterator[str]:
    from verl.trainer.ppo.core_algos import ADV_ESTIMATOR_REGISTRY, POLICY_LOSS_REGISTRY

    actor, estimators = config.actor_rollout_ref.actor, {*ADV_ESTIMATOR_REGISTRY, "simrl_grpo"}
    for key, name, known in (
        (f"{ACTOR}.policy_loss.loss_mode", actor.policy_loss.loss_mode, POLICY_LOSS_REGISTRY),
        ("algorithm.adv_estimator", config.algorithm.adv_estimator, estimators),
    ):
        if name not in known:
            yield f"{label}{key}: verl has no {name!r}{suggest(name, known)}"


def _gpu_arithmetic(config: DictConfig, label: str) -> Iterator[str]:
    actor, rollout = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout
    gpus = config.trainer.nnodes * config.trainer.n_gpus_per_node
    option, sequence = sequence_parallelism(config)
    parts = [rollout[f"{kind}_parallel_size"] for kind in ("tensor_model", "data", "pipeline_model")]
    if not all(isinstance(size, int) and size > 0 for size in (*parts, sequence)):
        yield "each of verl's parallel sizes must be a whole number above 0"
        return
    replica = math.prod(parts)
    if gpus % replica:
        yield f"{label}{ROLLOUT}: replicas of {replica} GPUs each do not divide the learner's {gpus}"
    if gpus % sequence:
        yield f"{label}{option}: {sequence} does not divide the learner's {gpus} GPUs"
    elif "fsdp" in actor.strategy and (episodes := actor.ppo_mini_batch_size * rollout.n) % (gpus // sequence):
        yield (
            f"an update's {episodes} episodes do not divide among {gpus // sequence} data-parallel GPUs; "
            "change the number of groups or their size"
        )
    if rollout.name == "transformers" and (replica > 1 or rollout.top_p < 1 or rollout.top_k > 0):
        yield "learner.engine=transformers has no parallelism, top_p or top_k; use learner.engine=vllm"
