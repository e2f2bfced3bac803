"""A Ctrl-C that lands while SQLite is calling back into Python, which sqlite3 would turn into an error of the SQL."""

import sqlite3
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_swallowed: dict[int, KeyboardInterrupt] = {}
"""By thread."""


@contextmanager
def noting_swallowed_interrupts() -> Iterator[None]:
    """Around an entry point, since it changes the whole process."""
    previous = sys.unraisablehook

    def note(unraisable: Any) -> None:
        callback = getattr(unraisable.object, "func", unraisable.object)
        if not str(getattr(callback, "__module__", "")).startswith(("simrl.core.state", "simrl.core.sql_functions")):
            previous(unraisable)
        elif isinstance(unraisable.exc_value, KeyboardInterrupt):
            _swallowed[threading.get_ident()] = unraisable.exc_value

    sys.unraisablehook = note
    sqlite3.enable_callback_tracebacks(True)
    try:
        yield
    finally:
        sqlite3.enable_callback_tracebacks(False)
        sys.unraisablehook = previous


def raise_swallowed_interrupt() -> None:
    """Where a statement has failed."""
    if interrupt := _swallowed.pop(threading.get_ident(), None):
        raise interrupt from None
