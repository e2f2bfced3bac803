"""Sorting runs into arms, and refusing those that cannot be compared."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from simrl.core.errors import InputError, Place, Problem
from simrl.runs.finished import FinishedRun

Arms = Mapping[str, Mapping[int, FinishedRun]]
"""By label and seed. A label is `ARM/VARIANT`, or the arm, or `ARM/SIMULATOR` where there are several simulators."""

_ORDER = ("controlled", "uncontrolled", "real_perturbed", "real")
_ADVICE = "Name only runs that differ in nothing but arm, seed and simulator, or that were each given a variant=NAME."


def sort_into_arms(runs: Sequence[FinishedRun]) -> Arms:
    """Runs of different variants may differ in any setting, but must be scored alike after as many steps."""
    variants = list(dict.fromkeys(run.variant for run in runs))
    ordered = sorted(
        runs, key=lambda run: (variants.index(run.variant), _ORDER.index(run.arm), run.trained_on, run.seed)
    )
    firsts = {run.variant: run for run in reversed(ordered)}
    arms: dict[str, dict[int, FinishedRun]] = {}
    starts: dict[tuple[str | None, int], FinishedRun] = {}
    problems: list[Problem] = []
    for run in ordered:
        label, first = _label(run, runs), firsts[run.variant]
        arm = arms.setdefault(label, {})
        same_seed, same_place = starts.setdefault((run.variant, run.seed), run), arm.setdefault(run.seed, run)
        # The first kind of mismatch is the cause of the later ones.
        causes = (
            list(_other_settings(run, first, world_model=first.world_model_evaluated))
            or list(_other_settings(run, ordered[0], world_model=False, only=("scenario", "train.steps")))
            or list(_other_settings(run, next(iter(arm.values())), world_model=run.world_model_trained))
            or list(_other_test(run, ordered[0]))
        )
        if not causes and run.start != same_seed.start:
            causes.append(f"it began from other weights than {same_seed.path}, which has the same seed")
        if not causes and same_place is not run:
            causes.append(f"it is {label} with seed {run.seed}, as is {same_place.path}, and would count twice")
        problems += [Problem(f"not comparable: {cause}", Place(str(run.path))) for cause in causes]
    if problems:
        raise InputError(*problems, _ADVICE)
    return arms


def differing_settings(run: FinishedRun, other: FinishedRun) -> dict[str, tuple[str, str]]:
    """By key, the two values as text. An identity leaves out a setting that has its default."""
    ours, theirs = ({**side.identity, "train.steps": side.summary["steps"]} for side in (run, other))
    keys = [key for key in ours | theirs if ours.get(key) != theirs.get(key) and key not in ("arm", "seed", "variant")]
    return {key: (_shown(ours, key), _shown(theirs, key)) for key in keys}


def _shown(settings: Mapping[str, Any], key: str) -> str:
    return json.dumps(settings[key]) if key in settings else "its default"


def _label(run: FinishedRun, runs: Sequence[FinishedRun]) -> str:
    simulators = {other.trained_on for other in runs if other.variant == run.variant} - {"real"}
    simulator = run.trained_on if len(simulators) > 1 and run.trained_on != "real" else None
    return "/".join(filter(None, [run.arm, simulator, run.variant]))


def _other_settings(run: FinishedRun, other: FinishedRun, world_model: bool, only: Sequence[str] = ()) -> Iterator[str]:
    """The world model belongs to an arm's simulator, so it must match only where both runs rest on it."""
    for key, (ours, theirs) in differing_settings(run, other).items():
        if only and key not in only:
            continue
        if key == "scenario":
            names = run.summary["scenario"], other.summary["scenario"]
            if names[0] == names[1]:
                yield f"the scenario {names[0]}, or a pack or Python file of it, is not the one that {other.path} ran"
            else:
                yield f"the scenario is {names[0]} here, and {names[1]} in {other.path}"
        elif key != "simulator" and (world_model or not key.startswith("world_model.")):
            yield f"{key} is {ours} here, and {theirs} in {other.path}"


def _other_test(run: FinishedRun, other: FinishedRun) -> Iterator[str]:
    if differing := [name for name, place in run.measured_on.items() if place != other.measured_on.get(name, place)]:
        name = differing[0]
        yield (
            f"it was scored in the {run.measured_on[name]} environment, and {other.path} in the "
            f"{other.measured_on[name]} one; give the scenario {name} a `real` system, on which every simulator's "
            "policy is scored"
        )
    elif _tasks(run) != _tasks(other):
        yield f"it was evaluated on other tasks than {other.path}"


def _tasks(run: FinishedRun) -> dict[str, list[tuple[str, str, int, str]]]:
    return {name: [(e.scenario, e.task, e.seed, e.prompt) for e in episodes] for name, episodes in run.scored.items()}
