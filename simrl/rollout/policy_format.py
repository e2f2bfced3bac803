"""A policy's chat format: the tokens that go between the ones that it samples, and the reading of those it samples.

The conversation is never rendered again. So sampled tokens are never encoded again, and a template that
drops earlier thoughts cannot change the context that a token was sampled in.
"""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from typing import Any

from simrl.core.calls import Call, Tool, to_json
from simrl.core.errors import InputError
from simrl.core.text import encodable
from simrl.models.chat import Message
from simrl.models.chat_format import ASSISTANT, QUESTION, REPLY, USER, ChatFormat, TemplateRefusal
from simrl.rollout.notation.known import PLAIN
from simrl.rollout.notation.reader import Reading
from simrl.rollout.notation.syntax import NAME, TAG, WrittenCall
from simrl.rollout.notation.template import RESULT, TemplateNotation
from simrl.rollout.tool_calls import format_call

_SEAM = "simrl-seam-5f1c9a"
_LAST_ARGUMENT = "simrl last argument"
_SAFE_NAME = re.compile(r"[\w.:/-]{1,128}")
_TINY_TEMPLATE = "0d639567c2b3ce39"
"""The start of its SHA-256. A tiny policy learns its tools and their notation from examples, and is told neither."""
_END_OF_MESSAGE = "<|eom_id|>"
"""Llama may end a turn of calls with this, though its template writes another token there."""

_Named = tuple[tuple[str, str | None], ...]
"""The name and id of each call of a turn."""


class PolicyFormat(ChatFormat):
    """Raises InputError if the model's notation cannot be read."""

    def __init__(self, tokenizer: Any, template_options: dict[str, Any] | None = None) -> None:
        source = (template_options or {}).get("chat_template")
        source = source or (tokenizer.chat_template and tokenizer.get_chat_template(tools=[{}]))
        super().__init__(tokenizer, (template_options or {}) | {"chat_template": source})
        self._added_token = _first_characters(self.added_tokens)
        self._template = template = TemplateNotation(self, source)
        is_tiny = sha256(source.encode()).hexdigest().startswith(_TINY_TEMPLATE)
        self._notation = PLAIN if is_tiny else template.notation
        self.is_told_tools = not (is_tiny or (template.knows_calls and template.lists_tools))
        """A system prompt of ours lists the tools, and shows how to call one."""
        self._call_messages = None if is_tiny else template.messages
        self._has_tool_role, self._tools = template.knows_calls, template.tools
        if self._frame().count(RESULT) < 2:
            self._has_tool_role, self._call_messages = False, None
        frame, self._tools = self._frame(), {}
        if self._frame() != frame:  # Few templates write results otherwise without tools, and rendering them is slow.
            self._tools = template.tools
        if RESULT not in frame:
            raise InputError(f"the chat template of {self.name} leaves out all that follows the model's first turn")

        # The tags around a result are plain text to many tokenizers, so a seam would not hide them.
        tags = {*TAG.findall(frame), *re.findall(r"<[\w:]+ ", frame)} - self.added_tokens.keys()
        self._result_tag = _first_characters({"<tool_response>", "</tool_response>", *tags})
        self._first_thought = self._notation.open_thought(template.opening)
        self._later_thought = self._notation.open_thought(frame.rpartition(RESULT)[2])
        self._end_of_message = self.added_tokens.get(_END_OF_MESSAGE)
        closers = {thought.closer for thought in template.notation.thoughts}
        stops = {token for text, token in self.added_tokens.items() if frame.startswith(text) and text not in closers}
        self.stop_ids = frozenset(t for t in (self.end_of_turn, self._end_of_message, *stops) if t is not None)
        """The tokens that end a turn, of calls or of an answer."""

        # The rollouts of a group share their prompt, and much of what they read.
        self._prompt_once = lru_cache(maxsize=64)(self._prompt)
        self._results_once = lru_cache(maxsize=1024)(self._results)
        self._user_message_once = lru_cache(maxsize=256)(self._user_message)

    def prompt(self, text: str, tools: Sequence[Tool], system: str = "") -> list[int]:
        """From the start to the first token that the model writes."""
        return list(self._prompt_once(text, to_json([tool.as_function() for tool in tools]), system))

    def user_message(self, text: str, stop: int | None = None) -> tuple[int, ...]:
        """From the model's answer to the next token that it writes. They close its turn, unless its `stop` did."""
        ids = self._user_message_once(text)
        return ids[1:] if stop == ids[0] else ids

    def read(self, ids: Sequence[int], tools: Sequence[Tool], *, is_first: bool) -> Reading:
        """A whole turn, without its stop token. A template may open a thought only after a user's message."""
        return self._notation.read(self.decode(ids), tools, self._first_thought if is_first else self._later_thought)

    def write(self, calls: Sequence[Call], answer: str, *, is_first: bool) -> tuple[int, ...]:
        """The turn that `read` takes for these calls, or else for this answer, with its stop token."""
        calls = [Call(self._inert(call.name), self._inert(call.arguments)) for call in calls]
        if not calls:
            text = self._template.answer_text(self._inert(answer))
        else:
            text = self._template.calls_text(calls) if self._call_messages else "\n".join(map(format_call, calls))
        thought = self._first_thought if is_first else self._later_thought
        if thought and thought.closer not in text:
            text = thought.closer + text
        after_calls = self.results([RESULT])[0]
        return (*self._encode_parts(text), after_calls if calls and after_calls in self.stop_ids else self.end_of_turn)

    def results(
        self, observations: Sequence[str], calls: Sequence[WrittenCall] = (), stop: int | None = None
    ) -> tuple[int, ...]:
        """From the model's `calls` to the next token that it writes. They close its turn, unless its `stop` did."""
        named = tuple((call.name, id) for call, id in calls) if self._call_messages else ()
        ids = self._results_once(tuple(observations), named)
        return ids[1:] if stop is not None and stop in (ids[0], self._end_of_message) else ids

    def _prompt(self, text: str, functions_json: str, system: str) -> list[int]:
        text, system, functions = self._inert([text, system, json.loads(functions_json)])
        options = {"tools": functions}
        if self.is_told_tools:
            guide = self._guide() + "\n".join(to_json(function["function"]) for function in functions)
            system, options = f"{system}\n\n{guide}" if system else guide, {}
        if system and self.shows(RESULT, [{"role": "system", "content": RESULT}, USER], **options):
            messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
        else:
            messages = [{"role": "user", "content": f"{system}\n\n{text}" if system else text}]
        return self._encode_parts(self.render(messages, **options))

    def _user_message(self, text: str) -> tuple[int, ...]:
        end = self.decode([self.end_of_turn])
        between = self.render([USER, ASSISTANT, USER]).partition(REPLY)[2].partition(QUESTION)[0]
        if end in between:
            closing = between.partition(end)[0] + end
        else:  # The template closes an earlier answer with another token than the model ends its own with.
            closing = next((token for token in self.added_tokens if between.startswith(token)), "")
        said = {"role": "user", "content": self._inert(self._result_tag.sub(_as_entity, text))}
        rest = self.render([USER, ASSISTANT, said]).partition(REPLY)[2].removeprefix(closing)
        return tuple(self._encode_parts(end + rest))

    def _guide(self) -> str:
        call = self._template.example() if self._template.messages else format_call(Call("the tool", {"key": "value"}))
        reply = "" if self._has_tool_role else "Its reply comes back in <tool_response> tags. "
        return (
            f"You can use the tools below. To call one, write:\n{call}\n"
            f"{reply}When the task is done, answer without calling a tool.\n\n"
        )

    def _results(self, observations: tuple[str, ...], calls: _Named) -> tuple[int, ...]:
        texts = [self._inert(self._result_tag.sub(_as_entity, text)) for text in observations]
        with suppress(TemplateRefusal):
            return tuple(self._encode_parts(self._after_turn(texts, calls)))
        # It refuses an id that the model made up.
        return tuple(self._encode_parts(self._after_turn(texts, tuple((name, None) for name, _ in calls))))

    def _frame(self) -> str:
        with suppress(TemplateRefusal):
            return self._after_turn([RESULT] * 2, ())
        return ""

    def _after_turn(self, results: Sequence[str], calls: _Named) -> str:
        """The template's text from the token that ends a turn of calls, through their results, to the next turn."""
        if self._call_messages:
            stand_ins = [
                WrittenCall(Call(self._safe(name) or "unknown", {"key": _LAST_ARGUMENT}), self._safe(id))
                for name, id in calls or [(NAME, None)] * len(results)
            ]
            text = self.render(self._call_messages.of(stand_ins, results), **self._tools)
            shown = len(stand_ins) if self._call_messages.takes_several else 1
            return self._template.from_call_stop(text.split(_LAST_ARGUMENT, shown)[-1])
        replies: list[Message] = [{"role": "tool", "content": text} for text in results]
        if not self._has_tool_role:
            replies = [
                {"role": "user", "content": "\n".join(f"<tool_response>\n{t}\n</tool_response>" for t in results)}
            ]
        text = self.render([USER, ASSISTANT, *replies]).partition(REPLY)[2]
        return text.lstrip() if text.lstrip().startswith(self.decode([self.end_of_turn])) else text

    def _safe(self, name: str | None) -> str | None:
        """A template repeats a call's name and id beside its result, and the model may have written anything there."""
        return name if name and _SAFE_NAME.fullmatch(name) and not self._added_token.search(name) else None

    def _inert(self, value: Any) -> Any:
        """Put a seam inside anything that spells a control token. `_encode_parts` cuts there, so it stays text."""
        if isinstance(value, dict):
            return {self._inert(key): self._inert(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._inert(item) for item in value]
        if isinstance(value, str):
            return self._added_token.sub(lambda match: match[0] + _SEAM, encodable(value))
        return value

    def _encode_parts(self, text: str) -> list[int]:
        return [token for part in text.split(_SEAM) for token in self.encode(part)]


def _first_characters(tags: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(f"{re.escape(tag[0])}(?={re.escape(tag[1:])})" for tag in tags) or "(?!)")


def _as_entity(bracket: re.Match[str]) -> str:
    return "&lt;" if bracket[0] == "<" else f"&#{ord(bracket[0])};"
