"""Chat templates to test on, each in a byte-level tokenizer with control tokens like those of its own model."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from simrl import Call, Tool
from simrl.rollout.policy_format import PolicyFormat

TOOLS = [
    Tool("post", "Posts a note.", {"properties": {"text": {"type": "string"}, "copies": {"type": "integer"}}}),
    Tool("ping", "Asks for a sign of life.", {"type": "object", "properties": {}}),
]
POST, PING = Call("post", {"text": "42", "copies": 2}), Call("ping")

# All models have tokens for the tags that frame a message. Only some have them for the others.
FRAMING = re.compile(
    r"<[|\uff5c][^\s<>]*?[|\uff5c]>|<\|\w+>|<\w+\|>|\[/?[A-Z_]{4,}\]|</?s>|<(?:start|end)_of_\w+>|</?assistant>"
)
OTHER_TAGS = re.compile(r"</?(?:think|tool_call|tool_response|arg_key|arg_value|function_calls)>")


def tokenizer_for(template, *, more=(), every_tag=True):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    bytewise = Tokenizer(models.BPE({character: token for token, character in enumerate(alphabet)}, []))
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    bytewise.add_special_tokens(sorted({"<bos>", "<eos>", *FRAMING.findall(template), *more}))
    bytewise.add_tokens(sorted(set(OTHER_TAGS.findall(template))) if every_tag else [])
    return PreTrainedTokenizerFast(
        tokenizer_object=bytewise, bos_token="<bos>", eos_token="<eos>", chat_template=template
    )


def chatml(calls, *, result="{{ m.content }}", thought=""):
    """A template in the usual frame that writes a turn's calls, and a result, with the given Jinja."""
    return (
        "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        f"{{% if m.reasoning_content %}}{thought}{{% endif %}}"
        f"{{% if m.tool_calls %}}{calls}{{% elif m.role == 'tool' %}}{result}"
        "{% else %}{{ m.content }}{% endif %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def each(call, between=""):
    """Jinja that writes `call` for each call `c`, whose function is `f`."""
    body = f"{{% set f = c.function %}}{call}{{% if not loop.last %}}{between}{{% endif %}}"
    return f"{{% for c in m.tool_calls %}}{body}{{% endfor %}}"


@cache
def trl_templates():
    """By name. Those that TRL changed for its own trainers are left out."""
    folder = Path(find_spec("trl").origin).with_name("chat_templates")
    return {path.stem: path.read_text() for path in sorted(folder.glob("*.jinja")) if "training" not in path.stem}


@cache
def trl_format(name, **options):
    # Liquid's first templates leave calls to the model, and only its tokenizer names their tags.
    more = ("<|tool_call_start|>", "<|tool_call_end|>") if name.startswith("lfm2") else ()
    more += ("<|python_tag|>", "<|eom_id|>") if name.startswith("llama3_") else ()
    return PolicyFormat(tokenizer_for(trl_templates()[name], more=more), options)


def read(chat, text, *, is_first=True):
    return chat.read(chat.encode(text), TOOLS, is_first=is_first)
