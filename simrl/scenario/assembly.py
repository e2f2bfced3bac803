"""From a scenario's files to one document: `extends`, packs, and the files that keys name."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from simrl.core.documents import LocatedDict, LocatedList, located, read_yaml
from simrl.core.draws import digest
from simrl.core.errors import InputError, Place, Problem, suggest
from simrl.core.files import BUNDLED, read_text
from simrl.scenario.code import Code, beside
from simrl.scenario.schema import FORMAT_VERSION

_MERGE_KEYS = {"tools": "name", "perturbations": "name", "tasks": "id"}
_SUFFIXES = (".yaml", ".yml", ".json")


def find(reference: str | Path, named_at: Place | None = None, *, kind: str = "scenario") -> Path:
    """A path, or a name in ./scenarios and then among the bundled ones. Packs live in scenarios/packs."""
    here = Path(named_at.file).parent if named_at else Path()
    library = "scenarios" if kind == "scenario" else "scenarios/packs"
    folders = [*([here] if named_at else []), Path(library), BUNDLED / library]
    by_name = (folder / f"{reference}{suffix}" for folder in folders for suffix in _SUFFIXES)
    for path in (here / Path(reference).expanduser(), *by_name):
        # A file may extend the bundled scenario whose name it shares.
        if path.is_file() and not (named_at and path.samefile(named_at.file)):
            return path
    if Path(reference).suffix or len(Path(reference).parts) > 1:
        raise InputError.at(named_at or Place(str(reference)), f"there is no {kind} file {str(reference)!r}")
    known = {path.stem for folder in folders[-2:] for path in folder.glob("*.yaml")}
    raise InputError.at(named_at, f"there is no {kind} {str(reference)!r}{suggest(str(reference), known)}")


class Assembly:
    """Collects problems and goes on, so that a user sees all of them at once."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._open: list[Path] = []

    def scenario(self, path: Path, packs: Sequence[str | Path] = ()) -> LocatedDict:
        document = self._document(path)
        for pack in packs:
            with self._noting():
                extra = LocatedDict(document.place)
                extra.put("perturbations", self._pack(find(pack, kind="pack")), document.place)
                document = self._merge(document, extra, _MERGE_KEYS)
        return document

    def _document(self, path: Path) -> LocatedDict:
        with self._reading(path) as document:
            if "name" not in document:
                document.put("name", path.stem, document.place)
            self._resolve(document, "perturbations", self._perturbations)
            self._resolve(document, "template", lambda name, place: read_text(beside(place, str(name))))
            self._resolve(document, "twin", Code.read)
            self._resolve(document, "teacher", Code.read)
            for task in _mappings(document.get("tasks")):
                self._resolve(task, "generator", Code.read)
            base = LocatedDict(document.place)
            if "extends" in document:
                base = self._document(find(str(document.pop("extends")), document.places.pop("extends")))
            return self._merge(base, document, _MERGE_KEYS)

    def _pack(self, path: Path) -> LocatedList:
        with self._reading(path) as pack:
            known = ("version", "description", "perturbations")
            for key in (key for key in pack if key not in known):
                self.problems.append(Problem(f"unknown key {key!r}{suggest(key, known)}", pack.places[key]))
            if not isinstance(pack.get("perturbations"), list):
                raise InputError.at(
                    pack.places.get("perturbations", pack.place), "a pack needs a list of perturbations"
                )
            return self._perturbations(pack["perturbations"], pack.place)

    def _perturbations(self, entries: Any, place: Place) -> LocatedList:
        if not isinstance(entries, LocatedList):
            raise InputError.at(place, "perturbations: expected a list, each entry starting with `- `")
        result, own = LocatedList(place), LocatedList(place)
        for entry, at in entries.located():
            if isinstance(entry, LocatedDict) and "include" in entry:
                # What stands before a pack keeps its place in the order, and what follows may amend it.
                result, own = self._merge_named(result, own, "name", final=False), LocatedList(place)
                with self._noting():
                    result = self._merge_named(result, self._included(entry, at), "name", final=False)
            elif isinstance(entry, str):
                own.add(located({"name": _sentence_name(entry), "instruction": entry}, at), at)
            elif isinstance(entry, dict) and len(entry) == 1 and " " in next(iter(entry)):
                self.problems.append(Problem("put quotes around a sentence that holds ': '", at))
            else:
                own.add(entry, at)
        return self._merge_named(result, own, "name", final=False)

    def _included(self, entry: LocatedDict, place: Place) -> LocatedList:
        """A pack's perturbations. Keys beside `include`, such as `tools` or `split`, are set on each."""
        pack = self._pack(find(str(entry.pop("include")), place, kind="pack"))
        pack[:] = [self._merge(item, entry) if isinstance(item, LocatedDict) else item for item in pack]
        return pack

    def _merge(self, base: LocatedDict, over: LocatedDict, named: dict[str, str] | None = None) -> LocatedDict:
        merged = LocatedDict(over.place)
        for key, value in base.items():
            merged.put(key, value, base.places[key])
        for key, value in over.items():
            old = base.get(key)
            if named and key in named and isinstance(value, LocatedList):
                old = old if isinstance(old, LocatedList) else LocatedList(value.place)
                value = self._merge_named(old, value, named[key], final=True)
            elif isinstance(old, LocatedDict) and isinstance(value, LocatedDict) and not _replaces(key, old, value):
                value = self._merge(old, value)
            merged.put(key, value, over.places[key])
        return merged

    def _merge_named(self, base: LocatedList, over: LocatedList, key: str, *, final: bool) -> LocatedList:
        """Until `final`, a removal that finds nothing is kept for the file that is being extended."""

        def name_of(item: Any) -> Any:
            return str(item[key]) if isinstance(item, dict) and key in item else object()

        items = {name_of(item): (item, place) for item, place in base.located()}
        seen: dict[Any, Place] = {}
        for item, place in over.located():
            name = name_of(item)
            if name in seen:
                self.problems.append(Problem(f"{name!r} is already defined on line {seen[name].line}", place))
            elif isinstance(name, str) and item.get("remove") is True and (final or name in items):
                if items.pop(name, None) is None:
                    known = (other for other in items if isinstance(other, str))
                    self.problems.append(Problem(f"there is no {name!r} to remove{suggest(name, known)}", place))
            else:
                items[name] = (self._merge(items[name][0], item) if name in items else item, place)
            seen[name] = place
        merged = LocatedList(over.place)
        for item, place in items.values():
            merged.add(item, place)
        return merged

    def _resolve(self, mapping: LocatedDict, key: str, read: Callable[[Any, Place], Any]) -> None:
        if key in mapping and mapping[key] is not None:
            with self._noting():
                mapping[key] = read(mapping.pop(key), mapping.places[key])

    @contextmanager
    def _reading(self, path: Path) -> Iterator[LocatedDict]:
        if path.resolve() in self._open:
            raise InputError.at(Place(str(path)), "this file extends or includes itself, through another")
        document = read_yaml(path)
        if not isinstance(document, LocatedDict):
            raise InputError.at(Place(str(path)), "expected a mapping, with keys such as `perturbations:`")
        version = document.get("version", FORMAT_VERSION)
        if isinstance(version, int) and version > FORMAT_VERSION:
            cause = f"this is format version {version}, and this simrl reads up to {FORMAT_VERSION}; upgrade simrl"
            raise InputError.at(document.places["version"], cause)
        for key in (key for key in _EMPTY_IF_BLANK if document.get(key, ()) is None):
            document[key] = located(_EMPTY_IF_BLANK[key], document.places[key])
        self._open.append(path.resolve())
        try:
            yield document
        finally:
            self._open.pop()

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.problems += error.problems


# What is left of a section once its entries are commented out.
_EMPTY_IF_BLANK: dict[str, Any] = {"perturbations": [], "demonstrations": [], "vars": {}, "state": {}}


def _replaces(key: str, old: LocatedDict, new: LocatedDict) -> bool:
    """An effect of another kind shares no keys with the old one."""
    return key == "effect" and new.get("kind", old.get("kind")) != old.get("kind")


def _mappings(items: Any) -> list[LocatedDict]:
    return [item for item in items if isinstance(item, LocatedDict)] if isinstance(items, list) else []


def _sentence_name(sentence: str) -> str:
    """Stable when other sentences come and go, since the name seeds the draws."""
    return "_".join([*(word[:12] for word in re.findall(r"\w+", sentence.lower())[:4]), digest(sentence)[:4]])
