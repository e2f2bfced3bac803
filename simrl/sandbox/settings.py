"""What a sandbox holds, and what it may use."""

from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints

from simrl.core.validation import Model, Name


def _absolute(path: str) -> str:
    if not path.startswith("/") or not path.strip("/.") or "\0" in path:
        raise ValueError(f"{path!r} must be an absolute path, other than /")
    return path


ShellName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_Label = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9-]{0,30}$")]


class SandboxSettings(Model):
    user: _Label = "agent"
    host: _Label = "sandbox"
    env: dict[ShellName, Annotated[Name, StringConstraints(pattern=r"^[^\x00]*$")]] = Field(default_factory=dict)
    """Besides PATH, HOME and a few others. Nothing comes from simrl's own environment."""
    packages: tuple[Name, ...] = ()
    """Python packages that are installed beside simrl. The sandbox's Python gets these, and what they require."""
    mounts: tuple[Annotated[str, AfterValidator(_absolute)], ...] = ()
    """More files or folders of this machine, read-only and at the same paths."""
    memory_mb: Annotated[int, Field(ge=32, le=2**20)] = 1024
    """For all processes together."""
    disk_mb: Annotated[int, Field(ge=1, le=256)] = 64
    """For each of /workspace, /tmp and /dev/shm."""
    processes: Annotated[int, Field(ge=4, le=4096)] = 128
    """At once. A thread counts as one."""
    cpu_s: Annotated[int, Field(ge=1, le=86_400)] = 300
    """For each process, which ends a job that was left spinning in the background."""
    output_kb: Annotated[int, Field(ge=1, le=4096)] = 32
    """Of one call's output. The middle of a longer one is left out."""
