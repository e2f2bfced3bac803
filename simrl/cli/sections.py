"""The titled lists in which commands report."""

from collections.abc import Collection, Iterable

from simrl.core.console import say
from simrl.core.text import printable_line


def print_section(title: str, lines: Iterable[str]) -> None:
    """Nothing, if there are no lines."""
    if shown := list(map(printable_line, lines)):
        say(f"\n{title}", *shown, sep="\n  ")


def aligned(rows: Collection[tuple[str, object]]) -> list[str]:
    width = max((len(name) for name, _ in rows), default=0)
    return [f"{name:<{width}}  {value}" for name, value in rows]
