"""From a scenario's `real` to what starts its server: the command line and the environment."""

import os
import re
import sys
from collections.abc import Mapping

from simrl.scenario.real import Real, Secret
from simrl.scenario.variables import fill_text

# What npx, uvx and pip need to reach a registry, and Python to find its code. All else stays out: a server may
# show its environment to the policy.
_INHERITED = re.compile(
    r"(https?|no|all)_proxy|npm_config_(registry|cache|userconfig)|(pip|uv)_(default_index|index_url|cache_dir)"
    r"|ssl_cert_(file|dir)|node_extra_ca_certs|lang|lc_all|tmpdir|pythonpath|ld_library_path",
    re.IGNORECASE,
)


def command_line(real: Real, paths: Mapping[str, str]) -> list[str]:
    program, *arguments = (fill_text(word, paths) for word in real.command)
    return [sys.executable if program in ("python", "python3") else program, *arguments]


def environment(real: Real, paths: Mapping[str, str]) -> dict[str, str]:
    """Besides HOME, PATH and the few others that the SDK passes on."""
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    return inherited | {name: resolve(value, paths) for name, value in real.env.items()}


def resolve(setting: str | Secret, paths: Mapping[str, str] | None = None) -> str:
    return setting.reveal() if isinstance(setting, Secret) else fill_text(setting, paths or {})


def address(real: Real) -> str:
    """The server, in words that are safe to print and to store."""
    return printable(real.url) if real.url else " ".join(real.command)


def printable(url: str | Secret) -> str:
    return f"${url.from_env}" if isinstance(url, Secret) else re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)


def redact(text: str, real: Real) -> str:
    for secret in real.secrets:
        if value := os.environ.get(secret.from_env, "").strip():
            text = text.replace(value, f"${secret.from_env}")
    return text
