"""The tasks of a generated scenario. Each pairs a way to pick rows with something to do to them, or to ask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from simrl.core.snapshots import sql_name
from simrl.expansion.framing import framed
from simrl.expansion.generation.api import Api, Step, literal
from simrl.expansion.generation.wordings import Wordings

Task = dict[str, Any]

_ONE = "id = :id"
_MANY = "id IN (SELECT value FROM json_each(:ids))"
_ORDERS = ("set", "change", "assign", "move", "give", "increase", "raise", "delete", "remove", "erase", "create")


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
        return _MANY if self.is_group else _ONE

    def writes(self, write: Callable[[Any, bool], Step]) -> list[Step]:
        """`write` takes an id or a list of them, and which of the two that is."""
        if "first" in self.vars:
            return [*self.reads, write("{first}", False), write("{second}", False)]
        return [*self.reads, write("{ids}" if self.is_group else "{id}", self.is_group)]


class TaskWriter:
    """Each kind of task is a method, which adds the tools that its solution calls."""

    def __init__(self, api: Api, words: Wordings, rng: Random) -> None:
        self._api, self._words, self._rng = api, words, rng
        self._table, self._entity = api.table, api.table.entity
        self._has_batches = rng.random() < 0.65

    def tasks(self, count: int) -> list[Task]:
        table, entity = self._table, self._entity
        weights: dict[Callable[[], Task], float] = {
            self._set: 3,
            self._act: 4 * bool(entity.actions),
            self._assign: 1.5 * bool(table.parent),
            self._increase: 1.5 * bool(entity.having("number")),
            self._delete: 1.5,
            self._create: 1 * bool(table.name),
            self._ask: 2,
            self._ask_parent: 1.5 * bool(table.parent and table.parent.facts),
            self._count: 0.7 * bool(entity.having("category") or table.parent),
        }
        kinds = (self._rng.choices(list(weights), list(weights.values()))[0] for _ in range(count))
        return list({task["id"]: task for task in (kind() for kind in kinds)}.values())

    def _set(self) -> Task:
        attribute = self._rng.choice(self._entity.having("category") or self._table.facts)
        rows = self._select(unset := f"{sql_name(attribute.column)} IS NOT :value")
        solution = rows.writes(lambda target, many: self._api.set(attribute, target, "{value}", many=many))
        request = self._words.request("set", field=attribute.words, target=rows.phrase)
        checks = self._changed(rows, attribute.column, unset)
        return self._task(f"set_{attribute.column}", rows, request, {"value": list(attribute.values)}, checks, solution)

    def _act(self) -> Task:
        verb, action = self._rng.choice(list(self._entity.actions.items()))
        rows = self._select(unset := f"{sql_name(action.column)} IS NOT {literal(action.value)}")
        solution = rows.writes(lambda target, many: self._api.act(verb, target, many=many))
        request = self._words.request("act", verb=verb, target=rows.phrase)
        return self._task(verb, rows, request, {}, self._changed(rows, action.column, unset), solution)

    def _assign(self) -> Task:
        rows = self._select(unset := f"{self._table.link_column} IS NOT :new_id", by_parent=False)
        phrase, variables, lookup = self._a_parent("new")
        solution = [lookup, *rows.writes(lambda target, many: self._api.assign(target, "{new_id}", many=many))]
        request = self._words.request("assign", target=rows.phrase, parent=phrase)
        checks = self._changed(rows, self._table.link_column, unset)
        return self._task("assign", rows, request, variables, checks, solution)

    def _increase(self) -> Task:
        (attribute,), rows = self._entity.having("number"), self._one()
        total = f"SELECT {sql_name(attribute.column)} + :amount FROM {self._table.sql} WHERE {_ONE}"
        variables = {"amount": {"range": [2, 9]}, **rows.vars, "total": {"sql": total}}
        solution = [*rows.reads, self._api.increase(attribute, "{id}", "{amount}")]
        request = self._words.request("increase", field=attribute.words, target=rows.phrase)
        checks = self._changed(rows, attribute.column, f"{sql_name(attribute.column)} IS NOT :total")
        return self._task(f"increase_{attribute.column}", rows, request, variables, checks, solution)

    def _delete(self) -> Task:
        rows, table = self._select(), self._table.sql
        checks = [
            {"sql": f"SELECT count(*) FROM {table} WHERE {rows.where}", "equals": 0},
            {"unchanged": f"SELECT * FROM {table} WHERE NOT {rows.where}"},
        ]
        solution = rows.writes(lambda target, many: self._api.delete(target, many=many))
        return self._task("delete", rows, self._words.request("delete", target=rows.phrase), {}, checks, solution)

    def _create(self) -> Task:
        (name,) = self._entity.having("name")
        attribute, table, named = self._table.facts[0], self._table.sql, sql_name(name.column)
        taken = {value.casefold() for value in name.values}
        new = [f"{value} II" for value in name.values if f"{value} II".casefold() not in taken]
        variables = {"name": new[:6], "value": list(attribute.values)}
        checks = [
            {"sql": f"SELECT {sql_name(attribute.column)} FROM {table} WHERE {named} = :name", "equals": ["{value}"]},
            {"unchanged": f"SELECT * FROM {table} WHERE {named} IS NOT :name"},
        ]
        request = self._words.request("create", noun=self._entity.noun, field=attribute.words)
        solution = [self._api.create({name: "{name}", attribute: "{value}"})]
        return self._task("create", Selection("", "", {}), request, variables, checks, solution)

    def _ask(self) -> Task:
        attribute, rows = self._rng.choice(self._table.facts), self._one()
        request = self._words.request("ask", field=attribute.words, target=rows.phrase)
        answer = f"SELECT {sql_name(attribute.column)} FROM {self._table.sql} WHERE {_ONE}"
        return self._question(f"ask_{attribute.column}", rows, request, answer, self._read(rows, attribute.column))

    def _ask_parent(self) -> Task:
        parent = self._table.parent
        assert parent
        attribute, rows, link = self._rng.choice(parent.facts), self._one(), self._table.link_column
        found = {"parent_id": {"sql": f"SELECT {link} FROM {self._table.sql} WHERE {_ONE}"}}
        request = self._words.request("ask parent", field=attribute.words, link=self._link, target=rows.phrase)
        answer = f"SELECT {sql_name(attribute.column)} FROM {parent.sql} WHERE id = :parent_id"
        reads = [*self._read(rows, link), self._api.get(parent, "{parent_id}")]
        return self._question(f"ask_{self._table.link}_{attribute.column}", rows, request, answer, reads, found)

    def _count(self) -> Task:
        rows = self._group("", by_parent=True, in_pairs=False)
        answer = f"SELECT count(*) FROM {self._table.sql} WHERE {_MANY}"
        return self._question("count", rows, self._words.request("count", target=rows.phrase), answer, rows.reads)

    def _select(self, unset: str = "", *, by_parent: bool = True) -> Selection:
        """`unset` holds for a row that the task would change."""
        has_groups = self._entity.having("category") or (by_parent and self._table.parent)
        if has_groups and self._rng.random() < 0.5:
            return self._group(unset, by_parent=by_parent, in_pairs=not self._has_batches)
        return self._one(unset)

    def _one(self, unset: str = "") -> Selection:
        table, noun = self._table, self._entity.noun
        candidates = {"sql": f"SELECT id FROM {table.sql}" + (unset and f" WHERE {unset}"), "at_least": 2}
        variables: dict[str, Any] = {"id": candidates}
        if not table.name or self._rng.random() < 0.4:
            return Selection("by_id", self._words.phrase("by id", noun=noun), variables)
        variables["name"] = {"sql": f"SELECT {sql_name(table.name.column)} FROM {table.sql} WHERE {_ONE}"}
        phrase = self._words.phrase("by name", noun=noun, field=table.name.words, name="{name}")
        return Selection("by_name", phrase, variables, [self._api.find(table, "{name}")])

    def _group(self, unset: str, *, by_parent: bool, in_pairs: bool) -> Selection:
        """With no tool for a batch, a group has two rows, so that one list of calls solves every draw."""
        table, categories = self._table, self._entity.having("category")
        nouns = {"noun": self._entity.noun, "plural": self._entity.plural}
        is_by_parent = by_parent and table.parent is not None and (not categories or self._rng.random() < 0.25)
        column = table.link_column if is_by_parent else (category := self._rng.choice(categories)).column
        having = "count(*) = 2" if in_pairs else "count(*) BETWEEN 2 AND 4"
        if unset:  # Some other row must be unset too, or acting on every row would pass.
            having += f" AND min({unset}) AND count(*) < (SELECT count(*) FROM {table.sql} WHERE {unset})"
        members = f"FROM {table.sql} WHERE {sql_name(column)} = :group"
        variables: dict[str, Any] = {
            "group": {"sql": f"SELECT {sql_name(column)} FROM {table.sql} GROUP BY 1 HAVING {having}"},
            "ids": {"sql": f"SELECT id {members} ORDER BY id", "pick": "all"},
        }
        if in_pairs:
            variables |= {"first": {"sql": f"SELECT min(id) {members}"}, "second": {"sql": f"SELECT max(id) {members}"}}
        reads = [self._api.list_by(column, "{group}")]
        if not is_by_parent:
            phrase = self._words.phrase("by category", field=category.words, **nouns)
            return Selection(f"by_{column}", phrase, variables, reads)
        parent, named, lookup = self._a_parent("owner", known_as="group")
        phrase = self._words.phrase("by parent", parent=parent, **nouns)
        return Selection(f"by_{table.link}", phrase, variables | named, [lookup, *reads])

    def _a_parent(self, prefix: str, known_as: str | None = None) -> tuple[str, dict[str, Any], Step]:
        """Its phrase, its variables and the call that finds it. `known_as` is a variable that has its id already."""
        parent = self._table.parent
        assert parent and parent.name
        key, name = known_as or f"{prefix}_id", f"{prefix}_name"
        variables: dict[str, Any] = {} if known_as else {key: list(parent.ids)}
        variables[name] = {"sql": f"SELECT {sql_name(parent.name.column)} FROM {parent.sql} WHERE id = :{key}"}
        phrase = self._words.phrase("by name", noun=self._link, field=parent.name.words, name=f"{{{name}}}")
        return phrase, variables, self._api.find(parent, f"{{{name}}}")

    @property
    def _link(self) -> str:
        return str(self._table.link).replace("_", " ")

    def _read(self, rows: Selection, column: str) -> list[Step]:
        """The fewest calls that show one row's column."""
        if rows.reads and column in self._api.listed(self._table):
            return rows.reads
        return [*rows.reads, self._api.get(self._table, "{id}")]

    def _changed(self, rows: Selection, column: str, unset: str) -> list[Any]:
        table = self._table
        others = ", ".join(sql_name(name) for name in table.columns if name != column)
        return [
            {"sql": f"SELECT count(*) FROM {table.sql} WHERE {rows.where} AND {unset}", "equals": 0},
            {"unchanged": f"SELECT * FROM {table.sql} WHERE NOT {rows.where}"},
            {"unchanged": f"SELECT {others} FROM {table.sql}"},
        ]

    def _question(
        self, kind: str, rows: Selection, request: str, answer: str, reads: Sequence[Step], more: Any = None
    ) -> Task:
        variables = {**rows.vars, **(more or {}), "answer": {"sql": answer}}
        checks = [{"answer": {"equals": "{answer}"}}, {"unchanged": f"SELECT * FROM {self._table.sql}"}]
        request += " " + self._words.phrase("answer", what="number" if kind == "count" else "value")
        return self._task(kind, rows, request, variables, checks, [*reads, {"answer": "{answer}"}])

    def _task(
        self, kind: str, rows: Selection, request: str, variables: Any, checks: Sequence[Any], solution: Sequence[Step]
    ) -> Task:
        verbs = {*_ORDERS, *self._entity.actions}
        return {
            "id": f"{kind}_{rows.kind}".rstrip("_"),
            "prompt": request if self._words.is_held_out else framed([request], verbs, self._rng),
            "vars": variables | rows.vars,
            "checks": list(checks),
            "solution": list(solution),
        }


def add_distractors(api: Api, count: int, rng: Random) -> None:
    """Tools that fit the domain, and that no task may need. The checks notice a write by any of them."""
    table, entity = api.table, api.table.entity
    facts = table.facts
    makers: list[Callable[[], object]] = [
        api.count,
        lambda: api.get(table, None),
        lambda: api.delete(None, many=False),
        lambda: api.set(rng.choice(facts), None, None, many=False),
    ]
    if entity.actions:
        makers.append(lambda: api.act(rng.choice(list(entity.actions)), None, many=False))
    if categories := entity.having("category"):
        makers.append(lambda: api.list_by(rng.choice(categories).column, None))
    if table.name:
        makers.append(lambda: api.find(table, None))
    for make in rng.sample(makers, count):
        make()
