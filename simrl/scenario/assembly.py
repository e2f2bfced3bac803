"""From a scenario's files to one document: `extends`, packs, and the files that keys name."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from simrl.core.documents import LocatedDict, LocatedList, located, read_yaml
from simrl.core.draws import digest
from simrl.core.errors import InputError, Place, Problem, refuse_newer, suggest
from simrl.core.files import find_yaml, read_json_lines, read_text
from simrl.core.json_documents import read_json_values
from simrl.core.validation import validate
from simrl.scenario.code import Code, beside, entries_from, names_code
from simrl.scenario.importers.tables import read_database, read_table, settle_tables
from simrl.scenario.importers.tools import ToolImport, read_tools, tools_in, usable_tools
from simrl.scenario.merging import NAMED_BY, UNREAD, merge, merge_named
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.real import drop_cleared_keys
from simrl.scenario.schema import FORMAT_VERSION, Scenario, TaskSpec, ToolSpec
from simrl.scenario.targets import aimed

PACK_KEYS = ("version", "description", "perturbations")

_SYNONYMS = {"inputSchema": "parameters", "input_schema": "parameters"}


def find(reference: str | Path, named_at: Place | None = None, *, kind: str = "scenario") -> Path:
    return find_yaml(reference, kind, "scenarios" if kind == "scenario" else "scenarios/packs", named_at)


class Assembly:
    """Collects problems and goes on, so that a user sees all of them at once."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.notes: list[Problem] = []
        """What is no mistake, but may not be what the author meant."""
        self._open: list[Path] = []
        self._imported: dict[str, LocatedDict] = {}

    def scenario(self, path: Path, packs: Sequence[str | Path] = ()) -> LocatedDict:
        """Raises InputError, with the problems so far, only when there is no document to go on with."""
        try:
            document = self._document(path)
        except InputError as error:
            raise InputError(*self.problems, *error.problems) from None
        for pack in packs:
            with self._noting():
                extra = LocatedDict(document.place)
                extra.put("perturbations", self._pack(find(pack, kind="pack")), document.place)
                if isinstance(document.get("perturbations"), list | None):
                    document = merge(document, extra, self.problems)
        if isinstance(document.get("tools"), LocatedList):
            with self._noting():
                document["tools"] = usable_tools(document["tools"], self._imported, self.notes)
        if isinstance(document.get("real"), LocatedDict):
            drop_cleared_keys(document["real"])
        task_states = [task.get("state") for task in _mappings(document.get("tasks"))]
        settle_tables(document.get("state"), task_states, self.notes)
        if isinstance(document.get("perturbations"), LocatedList):
            document["perturbations"] = aimed(document["perturbations"], document.get("tools"), self.notes)
        return document

    def _document(self, path: Path, named_at: Place | None = None) -> LocatedDict:
        with self._reading(path, named_at, "scenario") as document:
            self._respell(document, [*Scenario.model_fields, "extends"])
            if "name" not in document:
                document.put("name", path.stem, document.place)
            self._resolve(document, "tools", self._tools)
            self._resolve(document, "perturbations", self._perturbations)
            self._resolve(document, "template", lambda name, place: read_text(beside(place, _text(name, place))))
            self._resolve(document, "twin", Code.read)
            self._resolve(document, "teacher", Code.read)
            self._resolve(document, "environment", Code.read)
            if isinstance(real := document.get("real"), LocatedDict):
                self._respell(real, ["python"])
                self._resolve(real, "python", Code.read)
            self._resolve(document, "tasks", self._tasks)
            self._tables(document.get("state"))
            for task in _mappings(document.get("tasks")):
                self._respell(task, [*TaskSpec.model_fields, "remove"])
                self._resolve(task, "generator", Code.read)
                self._tables(task.get("state"))
            base = LocatedDict(document.place)
            if "extends" in document:
                place = document.places.pop("extends")
                base = self._document(find(_text(document.pop("extends"), place), place), place)
            return merge(base, document, self.problems)

    def _pack(self, path: Path, named_at: Place | None = None) -> LocatedList:
        with self._reading(path, named_at, "pack") as pack:
            if "tasks" in pack or "extends" in pack:
                raise InputError.at(
                    named_at or pack.place, f"{path} is a scenario, and a pack holds only perturbations"
                )
            self._respell(pack, PACK_KEYS)
            for key in (key for key in pack if key not in PACK_KEYS):
                self.problems.append(Problem(f"unknown key {key!r}{suggest(key, PACK_KEYS)}", pack.places[key]))
            place = pack.places.get("perturbations", pack.place)
            if not isinstance(pack.get("perturbations"), list):
                raise InputError.at(place, "a pack needs a list of perturbations")
            return self._perturbations(pack["perturbations"], place)

    def _tools(self, entries: Any, place: Place) -> Any:
        if isinstance(entries, LocatedDict):
            self._respell(entries, ("from", "only", "exclude"))
        if isinstance(entries, str) or (isinstance(entries, dict) and "from" in entries):
            return self._imported_tools(entries, place)
        if not isinstance(entries, LocatedList):
            raise InputError.at(place, "tools: expected a list of tools, a path, or {from: PATH}")
        for entry in _mappings(entries):
            self._respell(entry, [*ToolSpec.model_fields, "remove", "from", "only", "exclude"])
        tools, complete = self._spliced(entries, "tools", "from", self._imported_tools)
        # Without the imported tools, every mention of one would seem a mistake.
        return tools if complete else UNREAD

    def _imported_tools(self, entry: Any, place: Place) -> LocatedList:
        wanted = validate(ToolImport, located({"from": entry}, place) if isinstance(entry, str) else entry)
        at = wanted.place("from") or place
        if names_code(wanted.source):
            tools = tools_in(located(entries_from(wanted.source, at), at), at, self.notes, wanted)
        else:
            tools = read_tools(beside(at, wanted.source), self.notes, wanted)
        self._imported |= {str(tool.get("name")): tool for tool in tools}
        return tools

    def _tasks(self, entries: Any, place: Place) -> Any:
        if not (isinstance(entries, LocatedList) and any("from" in entry for entry in _mappings(entries))):
            return entries
        tasks, complete = self._spliced(entries, "tasks", "from", self._imported_tasks)
        return tasks if complete or tasks else UNREAD

    def _imported_tasks(self, entry: LocatedDict, place: Place) -> LocatedList:
        for key in (key for key in entry if key != "from"):
            raise InputError.at(entry.places[key], f"unknown key {key!r}; to change a task, name its id further down")
        tasks, source = LocatedList(place), _text(entry["from"], place)
        if names_code(source):
            records = [(place, record) for record in entries_from(source, place)]
        else:
            records = list(read_json_lines(beside(place, source)))
        for at, record in records:
            tasks.add(_task_at(record, at), at)
        if not tasks:
            raise InputError.at(place, f"{Path(source).name} holds no tasks")
        return merge_named(LocatedList(place), tasks, "tasks", self.problems, final=False)

    def _perturbations(self, entries: Any, place: Place) -> LocatedList:
        if not isinstance(entries, LocatedList):
            raise InputError.at(place, "perturbations: expected a list, each entry starting with `- `")
        known, spelt_out = [*Perturbation.model_fields, "include", "remove"], LocatedList(place)
        for entry, at in entries.located():
            if isinstance(entry, str) and entry.strip():
                entry = located({"name": _name_from_instruction(entry), "instruction": entry}, at)
            elif isinstance(entry, LocatedDict):
                self._respell(entry, known)
                if len(entry) == 1 and next(iter(entry)) not in known:
                    self.problems.append(Problem("put quotes around a sentence that holds ': '", at))
                    continue
            spelt_out.add(entry, at)
        return self._spliced(spelt_out, "perturbations", "include", self._included)[0]

    def _included(self, entry: LocatedDict, place: Place) -> LocatedList:
        """A pack's perturbations. Keys beside `include`, such as `tools` or `split`, are set on each."""
        pack = self._pack(find(_text(entry.pop("include"), place), place, kind="pack"), place)
        for index, item in enumerate(pack):
            if isinstance(item, LocatedDict):
                pack[index] = merge(item, entry, self.problems, ("perturbations",))
        return pack

    def _spliced(
        self, entries: LocatedList, section: str, key: str, read: Callable[[LocatedDict, Place], LocatedList]
    ) -> tuple[LocatedList, bool]:
        """With what `read` gives in place of each entry that has `key`, and whether all of those were read.

        The entries that follow an import may amend what it brought. Nothing else may use a name twice.
        """
        combine = partial(merge_named, section=section, problems=self.problems, final=False)
        result, own, complete = LocatedList(entries.place), LocatedList(entries.place), True
        for entry, place in entries.located():
            if not (isinstance(entry, LocatedDict) and key in entry):
                own.add(entry, place)
                continue
            result, own = combine(result, own), LocatedList(entries.place)
            try:
                brought = read(entry, place)
            except InputError as error:
                self.problems += error.problems
                complete = False
                continue
            earlier = set(_names(result, section))
            for name in (name for name in _names(brought, section) if name in earlier):
                cause = f"this brings a second {name!r}; to change one, name it after the line that brings it"
                self.problems.append(Problem(cause, place))
            for item, at in brought.located():
                result.add(item, at)
        return combine(result, own), complete

    def _tables(self, state: Any) -> None:
        if not isinstance(state, LocatedDict):
            return
        self._respell(state, ["tables"])
        if isinstance(state.get("tables"), str):
            self._resolve(state, "tables", read_database)
        elif isinstance(tables := state.get("tables"), LocatedDict):
            for name in [name for name, table in tables.items() if isinstance(table, str)]:
                self._resolve(tables, name, partial(read_table, name))

    def _resolve(self, mapping: LocatedDict, key: str, read: Callable[[Any, Place], Any]) -> None:
        if (written := mapping.get(key)) is not None:
            mapping[key] = UNREAD
            with self._noting():
                mapping[key] = read(written, mapping.places[key])

    def _respell(self, mapping: LocatedDict, known: Collection[str]) -> None:
        """Report each misspelt key, and go on as if it were right: what is under it may have mistakes too."""
        for key in [key for key in mapping if key not in known]:
            unused = [name for name in known if name not in mapping]
            for meant in get_close_matches(_SYNONYMS.get(key, key.lower()), unused, 1, 0.75):
                self.problems.append(Problem(f"unknown key {key!r}; did you mean {meant!r}?", mapping.places[key]))
                mapping.put(meant, mapping.pop(key), mapping.places.pop(key))

    @contextmanager
    def _reading(self, path: Path, named_at: Place | None, kind: str) -> Iterator[LocatedDict]:
        if path.resolve() in self._open:
            raise InputError.at(named_at, f"this goes in a circle: {path.name} extends or includes itself")
        document, *more = read_json_values(path) if path.suffix == ".json" else [read_yaml(path, self.problems)]
        if more or not isinstance(document, LocatedDict):
            raise InputError.at(Place(str(path)), "expected one mapping, with keys such as `perturbations:`")
        version = document.pop("version", FORMAT_VERSION)
        refuse_newer(f"{kind} format", version, FORMAT_VERSION, document.places.get("version"))
        if version not in (FORMAT_VERSION, str(FORMAT_VERSION)):
            cause = f"version: expected {FORMAT_VERSION}, the version of the file format, not {version!r}"
            self.problems.append(Problem(cause, document.places["version"]))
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


def _task_at(value: Any, place: Place, depth: int = 0) -> Any:
    """As `located`, but rows and other lists of values stay plain: they are most of a large file."""
    if isinstance(value, dict):
        mapping = LocatedDict(place)
        for key, item in value.items():
            mapping.put(key, _task_at(item, place, depth + 1), place)
        return mapping
    if isinstance(value, list) and depth < 2:
        return [_task_at(item, place, depth + 1) for item in value]
    return value


def _text(reference: Any, place: Place) -> str:
    if not isinstance(reference, str) or not reference:
        raise InputError.at(place, "expected one name or path")
    return reference


def _mappings(items: Any) -> list[LocatedDict]:
    return [item for item in items if isinstance(item, LocatedDict)] if isinstance(items, list) else []


def _names(items: LocatedList, section: str) -> list[str]:
    return [str(item[NAMED_BY[section]]) for item in _mappings(items) if NAMED_BY[section] in item]


def _name_from_instruction(text: str) -> str:
    """Stable when other perturbations come and go, since the name seeds the draws."""
    return "_".join([*(word[:12] for word in re.findall(r"\w+", text.lower())[:4]), digest(text)[:4]])
