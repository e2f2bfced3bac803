"""YAML as plain data that remembers its lines.

A plain scalar is a number, a boolean or null only where it is written as one in JSON (or as `.5`, `True`
or `~`). So `NO`, `12:30`, `2026-01-05` and `01234` stay text, as typed. Keys are always text.
So are `{name}` and `{{ name }}`, which YAML would read as mappings with no value.

ruamel.yaml defines what is read, which is YAML 1.2. libyaml is 30 times as fast but reads 1.1, so it is given the files
on which the two agree.
"""

import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml as libyaml  # type: ignore[import-untyped, unused-ignore]
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from simrl.core.calls import MAX_DEPTH
from simrl.core.errors import InputError, Place, Problem
from simrl.core.files import CODE_FENCE, MAX_FILE_BYTES, NO_BREAK_SPACE, read_text
from simrl.core.text import whole_characters

MAX_YAML_BYTES = 4 * 2**20
MAX_VALUES = 1_000_000

Node = Any
"""Of either parser. The two kinds have the same attributes, and no common class."""

_PLAIN = "tag:simrl:plain"
_KNOWN_TAGS = {_PLAIN, *(f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map"))}
_DIFFERS_IN_1_1 = re.compile(
    r"""[\t\x85\u2028\u2029\ufeff]  # tabs, and what 1.1 takes for a line's end
    | \n(%|---|\.\.\.|\ +\n)       # directives, documents, and blanks that a block's indentation may count
    | [&*][\w-]+\ *[:?%@`]        # the end of an anchor's name
    | [!?](?<=[\s\[{,:][!?])(?!=) # tags and explicit keys
    | [|>][-+0-9]*\# | \n\ *[|>]  # unusual headers of a block
    """,
    re.VERBOSE,
)
_MOST_MARKS = 4_000
"""libyaml recurses with no limit, and each level of nesting takes one of these marks."""
_COLON = re.compile(r"\s*:")
_FALSE_SPACE = re.compile(r"[ -]*([\w-]+:)?\xa0")
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,99})")
_FLOAT = re.compile(r"-?((0|[1-9][0-9]{0,99})(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}


class LocatedDict(dict[str, Any]):
    def __init__(self, place: Place) -> None:
        self.place = place
        self.places: dict[str, Place] = {}

    def put(self, key: str, value: Any, place: Place) -> None:
        self[key] = value
        self.places[key] = place


class LocatedList(list[Any]):
    def __init__(self, place: Place) -> None:
        self.place = place
        self.places: list[Place] = []

    def add(self, value: Any, place: Place) -> None:
        self.append(value)
        self.places.append(place)

    def located(self) -> Iterable[tuple[Any, Place]]:
        return zip(self, self.places, strict=True)


def located(value: Any, place: Place) -> Any:
    """Plain data, with all of it said to stand at one place."""
    if isinstance(value, dict):
        mapping = LocatedDict(place)
        for key, item in value.items():
            mapping.put(key, located(item, place), place)
        return mapping
    if isinstance(value, list):
        items = LocatedList(place)
        for item in value:
            items.add(located(item, place), place)
        return items
    return value


def read_yaml(path: Path, problems: list[Problem] | None = None) -> Any:
    """Given `problems`, the mistakes that still leave a document are added to it and not raised."""
    text, file = read_text(path, MAX_YAML_BYTES), str(path)
    if not _DIFFERS_IN_1_1.search("\n" + text) and sum(map(text.count, "[{-?:")) < _MOST_MARKS:
        with suppress(libyaml.YAMLError, InputError):  # ruamel.yaml may accept it, or else says why not.
            return _document(libyaml.compose(text, _FastLoader), file, text, None)
    return _document(_composed(text, file), file, text, problems)


def _composed(text: str, file: str) -> Node:
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _PlainResolver
    try:
        return yaml.compose(text)
    except MarkedYAMLError as error:
        raise InputError(_syntax_problem(error, file, text)) from None
    except ReaderError as error:
        place = Place(file, text.count("\n", 0, error.position) + 1)
        raise InputError.at(place, "a control character; save the file as UTF-8 text") from None
    except RecursionError:
        raise InputError.at(Place(file), f"nested more than {MAX_DEPTH} levels deep") from None


def _document(root: Node, file: str, text: str, problems: list[Problem] | None) -> Any:
    if root is None:
        raise InputError.at(Place(file), "the file is empty")
    builder = _Builder(file, text, [] if problems is None else problems)
    builder.measure(root, 0)
    document = builder.build(root)
    if builder.problems and problems is None:
        raise InputError(*builder.problems)
    return document


def _syntax_problem(error: MarkedYAMLError, file: str, text: str) -> Problem:
    lines, at = text.split("\n"), (error.problem_mark or error.context_mark).line
    if lines[at].startswith("```"):
        return Problem(f"not valid YAML: {CODE_FENCE}", Place(file, at + 1))
    # A key with such a space after its colon is read as text, and the parser stumbles on a later line.
    for number, line in enumerate(lines[: at + 1], 1):
        if _FALSE_SPACE.match(line):
            return Problem(f"not valid YAML: {NO_BREAK_SPACE}", Place(file, number))
    cause = f"not valid YAML: {error.problem or error.context}"
    if error.problem and error.context and error.context_mark:
        cause += f" ({error.context} on line {error.context_mark.line + 1})"
    if "mapping values are not allowed" in cause:
        cause += "; check the indentation, and put quotes around text that holds ': '"
    elif "'\\t'" in cause:
        cause += "; indent with spaces, not tabs"
    elif "<scalar>" in cause or "undefined alias" in cause or "cannot start any token" in cause:
        cause += "; put quotes around text that starts with a mark such as {, [, * or `"
    elif "unknown escape" in cause:
        cause += "; a backslash is literal between single quotes"
    return Problem(cause, Place(file, at + 1))


class _PlainResolver(VersionedResolver):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and implicit[0]:
            return Tag(suffix=_PLAIN)
        return super().resolve(kind, value, implicit)


class _FastLoader(libyaml.CBaseLoader):  # type: ignore[misc]
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is libyaml.ScalarNode and implicit[0]:
            return _PLAIN
        return super().resolve(kind, value, implicit)


class _Size(NamedTuple):
    values: int
    characters: int


class _Builder:
    def __init__(self, file: str, text: str, problems: list[Problem]) -> None:
        self.file = file
        self.problems = problems
        self._text = text
        self._sizes: dict[tuple[int, int], _Size] = {}
        self._places: dict[int, Place] = {}

    def place(self, node: Node) -> Place:
        """One for each line, since a run keeps those of thousands of files."""
        line = node.start_mark.line + 1
        return self._places.get(line) or self._places.setdefault(line, Place(self.file, line))

    def measure(self, node: Node, depth: int) -> _Size:
        """Count what aliases expand to, without expanding them."""
        if depth > MAX_DEPTH:
            raise InputError.at(self.place(node), f"nested more than {MAX_DEPTH} levels deep")
        if node.id == "scalar":
            return _Size(1, len(node.value))
        if (id(node), depth) not in self._sizes:
            pairs = node.value if node.id == "mapping" else ()
            inner = [self.measure(child, depth + 1) for child in [value for _, value in pairs] or node.value]
            keys = sum(len(key.value) for key, _ in pairs)
            size = _Size(1 + sum(part.values for part in inner), keys + sum(part.characters for part in inner))
            if size.values > MAX_VALUES:
                raise InputError.at(self.place(node), f"expands to more than {MAX_VALUES:,} values")
            if size.characters > MAX_FILE_BYTES:
                raise InputError.at(self.place(node), f"expands to more than {MAX_FILE_BYTES >> 20} MiB of text")
            self._sizes[id(node), depth] = size
        return self._sizes[id(node), depth]

    def build(self, node: Node) -> Any:
        if node.tag not in _KNOWN_TAGS:
            self.problems.append(Problem(f"the tag {node.tag} is not read; quote the text", self.place(node)))
        if node.id == "mapping":
            is_placeholder = len(node.value) == 1 and self._lacks_colon(node, *node.value[0])
            return self._text[node.start_mark.index : node.end_mark.index] if is_placeholder else self._mapping(node)
        if node.id == "sequence":
            items = LocatedList(self.place(node))
            for child in node.value:
                items.add(self.build(child), self.place(child))
            return items
        return scalar(node.value) if node.tag == _PLAIN else whole_characters(node.value)

    def _lacks_colon(self, mapping: Node, key: Node, value: Node) -> bool:
        is_blank = mapping.flow_style and value.tag == _PLAIN and value.value == ""
        return bool(is_blank) and not _COLON.match(self._text, key.end_mark.index)

    def _mapping(self, node: Node) -> LocatedDict:
        mapping, merged = LocatedDict(self.place(node)), []
        for key, child in node.value:
            place, value = self.place(key), self.build(child)
            if key.id != "scalar":
                self.problems.append(Problem("a key must be text; quote values that start with {", place))
            elif self._lacks_colon(node, key, child):
                cause = f"{key.value!r} has no value; put a space after each colon, and quotes around text with a comma"
                self.problems.append(Problem(cause, place))
            elif key.value == "<<" and key.tag == _PLAIN:
                merged += value if isinstance(value, list) else [value]
            elif key.value in mapping:
                cause = f"the key {key.value!r} is repeated; it is also on line {mapping.places[key.value].line}"
                self.problems.append(Problem(cause, place))
            else:
                mapping.put(sys.intern(whole_characters(key.value)), value, place)
        for base in merged:
            if not isinstance(base, LocatedDict):
                self.problems.append(Problem("`<<` takes mappings only", mapping.place))
                continue
            for name in (name for name in base if name not in mapping):
                mapping.put(name, base[name], base.places[name])
        return mapping


def scalar(text: str) -> Any:
    """The value of unquoted text."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text
