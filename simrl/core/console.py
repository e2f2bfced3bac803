"""The terminal: results on standard output, everything else on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

from simrl.core.errors import InputError, RunFailure

# Markup is off because most of what is printed was written by a user or a model.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Bad input exits with 2 and a failed job with 1, each with its cause and no traceback."""
    try:
        yield
    except (InputError, RunFailure) as error:
        print(error, file=sys.stderr)
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None
