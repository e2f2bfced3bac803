"""Questions: SQL gives the answer, the text is written back from it, and a proof shows that it can be found."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import Any

from simrl.core.calls import Call
from simrl.core.state import Row, quote, sql_string
from simrl.worlds.facts import BadDraw, Facts, run, shown
from simrl.worlds.pages import Fact, membership
from simrl.worlds.proofs import Prover, Step, Unfair
from simrl.worlds.theme import PLACEHOLDER, QuestionTemplate, Theme

_MAX_REFUSALS = 50
_COMPARISONS: dict[str, dict[str, Any]] = {
    r"-?\d+(\.\d+)?": {"preprocess": ["extract_number"], "metric": ["number_near"], "criterion": 0},
    r"\d{4}-\d\d-\d\d": {"preprocess": ["norm_date"], "metric": ["exact_match"]},
    r"(?s).*": {"preprocess": ["norm_str"], "metric": ["exact_match"]},
}


@dataclass(frozen=True)
class Question:
    template: str
    subject: str
    text: str
    sql: str
    gold: list[dict[str, str]]
    proof: tuple[Step, ...]

    @property
    def columns(self) -> list[str]:
        return list(self.gold[0])

    @property
    def answer(self) -> str:
        return markdown_table(self.columns, (row.values() for row in self.gold))

    @property
    def calls(self) -> tuple[Call, ...]:
        """The fewest that the proof needs, where snippets reveal."""
        calls: list[Call] = []
        for step in self.proof:
            if (search := Call("web_search", {"query": step.query})) not in calls:
                calls.append(search)
            if not step.in_snippet:
                calls.append(Call("web_extractor", {"url": step.url}))
        return tuple(calls)


def comparison_for(cells: Iterable[str]) -> dict[str, Any]:
    """How to compare a column, in WideSearch's terms: exactly, as numbers, dates or else text."""
    texts = list(cells)
    return next(how for form, how in _COMPARISONS.items() if all(re.fullmatch(form, text) for text in texts))


def markdown_table(columns: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    headers = list(columns)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headers, ["---"] * len(headers), *rows))


def says(text: str, value: str) -> bool:
    """As whole words and numbers: 12 is in neither 112 nor 12.5, and 1059 is in 1,059.00."""
    text, value = _flattened(text), _flattened(value)
    if value not in text:
        return False
    zeros = r"0*" if re.fullmatch(r"-?\d+\.\d+", value) else r"(\.0+)?" if value.isdigit() else ""
    return bool(re.search(rf"(?<!\w)(?<!\d[.-]){re.escape(value)}{zeros}(?!\w|[.-]\d)", text))


@lru_cache(maxsize=16)
def _flattened(text: str) -> str:
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", " ".join(text.casefold().split()))


def write_questions(facts: Facts, prover: Prover, rng: Random) -> list[Question]:
    """Up to `count` of each template. Raises `BadDraw` if a template has no fair question in this world."""
    questions: list[Question] = []
    for template in facts.theme.questions:
        subjects = facts.tables[template.about] if template.about else [{}]
        fair, reasons = list[Question](), Counter[str]()
        for subject in rng.sample(subjects, len(subjects)):
            if len(fair) == template.count or reasons.total() > _MAX_REFUSALS:
                break
            try:
                fair.append(_question(facts, template, subject, prover))
            except Unfair as reason:
                reasons[str(reason)] += 1
        if not fair:
            raise BadDraw.at(template.place(), f"question {template.id!r}: {reasons.most_common(1)[0][0]}")
        questions += fair
    return questions


def _question(facts: Facts, template: QuestionTemplate, subject: Row, prover: Prover) -> Question:
    sql = _sql(facts.theme, template, subject)
    rows = run(facts.state, sql, template.rows.place("where") if template.rows else template.place())
    gold = [{header: "" if cell is None else shown(cell) for header, cell in row.items()} for row in rows]
    if template.rows and not template.size[0] <= len(gold) <= template.size[1]:
        raise Unfair(f"its answer does not have between {template.size[0]} and {template.size[1]} rows; set `size`")
    if not all(cell for row in gold for cell in row.values()):
        raise Unfair("its answer has an empty cell")

    name = facts.name(template.about, subject) if template.about else ""
    wording = " ".join(PLACEHOLDER.sub(lambda _: name, template.text).split())
    text = f"{wording} Answer with a Markdown table with the columns: {', '.join(template.columns)}."
    if any(says(text, cell) for row in gold for index, cell in enumerate(row.values()) if index or cell != name):
        raise Unfair("its text holds a part of its answer")

    needed = needed_facts(facts, template, subject, {next(iter(row.values())) for row in gold})
    if not needed:
        raise Unfair("it asks for nothing but the name that it gives")
    proof = prover.prove(needed, name)
    if len(gold) > 1 and prover.on_one_page(needed):
        raise Unfair("one page holds its whole answer; spread the columns over several pages")
    return Question(template.id, name, text, sql, gold, proof)


def needed_facts(facts: Facts, template: QuestionTemplate, subject: Row, answer_rows: set[str]) -> set[Fact]:
    """What it takes to find the rows of the answer, to rule out the others, and to fill in the cells."""
    theme, selection, table = facts.theme, template.rows, template.table
    needed: set[Fact] = set()

    def walk(table: str, row: Row | None, path: str | None) -> tuple[str, Row | None]:
        for column in path.split(".") if path else ():
            if row and column != theme.tables[table].name:
                needed.add((table, facts.name(table, row), column))
            if row and column in theme.tables[table].references:
                table, row = facts.follow(table, row, column)
        return table, row

    candidates = [subject]
    if selection and template.about:
        target, anchor = walk(template.about, subject, template.through)
        link = theme.links(selection, target)[0]
        candidates = [row for row in facts.tables[table] if anchor and row[link] == anchor[theme.tables[target].key]]
        unquoted = re.sub(r"'[^']*'", "", selection.where or "")
        for column in (link, *(name for name in theme.tables[table].column_names if says(unquoted, name))):
            for row in candidates:
                walk(table, row, column)
    elif selection:
        candidates = facts.tables[table]
        needed |= {(table, name, membership(selection)) for name in answer_rows}
    for row in (row for row in candidates if facts.name(table, row) in answer_rows):
        for path in template.columns.values():
            walk(table, row, path)
    return needed


def _sql(theme: Theme, template: QuestionTemplate, subject: Row) -> str:
    table, selection = theme.tables[template.table], template.rows
    cells = (f"{_cell(theme, template.table, path)} AS {quote(header)}" for header, path in template.columns.items())
    conditions = [f"({selection.where})"] if selection and selection.where else []
    if about := template.about:
        key = subject[theme.tables[about].key]
        anchor = str(key) if isinstance(key, int | float) else sql_string(str(key))
        about, anchor = _looked_up(theme, about, anchor, template.through.split(".") if template.through else [])
        conditions.insert(0, f"{quote(theme.links(selection, about)[0] if selection else table.key)} = {anchor}")
    where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
    return f"SELECT {', '.join(cells)} FROM {quote(template.table)}{where} ORDER BY 1"


def _cell(theme: Theme, table: str, path: str) -> str:
    first, *rest = path.split(".")
    table, value = _looked_up(
        theme, theme.tables[table].references.get(first, ""), f"{quote(table)}.{quote(first)}", rest
    )
    return _looked_up(theme, table, value, [theme.tables[table].name])[1] if table else value


def _looked_up(theme: Theme, table: str, key: str, columns: list[str]) -> tuple[str, str]:
    """SQL that follows columns from the row with this key, and the table that it ends at, if it ends at one."""
    for column in columns:
        key = f"(SELECT {quote(column)} FROM {quote(table)} AS hop WHERE {quote(theme.tables[table].key)} = {key})"
        table = theme.tables[table].references.get(column, "")
    return table, key
