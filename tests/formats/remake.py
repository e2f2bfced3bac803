"""Write this version's samples of what simrl stores: `python -m tests.formats.remake [NAME...]`, just before a release.

They are made from the scenario, pack, theme and overrides in the version's folder, which never changes once released.
"""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from simrl import load_scenario
from simrl.core.files import remove, write_text
from simrl.core.traces import read_traces
from tests.benchmark_records import verdict
from tests.servers import OVERFLOW, ScriptedServer, error, in_turn
from tests.staging import reasoned

FOLDER = Path(__file__).parent / version("simrl").rpartition(".")[0]


def run(command, code=0):
    """Every path in it is relative, so that none of this machine's is stored."""
    assert subprocess.run([sys.executable, "-m", *shlex.split(command)], check=False).returncode == code


def stages():
    """SFT after CPT, on a model far smaller than `--model tiny`."""
    from simrl.tiny.world_model_training import save_untrained
    from simrl.worldmodel.transcripts import from_traces

    transcripts = asyncio.run(from_traces(load_scenario("scenario.yaml"), read_traces(Path("traces.jsonl"))))
    save_untrained(transcripts, 0, Path("wm/start"), layers=1, width=8)
    shared = "scenario.yaml --traces traces.jsonl --steps 2 --batch 2"
    run(f"simrl wm cpt {shared} --model wm/start --out wm/cpt --split-by state --holdout 0.5 --no-masking")
    with (
        ScriptedServer(reasoned("It is there.", '[{"item": "café"}]')) as reasoner,
        ScriptedServer(verdict(4)) as judge,
    ):
        models = f"--reasoner {reasoner.url} --judge {judge.url} --samples 1"
        run(f"simrl wm sft {shared} --model wm/cpt --out wm/sft {models}")
    write_text(Path("wm/request.json"), json.dumps(reasoner.requests[0].body) + "\n")
    for name in ("start", "cpt", "cpt.work"):
        remove(Path("wm", name))


def bench():
    """Of three records, one is finished, one has failed, and one was never reached."""
    run("simrl bench export scenario.yaml --traces traces.jsonl --out bench/data")
    write_text(Path("bench/prompts/mcp/judge_system_prompt.txt"), "Grade the prediction.\n")
    shared = "--output-dir bench/results --concurrency 1"
    replies = in_turn('[{"item": "café"}]', OVERFLOW)
    with ScriptedServer(lambda request: error(401) if "busy" in request.last else replies(request)) as model:
        run(f"simrl bench infer --data-dir bench/data --model-base-url {model.url} {shared}", code=1)
    with ScriptedServer(verdict(5, 2, 4, 4, 3)) as judge:
        judging = f"--judge-base-url {judge.url} --judge-prompts bench/prompts"
        run(f"simrl bench judge --predictions bench/results/predictions.jsonl {judging} {shared}")


SAMPLES = {
    "worlds": lambda: run("simrl world build theme.yaml --out worlds"),
    "traces.jsonl": lambda: run(
        "simrl record scenario.yaml --env grounded --condition perturbed --episodes 4 --out traces.jsonl"
    ),
    "export": lambda: run("simrl export mcp_perturb --out export --tasks 2 --test-tasks 1"),
    "run": lambda: run(f"simrl.run {Path('overrides.txt').read_text()}"),
    "expanded": lambda: run("simrl expand scenario.yaml --count 2 --goals 1 --scale 1 --out expanded/more.yaml"),
    "wm": stages,
    "bench": bench,
}

if __name__ == "__main__":
    os.chdir(FOLDER)
    for name in sys.argv[1:] or SAMPLES:
        remove(Path(name))
        SAMPLES[name]()
    for lock in Path().rglob(".lock"):
        remove(lock)
