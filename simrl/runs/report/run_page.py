"""The page on training runs, finished or not."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, product
from pathlib import Path

from simrl.core.text import counted
from simrl.runs.comparison import Comparison, compare_runs
from simrl.runs.comparison_notes import headline, notes, provenance
from simrl.runs.comparison_tables import Table, tables
from simrl.runs.faults import impacts
from simrl.runs.finished import read_runs
from simrl.runs.grids import SUCCESS
from simrl.runs.outcomes import OUTCOME_LABELS
from simrl.runs.report.curves import learning, other_metrics
from simrl.runs.report.episodes import Runs, before_training, evaluations_of, select_episodes
from simrl.runs.report.fault_table import fault_section, worst_fault
from simrl.runs.report.findings import CONDITIONS, conditions_of, filters_of, findings, meaning, progress, start_meaning
from simrl.runs.report.parts import Finding, Page, Score, ScoreRow, ScoreTable, Section, link
from simrl.runs.report.scenarios import on_held_out_scenarios, scenario_section
from simrl.runs.unfinished import UnfinishedRun
from simrl.runs.wording import listed

_MOST_UNFINISHED = 4
"""Of those that get a sentence."""
_Unfinished = Mapping[str, Sequence[UnfinishedRun]]


def run_page(folders: Sequence[Path], episodes: int) -> Page:
    finished, paths = read_runs(folders, each_has_finished=False)
    # An experiment makes the folders of all its runs when it starts, so many may hold nothing yet.
    read = [UnfinishedRun.read(path) for path in paths]
    unfinished = _labelled([run for run in read if run.before or run.metrics] or ([] if finished else read))
    begun = sorted(((label, run) for label, own in unfinished.items() for run in own), key=lambda p: -len(p[1].metrics))
    under_way = [progress(label, run) for label, run in begun[:_MOST_UNFINISHED]]
    starts = [pack for label, run in begun for pack in before_training(label, run, run.before)]
    meanings = {label: meaning(own[0]) for label, own in unfinished.items()}
    if not finished:
        scenarios = list(dict.fromkeys(name for _, run in begun for name in run.measured_on if name))
        return Page(
            subject=": ".join(filter(None, [listed(scenarios), counted(len(paths), "unfinished run")])),
            findings=under_way,
            meanings=meanings,
            results=[],
            provenance="A run is scored on test tasks when it ends. The command that began it resumes it.",
            notes=[],
            sections=list(learning(unfinished, [])),
            selection=select_episodes(starts, unfinished, episodes),
            appendix=list(other_metrics(unfinished)),
        )

    comparison = compare_runs(finished, [])
    lead, runs = next(iter(comparison.arms)), {**unfinished, **_worst_first(comparison)}
    filters = {label: filters_of(comparison, label) for label in comparison.rows}
    hit = {label: impacts(row.scored) for label, row in comparison.rows.items()}
    names = listed([path.resolve().name for path in paths])
    left_out = [f"Not in the results, because they have not finished: {names}."] * bool(paths)
    found = list(findings(comparison)) or [Finding("No episode could be scored")]
    return Page(
        subject=headline(comparison),
        findings=[*found, *on_held_out_scenarios(comparison), *worst_fault(lead, hit[lead], filters[lead]), *under_way],
        meanings=_meanings(comparison) | meanings,
        results=list(_results(comparison)),
        provenance=provenance(comparison),
        notes=[*notes(comparison), *left_out],
        sections=[
            *fault_section(hit, filters, lead),
            *learning(runs, comparison.metrics[1:]),
            *_outcomes(comparison),
            *scenario_section(comparison),
        ],
        selection=select_episodes([*evaluations_of(comparison), *starts], runs, episodes),
        appendix=list(other_metrics(runs)),
        tables=[*tables(comparison, alone=False), _environments(comparison)],
    )


def _labelled(runs: Sequence[UnfinishedRun]) -> _Unfinished:
    """Nothing has checked that these are comparable, so only seeds that agree in all else share a label."""
    labelled: dict[str, list[UnfinishedRun]] = {}
    for run in runs:
        name = "/".join(filter(None, [run.arm, run.variant]))
        for number in count(1):
            own = labelled.setdefault(f"{name} (unfinished{f' {number}' if number > 1 else ''})", [])
            if all(other.seed != run.seed and {**other.identity, "seed": run.seed} == run.identity for other in own):
                own.append(run)
                break
    return labelled


def _worst_first(comparison: Comparison) -> Runs:
    def success(label: str) -> float:
        level = comparison.rows[label].results[SUCCESS]["perturbed"]
        return level.mean if level else -1

    return {label: comparison.rows[label].runs for label in sorted(comparison.arms, key=success)}


def _meanings(comparison: Comparison) -> dict[str, str]:
    return {
        label: f"{meaning(row.runs[0])}; {counted(len(row.runs), 'seed')}"
        if label in comparison.arms
        else start_meaning(label)
        for label, row in comparison.rows.items()
    }


def _scores(comparison: Comparison, metric: str, condition: str, **filters: str) -> list[ScoreRow]:
    rows = []
    for label, row in comparison.rows.items():
        found = link(**filters_of(comparison, label), condition=condition, **filters)
        rows.append(ScoreRow(label, [Score(label, row.results[metric][condition], found)]))
    return rows


def _results(comparison: Comparison) -> Iterator[ScoreTable]:
    for metric, condition in product(comparison.metrics, conditions_of(comparison)):
        yield ScoreTable(condition, f"{metric} {CONDITIONS[condition]}", _scores(comparison, metric, condition))


def _outcomes(comparison: Comparison) -> Iterator[Section]:
    cards = []
    for outcome, condition in product(comparison.outcomes, conditions_of(comparison)):
        rows = _scores(comparison, outcome, condition, outcome=OUTCOME_LABELS[outcome])
        if any(score.level and score.level.mean for row in rows for score in row.scores):
            cards.append(ScoreTable(OUTCOME_LABELS[outcome], CONDITIONS[condition], rows))
    if cards:
        intro = "Shares of the test episodes, wherever it happened at all."
        if "false_success" in comparison.outcomes:
            intro += " A false success is an answer that stands for a success which a check denies."
        yield Section("outcomes", "Outcomes", intro, scores=cards)


def _environments(comparison: Comparison) -> Table:
    groups = {
        label: [
            ["seeds", ", ".join(map(str, arm))],
            ["trained on", comparison.rows[label].runs[0].summary["training_environment"]],
            ["evaluated on", comparison.rows[label].runs[0].summary["evaluation_environment"]],
        ]
        for label, arm in comparison.arms.items()
    }
    return Table("what each arm ran on", ["arm", ""], groups, "", ends_in_words=True)
