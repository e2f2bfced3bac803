"""Reading a turn that a policy wrote: its thoughts are dropped, and the rest is calls or an answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from simrl.core.calls import Call, Tool
from simrl.rollout.notation.syntax import TAG, CallSyntax, Schemas, WrittenCall, unreadable

# A call with no tag around it: as JSON, as Python, or as a message to a tool. The last group that matches is its name.
_UNMARKED_CALL = re.compile(
    r"""["']name["']\s*:\s*["'](?P<json>[^"'\n]*)["']\s*,\s*["'](?:arguments|parameters)["']\s*:"""
    r"|\A\s*(?:```\w*\s*)?(?:\[\s*(?P<listed>[\w.-]+)|([\w.-]+))\(\s*(?:\w+\s*=|\))"
    r'|\A[\s\[]*+\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*"([^"\n]*)"\s*\}'
    r'|\A[\s\[]*+\{\s*"(?:arguments|parameters)"(?s:.*)"name"\s*:\s*"([^"\n]*)"'
    r"|\bto=([\w.-]+)<\|"
)


@dataclass(frozen=True)
class Thought:
    opener: re.Pattern[str]
    closer: str

    @property
    def has_own_closer(self) -> bool:
        """Then the closer alone shows that what came before was thought. Others, like `<|end|>`, close any message."""
        return bool(re.search("think|thought|reason|channel", self.closer, re.IGNORECASE))

    def end(self, text: str, at: int) -> int:
        """A thought that is never closed takes the rest of the turn."""
        found = text.find(self.closer, at)
        return len(text) if found < 0 else found + len(self.closer)


@dataclass(frozen=True)
class Reading:
    written: tuple[WrittenCall, ...] = ()
    answer: str = ""

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(written.call for written in self.written)


@dataclass(frozen=True)
class Notation:
    syntaxes: tuple[CallSyntax, ...]
    """Where several open at one place, the first that can read the call has it."""
    thoughts: tuple[Thought, ...]
    answer_opener: str = ""
    answer_closers: tuple[str, ...] = ()
    marks: frozenset[str] | None = None
    """Tags that give away a call which went wrong. With None, all that is outside a call is an answer."""

    def read(self, text: str, tools: Sequence[Tool], inside: Thought | None = None) -> Reading:
        """`inside` is the thought that the template opened before the model began."""
        schemas = {tool.name: tool.parameters for tool in tools}
        calls: list[WrittenCall] = []
        at = inside.end(text, 0) if inside else 0
        while True:
            if not calls and (bare := self._read_bare(text[at:], schemas)):
                calls, at = bare[0], at + bare[1]
            found = self._landmark.search(text, at)
            prose = text[at : found.start() if found else len(text)]
            if self._is_failed_call(prose, schemas, is_alone=not (calls or found)):
                calls.append(unreadable(prose))
            if not found:
                return Reading(tuple(calls)) if calls else Reading(answer=self._answer(prose))
            if found[0] in self._own_closers:  # The model began to think without saying so.
                calls, at = [], found.end()
            elif thought := next((t for t in self.thoughts if t.opener.match(text, found.start())), None):
                at = thought.end(text, found.end())
            else:
                more, at = self._read_calls(text, found.start(), schemas)
                is_draft = any(
                    closer in str(c.arguments) for c, _ in more if not c.name for closer in self._own_closers
                )
                calls = more if is_draft else calls + more

    def open_thought(self, text: str) -> Thought | None:
        """The thought that is open at the end of a template's text."""
        return next((t for t in self.thoughts if t.opener.search(text.rpartition(t.closer)[2])), None)

    def _read_calls(self, text: str, at: int, schemas: Schemas) -> tuple[list[WrittenCall], int]:
        openers = [(syntax, syntax.opener.match(text, at)) for syntax in self.syntaxes if not syntax.is_bare]
        readings = [syntax.read(text, opener.end(), schemas) for syntax, opener in openers if opener]
        return next((r for r in readings if any(written.call.name for written in r[0])), readings[0])

    def _read_bare(self, text: str, schemas: Schemas) -> tuple[list[WrittenCall], int] | None:
        """Only at the start of what the model says, since an answer may quote a call."""
        said = text.lstrip()
        for syntax in self._bare:
            if opener := syntax.opener.match(said):
                calls, end = syntax.read(said, opener.end(), schemas)
                if calls[0].call.name and self._has_unmarked_call(said[:end], schemas):
                    return calls, end + len(text) - len(said)
        return None

    def _is_failed_call(self, prose: str, schemas: Schemas, *, is_alone: bool) -> bool:
        if self.marks is None or not (is_alone or TAG.sub("", prose).strip()):
            return False
        return any(mark in prose for mark in self.marks) or (is_alone and self._has_unmarked_call(prose, schemas))

    def _has_unmarked_call(self, text: str, schemas: Schemas) -> bool:
        """Where calls need no tag, the plainest shapes are calls even if no such tool exists."""
        return any(
            found[found.lastindex or 0] in schemas or (self._bare and found.lastgroup)
            for found in _UNMARKED_CALL.finditer(text)
        )

    def _answer(self, prose: str) -> str:
        answer = prose.rpartition(self.answer_opener)[2] if self.answer_opener else prose
        for closer in reversed(self.answer_closers):
            answer = answer.rstrip().removesuffix(closer)
        return answer.strip()

    @cached_property
    def _bare(self) -> tuple[CallSyntax, ...]:
        return tuple(syntax for syntax in self.syntaxes if syntax.is_bare)

    @cached_property
    def _own_closers(self) -> tuple[str, ...]:
        return tuple(thought.closer for thought in self.thoughts if thought.has_own_closer)

    @cached_property
    def _landmark(self) -> re.Pattern[str]:
        thoughts = [*map(re.escape, self._own_closers), *(thought.opener.pattern for thought in self.thoughts)]
        return re.compile("|".join([*thoughts, *(s.opener.pattern for s in self.syntaxes if not s.is_bare)]))
