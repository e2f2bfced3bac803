"""The operations of an OpenAPI document: their names, and picking among them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import count
from typing import Any

from simrl.core.errors import InputError, Place, Problem
from simrl.scenario.importers.openapi.document import Document, Unusable, mapping, sequence
from simrl.scenario.real.http import METHODS, PLACEHOLDER

_TAGS_NAMED = 12


@dataclass(frozen=True)
class Operation:
    name: str
    method: str
    path: str
    written: dict[str, Any]
    path_item: dict[str, Any]
    """What it shares with the other operations of its path."""
    place: Place

    @property
    def tags(self) -> list[str]:
        return list(map(str, sequence(self.written.get("tags"))))

    @property
    def summary(self) -> str:
        return str(self.written.get("summary") or self.written.get("description") or "").strip().partition("\n")[0]

    def matches(self, pattern: str) -> bool:
        """By its name, `tag:NAME`, its path or `METHOD PATH`. A `*` stands for any text."""
        labels = [self.name, str(self.written.get("operationId", self.name)), self.path, f"{self.method} {self.path}"]
        wanted = ".*".join(map(re.escape, pattern.split("*")))
        return any(re.fullmatch(wanted, label) for label in (*labels, *(f"tag:{tag}" for tag in self.tags)))


def operations(document: Document, notes: list[Problem]) -> list[Operation]:
    """All are named before any is picked, so that a name does not depend on which are."""
    found = list(_found(document, notes))
    if not found:
        raise InputError(*notes[:20], Problem("the document has no operations under `paths`", document.root.place))
    owners: dict[str, Operation] = {}
    for operation in sorted(found, key=lambda each: each.name != each.written.get("operationId")):
        owners.setdefault(operation.name, operation)
    for index, operation in enumerate(found):
        if owners[operation.name] is not operation:
            name = next(name for n in count(2) if (name := f"{operation.name}_{n}") not in owners)
            found[index] = owners[name] = replace(operation, name=name)
            cause = f"two operations are named {operation.name!r}, so {operation.method} {operation.path} is {name!r}"
            notes.append(Problem(cause, operation.place))
    return found


def picked(
    found: Sequence[Operation], only: Sequence[str], exclude: Sequence[str], place: Place | None = None
) -> list[Operation]:
    if unknown := [pattern for pattern in (*only, *exclude) if not any(each.matches(pattern) for each in found)]:
        raise InputError(*(Problem(f"no operation matches {p!r}; {_hint(p, found)}", place) for p in unknown))
    chosen = [
        each for each in found if (not only or any(map(each.matches, only))) and not any(map(each.matches, exclude))
    ]
    if not chosen:
        raise InputError.at(place, "every operation that was picked is also excluded")
    return chosen


def tag_counts(found: Sequence[Operation]) -> str:
    tags = Counter(tag for operation in found for tag in operation.tags)
    return ", ".join(f"tag:{tag} ({size})" for tag, size in tags.most_common(_TAGS_NAMED))


def _hint(pattern: str, found: Sequence[Operation]) -> str:
    labels = {label for each in found for label in (each.name, each.path, *(f"tag:{tag}" for tag in each.tags))}
    if near := [f"tag:{pattern}"] if f"tag:{pattern}" in labels else get_close_matches(pattern, labels, 1):
        return f"did you mean {near[0]!r}?"
    return "give a name, tag:NAME, a path or `GET /path`, with * for any text"


def _found(document: Document, notes: list[Problem]) -> Iterator[Operation]:
    for path, written in mapping(document.root.get("paths")).items():
        place = document.root["paths"].places[path]
        try:
            item = {} if path.startswith("x-") else document.followed(written)
            for key in (key for key in item if key.upper() in METHODS):
                operation = document.followed(item[key])
                name = _name(operation.get("operationId"), key, path)
                yield Operation(name, key.upper(), path, operation, item, getattr(operation, "place", place))
        except Unusable as error:
            notes.append(Problem(f"left out: {path}: {error}", place))


def _name(written: Any, method: str, path: str) -> str:
    """Its `operationId`, less what a policy could not write in a call. Without one, as in `get_pets_by_id`."""
    given = written if isinstance(written, str | int) else ""
    if re.search(r"\w", str(given)):
        return "_".join(re.findall(r"[\w./:-]+", str(given)))
    return "_".join([method.lower(), *re.findall(r"[^\W_]+", PLACEHOLDER.sub(r"/by/\1", path))])
