"""The files that a scenario's programs are made of. They travel inside the scenario, so workers need no shared disk."""

import ast
import glob
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from simrl.core.errors import InputError, Place
from simrl.core.files import is_file, reading

MAX_BYTES = 64 * 2**20
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")


def imported_by(scripts: Iterable[Path], folder: Path) -> list[Path]:
    """The modules and whole packages in this folder that Python files import, and those that they import."""
    found: set[Path] = set()
    waiting = list(scripts)
    while waiting:
        new = {file for name in _imported_names(waiting.pop()) for file in _module(folder, name)} - found
        found |= new
        waiting += new
    return sorted(found)


@dataclass(frozen=True)
class Sources:
    """A command's scripts and files, as they were when the scenario was loaded."""

    folder: Path
    files: dict[str, bytes] = field(repr=False)
    """By path from the folder."""

    @classmethod
    def read(cls, command: Sequence[str], named_at: Place | None, patterns: Iterable[str], place: Place | None) -> Self:
        folder = _folder_of(named_at)
        paths = sorted({*_scripts(folder, command), *_matches(patterns, place)})
        if sum(path.stat().st_size for path in paths) > MAX_BYTES:
            cause = f"the server's files are over the limit of {MAX_BYTES >> 20} MiB; install large ones on each node"
            raise InputError.at(place, cause)
        files = {}
        for path in paths:
            with reading(path):
                files[os.path.relpath(path, folder)] = path.read_bytes()
        return cls(folder, files)

    def placed(self, scratch: Path) -> Path:
        """The folder itself, where this machine has it with the same files. Else a copy of them, in `scratch`."""
        with suppress(OSError):
            if self.folder.is_dir() and all((self.folder / name).read_bytes() == b for name, b in self.files.items()):
                return self.folder
        # At its whole path, so that a name that begins with .. stays inside.
        copy = scratch / os.path.relpath(self.folder, self.folder.anchor)
        copy.mkdir(parents=True, exist_ok=True)
        for name, content in self.files.items():
            path = copy / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o700)
        return copy


def _folder_of(place: Place | None) -> Path:
    return (Path(place.file).parent if place else Path()).absolute()


def _scripts(folder: Path, command: Sequence[str]) -> Iterator[Path]:
    for before, word in zip(("", *command), command, strict=False):
        if before == "-m":
            module = _module(folder, word.partition(".")[0])
            yield from (*module, *imported_by(module, folder))
        elif word.endswith(_SCRIPTS) and not Path(word).is_absolute() and is_file(script := folder / word):
            yield from (script, *imported_by([script], script.parent))


def _matches(patterns: Iterable[str], place: Place | None) -> Iterator[Path]:
    folder = _folder_of(place)
    for pattern in patterns:
        files: list[Path] = []
        with suppress(OSError, ValueError, IndexError, NotImplementedError):  # An absolute path, say.
            named = [*folder.glob(pattern)] or [*folder.glob(glob.escape(pattern))]
            files = [path for top in named for path in (top, *top.rglob("*")) if path.is_file()]
        if not files:
            raise InputError.at(place, f"real.files: {pattern!r} names no file by its path from {str(folder)!r}")
        yield from (path for path in files if "__pycache__" not in path.parts)


def _imported_names(file: Path) -> set[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return set()  # Running it will say what is wrong.
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    for node in nodes:
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.module):
            names += [alias.name for alias in node.names]
    return {name.partition(".")[0] for name in names}


def _module(folder: Path, name: str) -> list[Path]:
    if name == "simrl" or name in sys.stdlib_module_names:
        return []
    if is_file(folder / name / "__init__.py"):
        return list(filter(is_file, (folder / name).rglob("*.py")))
    return list(filter(is_file, [folder / f"{name}.py"]))
