"""The ways in which a generated task picks its rows: one by id or name, or a group by a category or a parent."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any

from simrl.core.snapshots import sql_name
from simrl.expansion.generation.api import Api, Step, Subset
from simrl.expansion.generation.wordings import Wordings

ONE = "id = :id"
MANY = "id IN (SELECT value FROM json_each(:ids))"

_GROUPS = 0.8
"""The share of tasks that are about a group, where there is one. Pages and partial batches need such tasks."""


@dataclass(frozen=True)
class Selection:
    """The rows that a task is about."""

    kind: str
    phrase: str
    vars: dict[str, Any]
    reads: list[Step] = field(default_factory=list)
    """The calls that find their ids."""

    @property
    def is_group(self) -> bool:
        return "ids" in self.vars

    @property
    def where(self) -> str:
        return MANY if self.is_group else ONE

    def writes(self, write: Callable[[Any, bool], Step]) -> list[Step]:
        """`write` takes an id or a list of them, and which of the two that is."""
        if "first" in self.vars:
            return [*self.reads, write("{first}", False), write("{second}", False)]
        return [*self.reads, write("{ids}" if self.is_group else "{id}", self.is_group)]


class Selector:
    """Its `unset` arguments are SQL that holds for a row which the task would change."""

    def __init__(self, api: Api, words: Wordings, rng: Random) -> None:
        self._api, self._words, self._rng = api, words, rng
        self._table, self._entity = api.table, api.table.entity
        self._has_batches = rng.random() < 0.8

    def any(self, unset: str = "", *, by_parent: bool = True) -> Selection:
        has_groups = self._entity.having("category") or (by_parent and self._table.parent)
        if has_groups and self._rng.random() < _GROUPS:
            return self.group(unset, by_parent=by_parent, in_pairs=not self._has_batches)
        return self.one(unset)

    def one(self, unset: str = "") -> Selection:
        table, noun = self._table, self._entity.noun
        candidates = {"sql": f"SELECT id FROM {table.sql}" + (unset and f" WHERE {unset}"), "at_least": 2}
        variables: dict[str, Any] = {"id": candidates}
        if not table.name or self._rng.random() < 0.5:
            return Selection("by_id", self.known_as("{id}"), variables)
        variables["name"] = {"sql": f"SELECT {sql_name(table.name.column)} FROM {table.sql} WHERE {ONE}"}
        phrase = self._words.phrase("by name", noun=noun, field=table.name.words, name="{name}")
        return Selection("by_name", phrase, variables, [self._api.find(table, "{name}")])

    def known_as(self, key: str) -> str:
        """The phrase for the row with this id."""
        kind = "by key" if self._table.is_keyed_by_name else "by id"
        return self._words.phrase(kind, noun=self._entity.noun, key=key)

    def group(self, unset: str = "", *, by_parent: bool = True, in_pairs: bool = False) -> Selection:
        """With no tool for a batch, a group has two rows, so that one list of calls solves every draw."""
        table, categories = self._table, self._entity.having("category")
        is_by_parent = by_parent and table.parent is not None and (not categories or self._rng.random() < 0.5)
        column = table.link_column if is_by_parent else (category := self._rng.choice(categories)).column
        among = self._subset(column, unset)
        variables = self._members(column, among, unset, in_pairs=in_pairs)
        reads = [self._api.list_by(column, "{group}", among)]
        kind = f"{among.value} " if among else ""
        nouns = {"noun": kind + self._entity.noun, "plural": kind + self._entity.plural}
        if not is_by_parent:
            phrase = self._words.phrase("by category", field=category.words, **nouns)
            return Selection(f"by_{column}", phrase, variables, reads)
        parent, named, lookup = self.a_parent("owner", known_as="group")
        phrase = self._words.phrase("by parent", parent=parent, **nouns)
        return Selection(f"by_{table.link}", phrase, variables | named, [*lookup, *reads])

    def a_parent(self, prefix: str, known_as: str | None = None) -> tuple[str, dict[str, Any], list[Step]]:
        """Its phrase, its variables and the calls that find it. `known_as` is a variable that has its id already."""
        parent = self._table.parent
        assert parent
        key, name = known_as or f"{prefix}_id", f"{prefix}_name"
        variables: dict[str, Any] = {} if known_as else {key: list(parent.ids)}
        if not parent.name:
            return self._words.phrase("by key", noun=self._table.link_words, key=f"{{{key}}}"), variables, []
        variables[name] = {"sql": f"SELECT {sql_name(parent.name.column)} FROM {parent.sql} WHERE id = :{key}"}
        phrase = self._words.phrase("by name", noun=self._table.link_words, field=parent.name.words, name=f"{{{name}}}")
        return phrase, variables, [self._api.find(parent, f"{{{name}}}")]

    def _subset(self, grouped_by: str, unset: str) -> Subset | None:
        """Now and then, a value of another category that reads as an adjective, and that the task does not set."""
        subsets = [
            Subset(category.column, value)
            for category in self._entity.having("category")
            for value in category.values
            if category.column != grouped_by and value.isascii() and value.isalpha() and value.islower()
            if f"'{value}'" not in unset
        ]
        return self._rng.choice(subsets) if subsets and self._rng.random() < 0.35 else None

    def _members(self, column: str, among: Subset | None, unset: str, *, in_pairs: bool) -> dict[str, Any]:
        """The variables that draw a group and name its rows."""
        table = self._table.sql
        having = "count(*) = 2" if in_pairs else "count(*) BETWEEN 2 AND 5"
        if unset:  # Some other row must be unset too, or acting on every row would pass.
            having += f" AND min({unset}) AND count(*) < (SELECT count(*) FROM {table} WHERE {unset})"
        rows = f"FROM {table} WHERE {among.where}" if among else f"FROM {table}"
        members = f"{rows} {'AND' if among else 'WHERE'} {sql_name(column)} = :group"
        variables: dict[str, Any] = {
            "group": {"sql": f"SELECT {sql_name(column)} {rows} GROUP BY 1 HAVING {having}"},
            "ids": {"sql": f"SELECT id {members} ORDER BY id", "pick": "all"},
        }
        if in_pairs:
            variables |= {"first": {"sql": f"SELECT min(id) {members}"}, "second": {"sql": f"SELECT max(id) {members}"}}
        return variables
