"""A stage as a job for one of verl's trainers: its config, and the files that the config names."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import pyarrow
import pyarrow.parquet
import torch
from omegaconf import DictConfig

from simrl.core.draws import digest
from simrl.core.errors import InputError
from simrl.core.files import write_text
from simrl.learn.settings import flattened
from simrl.learn.verl import ppo
from simrl.learn.verl.config import check_config
from simrl.learn.verl.options import compose_verl
from simrl.learn.verl.ppo import ACTOR, MODEL, ON_CPU, ROLLOUT
from simrl.models.chat import ModelSettings
from simrl.models.sampling import Trajectory
from simrl.worldmodel.stages.data import Query
from simrl.worldmodel.stages.settings import GspoSettings
from simrl.worldmodel.stages.stage import Job

_HOOKS = f"{__package__}.verl_hooks"
_RESUMES = "the same command resumes from a checkpoint beside --out"
_SET_ELSEWHERE = {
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
"""With these, verl would train on the test split, take up another job's checkpoint, or belie the stage's report."""
_NOT_BEARING = {"trainer.save_freq", "trainer.logger", "trainer.project_name", "trainer.experiment_name"}
_STEPS_A_CHECKPOINT = 100


@dataclass(frozen=True)
class VerlJob:
    trainer: Literal["sft", "ppo"]
    config: DictConfig
    folder: Path
    """For these weights, data and settings alone, so that verl resumes from no other job's checkpoint."""
    rows: list[dict[str, Any]]
    on_cpu: bool
    files: dict[str, str] = field(default_factory=dict)

    def failures(self) -> list[Path]:
        """The notes that the agent loop leaves when it cannot go on."""
        return list(self.folder.glob("failure-*.txt"))

    def write_files(self) -> None:
        self.folder.mkdir(exist_ok=True)
        for note in self.failures():
            note.unlink()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(self.rows), self.folder / "train.parquet")
        for name, text in self.files.items():
            write_text(self.folder / name, text)


def imitation_job(job: Job, examples: Sequence[Trajectory], steps: int, lr: float) -> VerlJob:
    settings, on_cpu = job.settings, _on_cpu(job)
    rows = [{"ids": example.ids, "mask": example.mask} for example in examples]
    folder = _folder(job, rows, steps, lr)
    options: dict[str, Any] = {
        "model": {"path": job.student.source, "lora_rank": settings.lora_rank, "lora_alpha": 2 * settings.lora_rank},
        "data": {
            "custom_cls": {"path": f"pkg://{_HOOKS}", "name": "TokenDataset"},
            "max_token_len_per_gpu": max(settings.micro_batch_tokens, *(len(example.ids) for example in examples)),
        },
        "optim": {
            "lr": lr,
            "weight_decay": 0.0,
            "lr_warmup_steps": min(20, steps // 10),
            "lr_scheduler_type": "cosine",
        },
        "trainer.max_ckpt_to_keep": 1,
    }
    if "engine" not in settings.verl:
        options["engine"] = {"strategy": "fsdp2", "seed": settings.seed}
    if on_cpu:
        for in_ppo, here in ((MODEL, "model"), (f"{ACTOR}.fsdp_config", "engine")):
            options |= {key.replace(in_ppo, here): value for key, value in ON_CPU.items() if key.startswith(in_ppo)}
    return VerlJob("sft", _composed("sft_trainer_engine", job, folder, rows, steps, options), folder, rows, on_cpu)


def gspo_job(
    job: Job,
    queries: Sequence[Query],
    own: GspoSettings,
    judge: ModelSettings | None,
    prompt: str,
    steps: int,
    lr: float,
) -> VerlJob:
    settings, student, on_cpu = job.settings, job.student, _on_cpu(job)
    learner, reply_tokens = settings.as_learner(own.kl), own.max_tokens or student.reply_tokens
    engine = settings.verl.get(f"{ROLLOUT}.name", learner.engine_on(cpu=on_cpu))
    if engine not in ("vllm", "sglang", "transformers") or not find_spec(engine):
        raise InputError(f"verl samples with vllm or sglang, and {engine} is not installed; see docs/clusters.md")
    prompts = [student.format.conversation(query.messages).ids for query in queries]
    judged_by = judge and (judge.name, judge.path, prompt)
    folder = _folder(job, prompts, [query.reply for query in queries], steps, lr, own.model_dump(), judged_by)
    scoring = {
        "domain": job.scenario.domain,
        "judge": judge and judge.model_dump(mode="json", exclude_defaults=True),
        "prompt": prompt,
        "opening": student.opening,
        "stop_ids": sorted(student.stop_ids),
        "replies_a_step": settings.batch * own.group_size,
    }
    shared = {"scoring": str(folder / "scoring.json")}
    rows = [
        {"prompt": query.messages, "data_source": job.scenario.name}
        | {"extra_info": shared | {"trajectory": query.trajectory, "prompt_ids": ids, "reply": query.reply}}
        for query, ids in zip(queries, prompts, strict=True)
    ]
    trained = ppo.Job(
        source=student.source,
        lora_rank=settings.lora_rank,
        lr=lr,
        temperature=own.temperature,
        context=max(map(len, prompts)) + reply_tokens,
        groups=settings.batch,
        group_size=own.group_size,
        steps=steps,
        on_cpu=on_cpu,
        loop="simrl_turn",
        loop_module=_HOOKS,
    )
    options = ppo.ppo_options(learner.model_copy(update={"engine": engine}), trained) | {
        "data.val_files": str(folder / "train.parquet"),  # verl wants some, and is told never to validate.
        "data.max_response_length": reply_tokens,
        "data.filter_overlong_prompts": False,
        "data.dataloader_num_workers": 0,
        "data.seed": settings.seed,
        f"{ROLLOUT}.seed": settings.seed,
        "trainer.val_before_train": False,
        "trainer.max_actor_ckpt_to_keep": 1,
    }
    config = _composed("ppo_trainer", job, folder, rows, steps, options)
    check_config(config, "--verl")
    return VerlJob("ppo", config, folder, rows, on_cpu, {"scoring.json": json.dumps(scoring)})


def _composed(name: str, job: Job, folder: Path, rows: Sequence[Any], steps: int, own: dict[str, Any]) -> DictConfig:
    settings = job.settings
    given = dict(flattened(settings.verl))
    if taken := [f"--verl {key}: {advice}" for key, advice in _SET_ELSEWHERE.items() if key in given]:
        raise InputError(*taken)
    if isinstance(every := given.get("trainer.save_freq"), int) and every < 1:
        raise InputError("--verl trainer.save_freq: the model is made from the last checkpoint, so give 1 or more")
    if len(rows) < settings.batch:
        raise InputError(f"verl takes only whole batches, and there are {len(rows)} examples; lower --batch")
    trainer = {
        "device": "cpu" if _on_cpu(job) else "cuda",
        "nnodes": settings.nodes,
        "n_gpus_per_node": settings.gpus_per_node,
        "total_training_steps": steps,
        "total_epochs": math.ceil(steps / (len(rows) // settings.batch)),
        "save_freq": _STEPS_A_CHECKPOINT,
        "resume_mode": "auto",
        "default_local_dir": str(folder / "checkpoints"),
        "logger": ["console", "file"],
        "project_name": "simrl",
        "experiment_name": settings.out.resolve().name,
    }
    data = {"data.train_files": str(folder / "train.parquet"), "data.train_batch_size": settings.batch}
    return compose_verl(name, own | data | dict(flattened(trainer, "trainer.")), settings.verl, "--verl")


def _on_cpu(job: Job) -> bool:
    settings, student = job.settings, job.student
    if settings.ray_address:  # This node need not have a GPU.
        on_cpu = settings.device == "cpu" or (settings.device == "auto" and student.is_tiny)
    else:
        on_cpu = student.device == "cpu"
    if on_cpu and settings.gpus > 1:
        raise InputError("on a CPU, verl trains in one process; leave --gpus-per-node and --nodes out")
    if not (on_cpu or settings.ray_address) and settings.gpus > torch.cuda.device_count():
        raise InputError(f"--gpus-per-node: this machine has {torch.cuda.device_count()}")
    return on_cpu


def _folder(job: Job, *identity: Any) -> Path:
    settings = job.settings
    options = {key: value for key, value in settings.as_learner().bearing_options.items() if key not in _NOT_BEARING}
    shared = settings.batch, settings.lora_rank, settings.seed, settings.gpus, options
    key = digest(job.student.start.identity(), *shared, *identity)
    return settings.work / f"verl-{key}"
