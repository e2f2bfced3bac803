"""The default run's time and memory, and how quickly the authoring commands answer.

python benchmarks/main_job.py [OVERRIDE...]
python benchmarks/main_job.py --network [OVERRIDE...]   lists every address that the run turns to (needs strace)
"""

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
from measuring import memory_gb, total

RUN = [sys.executable, "-m", "simrl.run", "+scenario=mcp_perturb"]


def measure_run(command: list[str]) -> None:
    started, samples = time.perf_counter(), []
    with psutil.Popen(command) as job:
        while job.poll() is None:
            # With shared pages counted once, and once for each process.
            samples.append((total(memory_gb, job), total(lambda process: process.memory_info().rss / 1e9, job)))
            time.sleep(1)
    pss, rss = map(max, zip(*samples, strict=True))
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
