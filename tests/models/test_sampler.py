from collections import Counter
from random import Random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from simrl.models.decoding import PaddedDecoder, ResumingDecoder, decoder_for
from simrl.models.policy import sampled_logprobs
from simrl.models.sampler import TransformersSampler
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
    "qwen3": ({}, ResumingDecoder),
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
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SMALL | MODELS[kind][0])).eval()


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
    assert isinstance(decoder_for(model), MODELS[kind][1])
    prompts = [[1, 2, 3], [1, 2, 3], [4], [5, 6, 7, 8, 9, 10, 11, 1, 2]]
    trajectories = converse(TransformersSampler(model, {0}, 0.8), prompts, range(4))
    reported = [p for t in trajectories for p, sampled in zip(t.logprobs, t.mask, strict=True) if sampled]
    assert sampled_logprobs(model, trajectories, 0.8).tolist() == pytest.approx(reported, abs=1e-3)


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


def test_each_request_stops_at_its_own_limit():
    requests = [SampleRequest((1, 2), limit, Random(0)) for limit in (3, 80)]
    samples = TransformersSampler(make_model(), (), 1.0).sample(requests)
    assert [(len(sample.ids), sample.stopped) for sample in samples] == [(3, False), (80, False)]
