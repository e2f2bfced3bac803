"""A conversation as a chat model's tokens. Training and in-process inference both use it, so they cannot differ."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError

from simrl.core.errors import InputError
from simrl.models.chat import Message
from simrl.models.sampling import Trajectory

_REPLY = "simrl-reply-7d20be"


class ConversationFormat:
    """Replies are encoded apart from what stands between them, as they are when a model writes them."""

    def __init__(self, tokenizer: Any, template_options: dict[str, Any] | None = None) -> None:
        if not tokenizer.chat_template:
            raise InputError(f"{tokenizer.name_or_path} has no chat template; use a chat or instruct model")
        self._tokenizer = tokenizer
        self._options = template_options or {}
        self._encode = lru_cache(maxsize=4096)(self._encoded)
        exchange = [{"role": "user", "content": "?"}, {"role": "assistant", "content": ""}]
        closing = self._encode(self._between(exchange, opening=False)[-1].lstrip(" "))
        self.end_of_turn: int = (
            closing[0] if closing and closing[0] in tokenizer.added_tokens_decoder else tokenizer.eos_token_id
        )

    def prompt(self, messages: Sequence[Message]) -> Trajectory:
        """Up to the first token of the next reply. The mask is 1 on each earlier reply and its end-of-turn token."""
        return self._tokens(messages, None)

    def example(self, messages: Sequence[Message], learned: Collection[int] | None = None) -> Trajectory:
        """Messages that end with a reply. The mask is 1 on the replies numbered in `learned`, from 0, or on all.

        The last reply follows exactly its `prompt`, and is kept whole: only that one may hold a thought.
        """
        tokens = self._tokens(messages[:-1], learned)
        number = sum(message["role"] == "assistant" for message in messages) - 1
        _add(tokens, (*self._encode(messages[-1]["content"]), self.end_of_turn), learned is None or number in learned)
        return tokens

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def _tokens(self, messages: Sequence[Message], learned: Collection[int] | None) -> Trajectory:
        first, *others = self._between(messages, opening=True)
        replies = [message["content"] or "" for message in messages if message["role"] == "assistant"]
        tokens = Trajectory.starting(self._encode(first))
        for number, (reply, between) in enumerate(zip(replies, others, strict=True)):
            given = self._encode(between)
            closed = int(given[:1] == (self.end_of_turn,))
            _add(tokens, self._encode(reply) + given[:closed], learned is None or number in learned)
            tokens.add_given(given[closed:])
        return tokens

    def _between(self, messages: Sequence[Message], *, opening: bool) -> list[str]:
        """The template's text before, between and after the replies."""
        marker = _REPLY
        while any(marker in m["content"] for m in messages if m["role"] != "assistant"):
            marker += "0"
        marked = [{**m, "content": marker} if m["role"] == "assistant" else m for m in messages]
        try:
            text = self._tokenizer.apply_chat_template(
                marked, tokenize=False, add_generation_prompt=opening, **self._options
            )
        except TemplateError as error:
            raise InputError(f"the chat template of {self._tokenizer.name_or_path} refuses: {error}") from None
        return str(text).split(marker)

    def _encoded(self, text: str) -> tuple[int, ...]:
        return tuple(self._tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False))


def _add(tokens: Trajectory, ids: Sequence[int], learned: bool) -> None:
    if learned:
        tokens.add_sampled(ids, [0.0] * len(ids))
    else:
        tokens.add_given(ids)
