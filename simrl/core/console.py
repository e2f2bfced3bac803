"""The terminal: results on standard output, everything else on standard error.

Most of what is printed was written by a user, a server or a model, so nothing here lets the terminal obey it.
"""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper

from rich.console import Console, ConsoleOptions, RenderableType
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    Task,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.segment import Segment
from rich.table import Column
from rich.text import Text

from simrl.core.errors import InputError, RunFailure
from simrl.core.interrupts import noting_swallowed_interrupts
from simrl.core.text import printable, printable_json

_RECENT_S = 300
"""The time left is estimated from the progress in this many seconds. A step of a real model on a CPU takes a minute."""


class _InertConsole(Console):
    def __init__(self, *, stderr: bool) -> None:
        super().__init__(markup=False, emoji=False, highlight=False, stderr=stderr)

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        """Every text, table and progress bar comes through here. Rich's own styles are not in the text."""
        for segment in super().render(renderable, options):
            yield segment if segment.control else segment._replace(text=printable(segment.text))


out: Console = _InertConsole(stderr=False)
err: Console = _InertConsole(stderr=True)


def say(*parts: object, sep: str = " ") -> None:
    """`print` for a command's results. What a terminal would obey is spelt out, and JSON keeps its meaning."""
    sys.stdout.write(f"{printable_json(sep.join(map(str, parts)))}\n")
    sys.stdout.flush()


def warn(text: object) -> None:
    err.print(f"Warning: {text}", style="yellow", soft_wrap=True)


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is a scheduler's Ctrl-C."""


class _TimeLeft(TimeRemainingColumn):
    def render(self, task: Task) -> Text:
        return Text() if task.finished or task.time_remaining is None else super().render(task) + " left"


def progress_bars() -> Progress:
    """Each bar's description may be changed as it goes, to show how the work is doing."""
    description = TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold"))
    bar, count, elapsed, left = (Column(no_wrap=True) for _ in range(4))
    return Progress(
        BarColumn(20, table_column=bar),
        MofNCompleteColumn(table_column=count),
        TimeElapsedColumn(elapsed),
        _TimeLeft(table_column=left),
        description,
        console=err,
        refresh_per_second=2,
        speed_estimate_period=_RECENT_S,
    )


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Around an entry point: bad input exits with 2 and a failed job with 1, with the cause and no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with noting_swallowed_interrupts():
            yield
    except KeyboardInterrupt as interrupt:
        for note in dict.fromkeys(getattr(interrupt, "__notes__", ())):
            err.print(note, soft_wrap=True)
        raise SystemExit(143 if isinstance(interrupt, Terminated) else 130) from None
    except (InputError, RunFailure, OSError) as error:
        sys.stderr.write(f"{printable(str(error))}\n")
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None
