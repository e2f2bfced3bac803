"""A domain: the tables that generated scenarios are about. It is a theme that needs no pages and no questions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from simrl.core.errors import InputError, Problem, suggest
from simrl.core.files import BUNDLED
from simrl.core.validation import Model, Name
from simrl.worlds.loading import parse_theme
from simrl.worlds.theme import PageTemplate, QuestionTemplate, Theme

BUNDLED_DOMAINS = BUNDLED / "fictional_worlds" / "domains"
HELD_OUT_DOMAINS = BUNDLED_DOMAINS / "held_out"


class Action(Model):
    """What a verb such as `cancel` does to a row."""

    table: Name
    column: Name
    value: Name


class Domain(Theme):
    pages: tuple[PageTemplate, ...] = ()
    questions: tuple[QuestionTemplate, ...] = ()
    actions: dict[Annotated[str, Field(pattern=r"^[a-z]+$")], Action] = Field(default_factory=dict)
    """By verb."""


def parse_domain(document: Any, path: Path) -> Domain:
    domain = parse_theme(document, path, Domain)
    if problems := list(_action_problems(domain)):
        raise InputError(*problems)
    return domain


def _action_problems(domain: Domain) -> Iterator[Problem]:
    for verb, action in domain.actions.items():
        if (table := domain.tables.get(action.table)) is None:
            cause = f"action {verb!r}: there is no table {action.table!r}{suggest(action.table, domain.tables)}"
            yield Problem(cause, action.place("table"))
        elif (column := table.columns.get(action.column)) is None or action.value not in (column.choices or ()):
            cause = (
                f"action {verb!r}: {action.table!r} needs a column {action.column!r} with the choice {action.value!r}"
            )
            yield Problem(cause, action.place("column"))
