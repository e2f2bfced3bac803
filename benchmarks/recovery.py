"""Does the cpu preset teach a real model to recover, and does that hold on tools that it never saw?

python benchmarks/recovery.py --out runs/recovery --jobs 2

It trains both arms on mcp_perturb with three seeds, and each ablation with one. It scores them on the real server, and
on the scenarios in unseen_tools/test. The same command resumes it. Further arguments are overrides for the runs.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from jobs import run_all
from rich.console import Console
from rich.table import Table

from simrl import load_scenario
from simrl.runs.intervals import difference, estimate
from simrl.runs.profile import Tries, read_profile
from simrl.runs.store import RunStore
from simrl.scenario.tasks import make_task

TASKS = 100
OWN = "mcp_perturb"
UNSEEN = {path.stem: path for path in sorted(Path(__file__).parent.glob("unseen_tools/test/*.yaml"))}
# Their steps take the learner as long as the preset's do.
ABLATIONS = {
    "supervised": ("train.steps=136", "train.warm_up_steps=136"),
    "reply_loss": ("train.reply_loss=0.05",),
    "no_guide": (
        *("train.steps=50", "train.guide=false", "train.warm_up_steps=0"),
        *("train.generated.share=0", "learner.lr=5e-5"),
    ),
}
RUNS = {
    f"{arm}-{seed}": (f"arm={arm}", f"seed={seed}") for arm in ("controlled", "uncontrolled") for seed in range(3)
} | {f"{name}-1": ("seed=1", *overrides) for name, overrides in ABLATIONS.items()}
PRESET_AS_IT_IS = "controlled-0"
"""It scores itself and the untrained model on the real server. The other runs skip that, and are scored afterwards."""


def training(options, overrides):
    for run in options.runs:
        brief = () if run == PRESET_AS_IT_IS else ("eval.tasks=1",)
        settings = (*RUNS[run], *brief, f"run_dir={options.out / run}", *overrides)
        yield "simrl.run", f"+scenario={OWN}", "+preset=cpu", *settings


def scoring(options):
    size = ("--tasks", TASKS, "--tries", 1, "--per-perturbation", 0, "--concurrency", 32)
    for name in options.scenarios:
        where = (OWN, "--env", "real") if name == OWN else (UNSEEN[name],)
        for run in (run for run in options.runs if (run, name) != (PRESET_AS_IT_IS, OWN)):
            file = options.out / name / f"{run}.jsonl"
            yield "simrl", "eval", *where, "--checkpoint", options.out / run, *size, "--out", file


def scored(out, name):
    """By agent, condition and seed."""
    found = defaultdict(lambda: defaultdict(dict))
    if name == OWN and (out / PRESET_AS_IT_IS).exists():
        for phase, agent in (("before", "untrained"), ("after", "controlled")):
            for batch in RunStore(out / PRESET_AS_IT_IS).batches(phase):
                found[agent][batch.condition]["0"] = Tries(batch.episodes, 1)
    for file in sorted((out / name).glob("*.jsonl")):
        (conditions,), (agent, seed) = read_profile([file]).tries.values(), file.stem.split("-")
        for condition, tries in conditions.items():
            found[agent][condition][seed] = tries
    return found


def successes(seeds):
    return np.vstack([tries.success_by_task for tries in seeds])


def calls_over_solutions(scenario, seeds):
    episodes = [episode for tries in seeds for episode in tries.episodes]
    needed = sum(len(make_task(scenario, episode.task, episode.seed).solution.calls) for episode in episodes)
    return sum(len(episode.turns) for episode in episodes) / needed


def rows(out, name):
    agents, scenario = scored(out, name), load_scenario(UNSEEN.get(name, name))
    for agent, conditions in agents.items():
        for condition, by_seed in conditions.items():
            seeds, controlled = list(by_seed.values()), agents.get("controlled", {}).get(condition, {})
            grid, tasks, lead = successes(seeds), seeds[0].tasks, ""
            if agent != "controlled" and by_seed.keys() <= controlled.keys():
                lead = interval(difference(successes(map(controlled.get, by_seed)), grid, tasks), "+")
            each = " ".join(f"{mean:.2f}" for mean in np.nanmean(grid, axis=1))
            calls = f"{calls_over_solutions(scenario, seeds):.2f}"
            yield name, agent, condition, interval(estimate(grid, tasks)), each, lead, calls


def interval(value, sign=""):
    return f"{value.mean:{sign}.2f} [{value.low:{sign}.2f}, {value.high:{sign}.2f}]"


def learner_minutes(folder):
    steps = RunStore(folder).metrics().values()
    return sum(step["seconds/rollout"] + step["seconds/update"] for step in steps) / 60


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    parser.add_argument("--scenarios", nargs="+", choices=(OWN, *UNSEEN), default=(OWN, *UNSEEN))
    parser.add_argument("--jobs", type=int, default=1, help="runs or evaluations at once")
    parser.add_argument("--table", action="store_true", help="run nothing, and print what has been scored")
    options, overrides = parser.parse_known_args()

    for commands in () if options.table else (training(options, overrides), scoring(options)):
        run_all(commands, options.jobs)

    headings = ("scenario", "agent", "condition", "success", "by seed", "controlled leads by", "calls / solution's")
    table = Table(*headings, box=None)
    for name in options.scenarios:
        for row in rows(options.out, name):
            table.add_row(*row)
    Console(width=170).print(table)
    for run in (run for run in options.runs if (options.out / run).exists()):
        print(f"{run}: the learner took {learner_minutes(options.out / run):.1f} minutes")


if __name__ == "__main__":
    main()
