"""The terminal: results on standard output, everything else on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from simrl.core.errors import InputError, RunFailure
from simrl.core.text import printable

# Markup is off because most of what is printed was written by a user or a model.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is a scheduler's Ctrl-C."""


def progress_bars() -> Progress:
    """Each bar's description may be changed as it goes, to show how the work is doing."""
    description = TextColumn("{task.description}", markup=False)
    return Progress(
        BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), description, console=err, refresh_per_second=2
    )


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Around an entry point: bad input exits with 2 and a failed job with 1, with the cause and no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        yield
    except KeyboardInterrupt as interrupt:
        for note in dict.fromkeys(getattr(interrupt, "__notes__", ())):
            print(note, file=sys.stderr)
        raise SystemExit(143 if isinstance(interrupt, Terminated) else 130) from None
    except (InputError, RunFailure, OSError) as error:
        print(printable(str(error)), file=sys.stderr)
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None
