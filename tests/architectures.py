"""Tiny models with random weights, saved as the published checkpoints of their families are."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file

from simrl.tiny.model import train_tokenizer

_ATTENTION = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
_QWEN3_5 = {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
_MAMBA = {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 8}


def _model(family, shared):
    match family:
        case "qwen3_5":
            text = shared | _QWEN3_5 | {"intermediate_size": 32}
            config = transformers.Qwen3_5Config(text_config=text, vision_config=_VISION, tie_word_embeddings=True)
            return transformers.Qwen3_5ForConditionalGeneration(config)
        case "qwen3_5_moe" | "qwen3_5_moe_without_vision":
            text = shared | _QWEN3_5 | _EXPERTS | {"shared_expert_intermediate_size": 16}
            config = transformers.Qwen3_5MoeConfig(text_config=text, vision_config=_VISION)
            return transformers.Qwen3_5MoeForConditionalGeneration(config)
        case "qwen3_moe":
            return transformers.Qwen3MoeForCausalLM(transformers.Qwen3MoeConfig(**shared, **_EXPERTS))
        case "falcon_h1":
            return transformers.FalconH1ForCausalLM(
                transformers.FalconH1Config(**shared, **_MAMBA, intermediate_size=32)
            )


def save_random_model(family, folder):
    """`qwen3_5_moe_without_vision` names the multimodal class, and holds only the language model's weights."""
    torch.manual_seed(0)
    tokenizer = train_tokenizer(["a"], [], 300)
    model = _model(family, _ATTENTION | {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id})
    model.generation_config.eos_token_id = list(range(40))  # So that its replies are short, and differ in length.
    model.to(torch.bfloat16).save_pretrained(folder, save_original_format=not family.startswith("qwen3_5"))
    tokenizer.save_pretrained(folder)
    if family.startswith("qwen3_5"):
        weights = load_file(path := folder / "model.safetensors") | {"mtp.fc.weight": torch.randn(32, 64)}
        kept = {name: w.clone() for name, w in weights.items() if not ("without" in family and "visual" in name)}
        save_file(kept, path, {"format": "pt"})
        for name, kind in (("preprocessor", "image"), ("video_preprocessor", "video")):
            (folder / f"{name}_config.json").write_text(json.dumps({f"{kind}_processor_type": "Qwen2VLImageProcessor"}))
    return folder
