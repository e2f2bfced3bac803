"""Between a state's files, which are text, and a sandbox's workspace, which also has modes, links and bytes."""

import json
import stat
from base64 import b64decode, b64encode
from collections.abc import Mapping
from hashlib import sha256
from pathlib import PurePosixPath

from simrl.core.state import MAX_VALUE_BYTES, State
from simrl.sandbox.inside.workspace import Entry

_TABLE = "simrl_workspace"
"""In a state that was read from a sandbox: its entries, as JSON in parts. Scenarios see no table of simrl's."""
_MAX_TEXT_BYTES = MAX_VALUE_BYTES - 2**16


def entries_of(files: Mapping[str, str | None]) -> list[Entry]:
    """A file that starts with `#!` can be run."""
    return [
        (path, stat.S_IFDIR | 0o755, "", None)
        if text is None
        else (path, stat.S_IFREG | (0o755 if text.startswith("#!") else 0o644), _encoded(text), None)
        for path, text in files.items()
    ]


def with_workspace(snapshot: bytes, entries: list[Entry]) -> State:
    """That state, with these files in place of its own. The checks of files see no links."""
    kept = [entry for entry in entries if not stat.S_ISLNK(entry[1])]
    parents = {path.rpartition("/")[0] for path, *_ in kept}
    files = {
        _readable(path): None if stat.S_ISDIR(mode) else _text(b64decode(data))
        for path, mode, data, _ in kept
        if path not in parents
    }
    state, exact = State(snapshot), json.dumps(entries)
    state.query("DELETE FROM simrl_files")
    state.insert("simrl_files", [{"path": path, "content": content} for path, content in files.items()])
    state.define(f"CREATE TABLE {_TABLE} (part TEXT)")
    state.insert(_TABLE, [{"part": exact[at : at + _MAX_TEXT_BYTES]} for at in range(0, len(exact), _MAX_TEXT_BYTES)])
    return state


def is_from_a_sandbox(state: State) -> bool:
    return bool(state.query("SELECT 1 FROM sqlite_master WHERE name = :name", {"name": _TABLE}))


def workspace_of(state: State, laid_over: Mapping[str, str | None]) -> list[Entry]:
    """Exactly as it was read from a sandbox, if it was. Whatever is in the way of `laid_over` is left out."""
    if is_from_a_sandbox(state):
        rowids = [row["id"] for row in state.query(f"SELECT rowid AS id FROM {_TABLE} ORDER BY rowid")]
        parts = (state.query(f"SELECT part FROM {_TABLE} WHERE rowid = :id", {"id": id})[0]["part"] for id in rowids)
        entries: list[Entry] = json.loads("".join(parts))
    else:
        entries = entries_of(state.files)
    above = {str(parent) for path in laid_over for parent in PurePosixPath(path).parents}
    replaced = tuple(f"{path}/" for path in laid_over)
    kept = [entry for entry in entries if entry[0] not in above and not f"{entry[0]}/".startswith(replaced)]
    return kept + entries_of(laid_over)


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()


def _readable(path: str) -> str:
    """A name on a disk need not be UTF-8."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _text(data: bytes) -> str:
    text = data.decode(errors="replace")
    return text if len(text.encode()) <= _MAX_TEXT_BYTES else f"[{len(data):,} bytes, {sha256(data).hexdigest()}]"
