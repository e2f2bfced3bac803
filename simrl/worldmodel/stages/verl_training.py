"""A stage's steps under verl, with checkpoints to resume from, and the model that is made of the last one."""

import json
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

import ray
from omegaconf import OmegaConf

from simrl.core.console import err, say
from simrl.core.errors import InputError, RunFailure
from simrl.core.files import remove, write_text
from simrl.core.validation import validate
from simrl.learn.actor import LearnerOutOfMemory, Remote
from simrl.learn.verl.gpus import free_local_gpus, reserved_cpus
from simrl.learn.verl.options import verl_logger
from simrl.rollout.actors import check_shared
from simrl.rollout.cluster import RaySettings, ray_cluster
from simrl.worldmodel.stages.stage import STEPS_FILE, Job, Metrics
from simrl.worldmodel.stages.verl_config import VerlJob

L = TypeVar("L", bound=Remote[Any])

_LATEST = "latest_checkpointed_iteration.txt"
"""Checkpoints are laid out as by verl's own commands, which wrote those of release 0.1."""
_VERLS_REWARD = "critic/score/mean"
_RESUMES = "The same command resumes from verl's last checkpoint."


def train_with_verl(
    job: Job, verl: VerlJob, actor: AbstractContextManager[L], step: Callable[[L, int], Metrics], shown: str, out: Path
) -> None:
    """`actor` starts what trains, and `step` takes one step with it. The metric `shown` is for the progress bar."""
    from simrl.learn.verl.export import export_checkpoint

    checkpoints, log = verl.folder / "checkpoints", verl.folder / "verl.log"
    if not verl.resumes:
        remove(checkpoints)
    checkpoints.mkdir(parents=True, exist_ok=True)
    write_text(verl.folder / "config.yaml", OmegaConf.to_yaml(verl.config))
    done = int((checkpoints / _LATEST).read_text()) if (checkpoints / _LATEST).is_file() else 0
    earlier = _earlier_steps(job, verl, done)

    def steps() -> Generator[Metrics, None, None]:
        yield from earlier
        if done == verl.steps:
            return
        with _cluster(job, verl, log), actor as trainer, verl_logger(verl.config, **verl.logging) as record:
            if done:
                trainer.restore(checkpoints / f"global_step_{done}")
            for number in range(done + 1, verl.steps + 1):
                record(metrics := step(trainer, number), number)
                yield {"step": number, **metrics}
                if number % verl.checkpoint_every == 0 or number == verl.steps:
                    trainer.save(last := checkpoints / f"global_step_{number}")
                    write_text(verl.folder / STEPS_FILE, (job.settings.work / STEPS_FILE).read_text())
                    write_text(checkpoints / _LATEST, str(number))
                    for older in set(checkpoints.glob("global_step_*")) - {last}:
                        remove(older)

    with closing(steps()) as taken:
        job.follow(taken, verl.steps, shown)
    last, config = checkpoints / f"global_step_{verl.steps}", verl.config
    shards, model = (
        (last / "actor", config.actor_rollout_ref.model) if "actor_rollout_ref" in config else (last, config.model)
    )
    with log.open("a") as output, redirect_stdout(output):
        export_checkpoint(shards, out, model)
    remove(checkpoints)  # Only now that the export has given the trained model's logits.


def _earlier_steps(job: Job, verl: VerlJob, done: int) -> list[Metrics]:
    """The job's own copy of the log, since another job may have had the same --out.

    Release 0.1 kept no copy, and logged the reward under verl's name alone.
    """
    logs = [log for folder in (verl.folder, job.settings.work) if (log := folder / STEPS_FILE).is_file()]
    lines = logs[0].read_text().split("\n")[:-1] if logs else []
    steps = [metrics for metrics in map(json.loads, lines) if metrics["step"] <= done]
    return [({"reward": step[_VERLS_REWARD]} if _VERLS_REWARD in step else {}) | step for step in steps]


@contextmanager
def _cluster(job: Job, verl: VerlJob, log: Path) -> Iterator[None]:
    """Ray, with room for verl and with what verl prints going to `log`."""
    settings = job.settings
    err.print(f"verl's output goes to {log}", soft_wrap=True)
    free_local_gpus()  # Of the model that was measured.
    # verl's actors reserve more CPUs than they use, and are placed by GPU even where there is none.
    resources = {"num_cpus": reserved_cpus(settings.as_learner())}
    resources |= {"num_gpus": 1} if verl.config.trainer.device == "cpu" else {}
    with (
        log.open("a", buffering=1) as output,
        redirect_stdout(output),
        ray_cluster(validate(RaySettings, {"address": settings.ray_address}), **resources),
    ):
        gpus = [node["Resources"].get("GPU", 0) for node in ray.nodes() if node["Alive"]]
        if (roomy := int(sum(each // settings.gpus_per_node for each in gpus))) < settings.nodes:
            raise InputError(f"the cluster has room for {roomy} x {settings.gpus_per_node} GPUs, not {settings.nodes}")
        check_shared(verl.folder, "GPU", "where verl's workers write checkpoints")
        if (start := Path(job.trainee.source)).is_dir():
            check_shared(start, "CPU", "where verl's workers read the model")
        try:
            yield
        except LearnerOutOfMemory:
            raise RunFailure(f"verl ran out of memory; lower --micro-batch-tokens.\n{_RESUMES}") from None
        except RunFailure as failure:
            raise RunFailure(f"{failure}\n{_RESUMES}") from None
        except ray.exceptions.RayError as error:
            say(str(error))  # To the log, which has standard output.
            cause = str(error).strip().rpartition("\n")[2]
            raise RunFailure(f"verl failed: {cause}\nAll of its output is in {log}. {_RESUMES}") from None
