"""A comparison for the terminal, as Markdown and as JSON."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import rich.table
from rich import box
from rich.text import Text

from simrl.core.console import out
from simrl.core.episode import ONLY
from simrl.core.text import printable_line
from simrl.runs.comparison import START, Comparison, Results, Row, compare
from simrl.runs.comparison_notes import headline, notes, provenance
from simrl.runs.comparison_tables import (
    Cells,
    Table,
    lone_conditions,
    main_conditions,
    tables,
    verdict,
    world_model_metrics,
)
from simrl.runs.finished import STAND_IN
from simrl.runs.grids import SUCCESS
from simrl.runs.intervals import Estimate
from simrl.runs.outcomes import OUTCOMES


def print_comparison(folders: Iterable[Path]) -> None:
    """Each folder is a run, or holds runs. Raises `InputError` if they cannot be compared."""
    comparison = compare(folders)
    out.print(printable_line(headline(comparison)), style="bold", soft_wrap=True)
    for table in tables(comparison):
        out.print(f"\n{printable_line(table.title)}", style="bold", soft_wrap=True)
        out.print(_for_terminal(table), crop=False)
        out.print(printable_line(table.caption), style="dim", soft_wrap=True)
    for note in notes(comparison):
        out.print(f"\n{printable_line(note)}", soft_wrap=True)


def as_markdown(comparison: Comparison) -> str:
    blocks = [_escaped(headline(comparison)) + "."]
    for table in tables(comparison):
        blocks += [f"**{_escaped(table.title)}**", "\n".join(_markdown_rows(table)), _escaped(table.caption, keep="`")]
    blocks += ["\n".join(f"- {_escaped(note, keep='`')}" for note in notes(comparison))]
    return "\n\n".join(filter(None, blocks))


def as_json(comparison: Comparison) -> dict[str, Any]:
    run, main, lone = comparison.example, main_conditions(comparison), lone_conditions(comparison)

    def by_condition(leaves: Mapping[str, Any]) -> dict[str, Any]:
        alone = {condition.removeprefix(ONLY): leaf for condition, leaf in leaves.items() if condition not in main}
        return {name: leaves[name] for name in main if name in leaves} | ({"per_perturbation": alone} if alone else {})

    def nested(results: Results, leaf: Callable[[Estimate], dict[str, Any]] = asdict) -> dict[str, Any]:
        """Success by condition. Each outcome has the same shape under its name, and each score under `scores`."""
        shaped = {
            metric: by_condition({condition: value and leaf(value) for condition, value in estimates.items()})
            for metric, estimates in results.items()
        }
        top = shaped.pop(SUCCESS) | {outcome: shaped.pop(outcome) for outcome in OUTCOMES if outcome in shaped}
        return top | ({"scores": shaped} if shaped else {})

    def with_verdict(change: Estimate) -> dict[str, Any]:
        return asdict(change) | {"verdict": verdict(change)}

    def measured(row: Row) -> dict[str, Any]:
        fired = {name: row.when_fired[name] for name in main if row.when_fired[name]}
        alone = {name: row.when_fired[key][name] for name, key in lone.items() if name in row.when_fired[key]}
        fired |= {"per_perturbation": alone} if alone else {}
        return {
            "seeds": len(row.runs),
            **nested(row.results),
            "when_fired": {key: {name: asdict(own) for name, own in each.items()} for key, each in fired.items()},
            "per_scenario": {
                name: nested(results) | {"per_task": {task: nested(own) for task, own in row.per_task[name].items()}}
                for name, results in row.per_scenario.items()
            },
            "calls": {condition: row.calls[condition] for condition in main},
            "env_failures": row.env_failures,
        }

    def arm(row: Row) -> dict[str, Any]:
        metrics = world_model_metrics(row)
        in_simulator = {"simulated": nested(row.simulated), "gap": nested(row.gap, with_verdict)}
        return {
            **measured(row),
            **(in_simulator if row.simulated[SUCCESS] else {}),
            **({"variant": variant} if (variant := row.runs[0].variant) else {}),
            **({"world_model_figures": metrics} if any(share is not None for share in metrics.values()) else {}),
            "trained_on": row.runs[0].trained_on,
            "world_model": any(run.world_model_trained for run in row.runs),
            "spent": row.spent,
            "runs": [{"seed": run.seed, "path": str(run.path)} for run in row.runs],
        }

    own_starts = {label: measured(row) for label, row in comparison.rows.items() if label.startswith(f"{START}/")}
    return {
        "scenario": run.summary["scenario"],
        "steps": run.summary["steps"],
        "evaluated_on": run.evaluated_on,
        "stand_in": run.stand_in,
        **asdict(comparison.count),
        "scenarios": {
            name: {"evaluated_on": run.scenarios[name]["evaluated_on"], "stand_in": run.measured_on[name] == STAND_IN}
            | asdict(count)
            for name, count in comparison.count_per_scenario.items()
        },
        "provenance": provenance(comparison),
        "start": measured(comparison.rows[START]),
        **({"variant_starts": own_starts} if own_starts else {}),
        "arms": {label: arm(comparison.rows[label]) for label in comparison.arms},
        "differences": [
            {"arm": pair.arm, "baseline": pair.baseline, **nested(pair.results, with_verdict)}
            | {"per_scenario": {name: nested(own, with_verdict) for name, own in pair.per_scenario.items()}}
            for pair in comparison.differences
        ],
        "notes": list(notes(comparison)),
    }


def _for_terminal(table: Table) -> rich.table.Table:
    drawn = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, name in enumerate(table.header):
        drawn.add_column(name, justify="right" if table.holds_numbers(column) else "left", overflow="fold")
    # On a narrow terminal the numbers wrap and the names stay whole, unless they would leave no room.
    drawn.columns[0].no_wrap = all(len(row[0]) < out.width / 3 for rows in table.groups.values() for row in rows)
    for heading, rows in table.groups.items():
        if heading and rows:
            drawn.add_row(Text(heading, style="bold"))
        for first, *others in rows:
            drawn.add_row(("  " if heading else "") + printable_line(first), *others)
    if not out.is_terminal:  # A file or a pipe has no edge to wrap a row at.
        drawn.width = out.measure(drawn, options=out.options.update_width(sys.maxsize)).maximum
    return drawn


def _markdown_rows(table: Table) -> Iterator[str]:
    def line(cells: Cells) -> str:
        return f"| {' | '.join(cells)} |"

    yield line(table.header)
    yield line(["---:" if table.holds_numbers(column) else "---" for column in range(len(table.header))])
    for heading, rows in table.groups.items():
        if heading and rows:
            yield line([f"**{heading}**", *[""] * (len(table.header) - 1)])
        yield from (line([_escaped(first), *others]) for first, *others in rows)


def _escaped(text: str, keep: str = "") -> str:
    # An underscore within a word is no markup, and most names have one.
    markup = r"[\\`*|<>&~$#]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, lambda found: found[0] if found[0] in keep else f"\\{found[0]}", printable_line(text))
