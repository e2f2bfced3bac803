"""Episodes an hour under verl, with and without `train.max_staleness`, against a slow world model.

Two runs of the tiny policy on `mcp_perturb` start from the same weights and draw the same tasks and faults. One more
perturbation, in words, sends every reply that is not a refusal to a mock world model, which gives the true reply back
after a log-normal wait. Each rate is over that run's steps after the first few. The asynchronous run is
the longer, and its start and its result are then scored on plain `mcp_perturb`, on the real server.

The two runs cannot have the same tokens, since their policies differ from the second step on. What is asserted is that
they play the same tasks at every step, each once, and that no episode is staler than allowed.
"""

import argparse
import asyncio
import json
import math
import multiprocessing
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory

from aiohttp import web
from grpo_step import warm_start
from measuring import describe_load

from simrl.runs.store import RunStore

MEDIAN_S, SIGMA, UNTIMED = 0.7, 0.8, 2
SCENARIO = (
    "extends: mcp_perturb\nreal: null\nperturbations: [{name: worded, instruction: Repeat the true observation.}]"
)


def serve_mock(listener):
    rng = Random(0)

    async def chat(request):
        asked = (await request.json())["messages"][-1]["content"]
        true = re.search(r"\*\*True Observation:\*\*\n```\n(.*?)\n```", asked, re.DOTALL)
        await asyncio.sleep(rng.lognormvariate(math.log(MEDIAN_S), SIGMA))
        message = {"content": true[1] if true else "[]"}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    web.run_app(app, sock=listener, backlog=4096, print=None, access_log=None)


def train(folder, scenario, start, url, steps, staleness):
    """Its store, and when each step was stored."""
    settings = [f"scenario={scenario}", f"run_dir={folder}", f"train.steps={steps}", f"train.max_staleness={staleness}"]
    settings += [f"policy.model={start}", "policy.turn_tokens=64", "learner=verl", "learner.device=cpu"]
    settings += ["learner.lr=3e-4", f"world_model.urls=[{url}]", "world_model.name=mock", "world_model.guards=false"]
    settings += ["eval.tasks=1", "eval.per_perturbation=0", "pool.size=1", "pool.episodes=512", "wandb.mode=disabled"]
    stored_at = {}
    with subprocess.Popen(
        [sys.executable, "-m", "simrl.run", *settings, f"train.checkpoint_every={steps}"], stdout=sys.stderr
    ) as job:
        while job.poll() is None:
            if (folder / "run.sqlite").exists():
                stored_at.setdefault(max(RunStore(folder).metrics(), default=0), time.monotonic())
            time.sleep(0.5)
    assert job.returncode == 0
    return RunStore(folder), stored_at


def success(policy):
    command = [sys.executable, "-m", "simrl", "eval", "mcp_perturb", "--checkpoint", policy, "--env", "real", "--json"]
    few = ["--tasks", "300", "--tries", "1", "--per-perturbation", "0", "--max-tokens", "64"]
    return json.loads(subprocess.check_output([*command, *few]))["perturbed"]["success"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--max-staleness", type=int, default=3)
    parser.add_argument("--timed-steps", type=int, default=10, help="what the synchronous run takes")
    parser.add_argument("--steps", type=int, default=50, help="what the asynchronous run takes")
    parser.add_argument("--policy", help="the `start` folder of a default run")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    start, timed = options.policy or warm_start(), options.timed_steps

    listener = socket.create_server(("127.0.0.1", 0))
    multiprocessing.Process(target=serve_mock, args=[listener], daemon=True).start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    with TemporaryDirectory() as scratch:
        (scenario := Path(scratch, "slow.yaml")).write_text(SCENARIO)
        rates, played = {}, {}
        for staleness, steps in ((0, timed), (options.max_staleness, options.steps)):
            store, stored_at = train(folder := Path(scratch, str(staleness)), scenario, start, url, steps, staleness)
            batches = list(store.batches("train"))
            played[staleness] = [(batch.step, e.group, e.task, e.seed) for batch in batches for e in batch.episodes]
            lags = [batch.step - 1 - episode.policy_version for batch in batches for episode in batch.episodes]
            assert 0 <= min(lags) <= max(lags) <= staleness, "an episode was too stale"
            # The first steps of an asynchronous run end together, which would flatter it.
            first = min(step for step in stored_at if step >= UNTIMED + staleness)
            rates[staleness] = 3600 * len(batches[0].episodes) * (steps - first) / (stored_at[steps] - stored_at[first])
        assert played[options.max_staleness][: len(played[0])] == played[0], "the runs played other tasks"
        before, after = success(start), success(folder / "policy")

    report = {
        "ratio": rates[options.max_staleness] / rates[0],
        "synchronous_episodes_an_hour": rates[0],
        "asynchronous_episodes_an_hour": rates[options.max_staleness],
        "mean_staleness": fmean(lags),
        "before": before,
        "after": after,
        "gain": after - before,
    }
    if options.json:
        print(json.dumps(report))
    else:
        print(*(f"{name:32}{value:10,.2f}" for name, value in report.items()), sep="\n")
        print(f"targets: a ratio of 1.7 and a gain of 0.25; {describe_load()}")


if __name__ == "__main__":
    main()
