"""A theme: the tables, pages and questions from which a seed makes a world."""

import re
from collections.abc import Iterator
from datetime import date
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, PositiveInt, Tag

from simrl.core.draws import digest
from simrl.core.errors import Place, Problem, suggest
from simrl.core.state import Row
from simrl.core.validation import Model, Name
from simrl.worlds.columns import ColumnOrChoices, Dates, Sql, ordered

FORMAT_VERSION = 1
MAX_TABLE_ROWS = 20_000

PLACEHOLDER = re.compile(r"\{([^{}\n]+)\}")

_Count = Annotated[int, Field(ge=1, le=MAX_TABLE_ROWS)]
Counts = Annotated[
    tuple[_Count, _Count],
    BeforeValidator(lambda n: n if isinstance(n, list | tuple) else [n, n]),
    AfterValidator(ordered),
]


def _rows_form(rows: Any) -> str:
    return "given" if isinstance(rows, list) and rows and isinstance(rows[0], dict) else "drawn"


class Table(Model):
    rows: Annotated[
        Annotated[Counts, Tag("drawn")] | Annotated[list[Row], Field(max_length=MAX_TABLE_ROWS), Tag("given")],
        Discriminator(_rows_form),
    ]
    """How many to draw (a number, or [fewest, most]), or the rows themselves."""
    key: Name = "id"
    name: Name = "name"
    """The column that pages and questions call a row by."""
    columns: dict[str, ColumnOrChoices] = Field(default_factory=dict)
    constraints: tuple[Sql, ...] = ()

    @cached_property
    def given(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows if isinstance(row, dict) for name in row))

    @cached_property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys([self.key, *self.given, *self.columns]))

    @cached_property
    def references(self) -> dict[str, str]:
        return {name: column.references for name, column in self.columns.items() if column.references}


class Selection(Model):
    """Rows of the table `of`: those that refer to the subject, if there is one, and that `where` holds for."""

    of: Name
    by: Name | None = None
    """The column that refers to the subject, where several could."""
    where: Sql | None = None


class Listing(Selection):
    line: Name
    order: Sql | None = None


class PageTemplate(Model):
    about: Name | None = None
    """A table, each of whose rows gets such a page. With none, there is one page."""
    share: Annotated[float, Field(gt=0, le=1)] = 1
    url: Name
    title: Name
    text: str = ""
    listing: Listing | None = Field(None, alias="list")
    distractor: bool = False
    """Its values are wrong. Its text should let a careful reader tell."""


class QuestionTemplate(Model):
    id: Name
    about: Name | None = None
    text: Name
    through: Name | None = None
    """A path of references from the subject to the row that `rows` refer to."""
    rows: Selection | None = None
    """With none, the question is a look-up, and its one row is the subject."""
    columns: dict[str, Name] = Field(min_length=2)
    """The answer's headers, each with a path such as `maker.city`. The first is the rows' name."""
    size: Counts = (2, 20)
    count: Annotated[PositiveInt, Field(le=1_000)] = 3

    @property
    def table(self) -> str:
        return self.rows.of if self.rows else str(self.about)


class Theme(Model):
    version: Literal[1] = 1
    name: Name
    description: str = ""
    published: Dates = (date(2030, 1, 1), date(2030, 3, 31))
    """The dates that pages carry."""
    tables: dict[str, Table] = Field(min_length=1)
    pages: tuple[PageTemplate, ...] = Field(min_length=1)
    questions: tuple[QuestionTemplate, ...] = Field(min_length=1)

    @cached_property
    def fingerprint(self) -> str:
        # The order of tables and columns decides the draws, so it must not be sorted away.
        return digest(self.model_dump_json(exclude_defaults=True))

    @property
    def is_invented(self) -> bool:
        """Whether each seed has facts of its own."""
        return not any(table.given for table in self.tables.values())

    def links(self, selection: Selection, target: str) -> list[str]:
        """The columns by which the selected rows could refer to a row of `target`."""
        references = self.tables[selection.of].references
        return [name for name, table in references.items() if table == target and selection.by in (None, name)]

    def destination(self, table: str, path: str | None) -> str:
        """The table that a path of references leads to."""
        for step in path.split(".") if path else ():
            table = self.tables[table].references[step]
        return table


def inconsistencies(theme: Theme) -> list[Problem]:
    """Mistakes in the names that a theme's parts call each other by."""
    if problems := list(_table_problems(theme)):
        return problems
    problems = [problem for page in theme.pages for problem in _page_problems(theme, page)]
    for index, question in enumerate(theme.questions):
        if any(other.id == question.id for other in theme.questions[:index]):
            problems.append(Problem(f"there is already a question {question.id!r}", question.place("id")))
        problems += _question_problems(theme, question)
    return problems


def _table_problems(theme: Theme) -> Iterator[Problem]:
    for name, table in theme.tables.items():
        if name.lower().startswith(("simrl_", "sqlite_")):
            yield Problem(f"table {name!r}: names that start with simrl_ or sqlite_ are taken", table.place())
        if table.name not in table.column_names:
            cause = f"table {name!r} has no column {table.name!r}; say with `name:` which column names a row"
            yield Problem(cause + suggest(table.name, table.column_names), table.place("name"))
        elif table.name in table.references:
            yield Problem(f"table {name!r} cannot be named by a reference", table.place("name"))
        if table.key in table.columns:
            yield Problem(f"table {name!r}: leave out {table.key!r}, which numbers the rows", table.place("columns"))
        for column in table.columns.values():
            yield from _unknown_table(theme, column.references, column.place("references"))


def _page_problems(theme: Theme, page: PageTemplate) -> Iterator[Problem]:
    if problems := list(_unknown_table(theme, page.about, page.place("about"))):
        yield from problems
        return
    table = theme.tables[page.about] if page.about else None
    yield from _unknown_columns(page.text, table, page.place("text"))
    for key, text in (("url", page.url), ("title", page.title)):
        yield from _more_than_the_name(text, table, page.place(key), "a search result shows it")
    if not re.fullmatch(r"https?://[^\s/]+(/\S*)?", PLACEHOLDER.sub("x", page.url)):
        yield Problem("a url starts with https:// and has no spaces", page.place("url"))
    if table and not PLACEHOLDER.search(page.title):
        yield Problem(f"the title must say which row the page is about, with {{{table.name}}}", page.place("title"))
    if listing := page.listing:
        yield from (problems := list(_selection_problems(theme, listing, page.about)))
        if not problems:
            listed = theme.tables[listing.of]
            yield from _unknown_columns(listing.line, listed, listing.place("line"))
            if listed.name not in PLACEHOLDER.findall(listing.line):
                yield Problem(f"a line must name its row, with {{{listed.name}}}", listing.place("line"))


def _question_problems(theme: Theme, question: QuestionTemplate) -> Iterator[Problem]:
    problems = list(_unknown_table(theme, question.about, question.place("about")))
    if not question.about and not question.rows:
        problems.append(Problem("a question needs `about`, `rows` or both", question.place()))
    if question.through and not (question.about and question.rows):
        problems.append(Problem("`through` leads from `about` to `rows`, and needs both", question.place("through")))
    elif question.through and question.about and not problems:
        problems += _path_problems(theme, question.about, question.through, question.place("through"), to_row=True)
    if question.rows and not problems:
        target = question.about and theme.destination(question.about, question.through)
        problems += _selection_problems(theme, question.rows, target)
        if target and re.search(r"\bselect\b", question.rows.where or "", re.IGNORECASE):
            cause = "`where` may read the row's own columns only; derive a column for the rest"
            problems.append(Problem(cause, question.rows.place("where")))
    yield from problems
    if problems:
        return
    subject = theme.tables[question.about] if question.about else None
    yield from _more_than_the_name(question.text, subject, question.place("text"), "it is what an agent starts from")
    if subject and not PLACEHOLDER.search(question.text):
        yield Problem(f"the text must name its subject, with {{{subject.name}}}", question.place("text"))
    name, place = theme.tables[question.table].name, question.place("columns")
    if next(iter(question.columns.values())) != name:
        yield Problem(f"the first column tells the rows apart, so it must be {name!r}", place)
    headers = {header.lower().replace(" ", "") for header in question.columns}
    if len(headers) < len(question.columns) or any(not header or "|" in header for header in headers):
        yield Problem("headers must differ in more than case and spaces, and hold no |", place)
    for path in question.columns.values():
        yield from _path_problems(theme, question.table, path, place)


def _selection_problems(theme: Theme, selection: Selection, target: str | None) -> Iterator[Problem]:
    if selection.of not in theme.tables:
        yield from _unknown_table(theme, selection.of, selection.place("of"))
    elif target and len(links := theme.links(selection, target)) != 1:
        column = f"column {selection.by!r}" if selection.by else "column"
        cause = f"choose with `by:` among {', '.join(links)}" if links else f"no {column} of it references {target!r}"
        yield Problem(f"rows of {selection.of!r}: {cause}", selection.place("by"))


def _path_problems(theme: Theme, table: str, path: str, at: Place | None, *, to_row: bool = False) -> Iterator[Problem]:
    steps = path.split(".")
    for count, step in enumerate(steps, 1):
        is_link, here = to_row or count < len(steps), theme.tables[table]
        if step not in (known := list(here.references) if is_link else here.column_names):
            noun = "reference" if is_link else "column"
            yield Problem(f"table {table!r} has no {noun} {step!r}{suggest(step, known)}", at)
            return
        table = here.references.get(step, table)


def _unknown_table(theme: Theme, name: str | None, place: Place | None) -> Iterator[Problem]:
    if name and name not in theme.tables:
        yield Problem(f"there is no table {name!r}{suggest(name, theme.tables)}", place)


def _unknown_columns(text: str, table: Table | None, place: Place | None) -> Iterator[Problem]:
    for name in PLACEHOLDER.findall(text):
        if table is None:
            yield Problem(f"{{{name}}} needs `about`, the table that it is a column of", place)
        elif name not in table.column_names:
            yield Problem(f"there is no column {name!r}{suggest(name, table.column_names)}", place)


def _more_than_the_name(text: str, table: Table | None, place: Place | None, why: str) -> Iterator[Problem]:
    if table is None:
        yield from _unknown_columns(text, table, place)
    elif others := [name for name in PLACEHOLDER.findall(text) if name != table.name]:
        yield Problem(f"only {{{table.name}}} may stand here, since {why}; found {{{others[0]}}}", place)
