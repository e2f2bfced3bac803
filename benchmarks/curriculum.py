"""Does the curriculum reach the fixed rates' final success in half the episodes?

python benchmarks/curriculum.py                      the reported seeds, on test tasks
python benchmarks/curriculum.py --validate [OVERRIDE...]   another seed, on draws of the training split, for tuning

The tiny policy trains on the scenarios of benchmarks/rare_faults, in which three faults are frequent and harmless, and
the nine others fire in about 4% of their scenario's episodes each. For each seed, both arms begin from one warm start
and take a run's own training loop, with the environments in this process. Both are scored on the same tasks at the
fixed rates, at half of the steps and at the end. The learning rate's schedule is the same for both.

Starts, checkpoints and scores are kept, so the same command goes on where it was stopped.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

from in_process import Pool, plan_with
from peers import SCRATCH
from rich.progress import Progress

from simrl.core.draws import digest
from simrl.core.files import write_text
from simrl.learn.local import LocalLearner
from simrl.runs.flat_groups import flat_summary
from simrl.runs.folder import claim
from simrl.runs.outcomes import when_fired
from simrl.train.loop import take_steps
from simrl.train.monitor import Monitor

SCENARIOS = Path(__file__).parent / "rare_faults"
KEPT = SCRATCH / "curriculum"
ARMS = {"fixed": "train.curriculum=0", "curriculum": "train.curriculum=0.75"}


def plan_of(*settings):
    return plan_with(f"+scenario='{SCENARIOS}'", "eval.tasks=1", "train.checkpoint_every=10", *settings)


def warm_start(plan):
    config = plan.config
    folder = KEPT / f"start-{config.seed}-{digest(plan.mixture.identity(), config.policy.model_dump(mode='json'))}"
    if not folder.exists():
        list(plan.tiny_policy.warm_start(plan.sources, config.seed, folder)())
    return folder


def train_and_score(plan, steps, tasks):
    """The score after so many steps. A run is asked for its earlier scores first."""
    run = KEPT / f"run-{plan.config.seed}-{digest(plan.identity())}"
    kept = run / f"score-{steps}-{digest([(task.scenario, task.seed) for task in tasks])}.json"
    if not kept.exists():
        train = plan.config.train.model_copy(update={"steps": steps})
        plan = replace(plan, config=plan.config.model_copy(update={"train": train}))
        pool = Pool(plan)
        learner = LocalLearner(plan.config.learner_spec, "cpu")
        learner.load(str(warm_start(plan)), tasks[:1])
        with claim(run, plan.identity(), steps) as folder:
            monitor = Monitor(plan, folder.store, SimpleNamespace(log_step=lambda *step: None), Progress())
            take_steps(plan, folder, learner, pool, monitor)
            flat = flat_summary(folder.store.metrics().values())
        episodes = learner.evaluate(pool, tasks)
        score = {
            "episodes": train.sampled_episodes,
            "mixed_groups": 1 - flat["share"] if flat else 0,
            "success": fmean(episode.grade.success for episode in episodes),
            "when_fired": {name: fired["success"] for name, fired in when_fired(episodes).items()},
        }
        write_text(kept, json.dumps(score))
    return json.loads(kept.read_text())


def scored_tasks(validate):
    if validate:
        parts = plan_of().mixture.parts.values()
        return [task for part in parts for task in part.tasks.training("validation", 0, 0, 500)]
    return [task for part in plan_of("eval.tasks=700").mixture.parts.values() for task in part.tasks.evaluation]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", help="settings of a run, for both arms")
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    options = parser.parse_args()

    tasks, successes = scored_tasks(options.validate), {}
    for seed in options.seeds or ([100] if options.validate else [0, 1, 2]):
        for arm in options.arms:
            plan = plan_of(ARMS[arm], f"seed={seed}", *options.overrides)
            last = plan.config.train.steps
            for steps in (0, last // 2, last)[arm != "fixed" :]:
                score = train_and_score(plan, steps, tasks)
                successes.setdefault((arm, score["episodes"]), []).append(score["success"])
                print(f"seed {seed}, {arm}: {json.dumps(score, default=str)}", flush=True)
    for (arm, episodes), own in successes.items():
        print(f"{arm:>10} after {episodes:>5,} episodes: {fmean(own):.3f} ({', '.join(f'{s:.3f}' for s in own)})")


if __name__ == "__main__":
    main()
