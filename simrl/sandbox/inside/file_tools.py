"""A coding agent's file tools: `python file_tools.py TOOL`, with the arguments as JSON on standard input.

They run as any command does, so a path can reach nothing that a command could not.
"""

import json
import shutil
import sys
from pathlib import Path


def read_file(path: str) -> None:
    with Path(path).open("rb") as file:
        shutil.copyfileobj(file, sys.stdout.buffer)


def write_file(path: str, content: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode())
    print(f"Wrote {path}.", end="")


def edit_file(path: str, old: str, new: str) -> None:
    content = Path(path).read_bytes()
    if (count := content.count(old.encode())) != 1:
        sys.exit(f"Error: the old text must occur exactly once in {path}, and it occurs {count} times.")
    Path(path).write_bytes(content.replace(old.encode(), new.encode()))
    print(f"Edited {path}.", end="")


if __name__ == "__main__":
    arguments = json.load(sys.stdin)
    try:
        globals()[sys.argv[1]](**arguments)
    except OSError as error:
        sys.exit(f"Error: {arguments['path']}: {error.strerror}")
    except ValueError:
        sys.exit("Error: a path cannot hold NUL")
    except MemoryError:
        sys.exit(f"Error: {arguments['path']}: File too large")
