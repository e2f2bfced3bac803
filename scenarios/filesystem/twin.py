"""A twin of the official filesystem server, over the state's files. Its wording is the server's, and Node's."""

import difflib
import json
import math
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from hashlib import sha256
from itertools import accumulate
from typing import Any
from urllib.parse import quote

from simrl import State, ToolError

ROOT = "/workspace"
FOLDER_BYTES = 4096
# The server goes further, but a policy must not be able to stall the twin.
MAX_PATTERN, MAX_GLOBS, MAX_DEPTH = 500, 256, 64
# The twin has no clock.
TIME = "Mon Jan 05 2026 09:00:00 GMT+0000 (Coordinated Universal Time)"
ERRNO = {
    "ENOENT": "no such file or directory",
    "ENOTDIR": "not a directory",
    "EISDIR": "illegal operation on a directory",
    "EEXIST": "file already exists",
    "ENAMETOOLONG": "name too long",
    "EINVAL": "invalid argument",
}
MEDIA = {
    **{suffix: f"image/{suffix}" for suffix in ("png", "jpeg", "gif", "webp", "bmp")},
    **{suffix: f"audio/{suffix}" for suffix in ("wav", "ogg", "flac")},
    "jpg": "image/jpeg",
    "svg": "image/svg+xml",
    "mp3": "audio/mpeg",
}


class Filesystem:
    def __init__(self, state: State) -> None:
        self._files = state.files

    def read_text_file(self, path: str, head: float = 0, tail: float = 0) -> str:
        found = self._resolve(path)
        if head and tail:
            raise ToolError("Cannot specify both head and tail parameters simultaneously")
        self._entry(found, "stat" if tail else "open")
        if head < 0 or tail < 0:
            return ""
        text = self._read(found)
        if tail:
            return "\n".join(text.replace("\r\n", "\n").split("\n")[-int(tail) :])
        return "\n".join(text.removesuffix("\n").split("\n")[: math.ceil(head)]) if head else text

    read_file = read_text_file

    def read_media_file(self, path: str) -> str:
        found = self._resolve(path)
        size = len(self._read(found).encode())
        if media := MEDIA.get(posixpath.splitext(found)[1][1:].lower()):
            return f"[{media.partition('/')[0]}: {media}, {size} bytes]"
        return f"[resource: file://{quote(found, safe='/:@!$&()*+,;=')}, {size} bytes]"

    def read_multiple_files(self, paths: list[str]) -> str:
        def section(path: str) -> str:
            try:
                return f"{path}:\n{self.read_text_file(path)}\n"
            except ToolError as error:
                return f"{path}: Error - {error}"

        return "\n---\n".join(map(section, paths))

    def write_file(self, path: str, content: str) -> str:
        found, tree = self._resolve(path), self._tree()
        if posixpath.dirname(found) not in tree and found != ROOT:
            raise _os_error("ENOENT", f"open '{found}'")
        if tree.get(found, "") is None:
            scratch = f"{found}.{sha256(content.encode()).hexdigest()[:32]}.tmp"  # The server's is random.
            raise _os_error("EISDIR", f"rename '{scratch}' -> '{found}'")
        self._files[_key(found)] = content
        return f"Successfully wrote to {path}"

    def edit_file(self, path: str, edits: list[dict[str, str]], dryRun: bool) -> str:
        found = self._resolve(path)
        before = after = self._read(found).replace("\r\n", "\n")
        for edit in edits:
            after = _edited(after, edit)
        if not dryRun:
            self._files[_key(found)] = after
        patch = _patch(found, before, after)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", patch))])
        return f"{fence}diff\n{patch}{fence}\n\n"

    def create_directory(self, path: str) -> str:
        found, tree = self._resolve(path), self._tree()
        if tree.get(found) is not None:
            raise _os_error("EEXIST", f"mkdir '{found}'")
        if found not in tree:
            self._files[_key(found)] = None
        return f"Successfully created directory {path}"

    def list_directory(self, path: str) -> str:
        return "\n".join(f"{_tag(text)} {name}" for name, text in self._list(self._resolve(path)).items())

    def list_directory_with_sizes(self, path: str, sortBy: str) -> str:
        entries = self._list(self._resolve(path))
        names = sorted(entries, key=(lambda name: -_size(entries[name])) if sortBy == "size" else _collation)
        sizes = {name: _size(text) for name, text in entries.items() if text is not None}
        lines = [f"{_tag(entries[n])} {n:<30} {f'{_in_units(sizes[n]):>10}' if n in sizes else ''}" for n in names]
        totals = f"Total: {len(sizes)} files, {len(entries) - len(sizes)} directories"
        return "\n".join([*lines, "", totals, f"Combined size: {_in_units(sum(sizes.values()))}"])

    def directory_tree(self, path: str, excludePatterns: list[str]) -> str:
        top = self._resolve(path)
        # A pattern without a star excludes that name at any depth.
        excluded = [*excludePatterns, *(f"**/{pattern}" for pattern in excludePatterns if "*" not in pattern)]

        def branch(folder: str) -> Iterator[dict[str, Any]]:
            for name, text in self._list(folder).items():
                if not _matches(posixpath.relpath(f"{folder}/{name}", top), excluded):
                    inside = {"type": "directory", "children": list(branch(f"{folder}/{name}"))} if text is None else {}
                    yield {"name": name, "type": "file"} | inside

        return json.dumps(list(branch(top)), ensure_ascii=False, indent=2)

    def move_file(self, source: str, destination: str) -> str:
        old, new, tree = self._resolve(source), self._resolve(destination), self._tree()
        if new in tree:
            raise ToolError(f"Destination already exists: {new}")
        if old not in tree or posixpath.dirname(new) not in tree:
            raise _os_error("ENOENT", f"rename '{old}' -> '{new}'")
        if new.startswith(f"{old}/"):
            raise _os_error("EINVAL", f"rename '{old}' -> '{new}'")
        for path in (path for path in tree if f"{path}/".startswith(f"{old}/")):
            self._files.pop(_key(path), None)
            self._files[_key(new + path.removeprefix(old))] = tree[path]
        if (parent := posixpath.dirname(old)) != ROOT:
            self._files[_key(parent)] = None  # It outlives its last file.
        return f"Successfully moved {source} to {destination}"

    def search_files(self, path: str, pattern: str, excludePatterns: list[str]) -> str:
        top = self._resolve(path)

        def hits(folder: str) -> Iterator[str]:
            for name, text in self._list(folder).items():
                relative = posixpath.relpath(f"{folder}/{name}", top)
                if _matches(relative, excludePatterns):
                    continue
                if _matches(relative, [pattern]):
                    yield f"{folder}/{name}"
                if text is None:
                    yield from hits(f"{folder}/{name}")

        return "\n".join(hits(top)) or "No matches found"

    def get_file_info(self, path: str) -> str:
        text = self._entry(self._resolve(path), "stat")
        facts = {
            "size": _size(text),
            **dict.fromkeys(("created", "modified", "accessed"), TIME),
            "isDirectory": json.dumps(text is None),
            "isFile": json.dumps(text is not None),
            "permissions": 755 if text is None else 644,
        }
        return "\n".join(f"{name}: {value}" for name, value in facts.items())

    def list_allowed_directories(self) -> str:
        return f"Allowed directories:\n{ROOT}"

    def _tree(self) -> dict[str, str | None]:
        """Every file and folder by absolute path, with the folders that the state only implies."""
        tree: dict[str, str | None] = {ROOT: None}
        for name, text in self._files.items():
            tree |= dict.fromkeys(f"{ROOT}/{name[: slash.start()]}" for slash in re.finditer("/", name))
            tree[f"{ROOT}/{name}"] = text
        return tree

    def _resolve(self, path: str) -> str:
        if re.match(r"[A-Za-z]:([\\/]|$)", path):
            raise ToolError(f"Access denied - Windows-style path received on a POSIX host: {path}")
        found = "/" + posixpath.normpath(posixpath.join(ROOT, re.sub("^~(?=/|$)", "/home/user", path))).lstrip("/")
        if not f"{found}/".startswith(f"{ROOT}/") or "\0" in found:
            raise ToolError(f"Access denied - path outside allowed directories: {found} not in {ROOT}")
        if found.count("/") > MAX_DEPTH:
            raise _os_error("ENAMETOOLONG", f"realpath '{found}'")
        if any(text is not None and found.startswith(f"{file}/") for file, text in self._tree().items()):
            raise _os_error("ENOTDIR", f"realpath '{found}'")
        return found

    def _entry(self, path: str, operation: str) -> str | None:
        if path not in (tree := self._tree()):
            raise _os_error("ENOENT", f"{operation} '{path}'")
        return tree[path]

    def _read(self, path: str) -> str:
        if (text := self._entry(path, "open")) is None:
            raise _os_error("EISDIR", "read")
        return text

    def _list(self, folder: str) -> dict[str, str | None]:
        if self._entry(folder, "scandir") is not None:
            raise _os_error("ENOTDIR", f"scandir '{folder}'")
        tree = self._tree()
        return {posixpath.basename(path): tree[path] for path in sorted(tree) if posixpath.dirname(path) == folder}


def _key(path: str) -> str:
    return path.removeprefix(f"{ROOT}/")


def _os_error(code: str, operation: str) -> ToolError:
    return ToolError(f"{code}: {ERRNO[code]}, {operation}")


def _tag(text: str | None) -> str:
    return "[DIR]" if text is None else "[FILE]"


def _size(text: str | None) -> int:
    return FOLDER_BYTES if text is None else len(text.encode())


def _in_units(size: int) -> str:
    power = max(size.bit_length() - 1, 0) // 10
    return f"{size / 1024**power:.2f} {'KMGT'[power - 1]}B" if power else f"{size} B"


def _collation(name: str) -> tuple[list[tuple[int, str]], str]:
    """Dictionary order: punctuation before digits and letters, with accents and case only breaking ties."""
    plain = [c for c in unicodedata.normalize("NFD", name.lower()) if not unicodedata.combining(c)]
    return [(" _-,;:!?.".index(c) if c in " _-,;:!?." else 9, c) for c in plain], name.swapcase()


def _matches(path: str, patterns: Sequence[str]) -> bool:
    """Globs with `**`, `{a,b}` and a leading `!`."""
    names, counts = path.split("/"), (len(_expanded(pattern.removeprefix("!"))) for pattern in patterns)
    if any(total > 4 * MAX_GLOBS for total in accumulate(counts)):
        raise ToolError("the list of patterns is too long")
    return any(
        any(_fits(names, glob.split("/")) for glob in _expanded(pattern.removeprefix("!"))) != pattern.startswith("!")
        for pattern in patterns
    )


def _fits(names: list[str], globs: list[str]) -> bool:
    used = {0}  # How many names the globs so far can stand for.
    for number, glob in enumerate(globs, 1):
        if not (used := {count for count in used if count < len(names)}):
            return False
        if glob == "**":
            used = {len(names)} if number == len(globs) else set(range(min(used), len(names)))
        else:
            used = {count + 1 for count in used if fnmatchcase(names[count], glob)}
    return len(names) in used


@lru_cache(maxsize=4 * MAX_GLOBS)
def _expanded(pattern: str) -> list[str]:
    """Each choice in braces multiplies the globs, so a short pattern can stand for millions."""
    waiting, globs = [pattern], []
    while waiting:
        if len(pattern) > MAX_PATTERN or len(waiting) + len(globs) > MAX_GLOBS:
            raise ToolError("pattern is too long")
        glob = waiting.pop()
        if choice := re.search(r"\{([^{},]*,[^{}]*)\}", glob):
            waiting += (glob[: choice.start()] + one + glob[choice.end() :] for one in choice[1].split(","))
        else:
            globs.append(glob)
    return globs


def _edited(text: str, edit: dict[str, str]) -> str:
    """The first exact match is replaced, or else the first run of lines that differs only in its outer spaces."""
    old, new = (edit[key].replace("\r\n", "\n") for key in ("oldText", "newText"))
    if old in text:
        return text.replace(old, new, 1)
    lines, wanted = text.split("\n"), old.split("\n")
    for start in range(len(lines)):
        if [line.strip() for line in lines[start : start + len(wanted)]] != [line.strip() for line in wanted]:
            continue
        margin, replacement = _indent(lines[start]), new.split("\n")
        replacement[0] = margin + replacement[0].lstrip()
        for number, (was, now) in enumerate(zip(wanted[1:], replacement[1:], strict=False), 1):
            if _indent(was) and _indent(now):
                replacement[number] = margin + " " * (len(_indent(now)) - len(_indent(was))) + now.lstrip()
        return "\n".join([*lines[:start], *replacement, *lines[start + len(wanted) :]])
    raise ToolError(f"Could not find exact match for edit:\n{edit['oldText']}")


def _indent(line: str) -> str:
    return line.removesuffix(line.lstrip())


def _patch(path: str, before: str, after: str) -> str:
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    lines = [f"Index: {path}\n", "=" * 67 + "\n", f"--- {path}\toriginal\n", f"+++ {path}\tmodified\n"]
    for line in list(difflib.unified_diff(old, new, n=4))[2:]:
        if line.startswith("@@"):
            line = re.sub(r"([-+]\d+) ", r"\1,1 ", line)  # A length of one is written out.
        lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    return "".join(lines)
