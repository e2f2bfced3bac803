import re
from collections import Counter, deque
from random import Random

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from simrl.core.errors import InputError
from simrl.learn.lora import with_lora
from simrl.models.local.drafts import Drafts
from simrl.models.local.drawing import Drawing
from simrl.models.local.local_model import LocalModel
from simrl.models.local.policy import sampled_logprobs
from simrl.models.local.tree_sampler import TreeSampler
from simrl.models.sampling import Generation, SampleRequest, Trajectory

SMALL = {
    "vocab_size": 12,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.3,
    "bos_token_id": None,
    "eos_token_id": 0,
    "pad_token_id": None,
}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 4,
    "linear_value_head_dim": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
GRANITE = {"num_local_experts": 0, "shared_intermediate_size": 16, "position_embedding_type": "rope", "head_dim": 4}
MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 8}
EXPERTS = {"num_experts_per_tok": 1, "moe_intermediate_size": 8}
LLAMA4 = {"num_local_experts": 2, "intermediate_size_mlp": 16}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 2, "long_factor": [4.0] * 2}
TREES = {
    "qwen3": {},
    "qwen3 with a bias": {"attention_bias": True},
    "qwen3 with gelu": {"hidden_act": "gelu"},
    "qwen3 with a window": {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "qwen2": {},
    "llama": {},
    "smollm3": {},
    "gpt2": {},
    "qwen3_moe": {"num_experts": 2, **EXPERTS},
    "granite": {"logits_scaling": 4, "attention_multiplier": 0.3, "residual_multiplier": 0.3},
    "granitemoehybrid of attention alone": {"layer_types": ["attention"] * 2, **GRANITE, **MAMBA},
    "mistral": {"sliding_window": 4},
    "gemma2": {"sliding_window": 4},
    "llama4_text with chunks": {"attention_chunk_size": 4, "attn_temperature_tuning": False, **LLAMA4},
    "hrm_text that runs a layer twice": {"H_cycles": 1, "L_cycles": 2},
}
NO_TREES = {
    "qwen3_5_text": HYBRID,
    "granitemoehybrid": {"layer_types": ["mamba", "attention"], **GRANITE, **MAMBA},
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_multiple_of": 8},
    "gpt_oss": {"num_local_experts": 2, "sliding_window": 4, **EXPERTS},
    "llama4_text": LLAMA4,
    "phi3": {"head_dim": 4, "rope_parameters": LONGROPE},
}
LATENT = {"num_key_value_heads": 4, "head_dim": 4, "qk_rope_head_dim": 4, "q_lora_rank": 8, "kv_lora_rank": 8}
ROUTED = {"n_routed_experts": 2, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 0, **EXPERTS}
MODELS = TREES | NO_TREES
OTHERS = {"mixtral": {"num_local_experts": 2}, "deepseek_v3": LATENT | ROUTED, "mpt": {}}
PROMPTS = [[1, 2, 3], [1, 2, 3], [1, 2, 3], [1, 2, 9, 9], [4], [5, 6, 7, 8, 9, 10, 11, 1, 2]]


def make_model(kind="qwen3"):
    torch.manual_seed(0)
    options = SMALL | (MODELS | OTHERS)[kind]
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind.split()[0], **options)).eval()
    for name, weight in model.named_parameters():
        if "norm" in name or "bias" in name:  # They start at one and zero, where forgetting them would not show.
            weight.data += 0.2 * torch.randn_like(weight)
    return model


def sampler_of(model, stop_ids=(), temperature=1.0, **options):
    return LocalModel(model).sampler(Drawing(stop_ids, temperature, **options))


def reported(trajectories):
    return [p for t in trajectories for p, sampled in zip(t.logprobs, t.mask, strict=True) if sampled]


def gradients(model, logprobs):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    loss = logprobs @ torch.randn(len(logprobs), generator=torch.Generator().manual_seed(0))
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, weights, materialize_grads=True)])


def count_tokens(module):
    counts = []
    module.register_forward_hook(lambda _, inputs, output: counts.append(inputs[0].shape[:2].numel()))
    return counts


def nodes(trajectories):
    """The distinct contexts up to the last that a token was drawn in."""
    ends = [len(t.mask) - 1 - t.mask[::-1].index(1) for t in trajectories]
    return len({tuple(t.ids[:n]) for t, end in zip(trajectories, ends, strict=True) for n in range(1, end + 1)})


def converse(sampler, prompts, seeds, turns=3, max_tokens=50):
    trajectories, rngs = [Trajectory.starting(prompt) for prompt in prompts], [Random(seed) for seed in seeds]
    caches = [None] * len(prompts)
    for _ in range(turns):
        requests = [
            SampleRequest(tuple(t.ids), max_tokens, rng, cache)
            for t, rng, cache in zip(trajectories, rngs, caches, strict=True)
        ]
        samples = sampler.sample(requests)
        caches = [sample.cache for sample in samples]
        for trajectory, sample, rng in zip(trajectories, samples, rngs, strict=True):
            trajectory.add_sampled(sample.ids, sample.logprobs)
            trajectory.add_given([7] * rng.randint(1, 9))
    return trajectories


@pytest.mark.parametrize("kind", MODELS)
def test_logprobs_and_gradients_are_those_of_the_plain_computation(kind):
    local = LocalModel(model := make_model(kind))
    assert (local.tree is not None, "once" in local.method) == (kind in TREES,) * 2
    trajectories = converse(local.sampler(Drawing({0}, 0.8)), PROMPTS, [0, 0, 1, 2, 3, 4])
    plain = torch.cat([sampled_logprobs(model, [trajectory], 0.8) for trajectory in trajectories])
    assert plain.tolist() == pytest.approx(reported(trajectories), abs=1e-3)
    expected = gradients(model, plain)
    for room in (None, 1):
        ours = gradients(model, local.logprobs(trajectories, 0.8, room))
        assert (ours - expected).abs().max() <= 1e-4 * expected.abs().max()


@pytest.mark.parametrize("kind", ["qwen3 with a window", "granite"])
@pytest.mark.parametrize("room", [None, 1])
def test_bfloat16_gives_the_logprobs_and_gradients_of_float32_but_for_rounding(kind, room):
    exact, rounded = (
        with_lora(make_model(kind).bfloat16().to(dtype), 2, 0) for dtype in (torch.float32, torch.bfloat16)
    )
    rounded.load_state_dict(exact.state_dict())
    local = LocalModel(rounded)
    trajectories = converse(local.sampler(Drawing({0}, 1)), PROMPTS, range(6))
    plain, ours = sampled_logprobs(exact, trajectories), local.logprobs(trajectories, 1, room)
    assert (
        local.tree
        and max((logprobs - plain).abs().mean() for logprobs in (ours, torch.tensor(reported(trajectories)))) < 0.03
    )
    assert torch.cosine_similarity(gradients(rounded, ours), gradients(exact, plain), 0) > 0.99


@pytest.mark.parametrize(("room", "passes"), [(1000, (1, 1)), (8, (1, 2))])
def test_trained_layers_are_run_again_only_for_a_tree_that_is_larger_than_its_room(room, passes):
    local = LocalModel(model := with_lora(make_model("llama"), 2, 0, layers=1))
    trajectories = converse(LocalModel(model).sampler(Drawing((), 1)), PROMPTS, range(6))
    counts = [count_tokens(layer.input_layernorm) for layer in model.get_decoder().layers]
    local.logprobs(trajectories, 1, room).sum().backward()
    assert tuple(map(len, counts)) == passes


def test_long_contexts_are_cut_into_passes_and_blocks_with_the_same_result():
    local, rng = LocalModel(model := make_model("llama")), Random(0)
    shared = rng.choices(range(12), k=1100)
    prompts = [shared + rng.choices(range(12), k=300), [*shared, 3], rng.choices(range(12), k=300)]
    trajectories = converse(local.sampler(Drawing((), 1)), prompts, range(3), turns=2, max_tokens=3)
    for logprobs in (sampled_logprobs(model, trajectories), local.logprobs(trajectories, 1)):
        assert logprobs.tolist() == pytest.approx(reported(trajectories), abs=1e-3)


def test_each_token_is_computed_once_in_sampling_and_once_in_the_update():
    local = LocalModel(model := make_model("llama"))
    counts = count_tokens(model.model.layers[0].mlp)
    trajectories = converse(local.sampler(Drawing((), 1)), PROMPTS, [0, 0, 1, 2, 3, 4], max_tokens=6)
    assert sum(counts) == nodes(trajectories) < sum(len(t.ids) for t in trajectories) - 50
    counts.clear()
    local.logprobs(trajectories, 1)
    assert counts == [nodes(trajectories)]


def test_frozen_layers_are_not_computed_again():
    model = with_lora(make_model("llama"), 2, seed=0, layers=1)
    for name, weight in model.named_parameters():
        assert weight.requires_grad == ("lora_" in name and ".layers.1." in name)
        weight.data += 0.1 * ("lora_B" in name)
    local = LocalModel(model)
    trajectories = converse(local.sampler(Drawing({0}, 1)), PROMPTS, range(6))
    expected = gradients(model, sampled_logprobs(model, trajectories))
    counts = count_tokens(model.get_decoder().layers[0].mlp)
    torch.testing.assert_close(gradients(model, local.logprobs(trajectories, 1)), expected, atol=1e-4, rtol=1e-4)
    assert not counts
    local.sampler(Drawing({0}, 1))  # One that has kept nothing.
    torch.testing.assert_close(gradients(model, local.logprobs(trajectories, 1)), expected, atol=1e-4, rtol=1e-4)
    assert counts


@pytest.mark.parametrize("layers", [None, 1])
@pytest.mark.parametrize("kind", [*OTHERS, "llama4_text", "gpt2"])
def test_adapters_go_into_the_layers_that_are_asked_for_and_leave_the_model_as_it_was(kind, layers):
    ids, model = torch.tensor(PROMPTS[:1]), make_model(kind)
    expected = model(ids).logits
    model = with_lora(model, 2, seed=0, layers=layers)
    adapted = {re.search(r"\.(\d)\.", name)[1] for name, weight in model.named_parameters() if weight.requires_grad}
    assert adapted == ({"1"} if layers else {"0", "1"})
    torch.testing.assert_close(model(ids).logits, expected)


def test_top_layers_that_cannot_be_found_are_refused():
    with pytest.raises(InputError, match="cannot tell a hrm_text model's top layers"):
        with_lora(make_model("hrm_text that runs a layer twice"), 2, seed=0, layers=1)


def test_a_turn_joins_and_leaves_while_another_is_being_written():
    model = make_model("llama")
    sampler, requests = sampler_of(model), [((1, 2), 9), ((1, 5, 6), 2)]
    long, short = (Generation(SampleRequest(ids, limit, Random(0))) for ids, limit in requests)
    assert [sampler.advance([long]), sampler.advance([long, short])] == [[None], [None, None]]
    waiting, sample = sampler.advance([long, short])
    (alone,) = sampler_of(model).sample([SampleRequest(*requests[1], Random(0))])
    assert (waiting, sample.ids, sample.cached) == (None, alone.ids, 1)


@pytest.mark.parametrize("capacity", [8, 120])
def test_a_full_store_changes_nothing_but_the_time(capacity):
    local, prompts = LocalModel(make_model("llama")), [[1, 2, 3, n % 12, n // 12] for n in range(24)]
    tight = TreeSampler(local.tree, Drawing((), 1), capacity)
    sizes, advance = [], tight.advance
    tight.advance = lambda generations: (sizes.append(len(tight.store)), advance(generations))[1]
    ours, roomy = (converse(s, prompts, range(24), 2, 8) for s in (tight, local.sampler(Drawing((), 1))))
    assert [t.ids for t in ours] == [t.ids for t in roomy]
    assert max(sizes) <= max(capacity, 60) + len(prompts) < nodes(ours) / 3


@pytest.mark.parametrize("capacity", [40, 10_000])
@pytest.mark.parametrize("kind", ["llama", "mistral"])
def test_drafts_change_no_sample_and_save_passes(kind, capacity):
    model, drawing, results = make_model(kind), Drawing({0}, 0.15), []
    tree, passes = LocalModel(model).tree, count_tokens(model.model.layers[0].mlp)
    for drafts in (None, Drafts(drawing.stop_ids)):
        passes.clear()
        sampler = TreeSampler(tree, drawing, capacity, drafts)
        rounds = [converse(sampler, PROMPTS, range(first, first + 6), 2, 12) for first in (0, 3, 6)]
        results.append(([trajectory for own in rounds for trajectory in own], len(passes)))
    (plain, plain_passes), (drafted, drafted_passes) = results
    assert [t.ids for t in drafted] == [t.ids for t in plain]
    assert reported(drafted) == pytest.approx(reported(plain), abs=1e-3)
    assert drafted_passes < plain_passes


def test_callers_that_take_turns_do_not_evict_each_other_for_ever(monkeypatch):
    monkeypatch.setattr("simrl.models.local.tree_sampler._NEW_CONTEXT_A_PASS", 4)
    sampler = TreeSampler(LocalModel(make_model("llama")).tree, Drawing((), 1), capacity=10)
    waiting = deque(Generation(SampleRequest((token,) * 60, 2, Random(0))) for token in (1, 2, 3))
    for _ in range(200):
        if waiting and sampler.advance([generation := waiting.popleft()]) == [None]:
            waiting.append(generation)
    assert not waiting


def test_a_pass_that_fails_leaves_no_node_behind():
    sampler = sampler_of(model := make_model("llama"))
    with model.model.layers[0].register_forward_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        sampler.sample([SampleRequest((1, 2, 3), 2, Random(0))])
    assert converse(sampler, PROMPTS[:1], [0]) == converse(sampler_of(model), PROMPTS[:1], [0])


@pytest.mark.parametrize("kind", ["llama", "lfm2"])
def test_micro_batches_hold_each_episode_once_and_keep_to_their_size(kind):
    local = LocalModel(make_model(kind))
    trajectories = converse(local.sampler(Drawing((), 1)), PROMPTS * 2, range(12), 2, 5)
    batches = local.micro_batches(trajectories, 60)
    assert sorted(index for batch in batches for index in batch) == list(range(12))
    assert 1 < len(batches) < 12 and all(nodes([trajectories[i] for i in batch]) <= 60 for batch in batches)


def test_a_tiny_model_is_sampled_with_its_adapters():
    adapted = get_peft_model(make_model(), LoraConfig(target_modules="all-linear", init_lora_weights=False)).eval()
    trajectories = converse(sampler_of(adapted, {0}), [[1, 2, 3]], [0])
    assert sampled_logprobs(adapted, trajectories).tolist() == pytest.approx(reported(trajectories), abs=1e-3)


def test_the_learners_logprobs_are_the_models_own():
    model, trajectory = make_model(), Trajectory([1, 2, 3, 4], [0, 0, 1, 0], [0.0] * 4)
    expected = model(torch.tensor([[1, 2]])).logits[0, -1].log_softmax(-1)[3].item()
    assert sampled_logprobs(model, [trajectory]).tolist() == pytest.approx([expected], abs=1e-5)


@pytest.mark.parametrize("kind", ["qwen3", "llama", "lfm2"])
def test_what_an_episode_samples_does_not_depend_on_its_batch(kind):
    sampler = sampler_of(make_model(kind), {0}, 1.0)
    together = converse(sampler, [[1, 2], [1, 2], [3, 4, 5]], [1, 2, 3])
    assert together[0].ids != together[1].ids
    assert together[1].ids == converse(sampler, [[1, 2]], [2])[0].ids


def test_tokens_are_drawn_with_the_models_probabilities():
    model = make_model()
    samples = sampler_of(model, (), 1.0).sample([SampleRequest((1, 2), 1, Random(n)) for n in range(4000)])
    counts = Counter(sample.ids[0] for sample in samples)
    expected = model(torch.tensor([[1, 2]])).logits[0, -1].softmax(-1).tolist()
    assert [counts[token] / 4000 for token in range(12)] == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize(
    ("temperature", "options", "kept"),
    [
        (0, {}, 1),
        (1, {"top_k": 3}, 3),
        (1, {"top_k": 99}, 12),
        (1, {"top_p": 1e-9}, 1),
        (1, {"top_k": 2, "top_p": 1}, 2),
    ],
)
def test_only_the_likeliest_tokens_are_drawn_when_the_choice_is_narrowed(temperature, options, kept):
    model = make_model()
    sampler = sampler_of(model, (), temperature, **options)
    samples = sampler.sample([SampleRequest((1, 2), 1, Random(n)) for n in range(2000)])
    likeliest = model(torch.tensor([[1, 2]])).logits[0, -1].topk(kept).indices
    assert {sample.ids[0] for sample in samples} == set(likeliest.tolist())


def test_top_p_keeps_the_token_that_crosses_it():
    model = make_model()
    chances, tokens = model(torch.tensor([[1, 2]])).logits[0, -1].softmax(-1).topk(3)
    sampler = sampler_of(model, (), 1, top_p=chances[:2].sum().item() + 0.001)
    samples = sampler.sample([SampleRequest((1, 2), 1, Random(n)) for n in range(500)])
    assert {sample.ids[0] for sample in samples} == set(tokens.tolist())


def test_each_request_stops_at_its_own_limit():
    requests = [SampleRequest((1, 2), limit, Random(0)) for limit in (3, 80)]
    samples = sampler_of(make_model(), (), 1.0).sample(requests)
    assert [(len(sample.ids), sample.stopped) for sample in samples] == [(3, False), (80, False)]
