"""One sandbox, from the outside: it is filled with files, runs commands, and is read back."""

import asyncio
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from simrl.core.errors import EnvironmentFailure
from simrl.sandbox.bubblewrap import command_line, environment
from simrl.sandbox.inside.workspace import Entry
from simrl.sandbox.settings import SandboxSettings

_GRACE_S = 120
"""For the supervisor to answer, beyond the time that a command may take."""
_CLOSING_S = 5
_MAX_REPLY_BYTES = 2**30
_SUPERVISOR = ["-E", "-S", "-X", "utf8", "-m", "inside.supervisor"]


class Refused(Exception):
    """The sandbox works, but what was done to it or asked of it leaves it unable to do this."""


@dataclass(frozen=True)
class Result:
    output: str
    """Standard output and standard error, as they came."""
    notes: list[str]
    """What was killed for which limit."""
    exit_code: int | None = None
    """None if the command did not end in time."""


class Sandbox:
    """Any method but `close` may raise `EnvironmentFailure`. Commands never run outside bubblewrap."""

    def __init__(self, settings: SandboxSettings) -> None:
        self._settings = settings
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        self._process: asyncio.subprocess.Process | None = None
        self._one_at_a_time = asyncio.Lock()

    async def open(self) -> None:
        with command_line(self._settings, _SUPERVISOR) as (line, descriptors):
            try:
                self._process = await asyncio.create_subprocess_exec(
                    *line,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._stderr,
                    env={},
                    cwd="/",
                    pass_fds=descriptors,
                    start_new_session=True,
                    limit=_MAX_REPLY_BYTES,
                )
            except OSError as error:
                raise _cannot_start(str(error)) from None
        limits = self._settings.model_dump(include={"memory_mb", "disk_mb", "processes", "cpu_s", "output_kb"})
        await self._exchange({"limits": limits, "environment": environment(self._settings)})

    async def fill(self, entries: Sequence[Entry]) -> None:
        await self._ask("fill", entries=entries)

    async def read(self) -> tuple[list[Entry], str]:
        """The workspace, and the limit that it is over, if any. The entries then stop short."""
        reply = await self._exchange(["read", {}])
        if "refused" in reply:
            return [], f"what cannot be read ({reply['refused']})"
        return reply["entries"], reply["excess"]

    async def run(
        self, argv: Sequence[str], timeout_s: float, env: Mapping[str, str] | None = None, stdin: str = ""
    ) -> Result:
        _check_text(*argv, *(env or {}).values(), stdin)
        return Result(**await self._ask("run", argv=argv, env=env or {}, stdin=stdin, timeout_s=timeout_s))

    async def type(self, keys: str, duration: float, timeout_s: float) -> Result:
        """At a terminal, which lasts from one call to the next."""
        _check_text(keys)
        return Result(**await self._ask("type", keys=keys, duration=duration, timeout_s=timeout_s))

    async def stop_jobs(self) -> None:
        await self._ask("stop_jobs")

    async def close(self) -> None:
        process, self._process = self._process, None
        self._stderr.close()
        if process and process.stdin:
            # The supervisor then exits by itself, and so leaves no orphan for the machine's init to reap.
            process.stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _CLOSING_S)
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            await process.communicate()

    async def __aenter__(self) -> Self:
        try:
            await self.open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ask(self, name: str, **arguments: Any) -> dict[str, Any]:
        # A terminal that has to be started first may take the time twice.
        reply = await self._exchange([name, arguments], 2 * arguments.get("timeout_s", 0))
        if "refused" in reply:
            raise Refused(reply["refused"])
        return reply

    async def _exchange(self, request: Any, seconds: float = 0) -> dict[str, Any]:
        assert self._process and self._process.stdin and self._process.stdout
        try:
            async with self._one_at_a_time, asyncio.timeout(seconds + _GRACE_S):
                self._process.stdin.write(json.dumps(request).encode() + b"\n")
                reply: dict[str, Any] = json.loads(await self._process.stdout.readline())
                return reply
        except TimeoutError:
            raise EnvironmentFailure(f"the sandbox gave no answer in {seconds + _GRACE_S:g} s") from None
        except ValueError:
            said = os.pread(self._stderr.fileno(), 2000, 0).decode(errors="replace").strip()
            if isinstance(request, dict):
                raise _cannot_start(said) from None
            raise EnvironmentFailure(f"the sandbox ended: {said or 'it was killed'}") from None


def check_sandbox(settings: SandboxSettings) -> None:
    """Raises `EnvironmentFailure` unless this machine can make one. It tries, since only that tells."""
    with command_line(settings, ["-I", "-S", "-c", ""]) as (line, descriptors):
        try:
            tried = subprocess.run(
                line, stdin=subprocess.DEVNULL, capture_output=True, env={}, pass_fds=descriptors, timeout=_GRACE_S
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise _cannot_start(type(error).__name__) from None
    if tried.returncode:
        raise _cannot_start(tried.stderr.decode(errors="replace").strip())


def _cannot_start(said: str) -> EnvironmentFailure:
    return EnvironmentFailure(
        f"commands run only in a sandbox, and bubblewrap could not make one ({said or 'it gave no reason'}); "
        "it must be version 0.8 or later, on a machine that allows user namespaces"
    )


def _check_text(*texts: str) -> None:
    if any(character == "\0" or "\ud800" <= character <= "\udfff" for text in texts for character in set(text)):
        raise Refused("the text must be valid Unicode, without NUL")
