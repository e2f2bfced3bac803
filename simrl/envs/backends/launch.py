"""From a scenario's `real` to what starts its server: the command line and the environment."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from simrl.core.errors import Problem
from simrl.scenario.real import RealMcp, Secret
from simrl.scenario.real.command import RealCommand
from simrl.scenario.variables import fill_text

GUARD = Path(__file__).with_name("guard.py")

# What npx, uvx and pip need to reach a registry, and Python to find its code. All else stays out: a server may
# show its environment to the policy.
_INHERITED = re.compile(
    r"(https?|no|all)_proxy|npm_config_(registry|cache|userconfig)|(pip|uv)_(default_index|index_url|cache_dir)"
    r"|ssl_cert_(file|dir)|node_extra_ca_certs|lang|lc_all|tmpdir|pythonpath|ld_library_path",
    re.IGNORECASE,
)


def command_line(real: RealCommand, paths: Mapping[str, str], key: str = "command") -> list[str]:
    program, *arguments = (fill_text(word, paths) for word in real.commands[key])
    return [sys.executable if program in ("python", "python3") else program, *arguments]


def guarded(command: list[str], scratch: Path, max_line_bytes: int) -> list[str]:
    """Under guard.py, which ends it and removes `scratch` if simrl dies."""
    return [sys.executable, "-I", "-S", str(GUARD), str(scratch), str(max_line_bytes), *command]


def environment(real: RealCommand, paths: Mapping[str, str]) -> dict[str, str]:
    """Besides HOME, PATH and the few others that the SDK passes on."""
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    return inherited | {name: resolve(value, paths) for name, value in real.env.items()}


def resolve(setting: str | Secret, paths: Mapping[str, str] | None = None) -> str:
    return setting.reveal() if isinstance(setting, Secret) else fill_text(setting, paths or {})


def address(real: RealMcp) -> str:
    """The server, in words that are safe to print and to store."""
    return without_secrets(real.url) if real.url else " ".join(real.command)


def without_secrets(url: str | Secret) -> str:
    return f"${url.from_env}" if isinstance(url, Secret) else re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)


def missing_program(real: RealCommand) -> Iterator[Problem]:
    for key in () if "PATH" in real.env else real.commands:
        program = command_line(real, {}, key)[0]
        if "{" not in program and not shutil.which(real.folder / program if "/" in program else program):
            hint = "; write the command as a list, one word an entry" if " " in program else ""
            yield Problem(f"real.{key}: there is no program {program!r} to run{hint}", real.place(key))
