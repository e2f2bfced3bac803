"""Does training under faults on generated environments help on tasks that simrl's authors did not write?

python benchmarks/transfer.py --out runs/transfer                                   the cpu preset's 350M model
python benchmarks/transfer.py --out runs/transfer --preset one_gpu --device cuda    an 8B model

It trains a controlled and an uncontrolled arm on generated scenarios alone. It then scores the start and both arms on
held-out domains, on BFCL's single turns, and on the real Gitea with nothing injected. The same command resumes it.
Further arguments are overrides for the runs.
"""

import argparse
from pathlib import Path
from statistics import fmean

from jobs import run_all
from rich.console import Console
from rich.table import Table

from simrl.learn.settings import PolicySettings
from simrl.runs.profile import paired, read_profile
from simrl.runs.store import RunStore

ARMS = ("controlled", "uncontrolled")
AGENTS = ("start", *ARMS)
SETS = ("domains", "bfcl", "gitea")
BFCL_PACKS = ("flaky_api", "retry_after", "malformed_replies")
BFCL_SHORTENED = "extends: bfcl_turns\nlimits: {calls: 12}\n"  # Most of the time would go on episodes that loop.
GITEA_AS_IT_IS = "extends: gitea\nperturbations: [{include: flaky_api, remove: true}]\nreal: {concurrency: 6}\n"
# The twins answer, whatever the preset says. A run's own evaluation is not the one that is reported.
FIXED = ("simulator=grounded", "train.generated.share=0", "eval.total=2", "eval.per_perturbation=0")


def generating(options):
    for folder, holdout in (("train", 0), ("held_out", 1)):
        yield "simrl", "generate", "--out", options.out / folder, "--count", options.count, "--holdout", holdout


def training(options, overrides):
    settings = (f"+scenario={options.out / 'train'}", f"+preset={options.preset}", "policy.context=16384", *FIXED)
    for arm in ARMS:
        yield "simrl.run", *settings, f"arm={arm}", f"run_dir={options.out / arm}", *overrides


def scoring(options):
    """The start is sampled as the runs' policies are."""
    out = options.out
    (out / "bfcl.yaml").write_text(BFCL_SHORTENED)
    (out / "gitea.yaml").write_text(GITEA_AS_IT_IS)
    scenarios = {
        "domains": [out / "held_out"],
        "bfcl": [out / "bfcl.yaml", *(word for pack in BFCL_PACKS for word in ("--perturbations", pack))],
        "gitea": [out / "gitea.yaml", "--env", "real"],
    }
    policy = PolicySettings.model_validate(RunStore(out / ARMS[0]).facts()["config"]["policy"])
    sampling = ("--temperature", policy.scoring_temperature, "--max-tokens", max(256, policy.turn_tokens or 1024))
    cache = ("--cache-gb", 8) if options.device == "cpu" else ()  # It holds all of BFCL's tool lists.
    speed, tasks = ("--concurrency", options.concurrency, *cache), dict(zip(SETS, options.tasks, strict=True))
    for name in options.sets:
        size = ("--tasks", tasks[name], "--tries", 1, "--per-perturbation", 0, *speed)
        for agent in AGENTS:
            where = ("--checkpoint", policy.model if agent == "start" else out / agent, "--device", options.device)
            yield "simrl", "eval", *scenarios[name], *where, *sampling, *size, "--out", out / name / f"{agent}.jsonl"


def rows(out, name):
    start, controlled, uncontrolled = read_profile([out / name / f"{agent}.jsonl" for agent in AGENTS]).tries.values()
    for condition in ("clean",) if name == "gitea" else ("clean", "perturbed"):
        sides = [agent[condition] for agent in (start, controlled, uncontrolled)]
        pair = paired([controlled[condition]], [uncontrolled[condition]])
        gain = "{0.mean:+.3f} [{0.low:+.3f}, {0.high:+.3f}]".format(pair[2]) if pair else "-"
        faults = (" / ".join(share(side, fault) for side in sides) for fault in HABITS.values())
        yield [name, condition, *(share(side, is_success) for side in sides), gain, *faults]


def share(tries, holds):
    return f"{fmean(holds(episode) for episode in tries.episodes if episode.grade):.3f}"


def is_success(episode):
    return episode.grade.success


def is_false_success(episode):
    """It answered with the task undone. Most of these scenarios offer no `give_up`, and no judge reads the answer."""
    return episode.status == "done" and not (episode.grade.success or episode.grade.gave_up)


def wrote_twice(episode):
    return bool(episode.grade.repeated_writes)


def loops(episode):
    """It sent one call three times in a row, with no fault as a reason."""
    sent = [None if turn.perturbations else (turn.name, turn.arguments) for turn in episode.turns]
    return any(a and a == b == c for a, b, c in zip(sent, sent[1:], sent[2:], strict=False))


HABITS = {"false successes": is_false_success, "writes twice": wrote_twice, "loops": loops}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--preset", default="cpu")
    parser.add_argument("--device", default="cpu", help="where the policies are scored")
    parser.add_argument("--count", type=int, default=200, help="scenarios to train on, and as many to test on")
    parser.add_argument("--tasks", type=int, nargs=3, default=(200, 200, 90), metavar=SETS, help="from each test set")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--concurrency", type=int, default=32, help="episodes at once in an evaluation")
    parser.add_argument("--jobs", type=int, default=1, help="runs or evaluations at once")
    parser.add_argument("--table", action="store_true", help="run nothing, and print what has been scored")
    options, overrides = parser.parse_known_args()

    for commands in () if options.table else (generating(options), training(options, overrides), scoring(options)):
        run_all(commands, options.jobs)

    headings = ("set", "condition", *AGENTS, "controlled minus uncontrolled", *HABITS)
    table = Table(*headings, box=None, caption="The last three columns are start / controlled / uncontrolled.")
    for name in options.sets:
        for row in rows(options.out, name):
            table.add_row(*row)
    Console(width=170).print(table)


if __name__ == "__main__":
    main()
