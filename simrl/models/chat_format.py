"""A conversation as a chat model's tokens. Policies, world models and their training all use it, so none can differ."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache, partial
from typing import Any

from simrl.core.errors import InputError
from simrl.core.text import encodable
from simrl.models.chat import Message
from simrl.models.sampling import Trajectory

# Placeholders, by which a message's place is found in what a template writes.
QUESTION, REPLY, THOUGHT = "simrlquestion", "simrlreply", "simrlthought"
USER: Message = {"role": "user", "content": QUESTION}
ASSISTANT: Message = {"role": "assistant", "content": REPLY}
THINKING: Message = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), THOUGHT)
"""The fields in which templates look for a message's thought."""

_TODAY = date(2026, 1, 1)


class TemplateRefusal(InputError):
    """A chat template raised an error on the messages that it was given."""


class ChatFormat:
    """Replies are encoded apart from what stands between them, as they are when a model writes them."""

    def __init__(self, tokenizer: Any, template_options: dict[str, Any] | None = None) -> None:
        self.name: str = tokenizer.name_or_path
        # Some templates print today's date, and a run that is resumed tomorrow must see the same prompts.
        self._options: dict[str, Any] = {"strftime_now": _TODAY.strftime} | (template_options or {})
        if not (tokenizer.chat_template or self._options.get("chat_template")):
            raise InputError(f"{self.name} has no chat template; use a chat or instruct model")
        self.tokenizer = tokenizer
        self.added_tokens: dict[str, int] = {
            text: token for text, token in tokenizer.get_added_vocab().items() if len(text.strip()) > 1
        }
        # The rollouts of a group share much of what they read and write.
        self._encode_once = lru_cache(maxsize=4096)(self.encode)
        self._decode_once = lru_cache(maxsize=256)(
            partial(tokenizer.decode, skip_special_tokens=False, clean_up_tokenization_spaces=False)
        )

        self._content_in_parts = False
        self._content_in_parts = not self.shows(QUESTION, [USER])  # As some vision models want it.
        opening = self.render([USER])
        if QUESTION not in opening:
            raise InputError(f"the chat template of {self.name} leaves out what the user says")
        self.opens_thought = opening.rstrip().endswith("<think>")
        """The template writes `<think>` itself, so a reply starts inside a thought."""
        self.end_of_turn = self._find_end_of_turn()

    def __reduce__(self) -> tuple[Any, ...]:
        """Its caches cannot be pickled."""
        return type(self), (self.tokenizer, self._options)

    def conversation(self, messages: Sequence[Message]) -> Trajectory:
        """Up to the first token of the next reply. The mask is 1 on each earlier reply and its end-of-turn token."""
        return self._tokens(messages, None)

    def example(self, messages: Sequence[Message], learned: Collection[int] | None = None) -> Trajectory:
        """Messages that end with a reply. The mask is 1 on the replies numbered in `learned`, from 0, or on all.

        The last reply follows exactly its `conversation`, and is kept whole: only that one may hold a thought.
        """
        tokens = self._tokens(messages[:-1], learned)
        number = sum(message["role"] == "assistant" for message in messages) - 1
        last = (*self._encode_once(messages[-1]["content"]), self.end_of_turn)
        _add(tokens, last, learned is None or number in learned)
        return tokens

    def render(self, messages: Sequence[Message], **options: Any) -> str:
        """The template's text, up to where the model writes next unless `add_generation_prompt` is False."""
        if self._content_in_parts:
            messages = [{**m, "content": [{"type": "text", "text": m["content"] or ""}]} for m in messages]
        options = {"add_generation_prompt": True} | self._options | options
        try:
            return str(self.tokenizer.apply_chat_template(list(messages), tokenize=False, **options))
        except Exception as error:  # A template is a program, and can raise anything.
            raise TemplateRefusal(f"the chat template of {self.name} refuses: {error}") from None

    def shows(self, text: str, messages: Sequence[Message], **options: Any) -> bool:
        """Whether the template takes the messages, and writes `text` for them."""
        with suppress(TemplateRefusal):
            return text in self.render(messages, **options)
        return False

    def encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(encodable(text), add_special_tokens=False))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._decode_once(tuple(ids)))

    def _find_end_of_turn(self) -> int:
        """The control token after a reply. Where a template writes none, the next speaker's token ends the turn."""
        added, within_turn = set(self.added_tokens.values()), set[int]()
        with suppress(TemplateRefusal):
            thinking = self.render([USER, {**ASSISTANT, **THINKING}], add_generation_prompt=False)
            within_turn.update(self.encode(thinking.partition(THOUGHT)[2].partition(REPLY)[0]))
        for messages in ([USER, ASSISTANT], [USER, ASSISTANT, USER]):
            closing = self.render(messages, add_generation_prompt=False).partition(REPLY)[2]
            for token in self.encode(closing.partition(QUESTION)[0].lstrip()):
                if token in added and token not in within_turn:
                    return token
        return int(self.tokenizer.eos_token_id)

    def _tokens(self, messages: Sequence[Message], learned: Collection[int] | None) -> Trajectory:
        first, *others = self._between_replies(messages)
        replies = [message["content"] or "" for message in messages if message["role"] == "assistant"]
        tokens = Trajectory.starting(self._encode_once(first))
        for number, (reply, between) in enumerate(zip(replies, others, strict=True)):
            given = self._encode_once(between)
            closed = int(given[:1] == (self.end_of_turn,))
            _add(tokens, self._encode_once(reply) + given[:closed], learned is None or number in learned)
            tokens.add_given(given[closed:])
        return tokens

    def _between_replies(self, messages: Sequence[Message]) -> list[str]:
        """The template's text before, between and after the replies."""
        marker = REPLY
        while any(marker in m["content"] for m in messages if m["role"] != "assistant"):
            marker += "0"
        return self.render([{**m, "content": marker} if m["role"] == "assistant" else m for m in messages]).split(
            marker
        )


def _add(tokens: Trajectory, ids: Sequence[int], learned: bool) -> None:
    if learned:
        tokens.add_sampled(ids, [0.0] * len(ids))
    else:
        tokens.add_given(ids)
