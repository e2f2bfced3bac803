"""Masked next-token training on verl's workers, a step at a time. The config is that of verl's SFT trainer."""

from collections.abc import Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import ray
import torch
from omegaconf import DictConfig
from verl.single_controller.ray import RayClassWithInitArgs, RayResourcePool, RayWorkerGroup
from verl.utils import tensordict_utils
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.dataset.dataset_utils import SFTTensorCollator
from verl.utils.seqlen_balancing import calculate_workload, get_seqlen_balanced_partitions
from verl.workers.engine_workers import TrainingWorker, TrainingWorkerConfig
from verl.workers.utils.losses import sft_loss

from simrl.core.files import written_whole
from simrl.learn.verl.gpus import CPUS_A_GPU
from simrl.models.sampling import Trajectory

_PARTS = {
    "model_config": "model",
    "engine_config": "engine",
    "optimizer_config": "optim",
    "checkpoint_config": "checkpoint",
    "profiler_config": "profiler",
}


class SupervisedTrainer:
    def __init__(self, config: DictConfig) -> None:
        self._config = config
        parts = {field: omega_conf_to_dataclass(config[key]) for field, key in _PARTS.items()}
        self._pad_id = parts["model_config"].tokenizer.pad_token_id
        worker = TrainingWorkerConfig(model_type="language_model", **parts)
        gpus = [config.trainer.n_gpus_per_node] * config.trainer.nnodes
        self._workers = RayWorkerGroup(
            resource_pool=RayResourcePool(gpus, max_colocate_count=CPUS_A_GPU),
            ray_cls_with_init=RayClassWithInitArgs(ray.remote(TrainingWorker), config=worker),
            device_name=config.trainer.device,
        )
        self._workers.set_loss_fn(loss_fn=partial(sft_loss, config=None))
        self._workers.reset()

    def step(self, examples: Sequence[Trajectory]) -> dict[str, float]:
        """One update on the tokens whose mask is 1. The metrics have the names that verl's SFT trainer gives them."""
        batch = as_batch(examples, self._config, self._pad_id)
        metrics = tensordict_utils.get(self._workers.train_batch(batch).get(), "metrics")
        named = {f"train/{name}": metrics.pop(name) for name in ("loss", "grad_norm", "lr", "mfu")}
        named["train/global_tokens"] = sum(len(example.ids) for example in examples)
        return {name: float(value) for name, value in (named | metrics).items() if isinstance(value, Real)}

    def save(self, checkpoint: Path) -> None:
        with written_whole(checkpoint) as scratch:
            scratch.mkdir()  # Here, or this node's cache of a shared disk might not know of it.
            self._workers.save_checkpoint(str(scratch))

    def restore(self, checkpoint: Path) -> None:
        self._workers.load_checkpoint(str(checkpoint))


def as_batch(examples: Sequence[Trajectory], config: DictConfig, pad_id: int) -> Any:
    """In an order that gives each GPU's share about the same work."""
    work = calculate_workload(torch.tensor([len(example.ids) for example in examples]))
    shares = get_seqlen_balanced_partitions(work, config.trainer.nnodes * config.trainer.n_gpus_per_node, True)
    ordered = [examples[index] for share in shares for index in share]
    rows = [
        {"input_ids": torch.tensor(e.ids), "position_ids": torch.arange(len(e.ids)), "loss_mask": torch.tensor(e.mask)}
        for e in ordered
    ]
    options = ("use_dynamic_bsz", "max_token_len_per_gpu", "micro_batch_size_per_gpu", "pad_mode")
    shared = {name: config.data[name] for name in options} | {
        "temperature": 1.0,
        "global_batch_size": len(rows),
        "pad_token_id": pad_id,
        "update_lr_scheduler": True,
    }
    batch = tensordict_utils.get_tensordict(SFTTensorCollator(config.data.pad_mode)(rows), shared)
    tensordict_utils.assign_non_tensor_data(batch, "global_token_num", [len(example.ids) for example in ordered])
    return batch
