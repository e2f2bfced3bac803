"""Writing traces, so that their file holds only whole lines whatever happens."""

import mmap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from simrl.core.calls import Tool, text_or_json, to_json
from simrl.core.console import warn
from simrl.core.episode import Episode, Message
from simrl.core.errors import InputError, Place
from simrl.core.files import is_cut_short, writing
from simrl.core.traces import FORMAT_VERSION, VERSION_KEY, read_traces

_OUR_START = f'{{"{VERSION_KEY}"'.encode()


def trace_record(episode: Episode, tools: Iterable[Tool]) -> dict[str, Any]:
    """One line of a trace file, as data."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": episode.prompt}]
    number = 0
    for turn in episode.events:
        if isinstance(turn, Message):
            messages.insert(0 if turn.role == "system" else len(messages), {"role": turn.role, "content": turn.text})
            continue
        number += 1
        arguments = text_or_json(turn.arguments)
        call = {"id": f"call_{number}", "type": "function", "function": {"name": turn.name, "arguments": arguments}}
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": turn.observation, "is_error": turn.is_error},
        ]
    if episode.answer:
        messages.append({"role": "assistant", "content": episode.answer})
    functions = [tool.as_function() for tool in tools]
    return {
        VERSION_KEY: FORMAT_VERSION,
        "scenario": episode.scenario,
        "task": episode.task,
        "seed": episode.seed,
        "tools": functions,
        "messages": messages,
    }


def prepare(path: Path, append: bool) -> None:
    """Raises `InputError` if traces could not be added there."""
    with writing(path):
        if path.is_file() and path.stat().st_size:
            if not append:
                raise InputError.at(Place(str(path)), "this file exists; name another, or add to it with --append")
            _finish_last_line(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()


def add(path: Path, record: dict[str, Any]) -> None:
    """All of the line or, with an `OSError` or an interrupt, none of it."""
    # A lone surrogate can only be inside a JSON string, where its escape is the right spelling.
    rest = memoryview(f"{to_json(record)}\n".encode(errors="backslashreplace"))
    with path.open("ab", buffering=0) as file:
        size = path.stat().st_size
        try:
            while rest:
                rest = rest[file.write(rest) :]
        finally:
            if rest and path.is_file():
                file.truncate(size)


def _finish_last_line(path: Path) -> None:
    """A recording that was killed may have left part of one, which is dropped. Nothing else ever is."""
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0) as content:
            start = content.rfind(b"\n") + 1
            last = content[start:]
        if is_cut_short(last, _OUR_START):
            file.truncate(start)
            warn(f"{path} ended in part of a trace, which is now removed.")
            last = b""
        if start or last:
            read_traces(path)
        if last:
            file.seek(0, 2)
            file.write(b"\n")
