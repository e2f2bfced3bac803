"""A comparison in words and tables, which the terminal, Markdown and the report all show."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from statistics import fmean

from simrl.core.episode import ONLY
from simrl.runs.arms import differing_settings
from simrl.runs.comparison import START, SUCCESS, Comparison, Row
from simrl.runs.intervals import Estimate

NO_DIFFERENCE = "no detectable difference"
_MISSING = "n/a"

Cells = Sequence[str]


@dataclass(frozen=True)
class Table:
    title: str
    header: Cells
    groups: Mapping[str, Sequence[Cells]]
    """Rows, under a heading that may be empty."""
    caption: str
    ends_in_words: bool = False
    """The first column is always words, and the others are figures but for this last one."""

    def holds_figures(self, column: int) -> bool:
        return 0 < column < len(self.header) - self.ends_in_words


def headline(comparison: Comparison) -> str:
    run = comparison.example
    steps, tasks = run.summary["steps"], len(run.scored["clean"])
    runs = _count(len(comparison.runs), "run")
    return (
        f"{run.summary['scenario']}: {runs} of {_count(steps, 'step')}, each scored on the same {_count(tasks, 'task')}"
    )


def provenance(comparison: Comparison, also: str = "") -> str:
    """What a figure rests on. It stands under every table, since tables get copied alone."""
    run = comparison.example
    on_real = run.evaluated_on == "real" and not run.stand_in
    if on_real:
        where = f"{also}on the real system"
    elif run.stand_in:
        where = f"in simulation only, {also}on a stand-in (the scenario's twin)"
    else:
        where = f"in simulation only ({run.evaluated_on})"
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
    if constants := [f"{figure} {100 * mean:.1f}%" for figure, mean in comparison.constants.items()]:
        yield f"The same for every arm and condition: {', '.join(constants)}."
    if comparison.example.evaluated_on != "real":
        yield "The scenario has no `real` system, so nothing here shows that a gain holds outside the simulator."
    if comparison.example.stand_in:
        yield (
            "`real` is a stand-in here: the scenario's own twin. Under the grounded simulator, `real` trains as "
            "`uncontrolled` does, and `real_perturbed` as `controlled`. Nothing here measures a gap to a real system, "
            "or shows that a gain holds on one."
        )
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
            yield f"{first} and {second} are paired on the {_count(shared, 'seed')} that both have."
    if {"controlled", "real"} <= {run.arm for run in comparison.runs} and not comparison.example.stand_in:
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


def _variants(comparison: Comparison) -> Iterator[str]:
    first, *others = {run.variant: run for run in comparison.runs}.values()
    for run in others:
        changes = differing_settings(run, first).items()
        how = "; ".join(f"{key} is {ours}, not {theirs}" for key, (ours, theirs) in changes) or "nothing"
        yield f"What sets {run.variant or 'the runs of no variant'} apart from {first.variant or 'the others'}: {how}."
    if own := [label for label in comparison.rows if label.startswith(f"{START}/")]:
        yield f"{', '.join(own)} began from other weights than `{START}`, which is {next(iter(comparison.arms))}'s."


def world_model_figures(row: Row) -> dict[str, float | None]:
    """Means over an arm's runs: exact match in its world model's exam, and the model's conduct in the run."""

    def mean(*keys: str) -> float | None:
        found = [reduce(lambda part, key: part.get(key, {}), keys, run.summary) for run in row.runs]
        figures = [figure for figure in found if isinstance(figure, float | int)]
        return fmean(figures) if figures else None

    examined = {kind: mean("fidelity", kind, "exact_match") for kind in ("all", "reads", "writes", "faults")}
    return examined | {name: mean("simulation", name) for name in ("drift", "rejected", "dropped")}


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


def tables(comparison: Comparison) -> list[Table]:
    made = [
        make(comparison, figure)
        for figure in comparison.figures
        for make in (_results, _differences, _gap, _per_perturbation)
    ]
    return [
        table
        for table in (*made, _world_models(comparison), _calls(comparison), _cost(comparison))
        if any(table.groups.values())
    ]


def _results(comparison: Comparison, figure: str) -> Table:
    conditions = main_conditions(comparison)
    rows = [
        [label, str(len(row.runs)), *(_level(row.results[figure][condition]) for condition in conditions)]
        for label, row in comparison.rows.items()
    ]
    return Table(f"{figure}, % [95% interval]", ["arm", "seeds", *conditions], {"": rows}, provenance(comparison))


def _differences(comparison: Comparison, figure: str) -> Table:
    groups = {
        condition: [
            [f"{pair.arm} - {pair.baseline}", _change(change := pair.results[figure][condition]), verdict(change)]
            for pair in comparison.differences
        ]
        for condition in main_conditions(comparison)
    }
    title = f"{figure}: paired differences, points [95% interval]"
    return Table(title, ["arms", "difference", "verdict"], groups, provenance(comparison), ends_in_words=True)


def _gap(comparison: Comparison, figure: str) -> Table:
    def cells(label: str, row: Row, condition: str) -> Cells:
        simulated, real, gap = (results[figure][condition] for results in (row.simulated, row.results, row.gap))
        return [label, _mean(simulated), _mean(real), _change(gap), verdict(gap)]

    groups: dict[str, list[Cells]] = {}
    for label, row in comparison.rows.items():
        for condition in row.gap[figure]:
            groups.setdefault(condition, []).append(cells(label, row, condition))
    other = "stand-in" if comparison.example.stand_in else "real"
    title = f"{figure}: the gap, simulated - {other}, points [95% interval]"
    caption = provenance(comparison, also="in each arm's simulator and ")
    return Table(title, ["arm", "sim", other, "gap", "verdict"], groups, caption, ends_in_words=True)


def _per_perturbation(comparison: Comparison, figure: str) -> Table:
    rows = [
        [name, *(_mean(row.results[figure][condition]) for row in comparison.rows.values())]
        for name, condition in lone_conditions(comparison).items()
    ]
    title = f"{figure} under each perturbation alone, %"
    return Table(title, ["perturbation", *comparison.rows], {"": rows}, provenance(comparison))


def _world_models(comparison: Comparison) -> Table:
    rows = []
    for label in comparison.arms:
        shares = world_model_figures(comparison.rows[label]).values()
        if any(share is not None for share in shares):
            cells = (_MISSING if share is None else f"{100 * share:.1f}" for share in shares)
            rows.append([label, *cells, _change(comparison.gain(label)[SUCCESS]["perturbed"])])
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


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
