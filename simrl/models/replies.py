"""Text on its way to and from a model: data that must stay data, thoughts, and JSON answers."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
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
_STRUCTURE = (
    ("<", r"[|\uff5c][^\s<>]+[|\uff5c]>|/?(?:think|predicted_observation|s|start_of_turn|end_of_turn)>"),
    ("[", r"/?INST\]"),
    ("#", r"## Turn\b"),
    ("*", r"\*(?:Action|Current State|Environment Observation|Facts|True Observation|Perturbations):\*\*"),
)
_BREAK = "\u200b"
_LIVE = re.compile("|".join(f"{re.escape(first)}(?={rest})" for first, rest in _STRUCTURE))
_BROKEN = re.compile("|".join(f"(?<={re.escape(first)}){_BREAK}(?={rest})" for first, rest in _STRUCTURE))


def inert(text: str) -> str:
    """With a zero-width space in each control token and turn marker, so that it is read as text."""
    return _LIVE.sub(lambda first: first[0] + _BREAK, text)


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
    schema = answer.model_json_schema() | {"additionalProperties": False}
    for attempt in range(ATTEMPTS):
        seed = sampling_seed(key, messages, attempt)
        reply = await model.complete(messages, key=key, seed=seed, json_schema=schema, meter=meter)
        text = "" if reply.cut_off else without_thoughts(reply.text) or ""
        try:
            # A server that ignores the schema may put a code fence or a sentence around the object.
            return use(answer.model_validate_json(text[max(text.find("{"), 0) : text.rfind("}") + 1]))
        except ValidationError:
            cause = "it ran out of tokens" if reply.cut_off else f"{text[:100]!r} is not the JSON that was asked for"
        except ValueError as error:
            cause = str(error)
    raise EnvironmentFailure(f"{role} gave no usable answer in {ATTEMPTS} tries; in the last, {cause}")


def sampling_seed(key: str, messages: Sequence[Message], attempt: int) -> int:
    """Rollouts of a group that act alike are sampled alike. In 31 bits, which every server takes."""
    return seed_for(key, len(messages), messages[-1]["content"], attempt) % 2**31
