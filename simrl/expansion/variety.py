"""How much environments differ: enough for each to be kept, and in all."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any

from simrl.core.state import Row

SAME_STATE = 0.9
"""The share of their rows that two states have in common, from which they count as one."""

Content = frozenset[tuple[str, int]]
"""The rows and values that set a state apart. Each is numbered, so that a repeated one counts again."""


@dataclass(frozen=True)
class GeneratedTask:
    """A verified environment."""

    line: str
    """The task, as JSON."""
    seeds: tuple[str, ...]
    is_test: bool
    wordings: tuple[str, ...]
    prompt: str
    content: Content
    rows: int
    solution: str
    calls: int


def content_of(
    tables: Mapping[str, list[Row]], keys: Mapping[str, Collection[str]], values: Mapping[str, Any]
) -> Content:
    """Without the tables' keys: the same rows under other ids are the same state."""
    parts = Counter(map(repr, values.items()))
    for name, rows in tables.items():
        ignored = {"id", *keys.get(name, ())}
        parts.update(repr([name, *(cell for key, cell in row.items() if key not in ignored)]) for row in rows)
    return frozenset((part, number) for part, count in parts.items() for number in range(count))


def plain(request: str) -> str:
    return " ".join(request.casefold().split())


def similarity(first: frozenset[Any], second: frozenset[Any]) -> float:
    shared = len(first & second)
    return shared / (len(first) + len(second) - shared) if first or second else 1.0


def measures(tasks: Sequence[GeneratedTask]) -> dict[str, Any]:
    def spread(numbers: list[int]) -> dict[str, int]:
        return {"least": min(numbers), "median": median_low(numbers), "most": max(numbers)}

    tests = sum(each.is_test for each in tasks)
    return {
        "environments": len(tasks),
        "train": len(tasks) - tests,
        "test": tests,
        "by_goals": {str(n): count for n, count in sorted(Counter(len(each.seeds) for each in tasks).items())},
        "distinct": {
            "states": len({each.content for each in tasks}),
            "solutions": len({each.solution for each in tasks}),
            "prompts": len({each.prompt for each in tasks}),
            "wordings": len({wording for each in tasks for wording in each.wordings}),
        },
        "rows": spread([each.rows for each in tasks]),
        "calls": spread([each.calls for each in tasks]),
    }
