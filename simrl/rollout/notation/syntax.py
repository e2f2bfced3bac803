"""One way to write calls, learned from an example: what opens, separates and closes them, and what each looks like.

White space is matched possessively, since a model may write a hundred thousand spaces.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

from simrl.core.calls import STRICT_JSON, Call, to_json
from simrl.rollout.notation.values import literal_or_text, read_members, skip_space, typed

# An example is one or two calls, made of these. Mistral's templates insist on ids of nine characters.
NAME, ID, KEY, TEXT, OTHER_KEY, NUMBER = "TOOLNAME", "CALLID00", "FIRSTKEY", "SOMETEXT", "SECONDKEY", 70707
ARGUMENTS = {KEY: TEXT, OTHER_KEY: NUMBER}

TAG = re.compile(r'<[^<>\n="]+>|\[/?[A-Z_]+\]')
ATOM = re.compile(rf"{TAG.pattern}|\w+|\S")
_WORD = r'[^\s<>()\[\]{}"]{1,256}'
NAME_PATTERN = rf"(?P<name>{_WORD}(?: {_WORD}){{0,8}}?)"

Schemas = Mapping[str, dict[str, Any]]


class WrittenCall(NamedTuple):
    call: Call
    id: str | None = None
    """In some notations the model numbers its calls, and each result quotes the number."""


class Body(Protocol):
    def read(self, text: str, at: int, schemas: Schemas) -> tuple[WrittenCall, int]:
        """One call, and where it ends. Raises ValueError if there is none at `at`."""


@dataclass(frozen=True)
class JsonBody:
    """`{"name": ..., "arguments": {...}}`, under whatever keys."""

    name_key: str = "name"
    arguments_key: str = "arguments"
    id_key: str = ""

    def read(self, text: str, at: int, schemas: Schemas) -> tuple[WrittenCall, int]:
        value, end = STRICT_JSON.raw_decode(text, at)
        if not isinstance(value, dict) or not isinstance(name := value.get(self.name_key), str):
            raise ValueError("no name")
        arguments = value.get(self.arguments_key, value.get("arguments", value.get("parameters")))
        given_id = value.get(self.id_key)
        return WrittenCall(Call.parse(name, arguments), given_id if isinstance(given_id, str) else None), end


@dataclass(frozen=True)
class LiteralBody:
    """A name, and then `{"key": value}` or `(key=value)`."""

    head: re.Pattern[str]
    quote: str = ""
    quotes_numbers: bool = False
    """As in `count="7"`. Then quotes say nothing of a type."""

    def read(self, text: str, at: int, schemas: Schemas) -> tuple[WrittenCall, int]:
        if not (head := self.head.match(text, at)) or not text.startswith(("{", "("), head.end()):
            raise ValueError("no name, or no arguments")
        arguments, end = read_members(text, head.end(), self.quote)
        if self.quotes_numbers:
            texts = {key: value for key, value in arguments.items() if isinstance(value, str)}
            others = {key: value for key, value in arguments.items() if key not in texts}
            arguments = typed(texts, others, schemas.get(head["name"], {}))
        return WrittenCall(Call(head["name"], arguments), head.groupdict().get("id")), end


@dataclass(frozen=True)
class TaggedBody:
    """A name, and then each argument as text between tags."""

    head: re.Pattern[str]
    key: re.Pattern[str]
    value_close: re.Pattern[str]
    value_end: re.Pattern[str]
    """`value_close`, where another argument or the end of the call follows. So a value may hold any tag."""
    declares_strings: bool

    def read(self, text: str, at: int, schemas: Schemas) -> tuple[WrittenCall, int]:
        if not (head := self.head.match(text, at)):
            raise ValueError("no name")
        texts, known, at = {}, {}, head.end()
        while key := self.key.match(text, skip_space(text, at)):
            if not (end := self.value_end.search(text, key.end())):
                raise ValueError("an unclosed value")
            name, value, at = key["key"].strip(), text[key.end() : end.start()], end.end()
            if name in texts or len(self.key.findall(value)) > len(self.value_close.findall(value)):
                raise ValueError("an argument would be lost")
            texts[name] = value
            if self.declares_strings:
                known[name] = literal_or_text(value) if key["string"] is None else value
        arguments = typed(texts, known, schemas.get(head["name"], {}))
        return WrittenCall(Call(head["name"], arguments), head.groupdict().get("id")), at


@dataclass(frozen=True)
class CallSyntax:
    """Calls are written as: opener, body, any number of separators and bodies, closer."""

    opener: re.Pattern[str]
    body: Body
    separator: re.Pattern[str] | None = None
    closer: re.Pattern[str] = re.compile(r"\s*+(?=[<\[]|\Z)")
    recovery: re.Pattern[str] = re.compile(r"\Z")
    """Where a call that cannot be read is taken to end."""
    marks: frozenset[str] = frozenset()
    """Its tags. Outside a call, one of them gives away a call that went wrong."""
    is_bare: bool = False
    """Nothing but punctuation opens a call, so only its shape tells it from an answer."""

    @classmethod
    def from_example(cls, example: str) -> Self:
        """Raises ValueError if the example is in no form that is known here."""
        body, spans = find_calls(example)
        (start, first_end), (second_start, end) = spans[0], spans[-1]
        opener, between, closer = example[:start].rpartition(NAME)[2], example[first_end:second_start], example[end:]
        is_bare = not re.search(r"\w", opener)
        separator = None if len(spans) == 1 or _is_same(between, closer + opener) else _loosely(between)
        if len(spans) == 1 and is_bare:
            separator = "[;,]?"  # As Llama writes several, though its template refuses to.
        separator = None if separator is None else rf"{separator}\s*+(?=\S)(?!{_loosely(closer) or '(?!)'})"
        closing_tags = TAG.findall(closer)
        ends = [re.escape(closing_tags[-1])] if closing_tags else [] if is_bare else [f"(?={_loosely(opener)})"]
        ends += [separator] if separator and TAG.search(between) else []
        marks = {*TAG.findall(opener + example[start:first_end] + closer), *re.findall(r"<[^<>]+$", opener)}
        return cls(
            re.compile(rf"{_loosely(opener)}\s*+"),
            body,
            re.compile(separator) if separator else None,
            re.compile(_closing(closer) if closer.strip() else rf"\s*+(?=[<\[]|\Z|{_loosely(opener) or '(?!)'})"),
            re.compile("|".join([*ends, r"\Z"])),
            frozenset(marks),
            is_bare,
        )

    def read(self, text: str, at: int, schemas: Schemas) -> tuple[list[WrittenCall], int]:
        """From the end of the opener. A call that cannot be read has no name, and its text as its arguments."""
        calls = []
        while True:
            try:
                written, end = self.body.read(text, at, schemas)
                to_json([written.call.name, written.call.arguments]).encode()  # Nothing can store half a character.
                separator = self.separator and self.separator.match(text, skip_space(text, end))
                if not (after := separator or self.closer.match(text, end)):
                    raise ValueError("text after the call")
            except (ValueError, RecursionError):
                after = self.recovery.search(text, at)
                assert after is not None
                written = unreadable(text[at : after.start()])
                separator = self.separator and self.separator.match(text, after.start())
                separator = separator if separator and separator.end() > at and after[0] else None
            calls.append(written)
            at = (separator or after).end()
            if not separator:
                return calls, at


def unreadable(text: str) -> WrittenCall:
    return WrittenCall(Call("", text.strip()))


def find_calls(example: str) -> tuple[Body, list[tuple[int, int]]]:
    """The form of the example's calls, and where each begins and ends."""
    keys = [key.start() for key in re.finditer(KEY, example) if example[key.start() - 1] != "/"]
    if not keys:
        raise ValueError("it leaves out the arguments")
    if objects := [found for key in keys if (found := _enclosing_object(example, key))]:
        return objects[0][0], [span for _, span in objects]
    starts = [example.rfind(NAME, 0, key) for key in keys]
    if starts[0] < 0:
        raise ValueError("the tool's name does not come before its arguments")
    head, _, rest = example[starts[0] + len(NAME) :].partition(KEY)
    to_text, _, rest = rest.partition(TEXT)
    if bracket := re.search(r"""[{(]\s*+["']?$""", head):
        quote = to_text.lstrip("\"':= ")
        body = LiteralBody(re.compile(_head(head[: bracket.start()]) + r"\s*+"), quote)
        body = replace(body, quotes_numbers=body.read(example, starts[0], {})[0].call.arguments != ARGUMENTS)
        return body, [(start, body.read(example, start, {})[1]) for start in starts]

    to_other_key, _, rest = rest.partition(OTHER_KEY)
    to_number = rest.partition(str(NUMBER))[0]
    value_close, tag_start, key_open = to_other_key.rpartition("<")
    key_open = tag_start + key_open
    if not (tag_start and value_close.strip() and head.endswith(key_open)):
        raise ValueError("its arguments are neither JSON, nor a function's, nor in tags")
    last_close = value_close.rstrip().replace(KEY, OTHER_KEY)
    spans = [
        (start, example.index(last_close, example.index(str(NUMBER), start)) + len(last_close)) for start in starts
    ]
    follower = ATOM.search(example, spans[0][1])
    key = rf'{_loosely(key_open)}(?P<key>[^<>"\n/][^<>"\n]*)(?:(?P<string>{_loosely(to_text)})|{_loosely(to_number)})'
    close = _exact_space(value_close[: -len(value_close.lstrip())]) + _loosely(value_close)
    call_end = re.escape(follower[0]) if follower else "(?!)"
    tagged = TaggedBody(
        head=re.compile(_head(head.removesuffix(key_open))),
        key=re.compile(key + _exact_space(to_text[len(to_text.rstrip()) :])),
        value_close=re.compile(close),
        value_end=re.compile(rf"{close}(?=\s*+(?:{_loosely(key_open)}|{call_end}|\Z))"),
        declares_strings=not _is_same(to_text, to_number),
    )
    return tagged, spans


def _enclosing_object(example: str, key: int) -> tuple[JsonBody, tuple[int, int]] | None:
    """The JSON object around `key` that holds the tool's name beside its arguments."""
    for start in (at for at in range(key, -1, -1) if example[at] == "{"):
        with suppress(ValueError):
            value, end = STRICT_JSON.raw_decode(example, start)
            keys = {to_json(literal_or_text(v) if isinstance(v, str) else v): k for k, v in value.items()}
            if end > key and to_json(NAME) in keys and to_json(ARGUMENTS) in keys:
                id_key = next((k for v, k in keys.items() if ID in v), "")
                return JsonBody(keys[to_json(NAME)], keys[to_json(ARGUMENTS)], id_key), (start, end)
    return None


def _head(after_name: str) -> str:
    before_id, has_id, after_id = re.split(rf"({ID}\d)|\Z", after_name, maxsplit=1)
    rest = rf"\s*+(?P<id>[\w-]+)\s*+{_loosely(after_id)}" if has_id else ""
    return rf"{NAME_PATTERN}\s*+{_loosely(before_id)}{rest}"


def _loosely(text: str) -> str:
    """A pattern for a piece of an example, with any white space, and anything in the place of a placeholder."""
    pattern = r"\s*+".join(r"\d+" if atom.isdigit() else re.escape(atom) for atom in ATOM.findall(text))
    return re.sub(rf"{NAME}|{KEY}|{ID}\d", lambda _: r"[\w.-]+", pattern)


def _closing(closer: str) -> str:
    """A turn that ends just before the closer's last piece still holds a whole call."""
    *first, last = ATOM.findall(closer)
    return rf"\s*+{_loosely(' '.join(first))}\s*+(?:{_loosely(last)}|\Z)"


def _exact_space(space: str) -> str:
    """The template's own white space around a value is not part of it. Any more is."""
    return f"(?:{re.escape(space)})?" if space else ""


def _is_same(text: str, other: str) -> bool:
    return ATOM.findall(text) == ATOM.findall(other)
