"""Filling /workspace, and reading it back."""

# pathlib is slow to import, and this starts for each episode.
# ruff: noqa: PTH101, PTH103, PTH123, PTH208, PTH211

import os
import stat
from binascii import a2b_base64, b2a_base64
from contextlib import ExitStack, suppress

WORKSPACE = "/workspace"
MAX_FILES = 50_000
MAX_DEPTH = 64
MAX_PATH = 2048

Entry = tuple[str, int, str, int | None]
"""A path, its mode, its data in base 64, and when it was modified, in nanoseconds. None is now."""


class TooLarge(Exception):
    pass


def fill(entries: list[Entry]) -> None:
    """The workspace is empty and nothing runs yet. Links come last, so nothing is written through one."""
    for path, mode, data, _ in sorted(entries, key=lambda entry: stat.S_ISLNK(entry[1])):
        target = f"{WORKSPACE}/{path}"
        os.makedirs(target if stat.S_ISDIR(mode) else target.rpartition("/")[0], exist_ok=True)
        if stat.S_ISLNK(mode):
            os.symlink(a2b_base64(data), target)
        elif stat.S_ISREG(mode):
            with open(target, "wb") as file:
                file.write(a2b_base64(data))
    for path, mode, _, modified in sorted(entries, key=lambda entry: entry[0], reverse=True):
        if modified is not None:  # make goes by it.
            os.utime(f"{WORKSPACE}/{path}", ns=(modified, modified), follow_symlinks=False)
        if not stat.S_ISLNK(mode):
            os.chmod(f"{WORKSPACE}/{path}", stat.S_IMODE(mode))


def read(most_bytes: int) -> tuple[list[Entry], str]:
    """Files, folders and links, and why the list stops short, if it does. A link is never followed."""
    entries: list[Entry] = []
    left = most_bytes

    def visit(folder: int | None, name: str, path: str) -> None:
        nonlocal left
        if len(entries) > MAX_FILES or path.count("/") > MAX_DEPTH or len(path) > MAX_PATH:
            raise TooLarge(f"more than {MAX_FILES:,} files, {MAX_DEPTH} levels or {MAX_PATH:,} characters in a path")
        status = os.lstat(name, dir_fd=folder)
        mode, modified = status.st_mode, status.st_mtime_ns
        if stat.S_ISLNK(mode):
            entries.append((path, mode, _encoded(os.fsencode(os.readlink(name, dir_fd=folder))), modified))
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
            return
        with ExitStack() as stack:
            # Else `chmod 0` would hide a file from the checks.
            if mode & (needed := 0o500 if stat.S_ISDIR(mode) else 0o400) != needed:
                os.chmod(name, stat.S_IMODE(mode) | needed, dir_fd=folder)
                stack.callback(os.chmod, name, stat.S_IMODE(mode), dir_fd=folder)
            opened = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            stack.callback(os.close, opened)
            if stat.S_ISDIR(mode):
                entries.extend([(path, mode, "", modified)] if path else [])
                for child in sorted(os.listdir(opened)):
                    with suppress(OSError):  # A job in the background has just removed or replaced it.
                        visit(opened, child, f"{path}/{child}" if path else child)
                return
            # Sparse files and hard links can add up to more than the disk holds.
            if (left := left - (size := os.fstat(opened).st_size)) < 0:
                raise TooLarge(f"more than {most_bytes >> 20} MB")
            entries.append((path, mode, _encoded(os.read(opened, size)), modified))

    try:
        visit(None, WORKSPACE, "")
    except TooLarge as error:
        return entries, str(error)
    return entries, ""


def _encoded(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()
