"""How often the twin of `gitea` says what the real Gitea says: `python benchmarks/gitea_match.py`.

Each episode is a task's solution with random calls around it, on all twelve tools: some sensible, some on things that
do not exist, some with odd values. All fit their schema, so the server answers each one. A turn matches if its text
and its error flag are the same, byte for byte. The two final states are compared too.
"""

import argparse
import asyncio
from collections import Counter
from dataclasses import dataclass
from random import Random
from typing import Any

from simrl import Call, Observation, State, Task, load_scenario, make_task
from simrl.envs.backends import real_system
from simrl.envs.protocol import Backend, Meter
from simrl.envs.twin import Twin
from simrl.scenario.schema import ToolSpec

RANDOM_CALLS = 24
"""In each episode."""

_ODD_TEXTS = ("", " ", " padded ", "Ünï ✓ 😀", 'a "quote" \\', "two\nlines", "<b>&", "100%", "a_b", "long " * 60, "#3")


@dataclass(frozen=True)
class Comparison:
    call: Call
    twin: Observation
    server: Observation


class RandomCalls:
    def __init__(self, task: Task, tools: tuple[ToolSpec, ...]) -> None:
        self._rng, self._tools = Random(f"{task.id} {task.seed}"), tools
        with State(task.initial_state) as state:
            rows = state.tables()
        titles = [issue["title"] for issue in rows["issues"]]
        labels, users = [label["name"] for label in rows["labels"]], rows["users"]
        # Few issues, so that reads meet what writes did.
        busy = [*rows["dependencies"][0].values(), rows["assignees"][0]["issue"], rows["issue_labels"][0]["issue"]]
        texts = titles[:8], _ODD_TEXTS
        self._values: dict[str, tuple[Any, Any]] = {
            "owner": (["acme"] * 6, ["ACME", "agent", "nobody", "acme/shop"]),
            "repo": (["shop"] * 6, ["Shop", "store", "shop.git"]),
            "index": (busy, [0, -1, 999, rows["issues"][-1]["number"] + 1]),
            "id": ([1, 2, 3, 4, 5], [0, 6, 99, -1]),
            "page": ([1, 2, 3], [0, -1, 99]),
            "limit": ([1, 5, 30, 50], [0, -1, 100]),
            "q": ([*titles[:4], "cart", "SLOW", "again", "is", busy[0]], [*_ODD_TEXTS, "slow cart", "nothing like it"]),
            "labels": (labels, ["no-such", "Bug", "", 1, 99, ",".join(labels[:2]), f"{labels[0]},no-such"]),
            "assignees": ([user["login"] for user in users], ["no-such", "", "AGENT", "acme", users[-1]["full_name"]]),
            "name": (["new", "later", labels[0]], [*_ODD_TEXTS, "kind/bug"]),
            "color": (["#00aabb", "FF0000", "#abc"], ["red", "", "#12345"]),
            "title": texts,
            "body": texts,
        }

    def draw(self) -> Call:
        tool = self._rng.choice(self._tools)
        return Call(tool.name, self._value("", tool.parameters))

    def _value(self, name: str, schema: dict[str, Any]) -> Any:
        rng = self._rng
        if schema["type"] == "object":
            chosen = [key for key in schema["properties"] if key in schema.get("required", ()) or rng.random() < 0.45]
            return {key: self._value(key, schema["properties"][key]) for key in chosen}
        if schema["type"] == "array":
            return [self._value(name, schema["items"]) for _ in range(rng.choice([0, 1, 1, 1, 2, 3]))]
        if "enum" in schema:
            return rng.choice(schema["enum"])
        value = rng.choice(self._values[name][rng.random() < (0.04 if name in ("owner", "repo") else 0.25)])
        return str(value) if schema["type"] == "string" else value


async def compare(seeds: range) -> tuple[list[Comparison], int]:
    """Each turn, and the number of episodes that ended in the same state."""
    scenario, turns, same_states = load_scenario("gitea"), [], 0
    twin, server = Twin(scenario), real_system(scenario).backend(Meter())
    try:
        for seed in seeds:
            task = make_task(scenario, scenario.tasks[seed % len(scenario.tasks)].id, seed)
            assert task.solution is not None
            await twin.reset(task)
            await server.reset(task)
            random_calls = RandomCalls(task, scenario.tools)
            calls = [random_calls.draw() for _ in range(RANDOM_CALLS)]
            calls[RANDOM_CALLS // 2 : RANDOM_CALLS // 2] = task.solution.calls
            turns += [Comparison(call, await twin.call(call), await server.call(call)) for call in calls]
            same_states += await _rows(twin) == await _rows(server)
    finally:
        await twin.close()
        await server.close()
    return turns, same_states


async def _rows(backend: Backend) -> dict[str, list[str]]:
    return {name: sorted(map(str, rows)) for name, rows in (await backend.state()).tables().items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=10_000, help="the twin was written against seeds below 1,000")
    parser.add_argument("--show", action="store_true", help="print each turn that differs")
    options = parser.parse_args()
    turns, same_states = asyncio.run(compare(range(options.first_seed, options.first_seed + options.episodes)))
    misses = [turn for turn in turns if turn.twin != turn.server]
    errors = [turn for turn in turns if turn.server.is_error]
    print(
        f"gitea: {1 - len(misses) / len(turns):.1%} of {len(turns):,} turns match byte for byte, and"
        f" {sum(turn.twin == turn.server for turn in errors):,} of the {len(errors):,} errors."
        f" {same_states} of {options.episodes} episodes end in the same state."
        f" Misses: {dict(Counter(turn.call.name for turn in misses).most_common()) or 'none'}"
    )
    for turn in misses if options.show else ():
        print(f"  {turn.call}\n    twin:   {turn.twin.text[-300:]}\n    server: {turn.server.text[-300:]}")


if __name__ == "__main__":
    main()
