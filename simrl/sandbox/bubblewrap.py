"""The command line that makes a sandbox. All that a sandbox can see of this machine is listed here."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path

from simrl.core.errors import EnvironmentFailure
from simrl.sandbox.python import INTERPRETER, VENV, python_with
from simrl.sandbox.settings import SandboxSettings

OWN_FOLDER = "/opt/simrl"
_UID = "1000"
_NOBODY = "65534"
# Not the whole of /usr: containers keep a user's project in /usr/src or /usr/local.
_PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
_SYSTEM = (
    *(f"{root}/{name}" for root in ("/usr", "") for name in _PROGRAMS),
    *("/usr/include", "/usr/share", "/etc/alternatives", "/etc/ld.so.cache"),
)
_INPUTRC = "set disable-completion on\nset enable-bracketed-paste off\nset bell-style none\n"


@contextmanager
def command_line(settings: SandboxSettings, arguments: list[str]) -> Iterator[tuple[list[str], list[int]]]:
    """To run Python with these arguments as a sandbox's first process, and the descriptors to pass to it."""
    bwrap, python = _program("bwrap", "bubblewrap 0.8 or later"), python_with(settings.packages)
    for path in settings.mounts:
        if not Path(path).exists():
            raise EnvironmentFailure(f"the sandbox is to mount {path}, which does not exist")
    system = [path for path in _SYSTEM if Path(path).exists()]
    system_links = {path: str(Path(path).readlink()) for path in system if Path(path).is_symlink()}
    mounts = {path: path for path in (*system, *settings.mounts) if path not in system_links}
    mounts |= python.mounts | {f"{OWN_FOLDER}/inside": str(Path(__file__).resolve().with_name("inside"))}
    size = str(settings.disk_mb * 2**20)

    with ExitStack() as stack:
        files = {}
        for path, text in (_system_files(settings) | python.scripts).items():
            file = stack.enter_context(tempfile.TemporaryFile())
            os.pwrite(file.fileno(), text.encode(), 0)
            files[path] = file.fileno()
        options = [
            # With a user namespace of its own, a command could mount a tmpfs of any size.
            ("--unshare-all", "--unshare-user", "--disable-userns", "--uid", _UID, "--gid", _UID),
            ("--as-pid-1", "--die-with-parent", "--new-session", "--hostname", settings.host),
            *(("--symlink", target, path) for path, target in (system_links | python.links).items()),
            ("--proc", "/proc", "--dev", "/dev"),
            *(("--size", size, "--tmpfs", path) for path in ("/workspace", "/tmp", "/dev/shm")),
            *(("--ro-bind", source, path) for path, source in mounts.items()),
            *(("--tmpfs", path, "--remount-ro", path) for path in python.hidden if path not in settings.mounts),
            *(("--perms", "0755", "--file", str(descriptor), path) for path, descriptor in files.items()),
            ("--dir", "/tmp/home", "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", OWN_FOLDER),
        ]
        line = [bwrap, *chain.from_iterable(options), "--", str(INTERPRETER), *arguments]
        if os.geteuid() == 0:
            line = _as_nobody(line, [*mounts.values(), bwrap], system_links)
        yield line, list(files.values())


def environment(settings: SandboxSettings) -> dict[str, str]:
    return {
        "PATH": f"{VENV}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        "HOME": "/tmp/home",
        "USER": settings.user,
        "LANG": "C.UTF-8",
        "PAGER": "cat",
        # Python would take a file for unchanged after an edit of the same length within the same second.
        "PYTHONDONTWRITEBYTECODE": "1",
    } | settings.env


def _as_nobody(line: list[str], sources: list[str], links: Mapping[str, str]) -> list[str]:
    """Root's sandbox would still own root's files and devices, and the kernel would not limit its processes.

    So `nobody` makes it. The outer bubblewrap only brings what is to be mounted within that user's reach.
    """
    options = [
        ("--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"),
        *(("--symlink", target, path) for path, target in links.items()),
        ("--bind", "/proc", "/proc", "--dev", "/dev", "--dir", "/tmp"),
        *(("--dir", str(Path(path).parent), "--ro-bind", path, path) for path in dict.fromkeys(sources)),
    ]
    dropping = [_program("setpriv", "util-linux"), "--reuid", _NOBODY, "--regid", _NOBODY, "--clear-groups"]
    return [line[0], *chain.from_iterable(options), "--", *dropping, "--inh-caps=-all", "--", *line]


def _system_files(settings: SandboxSettings) -> dict[str, str]:
    return {
        "/etc/passwd": f"{settings.user}:x:{_UID}:{_UID}::/tmp/home:/bin/bash\n",
        "/etc/group": f"{settings.user}:x:{_UID}:\n",
        "/etc/hosts": f"127.0.0.1 localhost {settings.host}\n",
        "/etc/inputrc": _INPUTRC,
    }


def _program(name: str, package: str) -> str:
    if (path := shutil.which(name)) is None:
        raise EnvironmentFailure(
            f"commands run only in a sandbox, and there is no `{name}` on PATH to make one; install {package} (Linux)"
        )
    return os.path.realpath(path)
