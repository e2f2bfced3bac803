"""How fast mcp_perturb expands with no model: `python benchmarks/expand_speed.py [COUNT]`, 4,000 by default."""

import json
import resource
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory


def simrl(label: str, *arguments: object) -> dict:
    """Runs a command, which must exit with 0, and gives its JSON."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, "-m", "simrl", *map(str, arguments), "--json"]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{label}: {wall:.1f} s, {cpu:.1f} s of CPU, peak so far {after.ru_maxrss >> 10} MiB", flush=True)
    return json.loads(output)


def straddling(tasks: Path) -> list[str]:
    """The seeds that have generated tasks on both sides, read from the file and not from the report."""
    sides = defaultdict(set)
    for task in map(json.loads, tasks.read_text().splitlines()):
        for seed in task["id"].rpartition(".")[0].split("+"):
            sides[seed].add(task["split"])
    return [seed for seed, splits in sides.items() if len(splits) > 1]


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 4_000
    with TemporaryDirectory() as folder:
        out, tasks = Path(folder, "expanded.yaml"), Path(folder, "expanded.tasks.jsonl")
        report = simrl(f"expand to {count:,}", "expand", "mcp_perturb", "--count", count, "--out", out)
        for key in ("environments", "train", "test", "by_goals", "distinct", "rows", "calls", "dropped"):
            print(f"  {key}: {report[key]}")
        print(f"  file: {tasks.stat().st_size / 2**20:.1f} MiB; seeds on both sides of the split: {straddling(tasks)}")
        simrl("load it and compile one task", "compile", out)
        verdicts = list(simrl("check it", "check", out)["tasks"].values())
        print(f"  verified: {sum(verdict.startswith('verified') for verdict in verdicts):,} of {len(verdicts):,}")
