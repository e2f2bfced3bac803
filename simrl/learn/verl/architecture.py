"""What a model's architecture asks of verl's config and of the installed libraries.

`config` is that of verl's PPO or SFT trainer, and `model` the Hugging Face config of what it trains.
"""

from importlib.util import find_spec
from typing import Any

from omegaconf import DictConfig, OmegaConf

from simrl.core.errors import InputError
from simrl.learn.lora import excluded_modules
from simrl.learn.verl.ppo import ACTOR, MODEL, ROLLOUT

_SEPARABLE_LAYERS = {"attention", "full_attention", "sliding_attention", "chunked_attention", "mlp", "moe"}
"""In a packed row, these see from the position ids where a sequence starts, or treat each token alone."""
_PATCHED_BY_VERL = {"qwen3_5", "qwen3_5_moe"}
"""verl tells the recurrent layers of these, and of no others, where each sequence starts. Only the kernels of `fla`
listen: transformers' own take that argument and ignore it."""
_SEQUENCE_PARALLEL = tuple(
    f"{owner}.ulysses_sequence_parallel_size" for owner in (ACTOR, f"{ACTOR}.fsdp_config", "engine")
)


def adapt_to_model(config: DictConfig, model: Any, label: str, lora_layers: int | None = None) -> None:
    """Pack sequences only where they stay apart, and put adapters only on the layers that can take them.

    Raises InputError for parallel sizes that the model cannot take, with `label` before the option's key.
    """
    trained = OmegaConf.select(config, _model_section(config))
    trained.exclude_modules = trained.exclude_modules or excluded_modules(model, lora_layers)
    option, parts = sequence_parallelism(config)
    if not can_be_packed(model) and _uses_fsdp(config):
        if parts > 1 and model.model_type not in _PATCHED_BY_VERL:
            raise InputError(
                f"{label}{option}: verl would cut the state of the recurrent or convolutional layers of a "
                f"{model.model_type} model between GPUs, and mix it between sequences; set it to 1"
            )
        if parts == 1:  # Else `missing_libraries` asks for fla.
            for owner in (MODEL, "critic.model") if "actor_rollout_ref" in config else ("model",):
                OmegaConf.update(config, f"{owner}.use_remove_padding", False, force_add=True)
    heads = getattr(model.get_text_config(), "num_attention_heads", 0)
    for key in (f"{ROLLOUT}.tensor_model_parallel_size", option):
        if heads % (size := OmegaConf.select(config, key, default=1)):
            raise InputError(f"{label}{key}: {size} does not divide the model's {heads} attention heads")


def can_be_packed(model: Any) -> bool:
    """Whether sequences that verl joins into one row stay apart. A kind of layer that is new to us counts against."""
    return not _carries_state(model) or (model.model_type in _PATCHED_BY_VERL and bool(find_spec("fla")))


def sequence_parallelism(config: DictConfig) -> tuple[str, Any]:
    """The option that splits sequences over GPUs, and its value. The actor has two, and the older one wins."""
    sizes = {option: OmegaConf.select(config, option, default=1) for option in _SEQUENCE_PARALLEL}
    return next(((option, size) for option, size in sizes.items() if size != 1), (_SEQUENCE_PARALLEL[1], 1))


def missing_libraries(config: DictConfig, model: Any = None) -> list[str]:
    """Those that verl would import only minutes into its start. `model` is None where it cannot be read."""
    owner = _model_section(config)
    attention = OmegaConf.select(config, f"{owner}.override_config.attn_implementation", default="flash_attention_2")
    needed = [engine] if (engine := OmegaConf.select(config, f"{ROLLOUT}.name")) else []
    if attention == "flash_attention_2" and not find_spec("flash_attn"):
        needed.append("kernels")  # With it, transformers fetches a FlashAttention that is already built.
    if model and _carries_state(model) and sequence_parallelism(config)[1] > 1:
        needed.append("fla")
    return [library for library in needed if not find_spec(library)]


def refuse_missing(libraries: list[str]) -> None:
    if libraries:
        raise InputError(f"verl needs {' and '.join(libraries)} for this; docs/clusters.md says how to install them")


def _model_section(config: DictConfig) -> str:
    return MODEL if "actor_rollout_ref" in config else "model"


def _carries_state(model: Any) -> bool:
    text = model.get_text_config()
    if hasattr(text, "mamba_d_state"):  # Even with no Mamba layer, Granite 4 keeps the position ids from its attention.
        return True
    if layers := getattr(text, "layer_types", None) or getattr(text, "layers_block_type", None):
        return not _SEPARABLE_LAYERS.issuperset(layers)
    return not hasattr(text, "num_attention_heads")


def _uses_fsdp(config: DictConfig) -> bool:
    """Megatron and the other engines build models of their own."""
    return "fsdp" in (OmegaConf.select(config, f"{ACTOR}.strategy") or config.engine.strategy)
