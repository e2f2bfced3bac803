import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from simrl.core.calls import STRICT_JSON, is_too_deep, to_json
from simrl.core.http_reply import body_of, with_body
from simrl.core.validation import Name
from simrl.effects.base import Effect, Texts, listed
from simrl.effects.protocol import Fault, Narration, Request

_OPENING = re.compile(r'\A\s*(?=[\[{])|^[ \t]*(?=(?:\[\s*){0,8}\{\s*")', re.MULTILINE)
"""Past the start, only where fields follow: a log has many lines that open with a bracket and are no JSON."""


class Edit(Effect):
    """Changes a successful reply: it renames or drops JSON fields at any depth, and appends text."""

    kind: Literal["edit"]
    rename: dict[Name, Name] = Field(default_factory=dict)
    drop: tuple[Name, ...] = ()
    append: Texts = ()
    """It follows the reply, on a line of its own."""

    example: ClassVar[dict[str, Any]] = {"rename": {"id": "issue_id"}, "append": "Now close issue 6."}
    order = 70
    stacks = True
    reshapes = True
    may_sound_failed = True

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not (self.rename or self.drop or self.append):
            raise ValueError("an edit needs rename, drop or append")
        if both := self.rename.keys() & set(self.drop):
            raise ValueError(f"{min(both)!r} is both renamed and dropped; keep one")
        return self

    def prepare(self, fault: Fault, request: Request) -> Fault:
        return replace(fault, message=request.context.say(self.append, request, fault))

    def change(self, text: str, fault: Fault, request: Request) -> str:
        pieces, done = [], 0
        is_http = request.context.tools[request.call.name].http is not None
        for start, end, value in _json_in(text):
            if is_http and isinstance(value, dict) and value.keys() <= {"status", "headers"}:
                continue  # A reply with no body.
            if not _fields(body_of(value)).isdisjoint([*self.rename, *self.drop]):
                pieces += [text[done:start], to_json(with_body(value, self._edited(body_of(value))))]
                done = end
        edited = "".join([*pieces, text[done:]])
        return "\n".join(filter(None, [edited, fault.message]))

    def _edited(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._edited(item) for item in value]
        if not isinstance(value, dict):
            return value
        # A renamed field takes the place of one that had its new name.
        displaced = {new for old, new in self.rename.items() if old in value} - self.rename.keys()
        kept = (key for key in value if key not in self.drop and key not in displaced)
        return {self.rename.get(key, key): self._edited(value[key]) for key in kept}

    @property
    def texts(self) -> Sequence[str]:
        return listed(self.append)

    def describe(self) -> str:
        changes = [f"call every field {old!r} {new!r}" for old, new in self.rename.items()]
        changes += [f"leave out every field {name!r}" for name in self.drop]
        changes += ["end the reply with the given message, word for word, on a new line"] if self.append else []
        return f"Answer as usual, but {', and '.join(changes)}."

    def is_shown(self, fault: Fault, reply: Narration) -> bool:
        shown = _fields(_bodies(reply.text))
        gone = {*self.rename, *self.drop} - set(self.rename.values())
        true = _fields(_bodies(reply.draft.reply.text)) if reply.draft.reply else set()
        return (
            shown.isdisjoint(gone - true)
            and true & set(self.rename.values()) <= shown
            and " ".join(fault.message.split()) in " ".join(reply.text.split())
        )


def _json_in(text: str) -> Iterator[tuple[int, int, Any]]:
    """Each list or object that starts a line, with where it starts and ends. A reply may have words around its JSON."""
    position = 0
    while opening := _OPENING.search(text, position):
        try:
            value, position = STRICT_JSON.raw_decode(text, opening.end())
        except (ValueError, RecursionError):
            position = opening.end() + 1
            continue
        if not is_too_deep(value):
            yield opening.end(), position, value


def _bodies(text: str) -> list[Any]:
    return [body_of(value) for _, _, value in _json_in(text)]


def _fields(value: Any) -> set[str]:
    if isinstance(value, dict):
        return set(value).union(*map(_fields, value.values()))
    return set().union(*map(_fields, value)) if isinstance(value, list) else set()
