"""The tiny models: Qwen3s of a few hundred thousand parameters, each with a tokenizer made for one scenario."""

import json
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

END = "<|end|>"
_SPECIAL = [END, "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>"]

# It is too small to read tool schemas, so the template leaves them out: it learns its tools from examples.
_TEMPLATE = r"""
{%- for message in messages %}
    {{- '<|' + message.role + '|>' + (message.content or '') }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\n{"name": ' + call.function.name | tojson }}
        {{- ', "arguments": ' + call.function.arguments | tojson + '}\n</tool_call>' }}
    {%- endfor %}
    {%- if message.role == 'assistant' %}{{ '<|end|>' }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|assistant|>' }}{% endif %}
""".strip()


def train_tokenizer(texts: Iterable[str], values: Collection[str], size: int) -> Any:
    """A byte-level BPE in which numbers and the words `values` stand alone, and all between them may merge.

    A value is then the same single token in a prompt, a reply and a call, so copying it is one lookup;
    and boilerplate shrinks until a whole call is a handful of tokens.
    """
    return _wrapped(_trained(_untrained(_alone(values)), texts, size))


def train_phrase_tokenizer(texts: Iterable[str], values: Collection[str], size: int, cuts: Iterable[str] = ()) -> Any:
    """Like `train_tokenizer`, but any text that recurs between two values is one token, however long.

    A compiled prompt is thousands of characters, nearly all the same in every episode. It shrinks to its state
    and a few tokens more, with nothing left out. `cuts` are patterns whose matches stand alone too.
    """
    # Also cut where a turn's sections and each perturbation begin, or every mix of them would need a token.
    bpe = _untrained("|".join([*cuts, _alone(values), r"\n\n\*\*[\w ]+:\*\*\n- `|\n- `"]))
    counts: Counter[str] = Counter()
    for text, uses in Counter(texts).items():
        for piece, _ in bpe.pre_tokenizer.pre_tokenize_str(text):
            counts[piece] += uses
    phrases = {piece: uses for piece, uses in counts.most_common(size // 2) if uses > 1}
    rare = [bpe.decoder.decode([piece]) for piece in counts if piece not in phrases]
    layout = json.loads(_trained(bpe, rare, size - len(phrases)).to_str())
    vocabulary = layout["model"]["vocab"]
    for phrase in phrases:
        vocabulary.setdefault(phrase, len(vocabulary))
    layout["model"]["ignore_merges"] = True  # A piece that is in the vocabulary is taken whole.
    return _wrapped(Tokenizer.from_str(json.dumps(layout)))


def _alone(values: Collection[str]) -> str:
    words = "|".join(sorted(values))
    return r"\d{1,3}" + (rf"|(?<!\p{{L}})(?:{words})(?!\p{{L}})" if words else "")


def _untrained(alone: str) -> Tokenizer:
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(alone), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    bpe.decoder = decoders.ByteLevel()
    return bpe


def _trained(bpe: Tokenizer, texts: Iterable[str], size: int) -> Tokenizer:
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=_SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator(texts, trainer)
    return bpe


def _wrapped(bpe: Tokenizer) -> Any:
    return PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token=END, pad_token=END, chat_template=_TEMPLATE)


def new_model(tokenizer: Any, layers: int, width: int, context: int, **architecture: Any) -> Any:
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=2 * width,
        num_attention_heads=4,
        num_key_value_heads=4,
        head_dim=width // 4,
        max_position_embeddings=context,
        tie_word_embeddings=True,
        eos_token_id=tokenizer.eos_token_id,
        **architecture,
    )
    return Qwen3ForCausalLM(config)


def new_reader(tokenizer: Any, layers: int, width: int, context: int) -> Any:
    """A new model whose first layer already attends to the last two tokens, and knows nothing else.

    Looking a value up by its neighbour needs such heads, and from plain random weights they take most of
    the training to appear.
    """
    rope = {"rope_type": "default", "rope_theta": 1000.0}
    model = new_model(tokenizer, layers, width, context, attention_bias=True, rope_parameters=rope)
    for number, layer in enumerate(model.model.layers):
        for norm in (layer.self_attn.q_norm, layer.self_attn.k_norm):
            norm.weight.data.fill_(1.5 if number else 2.5)  # Sharper attention than the default gain of 1.
    if layers == 1:  # No other layer could look further back.
        return model
    # A constant query that is a constant key turned back by n positions matches best n tokens ago.
    frequencies, first = model.model.rotary_emb.inv_freq, model.model.layers[0].self_attn
    size = 4.0 * (frequencies > 0.15)
    for bias, offsets in ((first.k_proj.bias, (0, 0, 0, 0)), (first.q_proj.bias, (1, 2, 1, 2))):
        angles = -torch.tensor(offsets)[:, None] * frequencies
        bias.data = torch.cat([size * angles.cos(), size * angles.sin()], dim=1).flatten()
    return model
