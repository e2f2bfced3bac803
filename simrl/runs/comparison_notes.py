"""A comparison in words: its headline, what its numbers rest on, and what a reader should beware of."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from simrl.core.text import counted
from simrl.runs.arms import differing_settings
from simrl.runs.comparison import START, Comparison
from simrl.runs.finished import STAND_IN, FinishedRun
from simrl.runs.wording import listed


def headline(comparison: Comparison) -> str:
    summary, count = comparison.example.summary, comparison.count
    runs, steps = counted(len(comparison.runs), "run"), counted(summary["steps"], "step")
    distinct = "" if count.distinct_tasks is None else f" ({count.distinct_tasks:,} distinct)"
    return f"{summary['scenario']}: {runs} of {steps}, each scored on the same {counted(count.tasks, 'task')}{distinct}"


def provenance(comparison: Comparison, also: str = "") -> str:
    """What a number rests on. It stands under every table, since tables get copied alone."""
    run = comparison.example
    places = _scenarios_by_place(run)
    on_real = places.keys() == {"real"}
    wording = {
        "real": f"{also}on the real system",
        STAND_IN: f"in simulation only, {also}on a stand-in (the scenario's twin)",
    }
    where = "; ".join(
        wording.get(place, f"in simulation only ({place})") + (f" for {listed(names)}" if len(places) > 1 else "")
        for place, names in places.items()
    )
    used = [label for label, arm in comparison.arms.items() if any(r.world_model_trained for r in arm.values())]
    unused = [label for label in comparison.arms if label not in used]
    evaluated = any(run.world_model_evaluated for run in comparison.runs)
    test = "in the real evaluation" if on_real else "in the evaluation"
    if not used and not evaluated:
        world_model = "No world model took part."
    else:
        took = [f"in training {', '.join(used)}"] * bool(used) + [test] * evaluated
        not_took = [f"in training {', '.join(unused)}"] * bool(unused) + [test] * (not evaluated)
        world_model = f"A world model took part {' and '.join(took)}."
        world_model += f" No world model took part {' or '.join(not_took)}." if not_took else ""
    runs = {label: comparison.rows[label].runs[0] for label in comparison.arms}
    if heirs := [label for label, first in runs.items() if first.identity.get("policy.tiny.start") == "world_model"]:
        world_model = f"{', '.join(heirs)} began from a world model's weights. After the start: {world_model}"
    return f"Measured {where}; {run.summary['tasks']}. {world_model}"


def notes(comparison: Comparison) -> Iterator[str]:
    arms = comparison.arms
    if constants := [f"{metric} {100 * mean:.1f}%" for metric, mean in comparison.constants.items()]:
        yield f"The same for every arm and condition: {', '.join(constants)}."
    yield from _repeats(comparison)
    yield from _simulation_only(comparison.example)
    yield from _variants(comparison)
    if alone := [label for label, arm in arms.items() if len(arm) == 1]:
        yield (
            f"One seed only: {', '.join(alone)}. Such an interval covers the choice of tasks and describes that one "
            "policy. It cannot show that training again would give the same; run 3 seeds or more for that."
        )
    for (first, ours), (second, theirs) in combinations(arms.items(), 2):
        if not (shared := len(ours.keys() & theirs.keys())):
            yield f"{first} and {second} have no seed in common, so there is no paired difference between them."
        elif ours.keys() != theirs.keys():
            yield f"{first} and {second} are paired on the {counted(shared, 'seed')} that both have."
    if {"controlled", "real"} <= {
        run.arm for run in comparison.runs
    } and "real" in comparison.example.measured_on.values():
        yield (
            "`real` meets no injected fault in training, so `controlled` is favoured under faults by construction. "
            "`real_perturbed` is the fair control."
        )
    if failures := [f"{row.env_failures} for {label}" for label, row in comparison.rows.items() if row.env_failures]:
        yield f"Episodes in which the environment failed are left out: {', '.join(failures)}."
    episodes = (episode for run in comparison.runs for batch in run.after.values() for episode in batch)
    if any(episode.grade and episode.grade.model_derived for episode in episodes):
        yield "Grades in the llm simulator are model-derived: with no twin, a model inferred each final state."
    if comparison.unfinished:
        yield f"Left out, because they have not finished: {', '.join(map(str, comparison.unfinished))}."


def _repeats(comparison: Comparison) -> Iterator[str]:
    tasks, distinct = comparison.count.tasks, comparison.count.distinct_tasks
    if distinct is None:
        prompts = len({episode.prompt for episode in comparison.example.scored["clean"]})
        yield (
            f"The {tasks:,} tasks have {counted(prompts, 'distinct prompt')}. Runs of format 1 do not record whether "
            "two tasks also began in the same state, so the intervals count each as distinct, and may be too narrow."
        )
    elif distinct < tasks:
        yield (
            f"The {tasks:,} tasks are draws of {counted(distinct, 'distinct task')}, and the intervals count the "
            "repeats of a task as one. Only more varied tasks narrow them."
        )


def _simulation_only(run: FinishedRun) -> Iterator[str]:
    def of(names: Sequence[str]) -> str:
        return "" if len(run.scenarios) == 1 else f"For {listed(names)}: "

    if simulated := [name for name, place in run.measured_on.items() if place not in ("real", STAND_IN)]:
        yield (
            f"{of(simulated)}The scenario has no `real` system, so nothing here shows that a gain holds outside the "
            "simulator."
        )
    if stand_ins := _scenarios_by_place(run).get(STAND_IN):
        yield (
            f"{of(stand_ins)}`real` is a stand-in here: the scenario's own twin. Under the grounded simulator, `real` "
            "trains as `uncontrolled` does, and `real_perturbed` as `controlled`. Nothing here measures a gap to a "
            "real system, or shows that a gain holds on one."
        )


def _variants(comparison: Comparison) -> Iterator[str]:
    first, *others = {run.variant: run for run in comparison.runs}.values()
    for run in others:
        changes = differing_settings(run, first).items()
        how = "; ".join(f"{key} is {ours}, not {theirs}" for key, (ours, theirs) in changes) or "nothing"
        yield f"What sets {run.variant or 'the runs of no variant'} apart from {first.variant or 'the others'}: {how}."
    if own := [label for label in comparison.rows if label.startswith(f"{START}/")]:
        yield f"{', '.join(own)} began from other weights than `{START}`, which is {next(iter(comparison.arms))}'s."


def _scenarios_by_place(run: FinishedRun) -> dict[str, list[str]]:
    places: dict[str, list[str]] = {}
    for name, place in run.measured_on.items():
        places.setdefault(place, []).append(name)
    return places
