"""The other side of each comparison, and the environment for a peer that cannot be installed beside simrl."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

SCRATCH = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "simrl-benchmarks")
"""What is slow to make is kept here. It is safe to delete."""

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL reports each trainer that is made.
os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"


def python_with(*requirements):
    """The Python of an environment that has these packages, and behind them all of this one's."""
    folder = SCRATCH / "+".join(requirements).replace("==", "-")
    python, link = folder / "bin/python", next(folder.glob("lib/*/site-packages/outer.pth"), None)
    if link is None:
        print(f"Installing {' '.join(requirements)} in {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *requirements], check=True)
        link = next(folder.glob("lib/*/site-packages")) / "outer.pth"
    link.write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    return python
