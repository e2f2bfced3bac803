import sys
from pathlib import Path


def fake_vllm(folder):
    """The path of a program that runs the stand-in for vLLM."""
    executable = folder / "a folder" / "vllm"
    executable.parent.mkdir()
    executable.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{Path(__file__).with_name("fake_vllm.py")}" "$@"\n')
    executable.chmod(0o755)
    return str(executable)
