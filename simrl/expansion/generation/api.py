"""The tools of one generated scenario. Each method gives a call, and adds the tool that takes it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from simrl.core.snapshots import sql_name
from simrl.core.state import sql_string
from simrl.expansion.generation.entities import Attribute
from simrl.expansion.generation.style import Style
from simrl.expansion.generation.tables import Table
from simrl.expansion.generation.wordings import Wordings

Step = dict[str, Any]
Schema = dict[str, Any]


class Subset(NamedTuple):
    """The rows that have one value of a category."""

    column: str
    value: str

    @property
    def where(self) -> str:
        return f"{sql_name(self.column)} = {sql_string(self.value)}"


class Api:
    def __init__(self, table: Table, style: Style, words: Wordings) -> None:
        self.table = table
        self.style = style
        self.tools: dict[str, dict[str, Any]] = {}
        self.lists: set[str] = set()
        """The tools that answer with a list of rows."""
        self.batches: dict[str, str] = {}
        """The tools that take a list of ids, with that argument's name."""
        self.writes: set[str] = set()
        self._words = words
        self._entity = table.entity

    def get(self, table: Table, key: Any) -> Step:
        argument = self.style.id_of(table)
        reply, shown = self._record(table, table.columns)
        sql = f"SELECT {shown} FROM {table.sql} WHERE id = :{argument}"
        name = self.style.tool("get", table.entity.noun)
        self._add(name, self._describe("get", table), {argument: self._id(table)}, sql, reply)
        return _call(name, {argument: key})

    def find(self, table: Table, name: Any) -> Step:
        assert table.name
        argument = self.style.key(table.name.column)
        shown = self._selected(table, self.listed(table))
        sql = f"SELECT {shown} FROM {table.sql} WHERE {sql_name(table.name.column)} = :{argument} COLLATE NOCASE"
        tool = self.style.tool("find", table.entity.noun)
        self._add(tool, self._describe("find", table, table.name), {argument: self._schema(table.name)}, sql)
        return _call(tool, {argument: name})

    def list_by(self, column: str, value: Any, among: Subset | None = None) -> Step:
        """With `among`, the tool shows only those rows, as one for a customer's unpaid orders does."""
        attribute = next((a for a in self._entity.attributes if a.column == column), None)
        words, argument = (attribute.words if attribute else str(self.table.link)), self._field(self.table, column)
        schema = self._schema(attribute) if attribute else self._id(self.table.parent or self.table)
        shown = self._selected(self.table, self.listed(self.table))
        where = f"{sql_name(column)} = :{argument}" + (f" AND {among.where}" if among else "")
        sql = f"SELECT {shown} FROM {self.table.sql} WHERE {where} ORDER BY id"
        kind = among.value if among else ""
        name = self.style.tool("list", self._entity.plural, before=kind)
        if self.style.names == "full" or self.tools.get(name, {"sql": sql})["sql"] != sql:
            name = self.style.tool("list", self._entity.plural, before=kind, after=f"by {words}")
        plural = f"{kind} {self._entity.plural}".lstrip()
        self._add(name, self._describe("list", self.table, field=words, plural=plural), {argument: schema}, sql)
        self.lists.add(name)
        return _call(name, {argument: value})

    def set(self, attribute: Attribute, target: Any, value: Any, *, many: bool) -> Step:
        argument, noun = self.style.key(attribute.column), self._noun(many)
        if self.style.updates == "one field" or many:
            change = f"UPDATE {self.table.sql} SET {sql_name(attribute.column)} = :{argument}"
            about = self._describe("set many" if many else "set", self.table, attribute)
            name = self.style.tool("set", "" if self.style.names == "short" and many else noun, after=attribute.words)
            schemas = {argument: self._schema(attribute)}
            return self._write(name, about, change, attribute.column, target, many, schemas, {argument: value})
        fields = {self.style.key(fact.column): fact for fact in self.table.facts}
        schemas, values = {key: self._schema(fact) for key, fact in fields.items()}, {argument: value}
        is_nested = self.style.updates == "nested"
        given = {key: f"json_extract(:changes, '$.{key}')" if is_nested else f":{key}" for key in fields}
        columns = {key: sql_name(fact.column) for key, fact in fields.items()}
        change = ", ".join(f"{column} = coalesce({given[key]}, {column})" for key, column in columns.items())
        if is_nested:
            schemas, values = {"changes": {"type": "object", "properties": schemas}}, {"changes": values}
        name, about = self.style.tool("set", noun), self._describe("update", self.table)
        optional = () if is_nested else tuple(schemas)
        change = f"UPDATE {self.table.sql} SET {change}"
        return self._write(name, about, change, None, target, many, schemas, values, optional)

    def act(self, verb: str, target: Any, *, many: bool) -> Step:
        action = self._entity.actions[verb]
        change = f"UPDATE {self.table.sql} SET {sql_name(action.column)} = {sql_string(action.value)}"
        about = self._describe("act many" if many else "act", self.table, verb=verb, value=action.value)
        return self._write(self.style.tool(verb, self._noun(many)), about, change, action.column, target, many)

    def assign(self, target: Any, parent_id: Any, *, many: bool) -> Step:
        assert self.table.parent
        column, argument = self.table.link_column, self._field(self.table, self.table.link_column)
        change = f"UPDATE {self.table.sql} SET {sql_name(column)} = :{argument}"
        about = self._describe("assign many" if many else "assign", self.table, field=str(self.table.link))
        name, schemas = self.style.tool("assign", self._noun(many)), {argument: self._id(self.table.parent)}
        return self._write(name, about, change, column, target, many, schemas, {argument: parent_id})

    def increase(self, attribute: Attribute, target: Any, amount: Any) -> Step:
        column = sql_name(attribute.column)
        change = f"UPDATE {self.table.sql} SET {column} = {column} + :by"
        name, about = self.style.tool("increase", attribute.words), self._describe("increase", self.table, attribute)
        schemas = {"by": {"type": "integer"}}
        return self._write(name, about, change, attribute.column, target, False, schemas, {"by": amount})

    def delete(self, target: Any, *, many: bool) -> Step:
        name, about = self.style.tool("delete", self._noun(many)), "delete many" if many else "delete"
        return self._write(name, self._describe(about, self.table), f"DELETE FROM {self.table.sql}", None, target, many)

    def create(self, values: Mapping[Attribute, Any]) -> Step:
        table, schemas = self.table, {self.style.key(a.column): self._schema(a) for a in values}
        new_id = "max(id) + 1" if table.has_numeric_ids else "max(id) || 'a'"
        columns, bound = ", ".join(sql_name(a.column) for a in values), ", ".join(f":{key}" for key in schemas)
        reply, shown = self._record(table, ["id"])
        sql = f"INSERT INTO {table.sql} (id, {columns}) SELECT {new_id}, {bound} FROM {table.sql} RETURNING {shown}"
        name = self.style.tool("create", self._entity.noun)
        self.writes.add(name)
        self._add(name, self._describe("create", table), schemas, sql, reply)
        return _call(name, dict(zip(schemas, values.values(), strict=True)))

    def ways_to_read_back(self) -> list[str]:
        """Tools that show what any write did. A new row's id may be unknown, so it must be found by its name."""
        reads = [self.get(self.table, None)["name"], *sorted(self.lists)]
        if self.style.tool("create", self._entity.noun) in self.tools:
            reads.append(self.find(self.table, None)["name"])
        return reads

    def count(self) -> None:
        name = self.style.tool("count", self._entity.plural, before="all")
        self._add(name, self._describe("count", self.table), {}, f"SELECT count(*) AS total FROM {self.table.sql}")

    def renewal(self, name: str) -> str:
        self._add(name := self.style.tool(*name.split()), self._words.tool("renew"), {}, "SELECT 'renewed' AS status")
        return name

    def listed(self, table: Table) -> list[str]:
        if self.style.listed == "all":
            return table.columns
        roles = self.style.listed.split(" and ")
        return ["id", *(attribute.column for attribute in table.entity.attributes if attribute.role in roles)]

    def _write(
        self,
        name: str,
        description: str,
        change: str,
        column: str | None,
        target: Any,
        many: bool,
        schemas: Mapping[str, Schema] | None = None,
        values: Mapping[str, Any] | None = None,
        optional: Sequence[str] = (),
    ) -> Step:
        """`change` is a statement with no WHERE, which is done to the row or rows of `target`."""
        argument, schema = self.style.id_of(self.table), self._id(self.table)
        if many:
            is_noun = argument == self.style.key(self._entity.noun)
            argument = self.style.key(self._entity.plural) if is_noun else f"{argument}s"
        where = f"id IN (SELECT value FROM json_each(:{argument}))" if many else f"id = :{argument}"
        reply, sql = self._with_receipt(f"{change} WHERE {where}", column, many)
        self.writes.add(name)
        if many:
            self.batches[name], schema = argument, {"type": "array", "items": {"type": schema["type"]}}
        self._add(name, description, {argument: schema, **(schemas or {})}, sql, reply, optional)
        return _call(name, {argument: target, **(values or {})})

    def _with_receipt(self, statement: str, column: str | None, many: bool) -> tuple[str, str | list[str]]:
        table, one = self.table, "rows" if self.style.records == "rows" else "row"
        match self.style.receipts:
            case "count":
                return one, [statement, "SELECT changes() AS affected"]
            case "status":
                return one, [statement, "SELECT iif(changes(), 'ok', 'no match') AS status"]
            case "sentence":
                return "value", [statement, f"SELECT 'Done: ' || changes() || ' {self._entity.noun}(s) changed.'"]
        columns = {"record": table.columns, "changed": ["id", column] if column else ["id"]}
        shown = columns.get(self.style.receipts, ["id"])
        reply, selected = ("rows", self._selected(table, shown)) if many else self._record(table, shown)
        return reply, f"{statement} RETURNING {selected}"

    def _record(self, table: Table, columns: Sequence[str]) -> tuple[str, str]:
        """The tool's `reply`, and what it selects."""
        if self.style.records != "wrapped":
            return self.style.records, self._selected(table, columns)
        pairs = ", ".join(f"'{self._field(table, column)}', {sql_name(column)}" for column in columns)
        return "value", f"json_object('{self.style.key(table.entity.noun)}', json_object({pairs}))"

    def _selected(self, table: Table, columns: Sequence[str]) -> str:
        named = ((sql_name(column), self._field(table, column)) for column in columns)
        return ", ".join(name if name.strip('"') == shown else f'{name} AS "{shown}"' for name, shown in named)

    def _field(self, table: Table, column: str) -> str:
        if table.parent and table.parent.is_keyed_by_name and column == table.link_column:
            return self.style.key(str(table.link))
        return self.style.id_of(table) if column == "id" else self.style.key(column)

    def _noun(self, many: bool) -> str:
        return self._entity.plural if many else self._entity.noun

    def _id(self, table: Table) -> Schema:
        schema = {"type": "integer" if table.has_numeric_ids else "string"}
        about = {"description": f"The {table.entity.noun}'s {table.key}."}
        return schema | about if self.style.describes_arguments else schema

    def _schema(self, attribute: Attribute) -> Schema:
        kinds = {type(value) for value in attribute.values}
        schema: Schema = {"type": "string" if str in kinds else "number" if float in kinds else "integer"}
        if attribute.role == "category" and self.style.enums:
            schema["enum"] = list(attribute.values)
        return schema

    def _describe(self, kind: str, table: Table, attribute: Attribute | None = None, **more: str) -> str:
        fields = {"noun": table.entity.noun, "plural": table.entity.plural, "field": attribute and attribute.words}
        return self._words.tool(kind, key=table.key, **(fields | more))

    def _add(
        self,
        name: str,
        description: str,
        schemas: Mapping[str, Schema],
        sql: str | list[str],
        reply: str = "rows",
        optional: Sequence[str] = (),
    ) -> None:
        required = [key for key in schemas if key not in optional]
        parameters = {"type": "object", "properties": dict(schemas)} | ({"required": required} if required else {})
        tool = {"name": name, "description": description, "parameters": parameters, "sql": sql}
        self.tools.setdefault(name, tool if reply == "rows" else tool | {"reply": reply})


def _call(name: str, arguments: Mapping[str, Any]) -> Step:
    return {"name": name, "arguments": dict(arguments)}
