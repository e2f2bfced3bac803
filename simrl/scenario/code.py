"""Python that a scenario names: its twin, its teacher and its task generators."""

import os
import sys
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import Field

from simrl.core.draws import digest
from simrl.core.errors import InputError, Place, suggest
from simrl.core.files import is_file, read_text
from simrl.core.validation import Model


class Code(Model):
    """Written as `file.py:name`. It carries its source, so that workers need no shared disk."""

    name: str
    source: str
    file: str = Field(exclude=True)

    @classmethod
    def read(cls, reference: Any, place: Place) -> "Code":
        file, _, name = str(reference).rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise InputError.at(place, f"expected `file.py:name`, not {reference!r}")
        path = beside(place, file)
        return cls(name=name, source=read_text(path), file=str(path))

    def load(self) -> Any:
        try:
            module = _execute(self.source, self.file)
        except (Exception, SystemExit) as error:
            raise self.blame(error) from None
        if not hasattr(module, self.name):
            known = (name for name in vars(module) if not name.startswith("_"))
            raise InputError.at(Place(self.file), f"{self.name!r} is not defined here{suggest(self.name, known)}")
        if not callable(found := getattr(module, self.name)):
            raise InputError.at(Place(self.file), f"{self.name!r} must be a class or a function")
        return found

    def blame(self, error: BaseException) -> InputError:
        """An exception from this code, as a problem at its line."""
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.file]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        return InputError.at(Place(self.file, line or 1), f"{type(error).__name__}: {error}")


def beside(place: Place, relative: str) -> Path:
    """A file that another file names."""
    path = Path(place.file).parent / os.path.expanduser(relative)  # noqa: PTH111 (pathlib's raises on ~nobody)
    if not is_file(path):
        raise InputError.at(place, f"there is no file {str(path)!r}")
    return path


@cache
def _execute(source: str, file: str) -> ModuleType:
    module = ModuleType(f"simrl_scenario_{digest(source)}")
    module.__file__ = file
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    exec(compile(source, file, "exec"), vars(module))
    return module
