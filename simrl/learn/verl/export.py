"""From one of verl's sharded checkpoints to a folder that transformers and vLLM load."""

import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from torch import Tensor
from verl.model_merger.base_model_merger import ModelMergerConfig
from verl.model_merger.fsdp_model_merger import FSDPModelMerger

from simrl.core.errors import RunFailure
from simrl.core.files import written_whole
from simrl.learn.export import export_model
from simrl.models.local.policy import has_gpu, read_pretrained

_LORA_OPTIONS = ("lora_alpha", "target_modules", "target_parameters", "exclude_modules")


def export_checkpoint(checkpoint: Path, folder: Path, model_options: DictConfig) -> None:
    """`model_options` is the `model` section of the config with which verl wrote the checkpoint."""
    if (described := checkpoint / "model" / "huggingface").is_dir():
        from verl.model_merger.megatron_model_merger import MegatronModelMerger

        with written_whole(folder) as scratch:
            MegatronModelMerger(_merger_config("megatron", checkpoint, described, scratch)).merge_and_save()
    elif not (checkpoint / "fsdp_config.json").exists():
        raise RunFailure(f"the run is trained, but verl has no merger for the checkpoint in {checkpoint}")
    elif has_gpu():
        # The whole model fits only on the CPU, and where transformers sees a GPU it picks kernels that need one.
        with ProcessPoolExecutor(1, get_context("spawn"), os.putenv, ("CUDA_VISIBLE_DEVICES", "")) as process:
            process.submit(_export_fsdp, checkpoint, folder, model_options).result()
    else:
        _export_fsdp(checkpoint, folder, model_options)


class _ShardReader(FSDPModelMerger):  # type: ignore[misc]
    """verl's merger, which joins the shards in bfloat16. Its own saving loses adapters on a mixture's experts."""

    def save_hf_model_and_tokenizer(self, state_dict: dict[str, Tensor]) -> None:
        self.weights = state_dict


def _export_fsdp(checkpoint: Path, folder: Path, options: DictConfig) -> None:
    """Build the model as verl did, and fill in every weight that was trained."""
    reader = _ShardReader(_merger_config("fsdp", checkpoint, checkpoint / "huggingface", folder))
    reader.merge_and_save()
    start, weights = replace(read_pretrained(options.path), config=reader.model_config), reader.weights
    if adapters := {name: weight for name, weight in weights.items() if "lora_" in name}:
        weights.clear()  # The frozen ones come from the starting model, where they are not rounded.
        model, weights = _with_adapters(start.load(), options), adapters
        wanted = {name for name in model.state_dict() if "lora_" in name}
    else:
        model = start.load(dtype="bfloat16")
        wanted = set(model.state_dict())
    if unmatched := sorted(wanted ^ weights.keys()):
        raise RunFailure(
            f"the run is trained, but the checkpoint in {checkpoint} does not fit the model {options.path}: "
            f"{len(unmatched)} weights, such as {unmatched[0]}, are in only one of them"
        )
    model.load_state_dict(weights, strict=False)
    weights.clear()
    export_model(start, model, folder)


def _with_adapters(model: Any, options: DictConfig) -> Any:
    from peft import LoraConfig, PeftModel, get_peft_model

    if options.get("lora_adapter_path"):
        return PeftModel.from_pretrained(model, options.lora_adapter_path)
    given: Any = OmegaConf.to_container(OmegaConf.create({name: options.get(name) for name in _LORA_OPTIONS}))
    return get_peft_model(model, LoraConfig(r=options.lora_rank, **given)).eval()


def _merger_config(backend: str, checkpoint: Path, described: Path, target: Path) -> Any:
    return ModelMergerConfig(
        "merge", backend, local_dir=str(checkpoint), target_dir=str(target), hf_model_config_path=str(described)
    )
