"""Write the coming release's samples of what simrl stores: `python -m tests.formats.remake [NAME...]`.

They are made from what a user would write, which lies in the release's folder. That never changes once released,
so only the last of `RELEASES` is written, and the others say how theirs were made.
"""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from simrl import load_scenario
from simrl.core.files import BUNDLED, remove, write_text
from simrl.core.traces import read_traces
from tests.benchmark_records import verdict
from tests.servers import OVERFLOW, Reply, ScriptedServer, error, in_turn
from tests.staging import reasoned

EVALUATE = "eval scenario.yaml --tasks 3 --tries 2 --per-perturbation 0 --rates 0,0.4 --out evaluation.jsonl"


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


def lender(request):
    """An agent that asks, looks and lends, and takes no notice of errors."""
    said = [message["content"] for message in request.messages if message["role"] == "user"]
    calls = sum(message["role"] == "tool" for message in request.messages)
    if len(said) == 1 or calls == 2:
        return "It is lent." if calls else "Which?"
    return Reply(calls=((("show", "lend")[calls], {"id": int(said[-1][-2])}),))


def evaluation():
    """The agent's key is revoked partway."""
    with ScriptedServer(lambda request: error(401) if request.number >= 66 else lender(request)) as agent:
        run(f"simrl {EVALUATE} --agent {agent.url} --concurrency 1", code=1)


def without_this_machine(*names):
    """simrl writes an absolute path in these. It is made relative, and is the only edit that any sample gets."""
    for path in map(Path, names):
        text = path.read_text(encoding="utf-8").replace(f"{Path.cwd()}/", "")
        write_text(path, text.replace(BUNDLED.as_uri(), os.path.relpath(BUNDLED, path.parent)))


def generated():
    sources = "--from domain.yaml --hold-out ../0.1/theme.yaml --holdout 0.5"
    run(f"simrl generate {sources} --count 2 --jobs 1 --out generated")


def imported():
    run("simrl init imported/catalogue.yaml --openapi openapi.yaml")
    run("simrl init imported/logged.yaml --traces traces.jsonl")
    without_this_machine("imported/catalogue.yaml", "imported/logged.yaml")


def mixed_stage():
    """It goes on from the stage of release 0.1."""
    brief = "--record 8 --steps 2 --batch 2 --test-size 4"
    run(f"simrl wm cpt scenario.yaml generated --model ../0.1/wm/sft {brief} --out wm/cpt")


def lora():
    run(f"simrl.run {Path('lora.txt').read_text()}")
    without_this_machine("lora/policy/adapter/adapter_config.json")


def unfinished():
    """Interrupted after step 3, which is stored, while the last checkpoint is of step 2."""
    from simrl.run import main
    from simrl.train.monitor import Monitor

    with (
        patch.object(Monitor, "report", side_effect=[None, None, KeyboardInterrupt]),
        patch.object(sys, "argv", ["run", *Path("unfinished.txt").read_text().split()]),
        suppress(KeyboardInterrupt, SystemExit),
    ):
        main()


RELEASES = {
    "0.1": {
        "worlds": lambda: run("simrl world build theme.yaml --out worlds"),
        "traces.jsonl": lambda: run(
            "simrl record scenario.yaml --env grounded --condition perturbed --episodes 4 --out traces.jsonl"
        ),
        "export": lambda: run("simrl export mcp_perturb --out export --tasks 2 --test-tasks 1"),
        "run": lambda: run(f"simrl.run {Path('overrides.txt').read_text()}"),
        "expanded": lambda: run("simrl expand scenario.yaml --count 2 --goals 1 --scale 1 --out expanded/more.yaml"),
        "wm": stages,
        "bench": bench,
    },
    "0.2": {
        "generated": generated,
        "traces.jsonl": lambda: run(
            "simrl record scenario.yaml --env grounded --condition perturbed --episodes 4 --probes --out traces.jsonl"
        ),
        "imported": imported,
        "export": lambda: run("simrl export support --out export --tasks 2 --test-tasks 1"),
        "wm": mixed_stage,
        "evaluation.jsonl": evaluation,
        "unfinished": unfinished,
        "lora": lora,
    },
}

if __name__ == "__main__":
    release, samples = RELEASES.popitem()
    os.chdir(Path(__file__).parent / release)
    for name in sys.argv[1:] or samples:
        remove(Path(name))
        samples[name]()
    for lock in Path().rglob(".lock"):
        remove(lock)
