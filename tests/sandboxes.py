"""For the tests that need bubblewrap. They aim only at files and listeners that they set up themselves."""

import json
import shutil

import pytest

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")


def tool(name, *arguments):
    properties = {argument: {"type": "string"} for argument in arguments}
    return {"name": name, "parameters": {"type": "object", "properties": properties}}


def on_a_shell(folder, *checks, real=(), files=(), tools=(), task=(), **keys):
    """The path of a scenario with a `bash` tool and a real shell."""
    document = {
        "tools": [tool("bash", "command"), *tools],
        "state": {"files": dict(files)},
        "tasks": [{"id": "try", "prompt": "Try it.", "checks": list(checks or [{"called": "bash"}]), **dict(task)}],
        "real": {"shell": True} | dict(real),
    }
    (path := folder / "shell.json").write_text(json.dumps(document | keys, indent=1))
    return path


def bash(command):
    return ("bash", {"command": command})
