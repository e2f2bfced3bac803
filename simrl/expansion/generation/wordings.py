"""The words of a generated scenario. One that is held out gets wordings that no other has."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from string import Template
from typing import Any

from simrl.core.documents import read_yaml


@dataclass(frozen=True)
class Wordings:
    rng: Random
    is_held_out: bool

    def tool(self, kind: str, **fields: Any) -> str:
        return _sentence(self._filled("tools", kind, fields))

    def request(self, kind: str, **fields: Any) -> str:
        return _sentence(self._filled("requests", kind, fields))

    def phrase(self, kind: str, **fields: Any) -> str:
        return self._filled("phrases", kind, fields)

    def errors(self, kind: str, count: int) -> list[str]:
        """In one format, as one API would give them."""
        form = Template(self.rng.choice(self._all("errors", "formats")))
        drawn = self.rng.sample(choices := self._all("errors", kind), min(count, len(choices)))
        parts = (entry.split("|") for entry in drawn)
        return [form.substitute(status=status, code=code, CODE=code.upper(), text=text) for status, code, text in parts]

    def _filled(self, section: str, kind: str, fields: dict[str, Any]) -> str:
        text = Template(self.rng.choice(self._all(section, kind))).substitute(fields)
        return re.sub(r"\b([Aa]) (?=[aeio])", r"\1n ", text)

    def _all(self, section: str, kind: str) -> list[str]:
        choices: list[str] = _wordings()[section][kind]["held_out" if self.is_held_out else "train"]
        return choices


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


@cache
def _wordings() -> Any:
    return read_yaml(Path(__file__).with_name("wordings.yaml"))
