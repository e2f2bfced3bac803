"""The tasks of a generated scenario. Each pairs a way to pick rows with something to do to them, or to ask."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from simrl.core.snapshots import sql_name
from simrl.core.state import sql_string
from simrl.expansion.framing import framed
from simrl.expansion.generation.api import Api, Step
from simrl.expansion.generation.selections import MANY, ONE, Selection, Selector
from simrl.expansion.generation.wordings import Wordings

Task = dict[str, Any]

_ORDERS = ("set", "change", "assign", "move", "give", "increase", "raise", "delete", "remove", "erase", "create")


class TaskWriter:
    """Each kind of task is a method, which adds the tools that its solution calls."""

    def __init__(self, api: Api, words: Wordings, rng: Random) -> None:
        self._api, self._words, self._rng = api, words, rng
        self._table, self._entity = api.table, api.table.entity
        self._select = Selector(api, words, rng)

    def tasks(self, count: int) -> list[Task]:
        table, entity = self._table, self._entity
        has_groups = bool(entity.having("category") or table.parent)
        lists_a_number = any(number.column in self._api.listed(table) for number in entity.having("number"))
        weights: dict[Callable[[], Task], float] = {
            self._set: 3,
            self._act: 4 * bool(entity.actions),
            self._assign: 2 * bool(table.parent),
            self._increase: 1 * bool(entity.having("number")),
            self._delete: 1.5,
            self._create: 1 * bool(table.name),
            self._copy: 0.7,
            self._ask: 1.2,
            self._ask_parent: 1.5 * bool(table.parent and table.parent.facts),
            self._count: 1 * has_groups,
            self._extreme: 5 * (has_groups and lists_a_number),
        }
        kinds = (self._rng.choices(list(weights), list(weights.values()))[0] for _ in range(count))
        return list({task["id"]: task for task in (kind() for kind in kinds)}.values())

    def _set(self) -> Task:
        attribute = self._rng.choice(self._entity.having("category") or self._table.facts)
        rows = self._select.any(unset := f"{sql_name(attribute.column)} IS NOT :value")
        solution = rows.writes(lambda target, many: self._api.set(attribute, target, "{value}", many=many))
        kind = "set category" if attribute.role == "category" and self._rng.random() < 0.4 else "set"
        request = self._words.request(kind, field=attribute.words, target=rows.phrase)
        checks = self._changed(rows, attribute.column, unset)
        return self._task(f"set_{attribute.column}", rows, request, {"value": list(attribute.values)}, checks, solution)

    def _act(self) -> Task:
        verb, action = self._rng.choice(list(self._entity.actions.items()))
        rows = self._select.any(unset := f"{sql_name(action.column)} IS NOT {sql_string(action.value)}")
        solution = rows.writes(lambda target, many: self._api.act(verb, target, many=many))
        request = self._words.request("act", verb=verb, value=action.value, target=rows.phrase)
        return self._task(verb, rows, request, {}, self._changed(rows, action.column, unset), solution)

    def _assign(self) -> Task:
        rows = self._select.any(unset := f"{self._table.link_column} IS NOT :new_id", by_parent=False)
        phrase, variables, lookup = self._select.a_parent("new")
        solution = [*lookup, *rows.writes(lambda target, many: self._api.assign(target, "{new_id}", many=many))]
        request = self._words.request("assign", target=rows.phrase, parent=phrase)
        checks = self._changed(rows, self._table.link_column, unset)
        return self._task("assign", rows, request, variables, checks, solution)

    def _increase(self) -> Task:
        (attribute,), rows = self._entity.having("number"), self._select.one()
        total = f"SELECT {sql_name(attribute.column)} + :amount FROM {self._table.sql} WHERE {ONE}"
        variables = {"amount": {"range": [2, 9]}, **rows.vars, "total": {"sql": total}}
        solution = [*rows.reads, self._api.increase(attribute, "{id}", "{amount}")]
        request = self._words.request("increase", field=attribute.words, target=rows.phrase)
        checks = self._changed(rows, attribute.column, f"{sql_name(attribute.column)} IS NOT :total")
        return self._task(f"increase_{attribute.column}", rows, request, variables, checks, solution)

    def _copy(self) -> Task:
        """The value to write stands only in a reply."""
        attribute, table = self._rng.choice(self._table.facts), self._table.sql
        rows = self._select.one(unset := f"{sql_name(attribute.column)} IS NOT :value")
        value = f"SELECT {sql_name(attribute.column)} FROM {table} WHERE id = :other"
        variables = {"other": {"sql": f"SELECT id FROM {table}"}, "value": {"sql": value}}
        write = self._api.set(attribute, "{id}", "{value}", many=False)
        solution = [self._api.get(self._table, "{other}"), *rows.reads, write]
        other = self._select.known_as("{other}")
        request = self._words.request("copy", field=attribute.words, target=rows.phrase, other=other)
        checks = self._changed(rows, attribute.column, unset)
        return self._task(f"copy_{attribute.column}", rows, request, variables, checks, solution)

    def _delete(self) -> Task:
        rows, table = self._select.any(), self._table.sql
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
        attribute, rows = self._rng.choice(self._table.facts), self._select.one()
        request = self._words.request("ask", field=attribute.words, target=rows.phrase)
        answer = f"SELECT {sql_name(attribute.column)} FROM {self._table.sql} WHERE {ONE}"
        return self._question(f"ask_{attribute.column}", rows, request, answer, self._read(rows, attribute.column))

    def _ask_parent(self) -> Task:
        parent = self._table.parent
        assert parent
        attribute, rows, link = self._rng.choice(parent.facts), self._select.one(), self._table.link_column
        found = {"parent_id": {"sql": f"SELECT {link} FROM {self._table.sql} WHERE {ONE}"}}
        request = self._words.request(
            "ask parent", field=attribute.words, link=self._table.link_words, target=rows.phrase
        )
        answer = f"SELECT {sql_name(attribute.column)} FROM {parent.sql} WHERE id = :parent_id"
        reads = [*self._read(rows, link), self._api.get(parent, "{parent_id}")]
        return self._question(f"ask_{self._table.link}_{attribute.column}", rows, request, answer, reads, found)

    def _count(self) -> Task:
        rows = self._select.group()
        answer = f"SELECT count(*) FROM {self._table.sql} WHERE {MANY}"
        request = self._words.request("count", target=rows.phrase)
        return self._question("count", rows, request, answer, rows.reads, what="number")

    def _extreme(self) -> Task:
        (number,), rows = self._entity.having("number"), self._select.group()
        column, members = sql_name(number.column), f"FROM {self._table.sql} WHERE {MANY}"
        end = self._rng.choice(("max", "min"))
        words = {"most": self._words.phrase(end), "field": number.words, "target": rows.phrase}
        answer, kind = f"SELECT {end}({column}) {members}", f"{end}_{number.column}"
        if self._rng.random() < 0.4:
            return self._question(
                kind, rows, self._words.request("extreme", **words), answer, rows.reads, what="number"
            )
        answer = f"SELECT id {members} AND {column} = ({answer}) GROUP BY {column} HAVING count(*) = 1"
        request = self._words.request("which", **words)
        return self._question(f"which_{kind}", rows, request, answer, rows.reads, what=self._table.key)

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
        self,
        kind: str,
        rows: Selection,
        request: str,
        answer: str,
        reads: Sequence[Step],
        more: Any = None,
        what: str = "value",
    ) -> Task:
        variables = {**rows.vars, **(more or {}), "answer": {"sql": answer}}
        checks = [{"answer": {"equals": "{answer}"}}, {"unchanged": f"SELECT * FROM {self._table.sql}"}]
        request += " " + self._words.phrase("answer", what=what)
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
