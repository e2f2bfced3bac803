"""A comparison in tables, which the terminal, Markdown and the report all show."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from statistics import fmean

from simrl.core.episode import ONLY
from simrl.runs.comparison import START, Comparison, Fired, Results, Row
from simrl.runs.comparison_notes import provenance
from simrl.runs.grids import SUCCESS
from simrl.runs.intervals import Estimate
from simrl.runs.outcomes import OUTCOME_LABELS

NO_DIFFERENCE = "no detectable difference"
_MISSING = "n/a"
MOST_ROWS = 50
"""Under one heading of a table."""

Cells = Sequence[str]


@dataclass(frozen=True)
class Table:
    title: str
    header: Cells
    groups: Mapping[str, Sequence[Cells]]
    """Rows, under a heading that may be empty."""
    caption: str
    ends_in_words: bool = False
    """The first column is always words, and the others are numbers but for this last one."""

    def holds_numbers(self, column: int) -> bool:
        return 0 < column < len(self.header) - self.ends_in_words


def world_model_metrics(row: Row) -> dict[str, float | None]:
    """Means over an arm's runs: its world model's exact match on held-out episodes, and its conduct in the run."""

    def mean(*keys: str) -> float | None:
        found = [reduce(lambda part, key: part.get(key, {}), keys, run.summary) for run in row.runs]
        metrics = [metric for metric in found if isinstance(metric, float | int)]
        return fmean(metrics) if metrics else None

    fidelity = {kind: mean("fidelity", kind, "exact_match") for kind in ("all", "reads", "writes", "faults")}
    return fidelity | {name: mean("simulation", name) for name in ("drift", "rejected", "dropped")}


def verdict(change: Estimate | None) -> str:
    if change is None:
        return "not measured"
    if change.low <= 0 <= change.high:
        return NO_DIFFERENCE
    return ("higher" if change.low > 0 else "lower") + (", on one seed" if change.seeds == 1 else "")


def main_conditions(comparison: Comparison) -> list[str]:
    return [condition for condition in comparison.example.scored if not condition.startswith(ONLY)]


def lone_conditions(comparison: Comparison) -> dict[str, str]:
    """By perturbation, the condition in which it is on alone."""
    return {name.removeprefix(ONLY): name for name in comparison.example.scored if name.startswith(ONLY)}


def tables(comparison: Comparison, *, alone: bool = True) -> list[Table]:
    """`alone` adds success under each perturbation alone, which also counts the episodes where it never fired."""
    success, *scores = (
        [make(comparison, metric) for make in (_results, _differences, _gap, _per_perturbation)]
        for metric in comparison.metrics
    )
    made = [
        *(success if alone else success[:-1]),
        *(make(comparison) for make in (_when_fired, _outcomes, _per_scenario, _per_task)),
        *(table for own in scores for table in own),
        *(make(comparison) for make in (_world_models, _calls, _cost)),
    ]
    return [_shortened(table) for table in made if any(table.groups.values())]


def _shortened(table: Table) -> Table:
    if all(len(rows) <= MOST_ROWS for rows in table.groups.values()):
        return table
    caption = f"Each part shows its first {MOST_ROWS} rows; `simrl compare --json` has all. {table.caption}"
    return replace(table, groups={name: rows[:MOST_ROWS] for name, rows in table.groups.items()}, caption=caption)


def _results(comparison: Comparison, metric: str) -> Table:
    conditions = main_conditions(comparison)
    rows = [
        [label, str(len(row.runs)), *(_level(row.results[metric][condition]) for condition in conditions)]
        for label, row in comparison.rows.items()
    ]
    return Table(f"{metric}, % [95% interval]", ["arm", "seeds", *conditions], {"": rows}, provenance(comparison))


def _differences(comparison: Comparison, metric: str) -> Table:
    groups = {
        condition: [
            [f"{pair.arm} - {pair.baseline}", _change(change := pair.results[metric][condition]), verdict(change)]
            for pair in comparison.differences
        ]
        for condition in main_conditions(comparison)
    }
    title = f"{metric}: paired differences, points [95% interval]"
    return Table(title, ["arms", "difference", "verdict"], groups, provenance(comparison), ends_in_words=True)


def _gap(comparison: Comparison, metric: str) -> Table:
    def cells(label: str, row: Row, condition: str) -> Cells:
        simulated, real, gap = (results[metric][condition] for results in (row.simulated, row.real, row.gap))
        return [label, _mean(simulated), _mean(real), _change(gap), verdict(gap)]

    groups: dict[str, list[Cells]] = {}
    for label, row in comparison.rows.items():
        for condition in row.gap[metric]:
            groups.setdefault(condition, []).append(cells(label, row, condition))
    other = "real" if "real" in comparison.example.measured_on.values() else "stand-in"
    title = f"{metric}: the gap, simulated - {other}, points [95% interval]"
    caption = provenance(comparison, also="in each arm's simulator and ")
    return Table(title, ["arm", "sim", other, "gap", "verdict"], groups, caption, ends_in_words=True)


def _per_perturbation(comparison: Comparison, metric: str) -> Table:
    rows = [
        [name, *(_mean(row.results[metric][condition]) for row in comparison.rows.values())]
        for name, condition in lone_conditions(comparison).items()
    ]
    title = f"{metric} under each perturbation alone, %"
    caption = f"Episodes in which it never fired count too. {provenance(comparison)}"
    return Table(title, ["perturbation", *comparison.rows], {"": rows}, caption)


def _when_fired(comparison: Comparison) -> Table:
    def cell(fired: Fired | None) -> str:
        return f"{_mean(fired.success)} ({100 * fired.fired:.0f})" if fired else _MISSING

    def cells(condition: str, name: str) -> Cells:
        return [name, *(cell(row.when_fired[condition].get(name)) for row in comparison.rows.values())]

    groups = {}
    for condition in main_conditions(comparison):
        names = {name for row in comparison.rows.values() for name in row.when_fired[condition]}
        groups[condition] = [cells(condition, name) for name in sorted(names)]
    groups["alone"] = [cells(condition, name) for name, condition in lone_conditions(comparison).items()]
    title = "success in the episodes where a perturbation fired, % (and % of episodes in which it did)"
    caption = f"Which episodes those are depends on each policy's own calls. {provenance(comparison)}"
    return Table(title, ["perturbation", *comparison.rows], groups, caption)


def _outcomes(comparison: Comparison) -> Table:
    conditions = main_conditions(comparison)
    groups = {
        OUTCOME_LABELS[outcome]: [
            [label, *(_level(row.results[outcome][condition]) for condition in conditions)]
            for label, row in comparison.rows.items()
        ]
        for outcome in comparison.outcomes
    }
    return Table("other outcomes, % of episodes [95% interval]", ["arm", *conditions], groups, provenance(comparison))


def _per_scenario(comparison: Comparison) -> Table:
    names = comparison.rows[START].per_scenario
    parts = {name: [row.per_scenario[name] for row in comparison.rows.values()] for name in names}
    groups = _by_condition(comparison, parts, _level)
    title = "success in each scenario, % [95% interval]"
    return Table(title, ["scenario", *comparison.rows], groups, provenance(comparison))


def _per_task(comparison: Comparison) -> Table:
    scenarios = comparison.rows[START].per_task
    parts = {
        f"{name}: {task}" if len(scenarios) > 1 else task: [
            row.per_task[name][task] for row in comparison.rows.values()
        ]
        for name, tasks in scenarios.items()
        for task in tasks
    }
    groups = _by_condition(comparison, parts, _mean)
    return Table("success on each task, %", ["task", *comparison.rows], groups, provenance(comparison))


def _by_condition(
    comparison: Comparison, parts: Mapping[str, Sequence[Results]], cell: Callable[[Estimate | None], str]
) -> dict[str, list[Cells]]:
    """A row for each part, from its results in each arm. A single part would only repeat the whole."""
    return {
        condition: [
            [name, *(cell(results[SUCCESS][condition]) for results in arms)]
            for name, arms in parts.items()
            if len(parts) > 1 and condition in arms[0][SUCCESS]
        ]
        for condition in main_conditions(comparison)
    }


def _world_models(comparison: Comparison) -> Table:
    rows = []
    for label in comparison.arms:
        shares = world_model_metrics(comparison.rows[label]).values()
        if any(share is not None for share in shares):
            cells = (_MISSING if share is None else f"{100 * share:.1f}" for share in shares)
            rows.append([label, *cells, _change(comparison.gain(label).results[SUCCESS]["perturbed"])])
    header = ["arm", "exact", "reads", "writes", "faults", "drift", "re-asked", "failed", "gain, perturbed"]
    caption = (
        "Exact match is on test episodes. In the runs, drift is replies unlike the twin's, re-asked is replies that "
        f"were turned down, and failed is episodes. {provenance(comparison)}"
    )
    return Table("world models, %, beside the gain in success, points [95% interval]", header, {"": rows}, caption)


def _calls(comparison: Comparison) -> Table:
    groups = {}
    for condition in main_conditions(comparison):
        calls = [row.calls[condition] for row in comparison.rows.values()]
        used = dict.fromkeys(tool for made in calls for tool, count in made.items() if count)
        groups[condition] = [[tool, *(f"{made.get(tool, 0):.2f}" for made in calls)] for tool in used]
    return Table("calls in an episode", ["tool", *comparison.rows], groups, provenance(comparison))


def _cost(comparison: Comparison) -> Table:
    rows = [[label, *(f"{n:,.0f}" for n in comparison.rows[label].spent.values())] for label in comparison.arms]
    header = ["arm", "real calls", "simulator tokens in", "simulator tokens out"]
    caption = f"The warm start and the evaluations are not counted. {provenance(comparison)}"
    return Table("spent in training, mean of a run", header, {"": rows}, caption)


def _mean(level: Estimate | None) -> str:
    return f"{100 * level.mean:.1f}" if level else _MISSING


def _level(level: Estimate | None) -> str:
    return _bracketed((level.mean, level.low, level.high), ".1f") if level else _MISSING


def _change(change: Estimate | None) -> str:
    return _bracketed((change.mean, change.low, change.high), "+z.1f") if change else _MISSING


def _bracketed(shares: Iterable[float], spec: str) -> str:
    return "{} [{}, {}]".format(*(format(100 * share, spec) for share in shares))
