from collections import Counter
from random import Random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from simrl.models.local.decoding import PaddedDecoder, ResumingDecoder, TinyDecoder, decoder_for
from simrl.models.local.policy import sampled_logprobs
from simrl.models.local.sampler import TransformersSampler
from simrl.models.sampling import SampleRequest, Trajectory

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
MODELS = {
    "qwen3": ({}, TinyDecoder),
    "qwen3 with a bias": ({"attention_bias": True}, TinyDecoder),
    "qwen3 with gelu": ({"hidden_act": "gelu"}, ResumingDecoder),
    "qwen2": ({}, ResumingDecoder),
    "llama": ({}, ResumingDecoder),
    "smollm3": ({}, ResumingDecoder),
    "qwen3_moe": ({"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8}, ResumingDecoder),
    "mistral": ({"sliding_window": 4}, PaddedDecoder),
    "gemma2": ({"sliding_window": 4}, PaddedDecoder),
    "qwen3_5_text": (HYBRID, PaddedDecoder),
}


def make_model(kind="qwen3"):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind.split()[0], **SMALL | MODELS[kind][0])).eval()
    for name, weight in model.named_parameters():
        if "norm" in name or "bias" in name:  # They start at one and zero, where forgetting them would not show.
            weight.data += 0.2 * torch.randn_like(weight)
    return model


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
def test_the_samplers_logprobs_are_the_learners(kind):
    model = make_model(kind)
    assert type(decoder_for(model)) is MODELS[kind][1]
    prompts = [[1, 2, 3], [1, 2, 3], [4], [5, 6, 7, 8, 9, 10, 11, 1, 2]]
    trajectories = converse(TransformersSampler(model, {0}, 0.8), prompts, range(4))
    reported = [p for t in trajectories for p, sampled in zip(t.logprobs, t.mask, strict=True) if sampled]
    assert sampled_logprobs(model, trajectories, 0.8).tolist() == pytest.approx(reported, abs=1e-3)


def test_a_tiny_model_is_sampled_with_its_adapters():
    from peft import LoraConfig, get_peft_model

    model = make_model()
    adapted = get_peft_model(model, LoraConfig(target_modules="all-linear", init_lora_weights=False)).eval()
    (trajectory,) = converse(TransformersSampler(model, {0}, 1.0), [[1, 2, 3]], [0])
    reported = [p for p, sampled in zip(trajectory.logprobs, trajectory.mask, strict=True) if sampled]
    assert sampled_logprobs(adapted, [trajectory]).tolist() == pytest.approx(reported, abs=1e-3)


def test_the_learners_logprobs_are_the_models_own():
    model, trajectory = make_model(), Trajectory([1, 2, 3, 4], [0, 0, 1, 0], [0.0] * 4)
    expected = model(torch.tensor([[1, 2]])).logits[0, -1].log_softmax(-1)[3].item()
    assert sampled_logprobs(model, [trajectory]).tolist() == pytest.approx([expected], abs=1e-5)


def test_what_an_episode_samples_does_not_depend_on_its_batch():
    sampler = TransformersSampler(make_model(), {0}, 1.0)
    together = converse(sampler, [[1, 2], [1, 2], [3, 4, 5]], [1, 2, 3])
    assert together[0].ids != together[1].ids
    assert together[1].ids == converse(sampler, [[1, 2]], [2])[0].ids


def test_tokens_are_drawn_with_the_models_probabilities():
    model = make_model()
    samples = TransformersSampler(model, (), 1.0).sample([SampleRequest((1, 2), 1, Random(n)) for n in range(4000)])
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
    sampler = TransformersSampler(model, (), temperature, **options)
    samples = sampler.sample([SampleRequest((1, 2), 1, Random(n)) for n in range(2000)])
    likeliest = model(torch.tensor([[1, 2]])).logits[0, -1].topk(kept).indices
    assert {sample.ids[0] for sample in samples} == set(likeliest.tolist())


def test_top_p_keeps_the_token_that_crosses_it():
    model = make_model()
    chances, tokens = model(torch.tensor([[1, 2]])).logits[0, -1].softmax(-1).topk(3)
    sampler = TransformersSampler(model, (), 1, top_p=chances[:2].sum().item() + 0.001)
    samples = sampler.sample([SampleRequest((1, 2), 1, Random(n)) for n in range(500)])
    assert {sample.ids[0] for sample in samples} == set(tokens.tolist())


def test_each_request_stops_at_its_own_limit():
    requests = [SampleRequest((1, 2), limit, Random(0)) for limit in (3, 80)]
    samples = TransformersSampler(make_model(), (), 1.0).sample(requests)
    assert [(len(sample.ids), sample.stopped) for sample in samples] == [(3, False), (80, False)]
