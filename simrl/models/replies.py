"""Text on its way to and from a model: data that must stay data, thoughts, and JSON answers."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from simrl.core.draws import seed_for
from simrl.core.errors import EnvironmentFailure
from simrl.models.chat import ChatModel, Message

ATTEMPTS = 3
"""How often a model is asked for one thing before its replies count as a failure of the environment."""

A = TypeVar("A", bound=BaseModel)
R = TypeVar("R")

# What a chat template, the wire format or a reader of replies would take for structure: (first character, rest).
_TOKENS = (
    ("<", r"[|\uff5c][^\s<>]+[|\uff5c]>|/?(?:think|s|start_of_turn|end_of_turn)>"),
    ("[", r"/?INST\]"),
)
_STRUCTURE = (
    *_TOKENS,
    ("<", r"/?predicted_observation>"),
    ("#", r"## Turn\b"),
    ("*", r"\*(?:Action|Current State|(?:Environment|True|Predicted) Observation|Facts|Perturbations):\*\*"),
)
_BREAK = "\u200b"
_LIVE, _LIVE_TOKEN = (
    re.compile("|".join(f"{re.escape(first)}(?={rest})" for first, rest in rows)) for rows in (_STRUCTURE, _TOKENS)
)
_BROKEN = re.compile("|".join(f"(?<={re.escape(first)}){_BREAK}(?={rest})" for first, rest in _STRUCTURE))


def inert(text: str) -> str:
    """With a zero-width space in each control token and turn marker, so that it is read as text."""
    return _LIVE.sub(lambda first: first[0] + _BREAK, text)


def inert_tokens(text: str) -> str:
    """As `inert`, for a message of the wire format that is quoted whole: its own markers stay."""
    return _LIVE_TOKEN.sub(lambda first: first[0] + _BREAK, text)


def restored(text: str) -> str:
    """Undoes `inert`, for what a model copied from its prompt."""
    return _BROKEN.sub("", text)


def inert_json(value: Any, indent: int | None = None) -> str:
    """JSON that holds no control token or turn marker, and still parses to `value`."""
    return _LIVE.sub(lambda first: f"\\u{ord(first[0]):04x}", json.dumps(value, ensure_ascii=False, indent=indent))


def without_thoughts(text: str) -> str | None:
    """None if there is only thought. Either tag may be missing: a chat template often writes the first itself."""
    text = re.sub(r"<think>(?:(?!<think>).)*?</think>", "", text, flags=re.DOTALL).rpartition("</think>")[2]
    said, unclosed, _ = text.partition("<think>")
    return None if unclosed and not said.strip() else said


class UnusableAnswer(EnvironmentFailure):
    """The model was reached, and none of its replies could be used."""


async def ask(
    model: ChatModel,
    messages: Sequence[Message],
    read: Callable[[str], R],
    *,
    key: str,
    meter: Counter[str],
    role: str,
    tries: int = ATTEMPTS,
    json_schema: Mapping[str, Any] | None = None,
) -> R:
    """Ask until `read` takes a whole reply, less its thoughts, without a ValueError."""
    for attempt in range(tries):
        seed = sampling_seed(key, messages, attempt)
        reply = await model.complete(messages, key=key, seed=seed, json_schema=json_schema, meter=meter)
        cause = "it ran out of tokens"
        if not reply.cut_off:
            try:
                return read(without_thoughts(reply.text) or "")
            except ValueError as error:
                cause = str(error)
    raise UnusableAnswer(f"{role} gave no usable answer in {tries} tries; in the last, {cause}")


async def ask_json(
    model: ChatModel,
    messages: Sequence[Message],
    answer: type[A],
    use: Callable[[A], R],
    *,
    key: str,
    meter: Counter[str],
    role: str,
) -> R:
    """Ask until a reply has the shape of `answer` and `use` takes it without a ValueError."""

    def read(text: str) -> R:
        try:
            # A server that ignores the schema may put a code fence or a sentence around the object.
            return use(answer.model_validate_json(text[max(text.find("{"), 0) : text.rfind("}") + 1]))
        except ValidationError:
            raise ValueError(f"{text[:100]!r} is not the JSON that was asked for") from None

    schema = answer.model_json_schema() | {"additionalProperties": False}
    return await ask(model, messages, read, key=key, meter=meter, role=role, json_schema=schema)


def sampling_seed(key: str, messages: Sequence[Message], attempt: int) -> int:
    """Rollouts of a group that act alike are sampled alike. In 31 bits, which every server takes."""
    return seed_for(key, len(messages), messages[-1]["content"], attempt) % 2**31
