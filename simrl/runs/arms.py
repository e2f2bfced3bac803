"""Sorting runs into arms, and refusing those that cannot be compared."""

import json
from collections.abc import Iterator, Mapping, Sequence

from simrl.core.errors import InputError, Place, Problem
from simrl.runs.finished import FinishedRun

Arms = Mapping[str, Mapping[int, FinishedRun]]
"""By label and seed. A label is the arm, or `ARM/SIMULATOR` where the runs were trained on several simulators."""

_ORDER = ("controlled", "uncontrolled", "real_perturbed", "real")


def sort_into_arms(runs: Sequence[FinishedRun]) -> Arms:
    several_simulators = len({run.trained_on for run in runs} - {"real"}) > 1
    ordered = sorted(runs, key=lambda run: (_ORDER.index(run.arm), run.trained_on, run.seed))
    arms: dict[str, dict[int, FinishedRun]] = {}
    starts: dict[int, FinishedRun] = {}
    problems: list[Problem] = []
    for run in ordered:
        label = f"{run.arm}/{run.trained_on}" if several_simulators and run.trained_on != "real" else run.arm
        arm = arms.setdefault(label, {})
        same_seed, same_place = starts.setdefault(run.seed, run), arm.setdefault(run.seed, run)
        # The first kind of mismatch is the cause of the later ones.
        causes = (
            list(_other_settings(run, ordered[0], world_model=ordered[0].world_model_evaluated))
            or list(_other_settings(run, next(iter(arm.values())), world_model=run.world_model_trained))
            or list(_other_test(run, ordered[0]))
        )
        if not causes and run.start != same_seed.start:
            causes.append(f"it began from other weights than {same_seed.path}, which has the same seed")
        if not causes and same_place is not run:
            causes.append(f"it is {label} with seed {run.seed}, as is {same_place.path}, and would count twice")
        problems += [Problem(f"not comparable: {cause}", Place(str(run.path))) for cause in causes]
    if problems:
        raise InputError(*problems, "Name only runs that differ in nothing but arm, seed and simulator.")
    return arms


def _other_settings(run: FinishedRun, other: FinishedRun, world_model: bool) -> Iterator[str]:
    """The world model belongs to an arm's simulator, so it must match only where both runs rest on it."""
    ours, theirs = ({**side.identity, "train.steps": side.summary["steps"]} for side in (run, other))
    # A setting that only one run has came with a later release, whose default keeps the old behaviour.
    for key in (key for key in ours if key in theirs and ours[key] != theirs[key]):
        if key == "scenario":
            names = run.summary["scenario"], other.summary["scenario"]
            if names[0] == names[1]:
                yield f"the scenario {names[0]}, or a pack or Python file of it, is not the one that {other.path} ran"
            else:
                yield f"the scenario is {names[0]} here, and {names[1]} in {other.path}"
        elif key not in ("arm", "seed", "simulator") and (world_model or not key.startswith("world_model.")):
            yield f"{key} is {json.dumps(ours[key])} here, and {json.dumps(theirs[key])} in {other.path}"


def _other_test(run: FinishedRun, other: FinishedRun) -> Iterator[str]:
    if run.evaluated_on != other.evaluated_on:
        yield (
            f"it was scored in the {run.evaluated_on} environment, and {other.path} in the {other.evaluated_on} one; "
            "give the scenario a `real` system, on which every simulator's policy is scored"
        )
    elif _tasks(run) != _tasks(other):
        yield f"it was evaluated on other tasks than {other.path}"


def _tasks(run: FinishedRun) -> dict[str, list[tuple[str, int, str]]]:
    return {name: [(e.task, e.seed, e.prompt) for e in episodes] for name, episodes in run.scored.items()}
