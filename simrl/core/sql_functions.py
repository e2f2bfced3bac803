"""SQLite's functions of chance and time, replaced so that the same seed and statements give the same values."""

import sqlite3
from functools import cached_property, partial
from hashlib import shake_128
from typing import Any

NOW = "2026-01-01 12:00:00"
"""In UTC. It is one instant for all seeds, so that the dates in a scenario's tables mean the same in each task."""

_DATE_FUNCTIONS: tuple[str, ...] = ("date", "time", "datetime", "julianday", "unixepoch", "strftime")
_DATE_FUNCTIONS += ("timediff",) if sqlite3.sqlite_version_info >= (3, 43) else ()
_KEYWORDS = {"current_timestamp": NOW, "current_date": NOW[:10], "current_time": NOW[11:]}


class SeededFunctions:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.draws = 0
        """How many random values were asked for. Setting it back repeats them."""

    def install(self, database: sqlite3.Connection) -> None:
        longest = database.getlimit(sqlite3.SQLITE_LIMIT_LENGTH)
        database.create_function("random", 0, self._random)
        database.create_function("randomblob", 1, partial(self._randomblob, longest))
        for name in _DATE_FUNCTIONS:
            database.create_function(name, -1, partial(self._date_function, name), deterministic=True)
        for name, value in _KEYWORDS.items():
            database.create_function(name, 0, partial(str, value), deterministic=True)

    def close(self) -> None:
        if "_builtins" in vars(self):
            self._builtins.close()

    def _random(self) -> int:
        return int.from_bytes(self._next_bytes(8), signed=True)

    def _randomblob(self, longest: int, size: Any) -> bytes:
        size = size if isinstance(size, int) else self._builtin("CAST(? AS INTEGER)", [size]) or 0
        if size > longest:
            raise OverflowError  # sqlite3 turns it into SQLite's own "string or blob too big".
        return self._next_bytes(max(size, 1))

    def _next_bytes(self, size: int) -> bytes:
        self.draws += 1
        return shake_128(f"{self._seed}/{self.draws}".encode()).digest(size)

    def _date_function(self, name: str, *arguments: Any) -> Any:
        """SQLite's own function, with `NOW` for the present and with UTC as the machine's time zone."""
        formats = 1 if name == "strftime" else 0
        time, *rest = [NOW if str(value).lower() == "now" else value for value in arguments[formats:]] or [NOW]
        if str(time).lower() in ("subsec", "subsecond"):  # This modifier may stand first, and the time is then now.
            time, rest = NOW, [time, *rest]
        zoneless = [modifier for modifier in rest if str(modifier).lower() not in ("localtime", "utc")]
        values = [*arguments[:formats], time, *zoneless]
        return self._builtin(f"{name}({', '.join('?' * len(values))})", values)

    def _builtin(self, expression: str, values: list[Any]) -> Any:
        return self._builtins.execute(f"SELECT {expression}", values).fetchone()[0]

    @cached_property
    def _builtins(self) -> sqlite3.Connection:
        """A database on which nothing is replaced."""
        return sqlite3.connect(":memory:", check_same_thread=False)
