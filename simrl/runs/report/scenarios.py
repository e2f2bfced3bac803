"""A run on a mixture: each scenario's result, and the result on those that it never trained on."""

from collections.abc import Iterator

from simrl.core.text import counted
from simrl.runs.comparison import START, Comparison
from simrl.runs.grids import SUCCESS, EpisodeGrid, split
from simrl.runs.report.findings import CONDITIONS, conditions_of, filters_of, lead_condition
from simrl.runs.report.parts import Finding, Score, ScoreRow, ScoreTable, Section, link
from simrl.runs.wording import contest, percent


def scenario_section(comparison: Comparison) -> Iterator[Section]:
    lead, scored = next(iter(comparison.arms)), comparison.rows[START].per_scenario
    total = comparison.example.summary.get("scenario_count", len(scored))
    if total < 2:
        return

    def success(row: ScoreRow) -> float:
        return next(score.level.mean if score.level else 2 for score in row.scores if score.label == lead)

    tables = []
    for condition in conditions_of(comparison):
        rows = [_row(comparison, name, condition) for name, own in scored.items() if condition in own[SUCCESS]]
        subtitle = f"success {CONDITIONS[condition]}, worst first for {lead}"
        tables.append(ScoreTable(condition, subtitle, sorted(rows, key=success), list(comparison.rows)))
    sample = f", of which {len(scored):,} were scored" * (len(scored) < total)
    intro = f"The mixture has {total:,} scenarios{sample}. Beside each name stands where it was scored."
    yield Section("scenarios", "Scenarios", intro, scores=tables)


def on_held_out_scenarios(comparison: Comparison) -> Iterator[Finding]:
    names = {name for name, about in comparison.example.scenarios.items() if about.get("share") == 0}
    lead, condition = next(iter(comparison.arms)), lead_condition(comparison)
    runs, keys = comparison.rows[lead].runs, comparison.rows[lead].scored[condition].keys
    sides = {
        "after": EpisodeGrid([run.scored[condition] for run in runs], keys),
        "before": EpisodeGrid([run.scored_before[condition] for run in runs], keys),
    }
    if not (part := split(sides, lambda episode: episode.scenario in names).get(True)):
        return
    change, levels = part["after"].minus(part["before"], SUCCESS), [side.estimate(SUCCESS) for side in part.values()]
    if change:
        where = f"on {counted(len(names), 'held-out scenario')}, {CONDITIONS[condition]}"
        claim, interval = contest(lead, "its start", change, where)
        after, before = (percent(level.mean) for level in levels if level)
        yield Finding(claim, f"{lead} {after}, {START} {before}; {interval}, over {counted(change.seeds, 'seed')}.")


def _row(comparison: Comparison, name: str, condition: str) -> ScoreRow:
    scores = [
        Score(
            label,
            row.per_scenario[name][SUCCESS][condition],
            link(**filters_of(comparison, label), condition=condition, scenario=name),
        )
        for label, row in comparison.rows.items()
    ]
    tags = [comparison.example.measured_on[name], counted(comparison.count_per_scenario[name].tasks, "task")]
    if (share := comparison.example.scenarios[name].get("share")) is not None:
        tags.append(f"{100 * share:.3g}% of training" if share else "held out")
    return ScoreRow(name, scores, tags)
