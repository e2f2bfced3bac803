"""Low-rank adapters."""

from typing import Any

import torch


def with_lora(model: Any, rank: int, seed: int) -> Any:
    """The adapters go into the layers themselves, so whatever samples from `model` sees them too."""
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(seed)
    return get_peft_model(model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")).eval()


def merged(model: Any) -> Any:
    """The model with any adapters spent on its weights, in float32, since bfloat16 would round most of them away."""
    return model.float().merge_and_unload() if hasattr(model, "merge_and_unload") else model
