"""How a sandbox answers a scenario's tools: by a script of the scenario's, or as a tool that is built in."""

import json
import re
from collections.abc import Mapping
from typing import Any

from simrl.core.calls import Observation, text_or_json
from simrl.sandbox.bubblewrap import OWN_FOLDER
from simrl.sandbox.python import VENV
from simrl.sandbox.sandbox import Refused, Result, Sandbox
from simrl.scenario.real import RealShell
from simrl.scenario.schema import ToolSpec

BUILT_IN = {
    "terminal": ("keystrokes",),
    "bash": ("command",),
    "read_file": ("path",),
    "write_file": ("path", "content"),
    "edit_file": ("path", "old", "new"),
}
"""The text arguments that each one needs."""

_FILE_TOOLS = [f"{VENV}/bin/python", "-I", "-S", "-X", "utf8", f"{OWN_FOLDER}/inside/file_tools.py"]
_CONTROL_KEY = re.compile(r"C-([a-z\\])\n?")


def built_in_for(tool: ToolSpec) -> str | None:
    """By its name. A shell has many names, so one is also known by its argument."""
    names = (tool.name, "terminal", "bash")
    return next((name for name in names if name in BUILT_IN and tool.properties.keys() >= set(BUILT_IN[name])), None)


async def answer(tool: ToolSpec, given: Mapping[str, Any], sandbox: Sandbox, real: RealShell) -> Observation:
    arguments, timeout_s = tool.defaults | dict(given), real.timeout_s
    try:
        if script := real.shell.tools.get(tool.name):
            variables = _variables(tool, arguments)
            return _tool_reply(await sandbox.run(["bash", "-c", script], timeout_s, variables), timeout_s)
        name = built_in_for(tool)
        assert name is not None
        if wrong := [key for key in BUILT_IN[name] if not isinstance(arguments.get(key), str)]:
            return Observation(f"Invalid arguments for {tool.name}: {wrong[0]} must be text.", is_error=True)
        if name == "terminal":
            result = await sandbox.type(_keys(arguments["keystrokes"]), _duration(arguments), timeout_s)
            return Observation(_with_notes(result.output, result.notes))
        if name == "bash":
            result = await sandbox.run(["bash", "-c", "--", arguments["command"]], timeout_s)
            # A command that fails, such as a test run, is still a call that did its work.
            ending = _timed_out(timeout_s) if result.exit_code is None else f"exit code {result.exit_code}"
            return Observation(_with_notes(result.output, [*result.notes, ending]), is_error=result.exit_code is None)
        request = json.dumps({key: arguments[key] for key in BUILT_IN[name]}, ensure_ascii=False)
        return _tool_reply(await sandbox.run([*_FILE_TOOLS, name], timeout_s, stdin=request), timeout_s)
    except Refused as refusal:
        return Observation(f"Error: {refusal}", is_error=True)


def _variables(tool: ToolSpec, arguments: Mapping[str, Any]) -> dict[str, str]:
    """Only declared arguments, so that a policy cannot set PATH or BASH_ENV for the script."""
    values = {re.sub(r"\W", "_", name): arguments.get(name) for name in tool.properties}
    return {name: text_or_json(v) for name, v in values.items() if v is not None}


def _keys(keystrokes: str) -> str:
    control = _CONTROL_KEY.fullmatch(keystrokes)
    return chr(ord(control[1]) & 0x1F) if control else keystrokes


def _duration(arguments: Mapping[str, Any]) -> float:
    return duration if isinstance(duration := arguments.get("duration"), int | float) else 1.0


def _tool_reply(result: Result, timeout_s: float) -> Observation:
    if result.exit_code == 0:
        return Observation(_with_notes(result.output, result.notes))
    notes = [*result.notes, _timed_out(timeout_s)] if result.exit_code is None else result.notes
    return Observation(_with_notes(result.output.rstrip(), notes) or f"[exit code {result.exit_code}]", is_error=True)


def _timed_out(timeout_s: float) -> str:
    return f"killed: over the limit of {timeout_s:g} s"


def _with_notes(output: str, notes: list[str]) -> str:
    lines = [output.removesuffix("\n")] if output else []
    return "\n".join([*lines, *(f"[{note}]" for note in notes)]) if notes else output
