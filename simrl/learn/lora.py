"""Low-rank adapters."""

from typing import Any

import torch

_FUSED_MAMBA = {"falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h"}


def with_lora(model: Any, rank: int, seed: int, layers: int | None = None) -> Any:
    """In the top `layers`, or all. They go into the layers themselves, so whatever samples from `model` sees them."""
    from peft import get_peft_model

    torch.manual_seed(seed)
    return get_peft_model(model, lora_config(model.config, rank, layers)).eval()


def lora_config(config: Any, rank: int, layers: int | None = None) -> Any:
    from peft import LoraConfig

    excluded = excluded_modules(config, layers)
    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", exclude_modules=excluded)


def excluded_modules(config: Any, layers: int | None = None) -> str | None:
    """As a pattern: all but the top `layers`, and what peft refuses, since a Mamba kernel reads its weight directly."""
    patterns = [r".*\.out_proj"] if config.model_type in _FUSED_MAMBA else []
    if layers and layers < (depth := config.get_text_config().num_hidden_layers):
        top = "|".join(map(str, range(depth - layers, depth)))
        patterns.append(rf"(?!.*\.(?:layers|h)\.(?:{top})\.).*")
    return "|".join(patterns) or None
