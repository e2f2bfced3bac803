"""What a chat template says of its model's notation, found by rendering examples and reading them back."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from simrl.core.calls import Call, Tool, to_json
from simrl.core.errors import InputError
from simrl.models.chat import Message
from simrl.models.chat_format import ASSISTANT, QUESTION, REPLY, THINKING, THOUGHT, USER, ChatFormat, TemplateRefusal
from simrl.rollout.notation import known
from simrl.rollout.notation.reader import Notation, Thought
from simrl.rollout.notation.syntax import ARGUMENTS, ATOM, ID, KEY, NAME, TAG, TEXT, CallSyntax, WrittenCall, find_calls

RESULT = "simrlresult"
_DESCRIPTION = "simrldescription"
_TYPES = {"code": "string", "count": "integer", "items": "array", "note": "string", "urgent": "boolean"}
_HARD_CALL = Call(NAME, {"code": "7", "count": 7, "items": [1.5, {"a": None}], "note": "a, b: (é)", "urgent": False})
_TOOL = Tool(
    NAME,
    _DESCRIPTION,
    {"type": "object", "properties": {key: {"type": kind, "description": key} for key, kind in _TYPES.items()}},
)
_EXAMPLE = Call(NAME, ARGUMENTS)


@dataclass(frozen=True)
class CallMessages:
    """The shape in which a template wants the messages of calls and results."""

    id_form: str = "{id}"
    """Kimi's template writes only a call's id, which must hold the tool's name."""
    arguments_as_text: bool = False
    content: str | None = ""
    takes_several: bool = True

    def of(self, calls: Sequence[WrittenCall], results: Sequence[str] = (), **fields: Any) -> list[Message]:
        ids = [self.id_form.format(name=call.name, id=id or f"call{n:05d}") for n, (call, id) in enumerate(calls)]
        functions = [
            {"name": call.name, "arguments": to_json(call.arguments) if self.arguments_as_text else call.arguments}
            for call, _ in calls
        ]
        tool_calls = [{"id": id, "type": "function", "function": f} for id, f in zip(ids, functions, strict=True)]
        shown = tool_calls if self.takes_several else tool_calls[-1:]
        return [
            USER,
            {"role": "assistant", "content": self.content, "tool_calls": shown, **fields},
            *(
                {"role": "tool", "name": function["name"], "tool_call_id": id, "content": result}
                for function, id, result in zip(functions, ids, results, strict=False)
            ),
        ]


class TemplateNotation:
    """Raises InputError if the template writes a call or a thought that cannot be read back."""

    def __init__(self, chat: ChatFormat, source: str) -> None:
        self._chat = chat
        vocabulary = "\n".join([source, *chat.added_tokens])
        self.lists_tools = chat.shows(_DESCRIPTION, [USER], tools=[_TOOL.as_function()])
        self.tools = {"tools": [_TOOL.as_function()]} if self.lists_tools else {}
        """Options for rendering a part of a conversation. Some templates write a turn otherwise if there are tools."""
        self.opening = self._after_question([USER], add_generation_prompt=True)
        self._answer = self._after_question([USER, ASSISTANT])
        self.messages = self._find_call_messages()
        """None if the template writes no calls."""

        self._thoughts = (*self._find_thoughts(), *known.thoughts_in(vocabulary))
        self.call_stop = ""
        """The tag that ends a turn of calls."""
        self._after_last_argument = ""
        own = [self._find_syntax(self.messages)] if self.messages else []
        native = [*own, *known.syntaxes_in(vocabulary)]
        self.knows_calls = bool(own) or (self.lists_tools and (bool(native) or "<tool_call>" in source))
        """Otherwise the model has to be told how to write one."""

        before, _, after = self._written(self._answer).partition(REPLY)
        ordinary = self._answer + self.opening + self._after_question([USER, {**ASSISTANT, **THINKING}])
        marks = known.CALL_MARKS.union(filter(known.CALL_TOKEN.search, chat.added_tokens), *(s.marks for s in native))
        self.notation = Notation(
            (*native, known.HERMES, known.QWEN_XML),
            self._thoughts,
            answer_opener="".join(TAG.findall(self._after_thoughts(before))[-1:]),
            answer_closers=tuple(TAG.findall(after.partition(chat.decode([chat.end_of_turn]))[0])),
            marks=frozenset(mark for mark in marks if mark not in ordinary),
        )
        self._read_back()

    def calls_text(self, calls: Sequence[Call]) -> str:
        """A turn of calls as the model should write it, without the token that ends it."""
        assert self.messages is not None
        text = self._write(calls)
        if self.call_stop not in self._call_turn(self.messages, calls):  # DeepSeek R1's closes only several calls.
            several = self._write([*calls, *calls])
            text = text.removesuffix(_after_shared(text, several))
            text += several.rpartition(self._tags(text)[-1])[2]
        return text.replace(ID, "call0000")

    def answer_text(self, answer: str) -> str:
        """Likewise for an answer."""
        before, _, after = self._written(self._answer).partition(REPLY)
        closers = after.partition(self._chat.decode([self._chat.end_of_turn]))[0]
        return before + answer + (closers if self.notation.answer_closers else "")

    def _write(self, calls: Sequence[Call], **fields: Any) -> str:
        """A turn of calls as the template writes it, without the token that ends it."""
        assert self.messages is not None
        turn = self._written(self._call_turn(self.messages, calls, **fields))
        return turn.partition(self.call_stop)[0] if self.call_stop else turn

    def example(self) -> str:
        """One call, to show a model whose template does not."""
        start = self._after_thoughts(self._write([Call("the tool", {KEY: TEXT})])).partition(TEXT)[0]
        return f"{start}value{self._after_last_argument}".replace(KEY, "key").strip()

    def from_call_stop(self, text: str) -> str:
        """Of the text after a turn's last argument, the part from the tag that ends the turn."""
        if self.call_stop and self.call_stop in text:
            return text[text.index(self.call_stop) :]
        # DeepSeek R1's template closes a turn of several calls, and forgets to after one.
        return self.call_stop + _after_shared(text, self._after_last_argument)

    def _find_call_messages(self) -> CallMessages | None:
        """The first shape for which the template writes a call's name and arguments, or else any trace of a call."""
        partly = None
        for id_form, as_text, content in product(("{id}", "functions.{name}:{id}"), (False, True), ("", None)):
            shape = CallMessages(id_form, as_text, content, takes_several=False)
            with suppress(TemplateRefusal):
                turn = self._after_question(shape.of([WrittenCall(_EXAMPLE)]))
                if NAME in turn and KEY in turn:
                    several = replace(shape, takes_several=True)
                    with suppress(TemplateRefusal):
                        if self._call_turn(several, [_EXAMPLE] * 2).count(KEY) > turn.count(KEY):
                            return several
                    return shape
                if (NAME in turn and NAME not in self._answer) or KEY in turn:
                    partly = partly or shape
        return partly

    def _find_thoughts(self) -> list[Thought]:
        """Some templates keep a thought only before a call."""
        turns = [self._after_question([USER, {**ASSISTANT, **THINKING}])]
        turns += [self._call_turn(self.messages, [_EXAMPLE], **THINKING)] if self.messages else []
        for before, thought, after in (turn.partition(THOUGHT) for turn in turns):
            if thought:
                tags = list(TAG.finditer(before))
                opener = (
                    _after_shared(before, self.opening).strip() or before[tags[-1].start() if tags else 0 :].strip()
                )
                closer = self._tags(after := re.split(f"{REPLY}|{NAME}", after)[0])[:1] or [after.strip()]
                if not (opener and closer[0]):
                    raise self._refusal("nothing marks where a thought begins and ends", before + thought + after)
                return [Thought(re.compile(re.escape(opener)), closer[0])]
        return []

    def _find_syntax(self, messages: CallMessages) -> CallSyntax:
        turn = self._after_thoughts(self._written(self._call_turn(messages, [_EXAMPLE] * 2)))
        try:
            spans = find_calls(turn)[1]
            between, tail = turn[spans[0][1] : spans[-1][0]], turn[spans[-1][1] :]
            tags = self._tags(tail)
            stops = [tag for tag in tags if tag in self._answer_stops()] + [tag for tag in tags if tag not in between]
            self.call_stop = stops[0] if stops else ""
            syntax = CallSyntax.from_example(turn[: spans[-1][1]] + (tail.partition(stops[0])[0] if stops else tail))
        except ValueError as error:
            raise self._refusal(f"its calls cannot be read, since {error}", turn) from None
        self._after_last_argument = self._write([Call(NAME, {KEY: TEXT})] * 2).rpartition(TEXT)[2]
        return syntax

    def _answer_stops(self) -> set[str]:
        last = self._tags(self._answer.partition(REPLY)[2])
        earlier = self._tags(self._after_question([USER, ASSISTANT, USER]).partition(REPLY)[2])[:1]
        closers = {thought.closer for thought in self._thoughts}
        return {*last, *earlier} - closers | {self._chat.decode([self._chat.end_of_turn])}

    def _read_back(self) -> None:
        """An answer and calls, each after a thought that drafts a call, must be read as they were rendered."""
        thinking = dict.fromkeys(THINKING, f"{THOUGHT} {self.example()}" if self.messages else THOUGHT)
        if any(thought.closer in thinking["thinking"] for thought in self._thoughts):
            thinking = dict(THINKING)  # There a call is a message of its own, which no thought can hold.
        answer = self._after_question([USER, {**ASSISTANT, **thinking}])
        turns: list[tuple[str, str, tuple[Call, ...], str]] = [
            (answer, self._written(answer).partition(REPLY)[0] + REPLY, (), REPLY)
        ]
        if self.messages:
            calls = (_HARD_CALL, Call(NAME))[: 1 + self.messages.takes_several]
            turns.append((self._call_turn(self.messages, calls, **thinking), self._write(calls, **thinking), calls, ""))
        for whole, written, calls, said in turns:
            inside = self.notation.open_thought(whole.removesuffix(self._written(whole)))
            reading = self.notation.read(written, [_TOOL], inside)
            if (reading.calls, reading.answer) != (calls, said):
                raise self._refusal(f"its {'calls are' if calls else 'answer is'} read back wrongly", written)

    def _call_turn(self, messages: CallMessages, calls: Sequence[Call], **fields: Any) -> str:
        """Up to the first result, since in some templates only the results' own token ends the turn."""
        written = [WrittenCall(call, f"{ID}{number}") for number, call in enumerate(calls)]
        with suppress(TemplateRefusal):
            return self._after_question(messages.of(written, [RESULT] * len(calls), **fields)).partition(RESULT)[0]
        return self._after_question(messages.of(written, **fields))

    def _after_question(self, messages: Sequence[Message], *, add_generation_prompt: bool = False) -> str:
        text = self._chat.render(messages, add_generation_prompt=add_generation_prompt, **self.tools)
        return text.partition(QUESTION)[2]

    def _written(self, turn: str) -> str:
        """The part that the model would write: without what the template writes to open the turn."""
        return _after_shared(turn, self.opening)

    def _after_thoughts(self, text: str) -> str:
        for thought in self._thoughts:
            before, closer, after = text.partition(thought.closer)
            if closer and thought.has_own_closer and NAME not in before:
                text = after
        return text

    def _tags(self, text: str) -> list[str]:
        added = sorted((token for token in self._chat.added_tokens if token in text), key=len, reverse=True)
        return re.findall("|".join([*map(re.escape, added), TAG.pattern]), text)

    def _refusal(self, cause: str, example: str) -> InputError:
        return InputError(
            f"the chat template of {self._chat.name} cannot be used for a policy: {cause}. It writes "
            f"{example[:300]!r}. Give the model another template, or evaluate it on a server that reads its notation"
        )


def _after_shared(text: str, other: str) -> str:
    """`text` from where it parts from `other`, which is never inside a tag or a word."""
    end = 0
    for atom, others in zip(ATOM.finditer(text), ATOM.findall(other), strict=False):
        if atom[0] != others:
            break
        end = atom.end()
    return text[end:]
