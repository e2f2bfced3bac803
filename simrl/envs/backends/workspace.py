"""A server's own folder and database: written from a task's state, and read back for the checks."""

import re
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from simrl.core.calls import each_text
from simrl.core.errors import EnvironmentFailure
from simrl.core.state import MAX_VALUE_BYTES, SqlError, State
from simrl.scenario.hidden_state import WORKSPACE
from simrl.scenario.real.command import RealCommand

# The folder itself, and not the same letters in /home/ann/workspace or /workspaces.
_WORKSPACE = re.compile(rf"(?:(?<![\w./~-])|(?<=file://)){WORKSPACE}(?![\w-]|\.\w)")
_LOCK_WAIT_S = 1


class Workspace:
    """Lives as long as one server does.

    The policy says /workspace where the server says `workdir`. Calls, replies, files and rows are all translated,
    so that a path which the policy wrote into a file is found again when it searches for it.
    """

    def __init__(self, real: RealCommand) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="simrl-")).resolve()
        self.workdir = self.root / WORKSPACE.lstrip("/")
        self.database = self.root / "state.sqlite"
        self.workdir.mkdir()
        self._sources = real.sources
        self._has_files, self._has_tables = real.names("workdir"), real.names("database")
        self._snapshot = b""
        self._files_table = ""
        self._had_files = False

    def command_folder(self) -> Path:
        """Where the server is to run."""
        return self._sources.placed(self.root / "sources")

    def to_server(self, value: Any) -> Any:
        if not self._has_files:
            return value
        return each_text(value, lambda text: _WORKSPACE.sub(lambda _: str(self.workdir), text))

    def to_policy(self, value: Any) -> Any:
        return each_text(value, lambda text: text.replace(f"{self.root}/", "/").replace(str(self.root), "/"))

    def restore(self, snapshot: bytes) -> None:
        """In place, so that a running server that holds the folder or the database open sees the new state."""
        self._snapshot = snapshot
        with _failing_to("restore"):
            if self._has_files:
                self._write_files()
            if self._has_tables:
                self._write_tables()

    def read(self) -> State:
        """The state now. What the server was never given is as the task has it."""
        with _failing_to("read"):
            state = State(self._read_tables() if self._has_tables else self._snapshot)
            if self._has_files:
                state.files.clear()
                state.files.update(self._read_files(self.workdir))
            elif self._has_tables and self._had_files:
                with State(self._snapshot) as initial:
                    state.files.update(initial.files)
            return state

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)

    def _write_files(self) -> None:
        self.workdir.mkdir(exist_ok=True)
        for path in self.workdir.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        with State(self._snapshot) as state:
            for name, content in state.files.items():
                path = self.workdir / name
                (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
                if content is not None:
                    path.write_bytes(self.to_server(content).encode())

    def _read_files(self, folder: Path) -> Iterator[tuple[str, str | None]]:
        """Links are not followed: they could lead a check, or a judge's prompt, out of the workspace."""
        entries = [path for path in folder.iterdir() if not path.is_symlink()] if folder.is_dir() else []
        if not entries and folder != self.workdir:
            yield folder.relative_to(self.workdir).as_posix(), None
        for path in entries:
            if path.is_dir():
                yield from self._read_files(path)
            elif path.is_file():
                name = path.relative_to(self.workdir).as_posix()
                if path.stat().st_size > MAX_VALUE_BYTES:
                    raise OSError(f"{name} is over the limit of {MAX_VALUE_BYTES >> 20} MiB")
                yield name, self.to_policy(path.read_bytes().decode(errors="replace"))

    def _write_tables(self) -> None:
        with self._in_memory(self._snapshot, WORKSPACE, self.to_server) as source, self._on_disk() as target:
            # The server gets the scenario's tables and none of ours.
            (self._files_table,) = source.execute("SELECT sql FROM sqlite_master WHERE name = 'simrl_files'").fetchone()
            self._had_files = bool(source.execute("SELECT 1 FROM simrl_files LIMIT 1").fetchall())
            source.execute("DROP TABLE simrl_files")
            target.execute("PRAGMA synchronous = OFF")
            source.backup(target, progress=_unless_locked)

    def _read_tables(self) -> bytes:
        with self._on_disk() as source:
            source.execute("SELECT count(*) FROM sqlite_master").fetchall()  # Says why, if it cannot be read.
            snapshot = bytearray(source.serialize())
        snapshot[18:20] = b"\1\1"  # The server may have switched to a write-ahead log, which memory cannot have.
        with self._in_memory(bytes(snapshot), str(self.root), self.to_policy) as copy:
            copy.execute(self._files_table)
            return copy.serialize()

    def _on_disk(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self.database, timeout=_LOCK_WAIT_S, isolation_level=None))

    @contextmanager
    def _in_memory(self, snapshot: bytes, path: str, translate: Callable[[str], str]) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
            database.deserialize(snapshot)
            if not (self._has_files and path.encode() in snapshot):
                yield database
                return
            # Through a dump and not UPDATE, which would fire the scenario's triggers.
            with closing(sqlite3.connect(":memory:", isolation_level=None)) as translated:
                translated.executescript(translate("\n".join(database.iterdump())))
                yield translated


def _unless_locked(status: int, remaining: int, total: int) -> None:
    """Left alone, a backup waits for a lock for ever."""
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        raise sqlite3.OperationalError("database is locked")


@contextmanager
def _failing_to(verb: str) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, sqlite3.Error, SqlError) as error:
        raise EnvironmentFailure(f"cannot {verb} the real server's state: {error}") from None
