"""On tiny random models of each architecture, built and patched as verl's FSDP engine does."""

import inspect

import pytest

from simrl import InputError
from simrl.learn.verl import architecture
from simrl.learn.verl.architecture import adapt_to_model, can_be_packed, missing_libraries
from simrl.learn.verl.options import compose_verl
from simrl.learn.verl.ppo import ACTOR, MODEL, ROLLOUT

pytestmark = pytest.mark.slow

SIZES = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "initializer_range": 0.5}
ATTENTION = SIZES | {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
DELTA_NET = ATTENTION | {
    "layer_types": ["linear_attention", "full_attention"],
    **{f"linear_{part}_head_dim": 8 for part in ("key", "value")},
    **{f"linear_num_{part}_heads": 2 for part in ("key", "value")},
}
EXPERTS = {
    "num_experts": 2,
    "num_experts_per_tok": 1,
    "moe_intermediate_size": 8,
    "shared_expert_intermediate_size": 8,
}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 16}
GRANITE = ATTENTION | {"mamba_n_heads": 2, "mamba_d_state": 4, "mamba_chunk_size": 4, "num_local_experts": 0}
MODELS = {
    "qwen3": ("qwen3", ATTENTION),
    "qwen3_5": ("qwen3_5", {"text_config": DELTA_NET, "vision_config": VISION}),
    "qwen3_5_moe": ("qwen3_5_moe", {"text_config": DELTA_NET | EXPERTS, "vision_config": VISION}),
    "qwen3_5_text": ("qwen3_5_text", DELTA_NET),
    "qwen3_next": ("qwen3_next", DELTA_NET | EXPERTS),
    "lfm2": ("lfm2", ATTENTION | {"layer_types": ["conv", "full_attention"]}),
    "granite with mamba": ("granitemoehybrid", GRANITE | {"layer_types": ["mamba", "attention"]}),
    "granite without": ("granitemoehybrid", GRANITE | {"layer_types": ["attention", "attention"]}),
    "mamba": ("mamba", SIZES),
}
SPLIT = f"{ACTOR}.fsdp_config.ulysses_sequence_parallel_size"


def model_config(name):
    from transformers import AutoConfig

    kind, settings = MODELS[name]
    return AutoConfig.for_model(kind, architectures=["AnyForCausalLM"], **settings)


def ppo(**options):
    return compose_verl("ppo_trainer", {f"{ROLLOUT}.name": "transformers"}, options, "")


@pytest.fixture
def unpatched():
    """verl patches transformers' classes, which other tests use."""
    from transformers.integrations import flash_attention
    from transformers.models.qwen3_5 import modeling_qwen3_5 as dense
    from transformers.models.qwen3_5_moe import modeling_qwen3_5_moe as sparse

    classes = [each for module in (dense, sparse) for _, each in inspect.getmembers(module, inspect.isclass)]
    kept = [(flash_attention, "_flash_attention_forward", flash_attention._flash_attention_forward)]
    for name in ("forward", "fast_pos_embed_interpolate"):
        kept += [(each, name, vars(each)[name]) for each in classes if name in vars(each)]
    yield
    for owner, name, value in kept:
        setattr(owner, name, value)


def fla_stand_in(fallback):
    """fla needs a GPU. verl calls a kernel that takes no bounds once for each sequence, which comes to the same."""

    def kernel(query, key, value, g, beta, initial_state, output_final_state, use_qk_l2norm_in_kernel):
        return fallback(query, key, value, g, beta, use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel)

    return kernel


@pytest.mark.parametrize(
    ("name", "has_fla"), [*((name, True) for name in MODELS if name != "mamba"), ("qwen3_5", False)]
)
def test_a_model_is_packed_just_if_one_sequence_does_not_change_the_next(name, has_fla, unpatched, monkeypatch):
    import torch
    from verl.models.transformers import monkey_patch
    from verl.utils.model import get_hf_auto_model_class

    torch.manual_seed(0)
    config = model_config(name)
    model = get_hf_auto_model_class(config).from_config(config).eval()
    monkeypatch.setattr(architecture, "find_spec", lambda library: has_fla)
    for layer in model.modules():
        if has_fla and hasattr(layer, "recurrent_gated_delta_rule") and config.model_type in ("qwen3_5", "qwen3_5_moe"):
            layer.chunk_gated_delta_rule = fla_stand_in(layer.chunk_gated_delta_rule)
    monkeypatch.setattr(monkey_patch, "is_trl_available", lambda: False)
    monkey_patch.apply_monkey_patch(model, use_remove_padding=True)
    is_told = "cu_seqlens" in inspect.signature(model.forward).parameters
    bounds = {"cu_seqlens": torch.tensor([0, 3, 6])} if is_told else {}

    def second_after(first):
        ids, positions = torch.tensor([[*first, 7, 8, 9]]), torch.tensor([[0, 1, 2, 0, 1, 2]])
        return model(input_ids=ids, attention_mask=None, position_ids=positions, use_cache=False, **bounds).logits[
            0, 3:
        ]

    assert can_be_packed(config) == torch.allclose(second_after([1, 2, 3]), second_after([4, 5, 6]), atol=1e-5)


@pytest.mark.parametrize(("name", "packed"), [("qwen3", True), ("lfm2", False), ("mamba", False)])
def test_both_trainers_stop_packing_where_it_would_leak(name, packed):
    rl, supervised = ppo(), compose_verl("sft_trainer_engine", {}, {}, "")
    for config in (rl, supervised):
        adapt_to_model(config, model_config(name), "")
    assert rl.actor_rollout_ref.model.use_remove_padding == rl.actor_rollout_ref.actor.use_remove_padding == packed
    assert supervised.model.use_remove_padding == packed


@pytest.mark.parametrize(
    ("trainer", "option"),
    [
        ("ppo_trainer", SPLIT),
        ("ppo_trainer", f"{ACTOR}.ulysses_sequence_parallel_size"),
        ("sft_trainer_engine", "engine.ulysses_sequence_parallel_size"),
    ],
)
def test_sequences_are_not_split_where_the_state_would_be_cut(trainer, option):
    with pytest.raises(InputError, match=f"--verl {option}: .* qwen3_next model .* set it to 1"):
        adapt_to_model(compose_verl(trainer, {}, {option: 2}, ""), model_config("qwen3_next"), "--verl ")


def test_tensor_parallelism_must_divide_the_attention_heads():
    with pytest.raises(InputError, match="8 does not divide the model's 2 attention heads"):
        adapt_to_model(ppo(**{f"{ROLLOUT}.tensor_model_parallel_size": 8}), model_config("qwen3"), "")


@pytest.mark.parametrize(
    ("installed", "options", "name", "missing"),
    [
        ([], {}, "qwen3_5", ["kernels"]),
        (["flash_attn"], {SPLIT: 2}, "qwen3", []),
        (["kernels"], {SPLIT: 2}, "qwen3_5", ["fla"]),
        (["kernels", "fla"], {SPLIT: 2, f"{ROLLOUT}.name": "vllm"}, "qwen3_5_moe", ["vllm"]),
        ([], {f"{MODEL}.override_config.attn_implementation": "sdpa"}, "qwen3", []),
    ],
)
def test_a_missing_library_is_named_where_verl_would_import_it(installed, options, name, missing, monkeypatch):
    monkeypatch.setattr(architecture, "find_spec", lambda library: library in ("transformers", *installed))
    assert missing_libraries(ppo(**options), model_config(name)) == missing
