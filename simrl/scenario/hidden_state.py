"""The `state` of a scenario or a task: tables, given or generated, files and notes; or a fictional world."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from random import Random
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    ModelWrapValidatorHandler,
    Tag,
    model_validator,
)

from simrl.core.documents import LocatedDict, located
from simrl.core.snapshots import build_snapshot
from simrl.core.state import MAX_ROWS, Row
from simrl.core.validation import Model
from simrl.scenario.fiction import WorldSpec
from simrl.scenario.variables import Choice, expand_choice, fill, fill_text

WORKSPACE = "/workspace"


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

    def draw(self, values: Mapping[str, Any], rng: Random) -> tuple[bytes, Any]:
        """A snapshot, and the content that identifies it on any version of SQLite."""
        tables = {
            name: fill(table.draw(rng) if isinstance(table, GeneratedTable) else table, values)
            for name, table in self.tables.items()
        }
        files = {
            workspace_path(fill_text(path, values)): content and fill_text(content, values)
            for path, content in self.files.items()
        }
        return build_snapshot(self.ddl, tables, files), (self.ddl, tables, files)
