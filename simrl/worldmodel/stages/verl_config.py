"""A stage's settings as the config of one of verl's trainers, and the folder that its checkpoints go in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from simrl.core.console import warn
from simrl.core.draws import digest
from simrl.core.errors import InputError
from simrl.learn.protocol import LearnerSpec
from simrl.learn.settings import flattened, is_among
from simrl.learn.verl.architecture import adapt_to_model, missing_libraries, refuse_missing
from simrl.learn.verl.config import SET_ELSEWHERE, check_config, config_for_model
from simrl.learn.verl.gpus import local_gpus
from simrl.learn.verl.options import compose_verl
from simrl.learn.verl.ppo import ACTOR, MODEL, ON_CPU, ROLLOUT
from simrl.models.sampling import Trajectory
from simrl.worldmodel.stages.stage import Job

_LABEL = "--verl "
_RESUMES = "the same command resumes from a checkpoint beside --out"
_REFUSED = {
    **dict.fromkeys(("model.path", f"{MODEL}.path"), "give --model instead"),
    **dict.fromkeys(("model.lora_rank", f"{MODEL}.lora_rank"), "give --lora-rank instead"),
    "data.train_files": "give --traces instead",
    "data.train_batch_size": "give --batch instead",
    f"{ROLLOUT}.n": "give --group-size instead",
    f"{ROLLOUT}.temperature": "give --temperature instead",
    "trainer.nnodes": "give --nodes instead",
    "trainer.n_gpus_per_node": "give --gpus-per-node instead",
    **dict.fromkeys(("trainer.total_training_steps", "trainer.total_epochs"), "give --steps instead"),
    **dict.fromkeys(("trainer.default_local_dir", "trainer.resume_from_path"), _RESUMES),
}
"""Whoever gives one of these would be misled about what was trained."""
_LOGGING = ("trainer.logger", "trainer.project_name", "trainer.experiment_name")
_CARRIED_OUT_HERE = ("trainer.save_freq", "trainer.resume_mode", *_LOGGING)
_READ_IN_SFT = ("data.use_dynamic_bsz", "data.max_token_len_per_gpu", "data.micro_batch_size_per_gpu")
_STEPS_A_CHECKPOINT = 100


@dataclass(frozen=True)
class VerlJob:
    config: DictConfig
    folder: Path
    """For these weights, data and settings alone, so that no other job's checkpoint is resumed."""
    steps: int
    checkpoint_every: int
    resumes: bool
    logging: dict[str, Any]
    """verl's `logger`, `project_name` and `experiment_name`."""


def supervised_job(job: Job, examples: Sequence[Trajectory], steps: int, lr: float) -> VerlJob:
    settings, start, on_cpu = job.settings, job.trainee.start, _on_cpu(job)
    given = _given(job)
    options: dict[str, Any] = {
        "model": {"path": start.source, "lora_rank": settings.lora_rank, "lora_alpha": 2 * settings.lora_rank},
        "data.max_token_len_per_gpu": max(settings.micro_batch_tokens, *(len(example.ids) for example in examples)),
        "optim": {
            "lr": lr,
            "total_training_steps": steps,
            "weight_decay": 0.0,
            "lr_warmup_steps": min(20, steps // 10),
            "lr_scheduler_type": "cosine",
        },
        "trainer": {
            "device": "cpu" if on_cpu else "cuda",
            "nnodes": settings.nodes,
            "n_gpus_per_node": settings.gpus_per_node,
        },
    }
    if "engine" not in given:
        options["engine"] = {"strategy": "fsdp2", "seed": settings.seed}
    if on_cpu:
        for in_ppo, here in ((MODEL, "model"), (f"{ACTOR}.fsdp_config", "engine")):
            options |= {key.replace(in_ppo, here): value for key, value in ON_CPU.items() if key.startswith(in_ppo)}
    config = compose_verl("sft_trainer_engine", options, given, _LABEL)
    adapt_to_model(config, start.config, _LABEL)
    _warn_of([key for key in given if is_among(key, ("data", "trainer")) and key not in _READ_IN_SFT])
    rows = [{"ids": example.ids, "mask": example.mask} for example in examples]
    return _job(job, config, len(examples), steps, rows, steps, lr)


def gspo_job(job: Job, spec: LearnerSpec, examples: int, *identity: Any) -> tuple[LearnerSpec, VerlJob]:
    """With the spec that verl's learner is to be built from. `identity` is what else a checkpoint depends on."""
    given, on_cpu = _given(job), _on_cpu(job)
    engine = given.pop(f"{ROLLOUT}.name", spec.learner.engine_on(cpu=on_cpu))
    if engine not in ("vllm", "sglang", "transformers"):
        raise InputError(f"{_LABEL}{ROLLOUT}.name: expected vllm, sglang or transformers, not {engine!r}")
    unread = {key: given.pop(key) for key in list(given) if is_among(key, SET_ELSEWHERE)}
    compose_verl("ppo_trainer", {}, unread, _LABEL)  # It refuses those that are misspelt.
    _warn_of(list(unread))
    options = {"device": "cpu" if on_cpu else "cuda", "engine": engine, "verl": {f"{ROLLOUT}.seed": spec.seed} | given}
    spec = replace(spec, learner=spec.learner.model_copy(update=options))
    config = config_for_model(spec, job.trainee.start, spec.policy.context, _LABEL)
    check_config(config, _LABEL)
    return spec, _job(job, config, examples, spec.steps, *identity)


def _given(job: Job) -> dict[str, Any]:
    given = dict(flattened(job.settings.verl))
    if refused := [f"{_LABEL}{key}: {advice}" for key, advice in _REFUSED.items() if key in given]:
        raise InputError(*refused)
    return given


def _warn_of(unread: list[str]) -> None:
    if keys := ", ".join(key for key in unread if key not in _CARRIED_OUT_HERE):
        warn(f"{_LABEL}{keys}: no effect, since simrl gives verl each step's batch.")


def _job(job: Job, config: DictConfig, examples: int, steps: int, *identity: Any) -> VerlJob:
    settings, given = job.settings, _given(job)
    refuse_missing(missing_libraries(config, job.trainee.start.config))
    if (every := given.get("trainer.save_freq", _STEPS_A_CHECKPOINT)) == "after_each_epoch":
        every = max(1, examples // settings.batch)
    if not isinstance(every, int) or every < 1:
        raise InputError(f"{_LABEL}trainer.save_freq: the model is made from the last checkpoint, so give 1 or more")
    options = settings.as_learner().bearing_options
    options = {key: value for key, value in options.items() if key not in ("trainer.save_freq", *_LOGGING)}
    shared = settings.batch, settings.lora_rank, settings.seed, settings.gpus, options
    folder = settings.work / f"verl-{digest(job.trainee.start.identity(), *shared, *identity)}"
    logging = {"logger": ["console"], "project_name": "simrl", "experiment_name": settings.out.resolve().name}
    logging |= {key.removeprefix("trainer."): given[key] for key in _LOGGING if key in given}
    return VerlJob(config, folder, steps, every, given.get("trainer.resume_mode") != "disable", logging)


def _on_cpu(job: Job) -> bool:
    settings, trainee = job.settings, job.trainee
    if settings.ray_address:  # This node need not have a GPU.
        on_cpu = settings.device == "cpu" or (settings.device == "auto" and trainee.is_tiny)
    else:
        on_cpu = trainee.device == "cpu"
    if on_cpu and settings.gpus > 1:
        raise InputError("on a CPU, verl trains in one process; leave --gpus-per-node and --nodes out")
    if not (on_cpu or settings.ray_address) and settings.gpus > local_gpus():
        raise InputError(f"--gpus-per-node: this machine has {local_gpus()}")
    return on_cpu
