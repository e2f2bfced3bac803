"""JSON as plain data that remembers its lines. YAML's reader could do it, but takes a second for a large tool file."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from simrl.core.calls import MAX_DEPTH
from simrl.core.documents import LocatedDict, LocatedList
from simrl.core.errors import InputError, Place
from simrl.core.files import json_fault, read_text
from simrl.core.text import whole_characters

_SPACE = re.compile(r"[ \t\n]*")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{}\n]|[^\s,:\[\]{}"]+')

_Tokens = Iterator[tuple[str, Place]]


def read_json_values(path: Path) -> LocatedList:
    """The values in a file: one for JSON, and several for JSON Lines."""
    text, file = read_text(path), str(path)
    _check_syntax(text, file)
    values, tokens = LocatedList(Place(file)), _tokens(text, file)
    for token, place in tokens:
        values.add(_value(token, place, tokens, 0), place)
    if not values:
        raise InputError.at(Place(file), "the file is empty")
    return values


def _check_syntax(text: str, file: str) -> None:
    decoder, end = json.JSONDecoder(parse_int=str), 0
    try:
        while (space := _SPACE.match(text, end)) and space.end() < len(text):
            end = decoder.raw_decode(text, space.end())[1]
    except json.JSONDecodeError as error:
        raise InputError.at(Place(file, error.lineno), f"not valid JSON: {json_fault(error)}") from None
    except RecursionError:
        raise InputError.at(Place(file), f"nested more than {MAX_DEPTH} levels deep") from None


def _tokens(text: str, file: str) -> _Tokens:
    place = Place(file)
    for match in _TOKEN.finditer(text):
        if match[0] == "\n":
            place = Place(file, place.line + 1)
        else:
            yield match[0], place


def _value(token: str, place: Place, tokens: _Tokens, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise InputError.at(place, f"nested more than {MAX_DEPTH} levels deep")
    if token == "[":
        items = LocatedList(place)
        while (item := next(tokens))[0] != "]":
            items.add(_value(*item, tokens, depth + 1), item[1])
        return items
    if token == "{":
        mapping = LocatedDict(place)
        while (item := next(tokens))[0] != "}":
            if (key := _scalar(*item)) in mapping:
                raise InputError.at(
                    item[1], f"the key {key!r} is repeated; it is also on line {mapping.places[key].line}"
                )
            mapping.put(key, _value(*next(tokens), tokens, depth + 1), item[1])
        return mapping
    return _scalar(token, place)


def _scalar(token: str, place: Place) -> Any:
    try:
        value = json.loads(token)
    except ValueError:
        value = math.nan
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError.at(place, f"not valid JSON: {token[:40]} is not a number that JSON can hold")
    return whole_characters(value) if isinstance(value, str) else value
