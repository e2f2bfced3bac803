"""The `state` of a scenario or a task: tables, given or generated, files and notes; or a fictional world."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from random import Random
from threading import Lock
from typing import Annotated, Any, Self

from cachetools import LRUCache, cached
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    ModelWrapValidatorHandler,
    Tag,
    model_validator,
)

from simrl.core.calls import to_json
from simrl.core.documents import LocatedDict, located
from simrl.core.snapshots import Built, FixedPart, FixedRows, build_state
from simrl.core.state import MAX_ROWS, Row
from simrl.core.validation import Model
from simrl.scenario.fiction import WorldSpec
from simrl.scenario.fingerprints import Description, content_digest, describe, describe_state, in_order
from simrl.scenario.variables import Choice, expand_choice, fill, fill_text, placeholders

WORKSPACE = "/workspace"
_LARGE_TABLE = 200


def workspace_path(path: str) -> str:
    """A path relative to the workspace, which it may not leave."""
    relative = PurePosixPath(path.removeprefix(f"{WORKSPACE}/"))
    if relative.is_absolute() or ".." in relative.parts or not relative.parts or "\0" in path:
        raise ValueError(f"{path!r} must be a path inside {WORKSPACE}")
    return str(relative)


WorkspacePath = Annotated[str, AfterValidator(workspace_path)]
RowCount = Annotated[int, Field(ge=0, le=MAX_ROWS)]


class GeneratedColumn(Choice):
    unique: bool = False


class GeneratedTable(Model):
    rows: Annotated[tuple[RowCount, RowCount], BeforeValidator(lambda n: [n, n] if isinstance(n, int) else n)]
    """How many: a number, or [fewest, most]."""
    columns: dict[str, Annotated[GeneratedColumn, BeforeValidator(expand_choice)]] = Field(min_length=1)

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        if self.rows[0] > self.rows[1]:
            raise ValueError("rows is [fewest, most]")
        for name, column in self.columns.items():
            if column.unique and len(column.values) < self.rows[1]:
                raise ValueError(f"{name!r} is unique, but has {len(column.values)} values for {self.rows[1]} rows")
        return self

    def draw(self, rng: Random) -> list[Row]:
        count = rng.randint(*self.rows)
        cells = [
            rng.sample(column.values, count) if column.unique else rng.choices(column.values, k=count)
            for column in self.columns.values()
        ]
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*cells, strict=True)]


def _table_form(value: Any) -> str:
    return "generated" if isinstance(value, dict | GeneratedTable) else "given"


Table = Annotated[
    Annotated[list[Row], Tag("given")] | Annotated[GeneratedTable, Tag("generated")],
    Discriminator(_table_form),
]


@dataclass(frozen=True)
class DrawnState:
    snapshot: bytes
    description: Description
    """The same for every order that the rows could have been drawn in."""
    as_drawn: Description
    fixed_part: FixedPart | None = None

    def snapshot_for(self, query: str) -> bytes:
        """One that other tasks share where that will do, so that a large table is asked once for all of them."""
        return self.fixed_part.snapshot if self.fixed_part and self.fixed_part.answers(query) else self.snapshot


class StateSpec(Model):
    ddl: str = Field("", alias="schema")
    tables: dict[str, Table] = Field(default_factory=dict)
    files: dict[WorkspacePath, str | None] = Field(default_factory=dict)
    """Content by path. Null is an empty folder."""
    notes: str = ""
    world: WorldSpec | None = None
    """A bare name or path is short for its `theme`."""

    @model_validator(mode="wrap")
    @classmethod
    def _world_stands_alone(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(data, LocatedDict) and isinstance(data.get("world"), str | list):
            data["world"] = located({"theme": data["world"]}, data.places["world"])
        state = handler(data)
        if state.world and state.has_content:
            raise ValueError("a world is the whole state: move `schema`, `tables` and `files` out, or into its theme")
        return state

    @property
    def has_content(self) -> bool:
        return bool(self.ddl or self.tables or self.files)

    def overridden_by(self, other: "StateSpec") -> "StateSpec":
        return self.model_copy(
            update={
                "world": other.world if other.has_content or "world" in other.model_fields_set else self.world,
                "ddl": other.ddl or self.ddl,
                "tables": self.tables | other.tables,
                "files": self.files | other.files,
                "notes": other.notes or self.notes,
            }
        )

    def draw(self, values: Mapping[str, Any], rng: Random, seed: int = 0) -> DrawnState:
        """`rng` draws the generated tables, and `seed` is for the schema's `random()`."""
        tables: dict[str, list[Row]] = {}
        ordered: dict[str, list[Row]] = {}
        for name, table in self.tables.items():
            if isinstance(table, list) and (fixed := _fixed_rows(table, values)):
                tables[name] = fixed
                continue
            tables[name] = rows = fill(table.draw(rng) if isinstance(table, GeneratedTable) else table, values)
            if isinstance(table, GeneratedTable) or _could_swap(table, rows):
                ordered[name] = in_order(rows)
        files = {
            workspace_path(fill_text(path, values)): content and fill_text(content, values)
            for path, content in self.files.items()
        }
        as_drawn = describe_state(self.ddl, tables, files)
        is_generated = any(isinstance(table, GeneratedTable) for table in self.tables.values())
        # Tasks with one state hold one snapshot between them. Generated rows seldom come twice.
        built = None if is_generated else _build_shared(self.ddl, tables, files)
        if built is None or built.used_seed:
            built = build_state(self.ddl, tables, files, seed)
        if built.used_seed:
            description = describe(content_digest(built.snapshot))
        else:
            description = describe_state(self.ddl, tables | ordered, files) if ordered else as_drawn
        return DrawnState(built.snapshot, description, as_drawn, built.fixed_part)


@cached(LRUCache(maxsize=32), key=id, lock=Lock())
def _survey(rows: list[Row]) -> tuple[list[Row], FixedRows, set[str]]:
    """The rows themselves are kept too, so that no other list takes their `id` while it is a key."""
    return rows, FixedRows(rows), placeholders(to_json(rows))


def _fixed_rows(rows: list[Row], values: Mapping[str, Any]) -> FixedRows | None:
    """A large table in which no variable is filled in, in the form that is built only once."""
    if len(rows) < _LARGE_TABLE:
        return None
    _, fixed, named = _survey(rows)
    return fixed if named.isdisjoint(values) else None


def _could_swap(written: list[Row], filled: list[Row]) -> bool:
    """Whether other values of the variables might give the same rows in another order."""
    varying = {key for old, new in zip(written, filled, strict=True) for key in old if old[key] != new[key]}
    steady = (to_json(sorted((key, row[key]) for key in row.keys() - varying)) for row in written)
    return bool(varying) and len(set(steady)) < len(written)


def _state_key(schema: str, tables: dict[str, list[Row]], files: dict[str, str | None]) -> Hashable:
    contents = ((name, rows if isinstance(rows, FixedRows) else to_json(rows)) for name, rows in tables.items())
    return schema, tuple(contents), tuple(files.items())


@cached(LRUCache(maxsize=8), key=_state_key, lock=Lock())
def _build_shared(schema: str, tables: dict[str, list[Row]], files: dict[str, str | None]) -> Built:
    return build_state(schema, tables, files)
