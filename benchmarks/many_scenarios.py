"""How soon a run over 4,000 generated scenarios starts, and its peak memory.

python benchmarks/many_scenarios.py [--folder FOLDER] [OVERRIDE...]

It is the default run, with the tiny policy. The scenarios are generated the first time, which is not timed, and kept.
Times count from the command's start. Processor seconds and memory are those of all its processes, Ray's included.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from measuring import cpu_s, describe_load, memory_gb, total
from peers import SCRATCH

from simrl.core.files import written_whole

MILESTONES = {
    "the scenarios are read and checked": "run.sqlite",
    "Ray and the pool are started, and the warm start begins": "wandb",
    "the warm start is done": "start",
    "the start is evaluated, and the first step is done": "checkpoints",
    "the run is done": "summary.json",
}
"""Each by what then appears in the run's folder."""


def generated():
    if not (folder := SCRATCH / "4000-scenarios").exists():
        with written_whole(folder) as scratch:
            command = ["simrl", "generate", "--count", "4000", "--seed", "0", "--out", scratch]
            subprocess.run([sys.executable, "-m", *command], check=True)
    return folder


def measure(folder, run_dir, overrides):
    command = [sys.executable, "-m", "simrl.run", f"+scenario='{folder}'", f"run_dir={run_dir}", *overrides]
    started, ahead, peak, processor = time.perf_counter(), dict(MILESTONES), 0.0, 0.0
    with psutil.Popen(command, stdout=sys.stderr) as job:
        while job.poll() is None:
            time.sleep(0.5)
            # The latter is a maximum since a process that has ended no longer counts.
            peak, processor = max(peak, total(memory_gb, job)), max(processor, total(cpu_s, job))
            for milestone in [milestone for milestone, name in ahead.items() if (run_dir / name).exists()]:
                del ahead[milestone]
                seconds = time.perf_counter() - started
                print(f"{seconds:4.0f} s, {processor:4.0f} processor s, {peak:.2f} GB so far: {milestone}", flush=True)
    print(f"exit {job.returncode}; peak {peak:.2f} GB PSS; {describe_load()}")
    return job.returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", help="settings of the run")
    parser.add_argument("--folder", type=Path, help="of other scenarios")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(measure(options.folder or generated(), Path(scratch, "run"), options.overrides))
