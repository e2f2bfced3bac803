"""The default run's time and memory, and how quickly the authoring commands answer.

python benchmarks/main_job.py [OVERRIDE...]
python benchmarks/main_job.py --network [OVERRIDE...]   lists every address that the run turns to (needs strace)
"""

import contextlib
import ipaddress
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

RUN = [sys.executable, "-m", "simrl.run", "+scenario=mcp_perturb"]


def memory_of(root: psutil.Process) -> tuple[int, int]:
    """Over a process and all its descendants: with shared pages counted once (PSS), and once each (RSS)."""
    pss = rss = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                memory = process.memory_full_info()
                pss, rss = pss + memory.pss, rss + memory.rss
    return pss, rss


def measure_run(command: list[str]) -> None:
    started, samples = time.perf_counter(), []
    with psutil.Popen(command) as job:
        while job.poll() is None:
            samples.append(memory_of(job))
            time.sleep(1)
    pss, rss = (max(column) / 1e9 for column in zip(*samples, strict=True))
    print(f"run: exit {job.returncode}, {time.perf_counter() - started:.0f} s, peak {pss:.2f} GB PSS, {rss:.2f} GB RSS")


def measure_authoring() -> None:
    for name in ("check", "compile"):
        seconds = []
        for _ in range(7):
            started = time.perf_counter()
            subprocess.run([sys.executable, "-m", "simrl", name, "mcp_perturb"], check=True, capture_output=True)
            seconds.append(time.perf_counter() - started)
        print(f"simrl {name}: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s")


def list_addresses(command: list[str], log: Path) -> None:
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    subprocess.run(["strace", "-f", "--seccomp-bpf", "-qq", "-s", "0", "-e", calls, "-o", log, *command], check=True)
    pattern = r'^\d+ +(\w+)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"'
    for (call, text), count in sorted(Counter(re.findall(pattern, log.read_text(), re.MULTILINE)).items()):
        address = ipaddress.ip_address(text)
        is_loopback = (getattr(address, "ipv4_mapped", None) or address).is_loopback
        print(f"{call} {text}: {count}{'' if is_loopback else '  NOT LOOPBACK'}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        overrides = [argument for argument in sys.argv[1:] if argument != "--network"]
        run = [*RUN, f"run_dir={scratch}/run", *overrides]
        if "--network" in sys.argv:
            list_addresses(run, Path(scratch, "strace.log"))
        else:
            measure_run(run)
            measure_authoring()
