"""The sandbox's `python`: simrl's own interpreter, with the packages that were asked for and no others."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import Distribution, PackageNotFoundError, distribution
from pathlib import Path

from packaging.requirements import Requirement

from simrl.core.errors import EnvironmentFailure

VENV = "/opt/venv"
_NAME = f"python{sys.version_info.major}.{sys.version_info.minor}"
_HOME = Path(sys.base_prefix).resolve()
INTERPRETER = (_HOME / "bin" / _NAME).resolve()


@dataclass(frozen=True)
class Python:
    """A virtual environment, as the parts to make it of. Each is by its path in the sandbox."""

    mounts: dict[str, str]
    links: dict[str, str]
    scripts: dict[str, str]
    hidden: list[str]
    """Folders among the mounts that are to look empty."""


@cache
def python_with(packages: tuple[str, ...]) -> Python:
    # The interpreter finds its libraries by absolute paths, so they keep those.
    libraries = [folder for folder in (_HOME / "lib", _HOME / "lib64") if folder.is_dir()]
    mounts = {str(path): str(path) for path in (INTERPRETER, *libraries)}
    scripts = {f"{VENV}/pyvenv.cfg": f"home = {INTERPRETER.parent}\ninclude-system-site-packages = false\n"}
    for package in _with_requirements(packages):
        for top in {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}:
            mounts[f"{VENV}/lib/{_NAME}/site-packages/{top}"] = str(package.locate_file(top))
        for entry in package.entry_points.select(group="console_scripts"):
            scripts[f"{VENV}/bin/{entry.name}"] = (
                f"#!{VENV}/bin/python\nimport pkgutil, sys\n"
                f"sys.exit(pkgutil.resolve_name('{entry.module}:{entry.attr}')())\n"
            )
    links = {f"{VENV}/bin/{name}": str(INTERPRETER) for name in ("python", "python3", _NAME)}
    installed = [folder / _NAME / "site-packages" for folder in libraries]
    return Python(mounts, links, scripts, [str(folder) for folder in installed if folder.is_dir()])


def _with_requirements(names: tuple[str, ...]) -> Iterator[Distribution]:
    waiting, seen = list(names), set()
    while waiting:
        try:
            package = distribution(name := waiting.pop())
        except PackageNotFoundError:
            cause = f"the sandbox needs the Python package {name!r}; install it beside simrl, with pip"
            raise EnvironmentFailure(cause) from None
        if package.name not in seen:
            seen.add(package.name)
            required = map(Requirement, package.requires or ())
            waiting += [its.name for its in required if not its.marker or its.marker.evaluate({"extra": ""})]
            yield package
