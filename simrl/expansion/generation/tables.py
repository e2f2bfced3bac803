"""The state of one generated scenario: a table whose rows each seed draws, and a small fixed one that it refers to."""

import string
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Self

from simrl.core.snapshots import sql_name
from simrl.expansion.generation.entities import Attribute, Entity, Role, Source

ID_STYLES = ("small number", "long number", "code", "hex", "prefixed", "name")

_MOST_OF: dict[Role, int] = {"name": 1, "category": 2, "number": 1, "detail": 1}
_ROWS = (6, 9)
_PARENT_ROWS = 3
_POOL = 12


@dataclass(frozen=True)
class Table:
    """An entity with only the columns and values that one scenario uses."""

    entity: Entity
    ids: tuple[Any, ...]
    link: str | None = None
    """The role of its parent, such as `customer`. The column is that with `_id`."""
    parent: "Table | None" = None
    is_keyed_by_name: bool = False
    """Its ids are its rows' names, so a request's own words are enough for a call."""

    @classmethod
    def draw(cls, source: Source, id_style: str, rng: Random) -> Self:
        entities = [e for e in source.entities.values() if any(a.role != "name" for a in e.attributes)]
        # Most of the time, one that has groups to act on and a parent to look up.
        weights = [(1 + 3 * bool(e.having("category"))) * (1 + 5 * bool(e.references)) for e in entities]
        (entity,) = rng.choices(entities, weights)
        table = cls._keyed(_narrowed(entity, rng), id_style, rng)
        links = [
            (link, target)
            for link, name in entity.references.items()
            if name != entity.table and (target := source.entities.get(name)) and target.having("name")
        ]
        if not links or rng.random() < 0.3:
            return table
        link, entity = rng.choice(links)
        parent = cls._keyed(_narrowed(entity, rng), rng.choice((id_style, "name", "name")), rng)
        ids = [key for key in rng.sample(parent.ids, len(parent.ids)) if key not in table.ids][:_PARENT_ROWS]
        return replace(table, link=link, parent=replace(parent, ids=tuple(ids)))

    @classmethod
    def _keyed(cls, entity: Entity, id_style: str, rng: Random) -> Self:
        if id_style != "name" or not (names := entity.having("name")):
            return cls(entity, _ids(entity, id_style, rng))
        others = tuple(attribute for attribute in entity.attributes if attribute not in names)
        return cls(replace(entity, attributes=others), names[0].values, is_keyed_by_name=True)

    @property
    def sql(self) -> str:
        return sql_name(self.entity.table)

    @property
    def name(self) -> Attribute | None:
        return next(iter(self.entity.having("name")), None)

    @property
    def facts(self) -> list[Attribute]:
        """All but its name."""
        return [attribute for attribute in self.entity.attributes if attribute.role != "name"]

    @property
    def key(self) -> str:
        """What its ids are called."""
        return "name" if self.is_keyed_by_name else "id"

    @property
    def link_words(self) -> str:
        return str(self.link).replace("_", " ")

    @property
    def link_column(self) -> str:
        return f"{self.link}_id"

    @property
    def columns(self) -> list[str]:
        return ["id", *(a.column for a in self.entity.attributes), *([self.link_column] if self.parent else [])]

    @property
    def has_numeric_ids(self) -> bool:
        return isinstance(self.ids[0], int)

    def state(self, rng: Random) -> dict[str, Any]:
        tables: dict[str, Any] = {}
        columns: dict[str, Any] = {"id": {"choices": list(self.ids), "unique": True}}
        for attribute in self.entity.attributes:
            values = list(attribute.values)
            columns[attribute.column] = {"choices": values, "unique": True} if attribute.role == "name" else values
        if self.parent:
            tables[self.parent.entity.table] = self.parent.fixed_rows(rng)
            columns[self.link_column] = list(self.parent.ids)
        most = min(_ROWS[1], len(self.name.values) if self.name else len(self.ids))
        tables[self.entity.table] = {"rows": [min(_ROWS[0], most), most], "columns": columns}
        return {"tables": tables}

    def fixed_rows(self, rng: Random) -> list[dict[str, Any]]:
        cells = {a.column: rng.sample(a.values, len(a.values)) * len(self.ids) for a in self.entity.attributes}
        return [{"id": key} | {name: each[row] for name, each in cells.items()} for row, key in enumerate(self.ids)]


def _narrowed(entity: Entity, rng: Random) -> Entity:
    """A column that an action sets is always kept, with the values that it sets."""
    needed = {(action.column, action.value) for action in entity.actions.values()}
    kept = []
    for role, most in _MOST_OF.items():
        found = sorted(entity.having(role), key=lambda a: (all(a.column != name for name, _ in needed), rng.random()))
        for attribute in found[: rng.randint(role != "detail" or not entity.having("category"), most)]:
            values = sorted(attribute.values, key=lambda v: ((attribute.column, v) not in needed, rng.random()))
            values = values[: rng.randint(3, 4) if role == "category" else _POOL if role == "name" else 6]
            kept.append(replace(attribute, values=tuple(sorted(values))))
    is_kept = {(a.column, value) for a in kept if a.role == "category" for value in a.values}.__contains__
    actions = {verb: action for verb, action in entity.actions.items() if is_kept((action.column, action.value))}
    return replace(entity, attributes=tuple(kept), actions=actions)


def _ids(entity: Entity, style: str, rng: Random) -> tuple[Any, ...]:
    stem = entity.table.replace("_", "")[:3]
    match style:
        case "small number":
            return tuple(sorted(rng.sample(range(1, 100), _POOL)))
        case "long number":
            return tuple(sorted(rng.sample(range(1_000, 99_999), _POOL)))
        case "code":
            return tuple(f"{stem.upper()}-{number}" for number in sorted(rng.sample(range(100, 1_000), _POOL)))
        case "hex":
            return tuple(f"{rng.choice('abcdf')}{number:05x}" for number in rng.sample(range(16**5), _POOL))
    tails = ("".join(rng.choices(string.ascii_lowercase + string.digits, k=4)) for _ in range(_POOL))
    return tuple(dict.fromkeys(f"{stem}_{tail}" for tail in tails))
