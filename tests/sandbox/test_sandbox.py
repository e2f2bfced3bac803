"""What a command in the sandbox cannot reach, and cannot use up."""

import asyncio
import os
import socket
import stat
import subprocess
import sys
import uuid

import psutil
import pytest

from simrl.core.errors import EnvironmentFailure
from simrl.sandbox.files import entries_of, with_workspace
from simrl.sandbox.sandbox import Refused, Sandbox, SandboxSettings
from tests.real_servers import no_process_left, survivors  # noqa: F401
from tests.sandboxes import needs_bubblewrap

pytestmark = needs_bubblewrap

LONG = 600
"""A time limit that no test reaches."""


@pytest.fixture
async def sandbox():
    async with Sandbox(SandboxSettings(memory_mb=100, disk_mb=2, processes=12, output_kb=1)) as opened:
        yield opened


async def run(sandbox, command):
    return await sandbox.run(["bash", "-c", command], LONG)


async def files(sandbox):
    entries, excess = await sandbox.read()
    with with_workspace(b"", entries) as state:
        return dict(state.files), excess


def running(word):
    return [p.pid for p in psutil.Process().children(recursive=True) if p.status() != "zombie" and word in p.cmdline()]


async def test_it_sees_none_of_the_users_files_or_variables(tmp_path, monkeypatch):
    (private := tmp_path / "private.txt").write_text("kumquat")
    monkeypatch.setenv("PRIVATE_TOKEN", "kumquat")
    async with Sandbox(SandboxSettings(env={"GIVEN": "yes"})) as sandbox:
        result = await run(sandbox, f"cat {private}; test -e {__file__} || echo no project; cat /proc/*/environ; env")
        assert "No such file" in result.output and "no project" in result.output and "GIVEN=yes" in result.output
        assert "kumquat" not in result.output
        await run(sandbox, f"mkdir -p {tmp_path}; echo changed > {private}")
    assert private.read_text() == "kumquat"


async def test_a_mount_can_be_read_and_not_written(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (shared / "data").write_text("given")
    shared.chmod(0o777)
    (shared / "data").chmod(0o666)
    (tmp_path / "beside").write_text("")
    async with Sandbox(SandboxSettings(mounts=(str(shared),))) as sandbox:
        result = await run(sandbox, f"cat {shared}/data; echo; ls {tmp_path}; echo x > {shared}/data")
    assert result.output.startswith("given\nshared\n") and "Read-only file system" in result.output
    assert (shared / "data").read_text() == "given"


async def test_it_reaches_no_listener_outside_but_can_serve_itself(sandbox):
    name = f"\0simrl-test-{uuid.uuid4().hex}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind(name)
        abstract.listen()
        program = f"""
from socket import *
print(socket().connect_ex({tcp.getsockname()!r}) != 0, socket(AF_UNIX).connect_ex({name!r}) != 0)
own = create_server({tcp.getsockname()!r})
print(socket().connect_ex(own.getsockname()), [name for _, name in if_nameindex()][0])
"""
        assert (await sandbox.run(["python", "-c", program], LONG)).output == "True True\n0 lo\n"
        for listener in (tcp, abstract):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()


async def test_it_has_no_privilege_even_when_simrl_is_root(sandbox):
    result = await run(sandbox, "grep -E 'CapEff|NoNewPrivs' /proc/self/status; test -O /usr/bin || echo not mine")
    assert result.output.split() == ["CapEff:", "0" * 16, "NoNewPrivs:", "1", "not", "mine"]
    assert (await run(sandbox, "unshare --user true")).exit_code == 1
    assert (await run(sandbox, "touch /new /dev/new /etc/new /opt/venv/new")).output.count("Read-only") == 4


async def test_a_command_can_neither_end_the_supervisor_nor_answer_for_it(sandbox):
    result = await run(sandbox, "kill -KILL 1; kill -INT 1; kill -STOP 1; echo '{}' > /proc/1/fd/1")
    assert "Permission denied" in result.output
    assert (await run(sandbox, "echo alive")).output == "alive\n"


async def test_a_command_past_its_time_is_killed_with_its_children(sandbox):
    assert (await sandbox.run(["bash", "-c", "sleep 1001 | sleep 1001"], 0.2)).exit_code is None
    assert not survivors(running("1001"))
    assert (await run(sandbox, "echo next")).output == "next\n"


async def test_a_job_that_spins_runs_out_of_processor_time():
    async with Sandbox(SandboxSettings(cpu_s=1)) as sandbox:
        assert (await run(sandbox, "while :; do :; done")).exit_code == 137


async def test_memory_is_limited_for_one_process_and_for_all_together(sandbox):
    assert "MemoryError" in (await run(sandbox, "python -S -c 'bytearray(200 << 20)'")).output
    hold = "python -S -c 'import time; held = b\"x\" * (60 << 20); time.sleep(1002)'"
    result = await run(sandbox, f"{hold} & {hold} & wait -n")
    assert (result.exit_code, result.notes) == (137, ["killed: over the limit of 100 MB of memory"])


async def test_processes_are_limited_in_each_sandbox_apart(sandbox):
    program = "import os, signal\nfor count in range(50):\n if not os.fork(): signal.pause()\n print(count, flush=True)"
    async with Sandbox(SandboxSettings(processes=12)) as other:
        for each in (sandbox, other):
            output = (await each.run(["python", "-S", "-c", program], LONG)).output
            assert "BlockingIOError" in output and max(int(word) for word in output.split("T")[0].split()) == 9


@pytest.mark.parametrize("folder", ["/workspace", "/tmp", "/dev/shm"])
async def test_each_folder_that_can_be_written_fills_up(sandbox, folder):
    result = await run(sandbox, f"cd {folder}; for name in a b c; do head -c 1M /dev/zero > $name; done; cat * | wc -c")
    assert "No space left on device" in result.output and int(result.output.split()[-1]) <= 2 << 20


async def test_endless_empty_files_are_stopped(sandbox):
    result = await run(sandbox, "for ((n = 0; ; n++)); do : > /tmp/$n; done")
    assert (result.exit_code, result.notes) == (137, ["killed: over the limit of 50,000 files"])


async def test_long_output_keeps_its_start_and_its_end(sandbox):
    whole = "".join(f"{number}\n" for number in range(1, 100_001))
    expected = f"{whole[:512]}\n[{len(whole) - 1024:,} bytes left out]\n{whole[-512:]}"
    assert (await run(sandbox, "seq 100000")).output == expected


async def test_a_job_outlives_its_command_but_not_the_sandbox():
    async with Sandbox(SandboxSettings()) as sandbox:
        await run(sandbox, "mkfifo go done; setsid bash -c 'cat go; echo logged; echo > done; exec sleep 1003' &")
        assert (await run(sandbox, "echo > go; cat done")).exit_code == 0
        while not (jobs := running("1003")):
            await asyncio.sleep(0.01)
    assert not survivors(jobs)


async def test_closing_ends_a_command_that_nobody_waits_for():
    async with Sandbox(SandboxSettings()) as sandbox:
        call = asyncio.create_task(run(sandbox, "sleep 1004"))
        while not (jobs := running("1004")):
            await asyncio.sleep(0.01)
        call.cancel()
    assert not survivors(jobs)


@pytest.mark.slow
async def test_it_ends_when_simrl_is_killed():
    program = """
import asyncio
from simrl.sandbox.sandbox import Sandbox, SandboxSettings
async def main():
    async with Sandbox(SandboxSettings()) as sandbox:
        await sandbox.run(["sleep", "1005"], 1005)
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", program]) as host:
        while host.poll() is None and not running("1005"):
            await asyncio.sleep(0.05)
        started = [process.pid for process in psutil.Process(host.pid).children(recursive=True)]
        host.kill()
    assert started and not survivors(started)


async def test_reading_back_follows_no_link_and_opens_no_pipe(sandbox, tmp_path):
    (tmp_path / "private.txt").write_text("kumquat")
    links = f"ln -s {tmp_path}/private.txt file; ln -s {tmp_path} folder; ln -s /etc/passwd inside; ln -s . loop"
    await run(sandbox, f"{links}; mkfifo pipe; mkdir empty; printf 'a\\xff' > $'odd\\xff'")
    assert await files(sandbox) == ({"empty": None, "odd\\xff": "a\ufffd"}, "")
    modes = {path: mode for path, mode, *_ in (await sandbox.read())[0]}
    assert [path for path, mode in modes.items() if stat.S_ISLNK(mode)] == ["file", "folder", "inside", "loop"]


async def test_permissions_hide_nothing_from_the_checks_and_stay_as_they_were(sandbox):
    await sandbox.fill(entries_of({"secret/plan": "text"}))
    await run(sandbox, "chmod 0 secret/plan secret")
    assert await files(sandbox) == ({"secret/plan": "text"}, "")
    assert (await run(sandbox, "stat -c %a secret")).output == "0\n"


@pytest.mark.parametrize(
    ("command", "excess"),
    [
        ("truncate -s 2M a b", "more than 2 MB"),
        ("head -c 1M /dev/zero > a; ln a b; ln a c", "more than 2 MB"),
        ("mkdir -p $(printf 'd/%.0s' {1..80})", "64 levels"),
    ],
)
async def test_a_workspace_that_only_seems_small_is_not_read_whole(sandbox, command, excess):
    await run(sandbox, command)
    assert excess in (await files(sandbox))[1]


@pytest.mark.parametrize("command", ["a\0b", "\ud800", "x" * 200_000])
async def test_a_command_that_cannot_be_passed_on_is_refused_and_the_sandbox_goes_on(sandbox, command):
    with pytest.raises(Refused):
        await run(sandbox, command)
    assert (await run(sandbox, "true")).exit_code == 0


async def test_python_has_the_packages_that_were_named_and_no_others():
    async with Sandbox(SandboxSettings(packages=("jinja2",))) as sandbox:
        program = "from importlib.util import find_spec as f; print(*(bool(f(n)) for n in input().split()))"
        result = await sandbox.run(["python", "-c", program], LONG, stdin="jinja2 markupsafe pydantic simrl pip")
    assert result.output == "True True False False False\n"


async def test_a_sandbox_that_dies_is_a_failure_of_the_environment(sandbox):
    os.killpg(sandbox._process.pid, 9)
    await sandbox._process.wait()
    with pytest.raises(EnvironmentFailure, match="the sandbox ended"):
        await run(sandbox, "true")


PROMPT = "agent@sandbox:/workspace$"


async def test_the_terminal_keeps_its_state_and_answers_once_the_prompt_is_back(sandbox):
    async def screen(keys):
        return (await sandbox.type(keys, LONG, LONG)).output

    assert await screen("x=1; mkdir d\nls --color\n") == f"{PROMPT} x=1; mkdir d\n{PROMPT} ls --color\nd\n{PROMPT}"
    assert await screen("echo $") == f"{PROMPT} echo $"
    assert await screen("x\n") == f"{PROMPT} echo $x\n1\n{PROMPT}"
    assert await screen(f": {'long ' * 70}end\n") == f"{PROMPT} : {'long ' * 70}end\n{PROMPT}"
    await screen("cat > Makefile <<END\n\ttabbed\nEND\n")
    assert (await files(sandbox))[0]["Makefile"] == "\ttabbed\n"
    assert (await screen("exit\n")).startswith(f"{PROMPT} exit")
    assert await screen("echo $x.\n") == f"{PROMPT} echo $x.\n.\n{PROMPT}"


async def test_a_command_at_the_terminal_outlasts_its_duration_until_it_is_interrupted(sandbox):
    assert (await sandbox.type("echo first; sleep 1006\n", 0, LONG)).output == f"{PROMPT} echo first; sleep 1006\nfirst"
    assert (await sandbox.type("\x03", LONG, LONG)).output == f"^C\n{PROMPT}"
