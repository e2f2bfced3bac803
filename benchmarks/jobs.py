"""Running several of simrl's commands side by side."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor


def run_all(commands, jobs):
    """Each command is a module's name and its arguments. The cores are shared out among the jobs."""

    def run(arguments):
        command, share = [sys.executable, "-m", *map(str, arguments)], str(max(1, os.cpu_count() // jobs))
        subprocess.run(command, check=True, stdout=sys.stderr, env={"OMP_NUM_THREADS": share, **os.environ})

    with ThreadPoolExecutor(jobs) as threads:
        list(threads.map(run, commands))
