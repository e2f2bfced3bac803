"""Python that a scenario names: its tools, tasks, twin, teacher, task generators, environment and backend."""

import builtins
import json
import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import Field

from simrl.core.calls import MAX_DEPTH, is_too_deep
from simrl.core.draws import digest
from simrl.core.errors import InputError, Place, suggest
from simrl.core.files import is_file, read_text
from simrl.core.validation import Model
from simrl.scenario.contained import TimeLimit, run_contained
from simrl.scenario.sources import imported_by

_IMPORT_LIMIT = TimeLimit(120, "the limit for importing a file")


class Code(Model):
    """Written as `file.py:name`. It carries its source, so that workers need no shared disk."""

    name: str
    source: str
    modules: dict[str, str] = Field(default_factory=dict)
    """The source of what it imports from its own folder, by path from there."""
    file: str = Field(exclude=True)

    @classmethod
    def read(cls, reference: Any, place: Place) -> "Code":
        file, _, name = str(reference).rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise InputError.at(place, f"expected `file.py:name`, not {reference!r}")
        path = beside(place, file)
        modules = {str(file.relative_to(path.parent)): read_text(file) for file in imported_by([path], path.parent)}
        return cls(name=name, source=read_text(path), modules=modules, file=str(path))

    def load(self) -> Any:
        try:
            module = _execute(self.source, self.file, tuple(self.modules.items()))
        except Exception as error:
            raise self.blame(error) from None
        if not hasattr(module, self.name):
            known = (name for name in vars(module) if not name.startswith("_"))
            raise InputError.at(Place(self.file), f"{self.name!r} is not defined here{suggest(self.name, known)}")
        if not callable(found := getattr(module, self.name)):
            raise InputError.at(Place(self.file), f"{self.name!r} must be a class or a function")
        return found

    def blame(self, error: BaseException) -> InputError:
        """An exception from this code, as a problem at its line."""
        ours = {self.file, *(str(Path(self.file).parent / module) for module in self.modules)}
        frames = traceback.extract_tb(error.__traceback__)
        places = [Place(frame.filename, frame.lineno or 1) for frame in frames if frame.filename in ours]
        if isinstance(error, SyntaxError) and error.filename in ours:
            places.append(Place(error.filename, error.lineno or 1))
        return InputError.at(places[-1] if places else Place(self.file), f"{type(error).__name__}: {error}")


def names_code(reference: object) -> bool:
    return isinstance(reference, str) and ".py:" in reference


def entries_from(reference: str, place: Place) -> list[Any]:
    """The tools or tasks that a function returns or yields. They are data from here on, and the code is not kept."""
    code = Code.read(reference, place)
    function = code.load()
    try:
        entries = run_contained(lambda: list(function()), _IMPORT_LIMIT)
    except Exception as error:
        raise code.blame(error) from None
    try:
        plain: list[Any] = json.loads(json.dumps(entries, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError.at(place, f"{code.name} must give only JSON data: {error}") from None
    if not plain or is_too_deep(plain) or not all(isinstance(entry, dict) for entry in plain):
        raise InputError.at(place, f"{code.name} must give a list of one or more mappings, at most {MAX_DEPTH} deep")
    return plain


def beside(place: Place, relative: str) -> Path:
    """A file that another file names."""
    path = Path(place.file).parent / os.path.expanduser(relative)  # noqa: PTH111 (pathlib's raises on ~nobody)
    if not is_file(path):
        raise InputError.at(place, f"there is no file {str(path)!r}")
    return path


@cache
def _execute(source: str, file: str, modules: tuple[tuple[str, str], ...]) -> ModuleType:
    package = _Package(f"simrl_scenario_{digest(source, file, modules)}", Path(file).parent, dict(modules))
    if modules:
        sys.meta_path.append(package)
    sys.modules[package.name] = module_from_spec(ModuleSpec(package.name, None, is_package=True))
    module = module_from_spec(ModuleSpec(f"{package.name}.__main__", None))
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    run_contained(partial(package.run, module, source, file), _IMPORT_LIMIT)
    return module


class _Package:
    """Imports a file's neighbours from memory, under a name of their own: two scenarios may each have a `shared.py`."""

    def __init__(self, name: str, folder: Path, sources: Mapping[str, str]) -> None:
        self.name = name
        self._folder = folder
        self._sources = sources
        dotted = {path.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path for path in sources}
        self._paths = {f"{name}.{module}": path for module, path in dotted.items()}

    def run(self, module: ModuleType, source: str, file: str) -> None:
        vars(module).update(__file__=file, __builtins__=vars(builtins) | {"__import__": self._import})
        exec(compile(source, file, "exec"), vars(module))

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name not in self._paths:
            return None
        return ModuleSpec(name, self, is_package=self._paths[name].endswith("/__init__.py"))  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's own kind will do."""

    def exec_module(self, module: ModuleType) -> None:
        path = self._paths[module.__name__]
        self.run(module, self._sources[path], str(self._folder / path))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        top = f"{self.name}.{name.partition('.')[0]}"
        if level or top not in self._paths:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self.name}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[top]
