"""How often each bundled twin says what its live server says: `python benchmarks/twin_match.py`.

Each episode is a task's solution with random calls around it: some sensible, some on things that do not exist,
some against the schema. The server gets every call unchecked. A turn matches if the error flag and the text are
the same; for a call that breaks the schema, the flag is enough. The server itself never repeats its clock times
and its random scratch names, so the figure is given twice: with those two masked, and byte for byte.
"""

import argparse
import asyncio
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from simrl import Call, EnvironmentSpec, Observation, Scenario, State, Task, load_scenario, make_task
from simrl.envs.backends import real_system
from simrl.envs.protocol import Meter
from simrl.scenario.dialects import validator, violation
from simrl.scenario.real import RealMcp

SCENARIOS = ("filesystem", "memory", "mcp_perturb")
INSTALLED = Path(__file__).parents[1] / ".tools/node_modules"
RANDOM_CALLS = 20
"""In each episode."""

_ODD_PATHS = (
    *("/workspace", ".", "", "missing.txt", "new.txt", "new", "a/b/c", "Café menu.md", "logo.svg", "tmp/new.log"),
    *("../outside.txt", "/nowhere/file", "README.md/child", "notes/../src/", "C:\\file.txt"),
)
_GLOBS = ("*", "*.md", "**/*.md", "**/*.{ini,py}", "logs/*", "**/d*", "notes", "drafts", "notes/**", "?rc", "[a-m]*")
_PASSAGES = (
    "",
    "one line",
    "two\nlines\n",
    "Ünï ✓ 😀",
    'a "quote" \\',
    "a\r\nb\r\n",
    "```py\n",
    "  stopped  ",
    "long " * 300,
)
_WRONG_VALUES = (None, 7, "text", [], [7], {"a": 1}, True)
_UNREPEATABLE = re.compile(r"\w{3} \w{3} \d\d \d{4} [\d:]{8} GMT[+-]\d{4} \(.*\)|\b[0-9a-f]{32}(?=\.tmp')")


@dataclass(frozen=True)
class Comparison:
    call: Call
    breaks_schema: bool
    twin: Observation
    server: Observation

    def matches(self, *, masked: bool = True) -> bool:
        twin, server = (_UNREPEATABLE.sub("#", said.text) if masked else said.text for said in (self.twin, self.server))
        return self.twin.is_error == self.server.is_error and (self.breaks_schema or twin == server)


def with_installed_server(scenario: Scenario) -> Scenario:
    """With the copy in .tools in place of npx's download, if that very version is there."""
    assert isinstance(scenario.real, RealMcp)
    if scenario.real.command[0] == "npx":
        _, _, package, *arguments = scenario.real.command
        name, _, version = package.rpartition("@")
        manifest = INSTALLED / name / "package.json"
        if manifest.exists() and (about := json.loads(manifest.read_text()))["version"] == version:
            command = ("node", str(manifest.parent / next(iter(about["bin"].values()))), *arguments)
            return scenario.model_copy(update={"real": scenario.real.model_copy(update={"command": command})})
    return scenario


class RandomCalls:
    """Arguments follow each tool's schema, with values mostly taken from the task's own state."""

    def __init__(self, task: Task) -> None:
        self._rng = Random(f"{task.id} {task.seed}")
        self._tools = task.tools
        with State(task.initial_state) as state:
            files = dict(state.files)
            views = state.query("SELECT name FROM sqlite_master WHERE name NOT IN ('simrl_files', 'files', 'records')")
            rows = [row for view in views for row in state.query(f"SELECT * FROM {view['name']}")]
        cells = [cell for row in rows for cell in row.values()]
        paths = [*files, *(path.rpartition("/")[0] for path in files if "/" in path)]
        self._paths = [*paths, *(f"/workspace/{path}" for path in paths), *_ODD_PATHS]
        self._numbers = [cell for cell in cells if isinstance(cell, int)] + [-1, 0, 1, 2, 3, 100]
        lines = [line for text in files.values() for line in (text or "").splitlines()]
        self._texts = [*([cell for cell in cells if isinstance(cell, str)] or lines), *_PASSAGES, "port", "o"]

    def draw(self) -> Call:
        tool = self._rng.choice(self._tools)
        arguments = self._value("", tool.parameters)
        arguments.pop("cursor", None)  # Pagination offers it, and no server knows it.
        luck = self._rng.random()
        if luck < 0.02:
            return Call(f"{tool.name}_v2", arguments)
        if luck < 0.06 and arguments:
            del arguments[self._rng.choice(list(arguments))]
        elif luck < 0.12:
            arguments[self._rng.choice([*arguments, "surplus"])] = self._rng.choice(_WRONG_VALUES)
        return Call(tool.name, arguments)

    def _value(self, name: str, schema: dict[str, Any]) -> Any:
        rng = self._rng
        match schema["type"]:
            case "object":
                chosen = [
                    key for key in schema["properties"] if key in schema.get("required", ()) or rng.random() < 0.3
                ]
                return {key: self._value(key, schema["properties"][key]) for key in chosen}
            case "array":
                return [self._value(name, schema["items"]) for _ in range(rng.choice([0, 1, 1, 1, 2, 3]))]
            case "boolean":
                return rng.random() < 0.5
            case "integer" | "number":
                return rng.choice(self._numbers)
        if re.fullmatch("paths?|source|destination", name):
            return rng.choice(self._paths)
        return rng.choice(schema.get("enum") or (_GLOBS if "pattern" in name.lower() else self._texts))


def calls_for(task: Task) -> Iterator[Call]:
    random_calls = RandomCalls(task)
    yield from (random_calls.draw() for _ in range(RANDOM_CALLS // 2))
    yield from task.solution.calls if task.solution else ()
    yield from (random_calls.draw() for _ in range(RANDOM_CALLS // 2))


async def compare(scenario: Scenario, episodes: int) -> list[Comparison]:
    comparisons = []
    schemas = {tool.name: validator(tool.parameters) for tool in scenario.tools}
    server = real_system(scenario).backend(Meter())
    try:
        async with EnvironmentSpec(scenario).opened() as twin:
            for seed in range(episodes):
                task = make_task(scenario, scenario.tasks[seed % len(scenario.tasks)].id, seed).under(())
                await twin.reset(task)
                await server.reset(task)
                for call in calls_for(task):
                    turn = await twin.step(call)
                    breaks_schema = call.name not in schemas or bool(violation(schemas[call.name], call.arguments))
                    said = Observation(turn.observation, turn.is_error)
                    comparisons.append(Comparison(call, breaks_schema, said, await server.call(call)))
    finally:
        await server.close()
    return comparisons


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--show", action="store_true", help="print each turn that differs")
    options = parser.parse_args()
    for name in SCENARIOS:
        turns = asyncio.run(compare(with_installed_server(load_scenario(name)), options.episodes))
        misses = [turn for turn in turns if not turn.matches()]
        print(
            f"{name}: {1 - len(misses) / len(turns):.1%} of {len(turns):,} turns match,"
            f" {sum(turn.matches(masked=False) for turn in turns) / len(turns):.1%} byte for byte"
            f" ({sum(turn.server.is_error for turn in turns):,} were errors,"
            f" {sum(turn.breaks_schema for turn in turns):,} broke the schema)."
            f" Misses: {dict(Counter(turn.call.name for turn in misses).most_common()) or 'none'}"
        )
        for turn in misses if options.show else ():
            print(f"  {turn.call}\n    twin:   {turn.twin.text!r}\n    server: {turn.server.text!r}")


if __name__ == "__main__":
    main()
