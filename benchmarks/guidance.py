"""After a short warm-up, what is the best use of the learner's next minutes?

python benchmarks/guidance.py --seeds 0 1 2

The cpu preset's model warms up on mcp_perturb alone, so briefly that it still often fails. Each variant goes on from
there for the same time, and is scored under faults on draws of the training split. The same command resumes it.
"""

import argparse
import json
import time
from dataclasses import replace
from statistics import fmean

from in_process import Pool, plan_with
from peers import SCRATCH

from simrl.core.episode import is_flat
from simrl.core.files import write_text
from simrl.learn.local import LocalLearner

KEPT = SCRATCH / "guidance"
WARM_UP_STEPS = 12
TASKS = 100
SETTINGS = (
    *("+scenario=mcp_perturb", "+preset=cpu", "train.generated.share=0", "learner.decay_steps=0", "learner.lr=1e-4"),
    *("train.steps=1000", f"train.warm_up_steps={WARM_UP_STEPS}", "learner.reset_momentum=true"),
)


class FromTheWrongTurn(LocalLearner):
    """Imitates a guide only from the first turn that no episode of its group took."""

    def step(self):
        submitted = self._submitted[0]
        for own, guide in zip(submitted.groups, submitted.guides, strict=True):
            if guide and own:
                ids, mask = guide.trajectory.ids, guide.trajectory.mask
                turns = [place for place in range(1, len(mask)) if mask[place] and not mask[place - 1]]
                reached = [turn for turn in turns if any(tokens.ids[:turn] == ids[:turn] for _, tokens in own)]
                wrong = max(reached, default=0)
                mask[:wrong] = [0] * wrong
        return super().step()


class Refilling(LocalLearner):
    """Replaces the groups that are flat and have no guide, up to twice."""

    def submit_to(self, player, groups, spares=()):
        super().submit_to(player, groups)
        requests, played, guides, _ = self._submitted[0]
        for first in (0, len(groups)):
            rewards = [[episode.reward for episode, _ in own] for own in played]
            idle = [index for index, guide in enumerate(guides) if not guide and is_flat(rewards[index])]
            if not idle:
                break
            super().submit_to(player, spares[first : first + len(idle)])
            for index, *replacement in zip(idle, *self._submitted.pop()[:3], strict=True):
                requests[index], played[index], guides[index] = replacement


VARIANTS = {
    "guided": (LocalLearner, ()),
    "guided from the wrong turn": (FromTheWrongTurn, ()),
    "guided and refilled": (Refilling, ()),
    "no guide": (LocalLearner, ("train.guide=false",)),
    "guided with the warm-up's momentum": (LocalLearner, ("learner.reset_momentum=false",)),
    "more imitation": (LocalLearner, ("train.warm_up_steps=1000",)),
}


def spares(plan, step):
    size = 2 * plan.config.train.groups
    tasks = plan.mixture.training("refill", plan.config.seed, step * size, size)
    requests = (plan.request(step, index, plan.varied(task, step)) for index, task in enumerate(tasks))
    return [replace(request, seed=(request.seed, request.index)) for request in requests]


def train_and_score(seed, kind, overrides, seconds):
    plan = plan_with(*SETTINGS, f"seed={seed}", *overrides)
    (part,) = plan.mixture.parts.values()
    faults = part.scenario.perturbations_for("perturbed")
    tasks = [task.under(faults) for task in part.tasks.training("validation", 0, 0, TASKS)]
    learner, pool, start = kind(plan.config.learner_spec, "cpu"), Pool(plan), KEPT / f"start-{seed}.pt"
    learner.load(plan.config.policy.model, tasks[:1])
    if not start.exists():
        for step in range(1, WARM_UP_STEPS + 1):
            learner.submit(pool, plan.groups(step))
            learner.step()
        learner.save(start)
    learner.restore(start)

    steps, began = 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        steps += 1
        step = WARM_UP_STEPS + steps
        learner.submit(pool, plan.groups(step), spares(plan, step) if kind is Refilling else ())
        learner.step()
    took = time.perf_counter() - began
    episodes = learner.evaluate(pool, tasks)
    calls = sum(len(episode.turns) for episode in episodes) / sum(len(task.solution.calls) for task in tasks)
    return {"success": fmean(e.grade.success for e in episodes), "calls": calls, "steps": steps, "seconds": took}


def score(seed, name, kind, overrides, seconds):
    kept = KEPT / f"{name.replace(' ', '_')}-{seconds}-{seed}.json"
    if not kept.exists():
        write_text(kept, json.dumps(train_and_score(seed, kind, overrides, seconds)))
    return json.loads(kept.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--seconds", type=int, default=240, help="of training, for each variant")
    options = parser.parse_args()

    KEPT.mkdir(parents=True, exist_ok=True)
    wanted = {"the warm-up": (LocalLearner, (), 0)} | {name: (*own, options.seconds) for name, own in VARIANTS.items()}
    for name, variant in wanted.items():
        scores = [score(seed, name, *variant) for seed in options.seeds]
        means = ", ".join(f"{key} {fmean(own[key] for own in scores):.2f}" for key in scores[0])
        print(f"{name}: {means}; success by seed: {[own['success'] for own in scores]}", flush=True)


if __name__ == "__main__":
    main()
