"""Low-rank adapters."""

from typing import Any

import torch

_FUSED_MAMBA = {"falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h"}


def with_lora(model: Any, rank: int, seed: int) -> Any:
    """The adapters go into the layers themselves, so whatever samples from `model` sees them too."""
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(seed)
    excluded = excluded_modules(model.config)
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", exclude_modules=excluded)
    return get_peft_model(model, config).eval()


def excluded_modules(config: Any) -> str | None:
    """As a pattern. A Mamba kernel reads the weight of `out_proj` directly, so peft refuses an adapter there."""
    return r".*\.out_proj" if config.model_type in _FUSED_MAMBA else None
