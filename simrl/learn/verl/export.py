"""From one of verl's sharded checkpoints to a folder that transformers loads."""

from pathlib import Path

from verl.model_merger.base_model_merger import ModelMergerConfig
from verl.model_merger.fsdp_model_merger import FSDPModelMerger

from simrl.core.errors import RunFailure
from simrl.core.files import written_whole
from simrl.learn.lora import merged
from simrl.models.local.policy import load_policy, save_policy


def export_checkpoint(checkpoint: Path, folder: Path) -> None:
    """By verl's own merger, which writes bfloat16. Any adapters are then merged in."""
    with written_whole(folder) as scratch:
        if (checkpoint / "fsdp_config.json").exists():
            merger, backend, described = FSDPModelMerger, "fsdp", checkpoint / "huggingface"
        elif (described := checkpoint / "model" / "huggingface").is_dir():
            from verl.model_merger.megatron_model_merger import MegatronModelMerger

            merger, backend = MegatronModelMerger, "megatron"
        else:
            raise RunFailure(f"the run is trained, but verl has no merger for the checkpoint in {checkpoint}")
        places = {"local_dir": checkpoint, "target_dir": scratch, "hf_model_config_path": described}
        merger(ModelMergerConfig("merge", backend, **{k: str(path) for k, path in places.items()})).merge_and_save()
        if (adapter := scratch / "lora_adapter").is_dir():
            from peft import PeftModel

            model, tokenizer = load_policy(scratch)
            save_policy(merged(PeftModel.from_pretrained(model, adapter)), tokenizer, scratch)
