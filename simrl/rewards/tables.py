"""Scoring a Markdown table against a gold one: WideSearch's row and item F1, and a reward without their holes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from simrl.core.errors import InputError
from simrl.core.validation import validate
from simrl.rewards.cells import CellJudge, earns, matches, preprocessed
from simrl.scenario.gold import Evaluation, heading
from simrl.worlds.facts import shown
from simrl.worlds.questions import markdown_table

Cells = dict[str, str]

# The reference reads both tables with pandas, which takes each of these for a missing value.
_MISSING = {"", "#N/A", "#NA", "<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"}
_NUMERAL = re.compile(r"[-+]?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})")


@dataclass(frozen=True)
class TableScore:
    success: bool = False
    f1_by_row: float = 0.0
    f1_by_item: float = 0.0
    reward: float = 0.0
    """Item F1 over the cells that are not keys, in which no cell earns anything by being unreadable."""
    unjudged_cells: int = 0
    """Cells of `llm_judge` columns that differ from the gold ones, and count as wrong for want of a judge."""


def score_table(
    response: str, gold: Sequence[Mapping[str, Any]], evaluation: Mapping[str, Any], *, judge: CellJudge | None = None
) -> TableScore:
    """Score the table in `response`. `evaluation` holds `required`, `unique_columns` and `eval_pipeline`."""
    try:
        completed = validate(Evaluation, dict(evaluation)).completed(gold)
    except ValueError as error:
        raise InputError(str(error)) from None
    return score(response, gold, completed, judge)


def score(
    response: str, gold: Sequence[Mapping[str, Any]], evaluation: Evaluation, judge: CellJudge | None = None
) -> TableScore:
    """With an evaluation that is complete."""
    columns, keys, pipeline = evaluation.required, evaluation.unique_columns, evaluation.eval_pipeline
    headers, lines = read_table(response)
    if sorted(headers) != sorted(columns) or not lines:
        return TableScore()
    given = _first_of_each([dict(zip(headers, line, strict=True)) for line in lines], evaluation)
    wanted = _first_of_each(_as_text(gold), evaluation)
    pairs = [(row, other) for key, rows in given.items() for row in rows for other in wanted.get(key, ())]
    values = [name for name in columns if name not in keys]

    verdicts = [
        [
            (metric, matches(metric, row[name], other[name], pipeline[name], judge))
            for name in values
            for metric in pipeline[name].metric
        ]
        for row, other in pairs
    ]
    given_rows, wanted_rows = (sum(map(len, table.values())) for table in (given, wanted))
    rows, right_rows = given_rows + wanted_rows, sum(all(right for _, right in row) for row in verdicts)
    by_item = 2 * sum(len(keys) + sum(right for _, right in row) for row in verdicts) / (rows * len(columns))

    # The reference pays again for each spelling of a key; here a key is one row. A table of keys has only those to pay.
    earned = [
        sum(earns(given[key][0][name], wanted[key][0][name], pipeline[name], judge) for name in values) if values else 1
        for key in given.keys() & wanted.keys()
    ]
    return TableScore(
        success=right_rows == given_rows == wanted_rows,
        f1_by_row=2 * right_rows / rows,
        f1_by_item=by_item,
        reward=2 * sum(earned) / ((len(given) + len(wanted)) * max(len(values), 1)),
        unjudged_cells=0 if judge else sum(verdict == ("llm_judge", False) for row in verdicts for verdict in row),
    )


def keys_only(gold: Sequence[Mapping[str, Any]], evaluation: Evaluation) -> str:
    """The answer of an agent that knows every key, and nothing else."""
    columns, keys = evaluation.required, evaluation.unique_columns
    return markdown_table(columns, ([row[name] if name in keys else "?" for name in columns] for row in _as_text(gold)))


def read_table(response: str) -> tuple[list[str], list[list[str]]]:
    """The headers and rows of the first fenced `markdown` block, or else of the first run of lines with pipes."""
    _, opening, rest = response.partition("```markdown")
    block, closing, _ = rest.partition("```")
    if not (opening and closing):
        block = found[0] if (found := re.search(r"(\|.*\n?)+", response)) else ""
    lines = [line.strip() for line in block.split("\n") if "|" in line and line.strip("|-: \t\r")]
    if not lines:
        return [], []
    headers, *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    if any(len(row) > len(headers) for row in rows):
        return [], []
    named = [index for index, header in enumerate(headers) if header]
    cells = [[row[index] if index < len(row) else "" for index in named] for row in rows]
    return [heading(headers[index]) for index in named], cells


def _as_text(gold: Sequence[Mapping[str, Any]]) -> list[Cells]:
    return [{heading(name): "" if cell is None else shown(cell) for name, cell in row.items()} for row in gold]


def _first_of_each(rows: list[Cells], evaluation: Evaluation) -> dict[tuple[str, ...], list[Cells]]:
    """The first row of each key as it is written, grouped by the key as it is compared."""
    columns = {name: _as_read([row[name] for row in rows]) for name in evaluation.required}
    firsts: dict[tuple[str, ...], Cells] = {}
    for cells in zip(*columns.values(), strict=True):
        row = dict(zip(columns, cells, strict=True))
        firsts.setdefault(tuple(row[name] for name in evaluation.unique_columns), row)
    groups = defaultdict(list)
    steps = [evaluation.eval_pipeline[name].preprocess for name in evaluation.unique_columns]
    for key, row in firsts.items():
        groups[tuple(map(preprocessed, key, steps))].append(row)
    return dict(groups)


def _as_read(column: list[str]) -> list[str]:
    """A column of nothing but numbers is read as numbers, so that 5 is 5.0."""
    numeric = all(cell in _MISSING or _NUMERAL.fullmatch(cell) for cell in column)
    return ["nan" if cell in _MISSING else f"{Decimal(cell).normalize():f}" if numeric else cell for cell in column]
