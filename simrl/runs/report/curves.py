"""The metrics of training, step by step."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import ceil, isfinite
from statistics import fmean

from simrl.runs.outcomes import OUTCOME_LABELS
from simrl.runs.report.episodes import Run, Runs
from simrl.runs.report.parts import Chart, Line, Section

MOST_POINTS = 1_000
_MOST_TOOLS = 9
_MOST_METRICS = 200
_SHARES = ("train/success", "train/truncated", "flat/", "fired/", *(f"train/{name}" for name in OUTCOME_LABELS))
_WITH_FAULTS = "Trained under faults"
_WITHOUT_FAULTS = "Trained with no faults: an easier task, so these curves are not comparable with those above"


def learning(runs: Runs, scores: Sequence[str]) -> Iterator[Section]:
    """`runs` has the best arm last, so that its line is drawn over the others."""
    if not (last := _last_step(runs)):
        return
    faulted = {label: own for label, own in runs.items() if own[0].is_perturbed}
    clean = {label: own for label, own in runs.items() if label not in faulted}
    groups = {_WITH_FAULTS: faulted, _WITHOUT_FAULTS: clean} if faulted and clean else {"": runs}
    titles = {"success": "success", "reward": "reward", "calls": "calls in an episode"} | {s: s for s in scores}
    charts = {
        heading: [_chart(title, f"train/{name}", group, last, name in scores) for name, title in titles.items()]
        for heading, group in groups.items()
    }
    intro = "Each arm in its own training environment. A line is the mean over seeds, in a band that spans them."
    if (width := ceil(last / MOST_POINTS)) > 1:
        intro += f" A point is the mean of the {width} steps up to it."
    yield Section("learning", "Learning", intro, charts=charts)


def other_metrics(runs: Runs) -> Iterator[Section]:
    steps = [metrics for own in runs.values() for run in own for metrics in run.metrics.values()]
    if not steps:
        return
    last = _last_step(runs)
    use = Counter(name for metrics in steps for name, value in metrics.items() if value)
    tools = [name for name in use if name.startswith("calls/")]
    tools.sort(key=lambda name: -sum(metrics.get(name, 0) for metrics in steps))
    charts = [_chart(name.removeprefix("calls/"), name, runs, last) for name in tools[:_MOST_TOOLS]]
    # A mixture stores metrics for each of its tools and faults, of which there may be thousands.
    names = sorted(use, key=lambda name: (name.startswith(("calls/", "fired/")), -use[name]))
    choices = [_chart(name, name, runs, last) for name in sorted(names[:_MOST_METRICS])]
    intro = "In training, each arm in its own environment."
    if len(names) > _MOST_METRICS:
        intro += f" The page has {_MOST_METRICS} of the {len(names):,} metrics that the runs store."
    heading = "Calls in an episode" + (f", for the {_MOST_TOOLS} most used tools" if len(tools) > _MOST_TOOLS else "")
    yield Section("metrics", "Metrics", intro, charts={heading: charts} if charts else {}, choices=choices)


def _last_step(runs: Runs) -> int:
    return max((step for own in runs.values() for run in own for step in run.metrics), default=0)


def _chart(title: str, metric: str, runs: Runs, last: int, is_share: bool = False) -> Chart:
    width = ceil(last / MOST_POINTS)
    spans = [range(first, min(first + width, last + 1)) for first in range(1, last + 1, width)]
    # With a faithful simulator, a real arm's line is the same as a simulated arm's, and would hide it if solid.
    lines = [
        Line(label, [[_mean(run, metric, span) for span in spans] for run in own], dashed=own[0].trained_on == "real")
        for label, own in runs.items()
    ]
    lines.sort(key=lambda line: line.dashed)
    return Chart(title, "step", [span[-1] for span in spans], lines, is_share or metric.startswith(_SHARES))


def _mean(run: Run, metric: str, steps: range) -> float | None:
    unstored = 0 if metric.startswith("fired/") else None  # A step stores only the faults that fired in it.
    values = [run.metrics[step].get(metric, unstored) for step in steps if step in run.metrics]
    finite = [value for value in values if value is not None and isfinite(value)]
    return float(f"{fmean(finite):.4g}") if finite else None
