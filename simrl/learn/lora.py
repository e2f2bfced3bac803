"""Low-rank adapters."""

import re
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from simrl.core.errors import InputError

_FUSED_MAMBA = {"falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h"}
_LINEAR_ROUTERS = {"llama4", "llama4_text", "phimoe"}


def with_lora(model: Any, rank: int, seed: int, layers: int | None = None) -> Any:
    """In the top `layers`, or all. They go into the layers themselves, so whatever samples from `model` sees them."""
    from peft import get_peft_model

    config = lora_config(model.config, rank, layers)
    # Under "all-linear", peft adapts the experts and routers of some families in every layer, whatever is excluded.
    # A router with a bias of its own then fails.
    if layers or any(hasattr(m, "e_score_correction_bias") and hasattr(m, "weight") for m in model.modules()):
        config.target_modules = _linear_layers(model, config.exclude_modules)
    torch.manual_seed(seed)
    return get_peft_model(model, config).eval()


def lora_config(config: Any, rank: int, layers: int | None = None) -> Any:
    from peft import LoraConfig

    excluded = excluded_modules(config, layers)
    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", exclude_modules=excluded)


def excluded_modules(config: Any, layers: int | None = None) -> str | None:
    """As a pattern: all but the language model's top `layers`, and the linear layers that cannot take an adapter.

    A Mamba kernel reads its projection's weight directly, and a router returns more than its product.
    """
    patterns = [r".*\.out_proj"] if config.model_type in _FUSED_MAMBA else []
    if config.model_type in _LINEAR_ROUTERS:
        patterns.append(r".*\.router")
    if layers and layers < (depth := config.get_text_config().num_hidden_layers):
        top = "|".join(map(str, range(depth - layers, depth)))
        patterns.append(rf"(?!.*\.(?:layers|h|blocks)\.(?:{top})\.).*|.*(?:visual|vision|audio).*")
    return "|".join(patterns) or None


def _linear_layers(model: Any, excluded: str | None) -> set[str]:
    names = {
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D)
        and module is not model.get_output_embeddings()
        and not (excluded and re.fullmatch(excluded, name))
    }
    if not names:
        raise InputError(f"policy.lora_layers: cannot tell a {model.config.model_type} model's top layers; unset it")
    return names
