"""Notations that models write though their templates do not show them, or show them only in part."""

import re
from collections.abc import Iterable

from simrl.core.calls import to_json
from simrl.rollout.notation.reader import Notation, Thought
from simrl.rollout.notation.syntax import (
    ARGUMENTS,
    ID,
    KEY,
    NAME,
    NAME_PATTERN,
    NUMBER,
    OTHER_KEY,
    TEXT,
    CallSyntax,
    LiteralBody,
)

_OBJECT = to_json(ARGUMENTS)
_JSON = to_json({"name": NAME, "arguments": ARGUMENTS, "id": f"{ID}0"})
_PYTHON = f"{NAME}({KEY}='{TEXT}', {OTHER_KEY}={NUMBER})"
_XML = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in ARGUMENTS.items())
_KIMI = f"<|tool_call_begin|>functions.{NAME}:{ID}0<|tool_call_argument_begin|>{_OBJECT}<|tool_call_end|>"

HERMES = CallSyntax.from_example(f"<tool_call>{_JSON}</tool_call>")
QWEN_XML = CallSyntax.from_example(f"<tool_call><function={NAME}>{_XML}</function></tool_call>")
_HARMONY = CallSyntax(
    # gpt-oss names the tool before its channel or after it, and its template shows only the first.
    re.compile(r"\bto=functions\.|(?:\A\s*|(?<=assistant )|(?<=commentary )|(?<=analysis ))to=(?!functions\.)"),
    LiteralBody(re.compile(rf"{NAME_PATTERN}(?:\s|<\|(?:channel|constrain)\|>|\w){{0,80}}?<\|message\|>\s*")),
)
_LLAMA_WITHOUT_TAGS = (CallSyntax.from_example(_JSON), CallSyntax.from_example(f"[{_PYTHON}, {_PYTHON}]"))
_BY_TAG = (
    ("<|channel|>", _HARMONY),
    *((tag, syntax) for tag in ("<|python_tag|>", "<|python_start|>") for syntax in _LLAMA_WITHOUT_TAGS),
    *(
        (tag, CallSyntax.from_example(tag + rest))
        for tag, rest in (
            ("[TOOL_CALLS]", f"{NAME}[ARGS]{_OBJECT}"),
            ("[TOOL_CALLS]", f"{NAME}{_OBJECT}"),
            ("[TOOL_CALLS]", f"[{_JSON}, {_JSON}]"),
            ("<|python_tag|>", f"{_JSON}; {_JSON}"),
            ("<|python_tag|>", f"[{_PYTHON}, {_PYTHON}]"),
            ("<|python_start|>", f"[{_PYTHON}, {_PYTHON}]<|python_end|>"),
            ("<|tool_call_start|>", f"[{_PYTHON}, {_PYTHON}]<|tool_call_end|>"),
            ("<|tool_call|>", f"[{_JSON}, {_JSON}]"),
            ("<|tool_calls_section_begin|>", f"{_KIMI}{_KIMI}<|tool_calls_section_end|>"),
        )
    ),
)
CALL_MARKS = frozenset({*HERMES.marks, "<function=", "[TOOL_CALLS]", "<|python_tag|>"})
CALL_TOKEN = re.compile("(?:tool|function).?call", re.IGNORECASE)

THINK = Thought(re.compile("<think>"), "</think>")
_THOUGHTS = (
    THINK,
    Thought(re.compile(r"\[THINK\]"), "[/THINK]"),
    Thought(re.compile(r"<\|channel>"), "<channel|>"),
    Thought(re.compile(r"<\|channel\|>\s*analysis\s*(?:<\|constrain\|>\w*)?<\|message\|>"), "<|end|>"),
)
_THOUGHT_TAG = re.compile(
    r"[<\[\u25c1][\w|\uff5c/:\u2581]*(?:think|thought|reason)[\w|\uff5c/:\u2581]*[>\]\u25b7]", re.I
)

PLAIN = Notation((HERMES, QWEN_XML), (THINK,))
"""Calls in `<tool_call>` tags and thoughts in `<think>` tags, with no guess at what else was meant as a call."""


def syntaxes_in(vocabulary: str) -> list[CallSyntax]:
    """Those of each family whose tag is in `vocabulary`: a template's source, and its tokenizer's added tokens."""
    return [syntax for tag, syntax in _BY_TAG if tag in vocabulary]


def thoughts_in(vocabulary: str) -> list[Thought]:
    """The common ones, and any pair of tags like `<seed:think>` and `</seed:think>`."""
    tags = list(dict.fromkeys(_THOUGHT_TAG.findall(vocabulary)))
    openers = {_stem(tag): tag for tag in tags if not re.search("/|end", tag, re.IGNORECASE)}
    pairs: Iterable[tuple[str | None, str]] = ((openers.get(_stem(tag)), tag) for tag in tags)
    own = [Thought(re.compile(re.escape(opener)), closer) for opener, closer in pairs if opener and opener != closer]
    return [*_THOUGHTS, *own]


def _stem(tag: str) -> str:
    return re.sub("/|start|begin|end", "", tag.lower())
