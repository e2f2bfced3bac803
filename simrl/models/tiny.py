"""The tiny policy: a Qwen3 of a few hundred thousand parameters, with a tokenizer made for one scenario."""

from collections.abc import Collection, Iterable
from typing import Any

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
    words = "|".join(sorted(values))
    alone = r"\d{1,3}" + (rf"|(?<!\p{{L}})(?:{words})(?!\p{{L}})" if words else "")
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(alone), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=_SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token=END, pad_token=END, chat_template=_TEMPLATE)


def new_model(tokenizer: Any, layers: int, width: int, context: int) -> Any:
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
    )
    return Qwen3ForCausalLM(config)
