"""What runs show, in the words that open their page."""

from collections.abc import Iterator
from statistics import fmean

from simrl.runs.comparison import START, Comparison, Difference
from simrl.runs.comparison_tables import main_conditions
from simrl.runs.finished import STAND_IN
from simrl.runs.grids import SUCCESS
from simrl.runs.report.episodes import Run
from simrl.runs.report.parts import Finding, link
from simrl.runs.unfinished import UnfinishedRun
from simrl.runs.wording import contest, percent

CONDITIONS = {"perturbed": "under the training faults", "heldout": "under held-out faults", "clean": "with no faults"}
_MOST_RIVALS = 3
_RECENT_STEPS = 10


def lead_condition(comparison: Comparison) -> str:
    """Where no fault ever fired, `perturbed` is only `clean` again."""
    return "perturbed" if any(row.when_fired["perturbed"] for row in comparison.rows.values()) else "clean"


def conditions_of(comparison: Comparison) -> list[str]:
    return [condition for condition in CONDITIONS if condition in main_conditions(comparison)]


def filters_of(comparison: Comparison, label: str) -> dict[str, str]:
    """Those that find the episodes of a row."""
    return {"arm": label, "phase": "after" if label in comparison.arms else "before"}


def findings(comparison: Comparison) -> Iterator[Finding]:
    """The first arm against each of its rivals and its start. Picking pairs by their results would flatter them."""
    lead, condition = next(iter(comparison.arms)), lead_condition(comparison)
    gain, *rivals = (pair for pair in comparison.differences if pair.arm == lead)
    first, *others = [*rivals[:_MOST_RIVALS], gain]
    yield from _contest(comparison, first, condition)
    for metric in comparison.metrics[1:3]:
        yield from _contest(comparison, first, condition, metric)
    for pair in others:
        yield from _contest(comparison, pair, condition)
    if "heldout" in main_conditions(comparison):
        yield from _contest(comparison, first, "heldout")
    # A cost where there are no faults is news. Otherwise its card says enough.
    if condition != "clean" and (change := first.results[SUCCESS]["clean"]) and change.high < 0:
        yield from _contest(comparison, first, "clean")
    if "false_success" in comparison.outcomes:
        labels = lead, gain.baseline
        after, before = (comparison.rows[label].results["false_success"][condition] for label in labels)
        if after and before:
            claim = f"{lead} claimed a false success in {percent(after.mean)} of episodes {CONDITIONS[condition]}"
            found = link(arm=lead, phase="after", condition=condition, outcome="false success")
            yield Finding(claim, f"Before training it was {percent(before.mean)}.", found if after.mean else "")


def progress(label: str, run: UnfinishedRun) -> Finding:
    done = max(run.metrics, default=0)
    planned = "" if run.planned_steps is None else f" of {run.planned_steps:,}"
    claim = f"{run.path.resolve().name} has not finished: it is at step {done:,}{planned}"
    success = [metrics["train/success"] for metrics in run.metrics.values() if "train/success" in metrics]
    if not (span := min(_RECENT_STEPS, len(success) // 2)):
        return Finding(claim, "It is too early to say what it learns.")
    first, last = (percent(fmean(part)) for part in (success[:span], success[-span:]))
    steps = "step" if span == 1 else f"{span} steps"
    evidence = f"Success in training went from {first} in its first {steps} to {last} in its last."
    return Finding(claim, f"{evidence} That is no test result.", link(arm=label, seed=str(run.seed), phase="train"))


def meaning(run: Run) -> str:
    """Of the arm that this run belongs to."""
    real = "a stand-in for the real system" if STAND_IN in run.measured_on.values() else "the real system"
    place = {"real": f"on {real}", "grounded": "in the simulator", "llm": "in a world model"}[run.trained_on]
    faults = "with no faults"
    if run.is_perturbed:
        mix = ", ".join(f"{percent(share)} {name}" for name, share in run.identity.get("train.mix", {}).items())
        faults = "with faults injected" + f" (groups mixed in: {mix})" * bool(mix)
    return f"trained {place}, {faults}" + (f", as the variant {run.variant}" if run.variant else "")


def start_meaning(label: str) -> str:
    return "the policy before training" + ("" if label == START else f" in the variant {label.partition('/')[2]}")


def _contest(comparison: Comparison, pair: Difference, condition: str, metric: str = SUCCESS) -> Iterator[Finding]:
    levels = [comparison.rows[label].results[metric][condition] for label in (pair.arm, pair.baseline)]
    if (change := pair.results[metric][condition]) is None or not all(levels):
        return
    baseline = pair.baseline if pair.baseline in comparison.arms else "its start"
    where = CONDITIONS[condition] if metric == SUCCESS else f"in {metric} {CONDITIONS[condition]}"
    claim, interval = contest(pair.arm, baseline, change, where)
    ours, theirs = (percent(level.mean) for level in levels if level)
    seeds = "on one seed only" if change.seeds == 1 else f"over {change.seeds} seeds"
    evidence = f"{pair.arm} {ours}, {pair.baseline} {theirs}; {interval}, {seeds}."
    yield Finding(claim, evidence, link(arm=pair.arm, phase="after", condition=condition))
