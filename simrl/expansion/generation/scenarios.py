"""Drawing one whole scenario, writing it as a file that people can read, and verifying that file."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from simrl.core.calls import to_json
from simrl.core.draws import digest, stream
from simrl.core.errors import InputError, Problem
from simrl.expansion.generation.api import Api
from simrl.expansion.generation.entities import Source
from simrl.expansion.generation.faults import FAULTS, draw_faults
from simrl.expansion.generation.style import Style
from simrl.expansion.generation.tables import Table
from simrl.expansion.generation.tasks import TaskWriter, add_distractors
from simrl.expansion.generation.wordings import Wordings
from simrl.rollout.audit import audit
from simrl.scenario.importers.starter import as_yaml
from simrl.scenario.loading import load_scenario

VERIFIED_SEEDS = 2
_MOST_DRAWS = 20
_CALLS = 20
_TEST_SHARE = 0.2
_LINE = 120


@dataclass(frozen=True)
class Generated:
    name: str
    text: str
    is_held_out: bool
    traits: dict[str, list[str]]
    """What it has of each thing that scenarios differ in."""
    dropped: int
    """How many draws before it failed verification."""


@dataclass(frozen=True)
class Generator:
    """A scenario depends on its number and not on the count, so a larger set begins with a smaller one."""

    sources: Sequence[Source]
    seed: int = 0
    holdout: float = 0.2
    """The share of scenarios that come from the held-out sources, if there are both kinds."""
    faults: Collection[str] = tuple(FAULTS)

    def __call__(self, number: int) -> Generated:
        return asyncio.run(self.generate(number))

    async def generate(self, number: int) -> Generated:
        source, problems = self._source(number), list[Problem]()
        name = f"{source.name}_{self.seed}_{number:04d}"
        for attempt in range(_MOST_DRAWS):
            document, traits = self._draw(source, name, stream("generate", self.seed, number, attempt))
            text = "".join(f"{line}\n" for line in _lines(document))
            if not (problems := await _problems(text, name)):
                return Generated(name, text, source.is_held_out, traits, attempt)
        raise InputError(
            f"none of {_MOST_DRAWS} scenarios from {source.name!r} verified. The last: {problems[0].cause}"
        )

    def _source(self, number: int) -> Source:
        """Each side's sources take turns."""
        held_out, trained = ([s for s in self.sources if s.is_held_out == side] for side in (True, False))
        share = 1 if not trained else self.holdout if held_out else 0
        before, after = (int(round(count * share, 9)) for count in (number, number + 1))
        side, turn = (held_out, before) if after > before else (trained, number - before)
        return side[(turn + self.seed) % len(side)]

    def _draw(self, source: Source, name: str, rng: Random) -> tuple[dict[str, Any], dict[str, list[str]]]:
        style, words = Style.draw(rng), Wordings(rng, source.is_held_out)
        api = Api(Table.draw(source, style.ids, rng), style, words)
        tasks = TaskWriter(api, words, rng).tasks(rng.randint(2, 3))
        faults = draw_faults(api, words, self.faults, rng)
        add_distractors(api, rng.randint(0, 2), rng)
        tools = rng.sample(list(api.tools.values()), len(api.tools))
        document = {
            "version": 1,
            "name": name,
            "description": source.description,
            "tools": tools,
            "state": api.table.state(rng),
            "perturbations": faults,
            "holdout": 0 if source.is_held_out else _TEST_SHARE,
            "tasks": [task | {"split": "test"} for task in tasks] if source.is_held_out else tasks,
            "limits": {"calls": _CALLS},
            "reward": {"give_up": 0} if any(fault["name"] == "dead_end" for fault in faults) else None,
        }
        traits = {
            "domains": [source.name],
            "table layouts": [digest(source.name, api.table.sql, api.table.columns, str(api.table.parent is None))],
            "id styles": [style.ids],
            "tool names": list(api.tools),
            "tool descriptions": [tool["description"] for tool in tools],
            "tool sets": [digest(sorted(to_json([tool["name"], tool["parameters"]]) for tool in tools))],
            "reply shapes": [f"{style.records}, {style.listed}, {style.receipts}"],
            "kinds of task": [task["id"] for task in tasks],
            "prompts": [task["prompt"] for task in tasks],
            "sets of faults": [", ".join(fault["name"] for fault in faults)],
            "error messages": [message for fault in faults for message in fault["effect"].get("message", ())],
        }
        return {key: value for key, value in document.items() if value}, traits


async def _problems(text: str, name: str) -> list[Problem]:
    """The file must load, each solution succeed, and doing nothing fail."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, f"{name}.yaml")).write_text(text, encoding="utf-8")
        try:
            scenario = load_scenario(path)
        except InputError as error:
            return list(error.problems)
    return [problem for result in await audit(scenario, VERIFIED_SEEDS) for problem in result.problems]


def _lines(document: dict[str, Any]) -> Iterator[str]:
    yield "# Written by `simrl generate`. It is an ordinary scenario, and yours to edit."
    for key, value in document.items():
        if isinstance(value, list | dict) or key == "holdout":
            yield ""
        yield from _block(f"{key}:", value, "")


def _block(lead: str, value: Any, indent: str) -> Iterator[str]:
    """On one line where it fits, and else a line for each of its parts."""
    line = f"{indent}{lead} {as_yaml(value)}"
    is_words = isinstance(value, list) and all(len(str(item)) < _LINE / 4 for item in value)
    if len(line) <= _LINE or is_words or not isinstance(value, list | dict):
        yield line
    elif isinstance(value, list):
        yield indent + lead
        for item in value:
            yield from _block("-", item, f"{indent}  ")
    else:
        lines = [line for key, item in value.items() for line in _block(f"{as_yaml(key)}:", item, f"{indent}  ")]
        yield from [f"{indent}- {lines[0].lstrip()}", *lines[1:]] if lead == "-" else [indent + lead, *lines]
