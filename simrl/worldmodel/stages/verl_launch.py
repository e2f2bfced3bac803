"""Running one of verl's trainers as its own command, and turning its last checkpoint into a Hugging Face folder."""

import gc
import json
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from itertools import chain
from pathlib import Path

import torch
from omegaconf import OmegaConf, open_dict

from simrl.core.console import err
from simrl.core.errors import InputError, RunFailure
from simrl.core.files import remove
from simrl.core.validation import validate
from simrl.learn.verl.options import process_environment
from simrl.rollout.actors import check_shared
from simrl.rollout.cluster import RaySettings, ray_cluster
from simrl.worldmodel.stages.stage import Job
from simrl.worldmodel.stages.verl_config import VerlJob

_TRAINERS = {
    "sft": ("verl.trainer.sft_trainer_ray", "train/loss"),
    "ppo": ("verl.trainer.main_ppo", "critic/score/mean"),
}
"""The command, and the figure to show as it goes."""
_RESUMES = "The same command resumes from verl's last checkpoint."
_POLL_S = 0.5
_GRACE_S = 30
_LOG_LINES = 15


def train_with_verl(job: Job, verl: VerlJob, folder: Path) -> None:
    checkpoints = Path(verl.config.trainer.default_local_dir)
    verl.write_files()
    log = verl.folder / "verl.log"
    if (done := _last_step(checkpoints)) < verl.config.trainer.total_training_steps:
        err.print(f"verl's output goes to {log}", soft_wrap=True)
        gc.collect()  # The model that was measured must leave its GPU.
        torch.cuda.empty_cache()
        _run(job, verl, log, done)
    last = checkpoints / f"global_step_{_last_step(checkpoints)}"
    if not last.is_dir():
        raise RunFailure(f"verl left no checkpoint in {checkpoints}; see {log}")
    with log.open("a") as output, redirect_stdout(output):
        from simrl.learn.verl.export import export_checkpoint

        export_checkpoint(last / "actor" if verl.trainer == "ppo" else last, folder)
    remove(verl.folder / "checkpoints")


def _run(job: Job, verl: VerlJob, log: Path, done: int) -> None:
    command, shown = _TRAINERS[verl.trainer]
    config, metrics = verl.config.copy(), verl.folder / f"metrics-{done:09}.jsonl"
    with open_dict(config):
        config.hydra = {"run": {"dir": str(verl.folder)}, "output_subdir": None}
    OmegaConf.save(config, verl.folder / "config.yaml")
    metrics.write_bytes(b"")
    # verl's actors reserve far more CPUs than they use, and are placed by GPU even where there is none.
    resources = {"num_cpus": 16 * job.settings.gpus} | ({"num_gpus": 1} if verl.on_cpu else {})
    with (
        ray_cluster(validate(RaySettings, {"address": job.settings.ray_address}), **resources),
        log.open("a") as output,
    ):
        _check_cluster(job, verl)
        process = subprocess.Popen(
            [sys.executable, "-m", command, "--config-path", str(verl.folder), "--config-name", "config"],
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | _environment(verl, metrics),
        )
        try:
            steps = chain(_earlier_steps(verl.folder, done, shown), _steps(verl, process, metrics, shown))
            job.follow(steps, config.trainer.total_training_steps, shown)
        finally:
            _stop(process)
    if process.returncode:
        with log.open(errors="replace") as lines:
            tail = "".join(deque(lines, _LOG_LINES))
        raise RunFailure(f"{tail}verl failed; all of its output is in {log}. {_RESUMES}")


def _check_cluster(job: Job, verl: VerlJob) -> None:
    """verl would wait for GPUs for ever, and a worker that cannot see our folder could not even say so."""
    import ray

    settings = job.settings
    gpus = [node["Resources"].get("GPU", 0) for node in ray.nodes() if node["Alive"]]
    if (roomy := int(sum(each // settings.gpus_per_node for each in gpus))) < settings.nodes:
        raise InputError(f"the cluster has room for {roomy} x {settings.gpus_per_node} GPUs, not {settings.nodes}")
    check_shared(verl.folder, "CPU", "where verl's workers read their data and write checkpoints")
    if (start := Path(job.student.source)).is_dir():
        check_shared(start, "CPU", "where verl's workers read the model")


def _environment(verl: VerlJob, metrics: Path) -> dict[str, str]:
    """Given an address, verl's command joins our Ray, and never starts one with Ray's own defaults."""
    import ray

    ours = ray.get_runtime_context()
    everywhere = process_environment(on_cpu=verl.on_cpu) | {
        "VERL_FILE_LOGGER_PATH": str(metrics),
        "HF_DATASETS_CACHE": str(verl.folder / "datasets"),
    }
    workers = {**ours.runtime_env, "env_vars": ours.runtime_env.env_vars() | everywhere}
    return everywhere | {
        "RAY_ADDRESS": ours.gcs_address,
        "RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps({"runtime_env": workers}),
        "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",  # verl adds variables of its own.
    }


def _steps(verl: VerlJob, process: subprocess.Popen[bytes], metrics: Path, shown: str) -> Iterator[dict[str, float]]:
    """What verl logs of each step, until it ends."""
    unread, has_ended = b"", False
    with metrics.open("rb") as file:
        while not has_ended:
            time.sleep(_POLL_S)
            has_ended = process.poll() is not None
            *lines, unread = (unread + file.read()).split(b"\n")
            yield from _figures(lines, shown)
            if notes := verl.failures():
                raise RunFailure(f"{notes[0].read_text(encoding='utf-8')}\n{_RESUMES}")


def _earlier_steps(folder: Path, done: int, shown: str) -> list[dict[str, float]]:
    """Up to the checkpoint. Each start has a log of its own, since verl empties the one that it is given."""
    lines = (line for path in sorted(folder.glob("metrics-*.jsonl")) for line in path.read_bytes().split(b"\n")[:-1])
    return list({step["step"]: step for step in _figures(lines, shown) if step["step"] <= done}.values())


def _figures(lines: Iterable[bytes], shown: str) -> Iterator[dict[str, float]]:
    for record in map(json.loads, lines):
        if record["data"].get(shown) is not None:
            yield {"step": record["step"], **record["data"]}


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_GRACE_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _last_step(checkpoints: Path) -> int:
    mark = checkpoints / "latest_checkpointed_iteration.txt"
    return int(mark.read_text()) if mark.is_file() else 0
