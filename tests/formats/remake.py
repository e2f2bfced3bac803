"""Write this version's samples of what simrl stores: `python -m tests.formats.remake`, just before a release.

They are made from the scenario, pack, theme and overrides in the version's folder, which never changes once released.
"""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from simrl.core.files import remove

FOLDER = Path(__file__).parent / version("simrl").rpartition(".")[0]
RECORD = ("scenario.yaml", "--env", "grounded", "--condition", "perturbed", "--episodes", "4", "--out", "traces.jsonl")


def remake():
    for name in ("worlds", "traces.jsonl", "run", "export"):
        remove(FOLDER / name)
    # Every path is relative, so that none of this machine's is stored.
    for command in (
        ("simrl", "world", "build", "theme.yaml", "--out", "worlds"),
        ("simrl", "record", *RECORD),
        ("simrl", "export", "mcp_perturb", "--out", "export", "--tasks", "2", "--test-tasks", "1"),
        ("simrl.run", *(FOLDER / "overrides.txt").read_text().split()),
    ):
        subprocess.run([sys.executable, "-m", *command], cwd=FOLDER, check=True)
    remove(FOLDER / "run/.lock")


if __name__ == "__main__":
    remake()
