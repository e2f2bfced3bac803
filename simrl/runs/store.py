"""The run store: one SQLite file with a run's config, its metrics and every episode."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from sqlalchemy import (
    JSON,
    URL,
    Boolean,
    Column,
    Connection,
    Engine,
    Float,
    Index,
    Integer,
    MetaData,
    NullPool,
    Table,
    Text,
    create_engine,
    delete,
    func,
    insert,
    inspect,
    select,
    update,
)
from sqlalchemy.exc import DBAPIError

from simrl.core.episode import Episode
from simrl.core.errors import InputError, Place, RunFailure, refuse_newer
from simrl.core.files import written_whole
from simrl.runs.records import from_format_1, from_record, to_record

FORMAT_VERSION = 2
FILE_NAME = "run.sqlite"
_LOCK_WAIT_S = 120

Phase = Literal["before", "train", "guide", "after"]
"""`guide` holds the careful agent's episodes in training, which are not the policy's."""

_SCHEMA = MetaData()
FACTS = Table("facts", _SCHEMA, Column("name", Text, primary_key=True), Column("value", JSON))
METRICS = Table(
    "metrics",
    _SCHEMA,
    Column("step", Integer, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Float),
)
EPISODES = Table(
    "episodes",
    _SCHEMA,
    Column("id", Integer, primary_key=True),
    Column("phase", Text, nullable=False),
    Column("step", Integer, nullable=False),
    Column("environment", Text, nullable=False),
    Column("condition", Text, nullable=False),
    Column("position", Integer, nullable=False),
    # These are in `record` too; they are here for people who query the file.
    Column("task", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("reward", Float),
    Column("success", Boolean),
    Column("scenario", Text),
    Column("group_id", Text),
    Column("policy_version", Integer),
    Column("record", Text, nullable=False),
    Index("episodes_by_batch", "phase", "environment", "condition", "step"),
)
_ADDED_IN_FORMAT_2 = ("scenario", "group_id", "policy_version")
_AS_READ = [EPISODES.c[name] for name in ("id", "phase", "step", "position", "record")]


@dataclass(frozen=True)
class Batch:
    """Episodes that were run together: a training step, or one condition of an evaluation."""

    phase: Phase
    step: int
    """The training step, from 1. For an evaluation, how many steps lay behind it."""
    environment: str
    condition: str
    episodes: Sequence[Episode]
    """In an evaluation, the same position is the same task in every run of the scenario."""


class RunStore:
    def __init__(self, run_dir: Path) -> None:
        self.path = run_dir / FILE_NAME
        if not self.path.is_file():
            raise InputError.at(Place(str(run_dir)), f"this is not a run: it has no {FILE_NAME}")
        self._engine = _engine(self.path)
        try:
            with self._engine.connect() as connection:
                version, tables = _version(connection), inspect(connection).get_table_names()
        except DBAPIError as error:
            raise InputError.at(Place(str(self.path)), f"cannot read the run: {error.orig}") from None
        if version == 0:
            raise InputError.at(Place(str(self.path)), "this database is not a run store")
        refuse_newer("run format", version, FORMAT_VERSION, Place(str(self.path)))
        if missing := sorted(_SCHEMA.tables.keys() - tables):
            cause = f"this is run format {version}, but it is damaged: it has no table {missing[0]!r}"
            raise InputError.at(Place(str(self.path)), cause)

    @classmethod
    def create(cls, run_dir: Path, facts: Mapping[str, Any]) -> Self:
        with written_whole(run_dir / FILE_NAME) as path, _transaction(_engine(path)) as connection:
            connection.exec_driver_sql(f"PRAGMA user_version = {FORMAT_VERSION}")
            _SCHEMA.create_all(connection)
            _put_facts(connection, facts)
        return cls(run_dir)

    def upgrade(self, scenario: str) -> None:
        """Rewrite a run of format 1, which is on this scenario, before more is added to it. All of it or none."""
        with _transaction(self._engine) as connection:
            if _version(connection) == FORMAT_VERSION:
                return
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # The driver would begin only after the ALTERs.
            for name in _ADDED_IN_FORMAT_2:
                connection.exec_driver_sql(f"ALTER TABLE episodes ADD COLUMN {name} {EPISODES.c[name].type}")
            facts = _facts(connection)
            for row in connection.execute(select(*_AS_READ)).all():
                columns = _columns(from_format_1(row, facts, scenario))
                connection.execute(update(EPISODES).where(EPISODES.c.id == row.id), columns)
            _put_facts(connection, {"upgraded": True})
            connection.exec_driver_sql(f"PRAGMA user_version = {FORMAT_VERSION}")

    def began_in_format_1(self) -> bool:
        with _transaction(self._engine) as connection:
            return _version(connection) == 1 or "upgraded" in _facts(connection)

    def facts(self) -> dict[str, Any]:
        with _transaction(self._engine) as connection:
            return _facts(connection)

    def put_facts(self, **facts: Any) -> None:
        with _transaction(self._engine) as connection:
            _put_facts(connection, facts)

    def add(self, batch: Batch, metrics: Mapping[str, float] | None = None) -> None:
        """All of it or none."""
        labels = {key: getattr(batch, key) for key in ("phase", "step", "environment", "condition")}
        rows = [labels | {"position": position} | _columns(episode) for position, episode in enumerate(batch.episodes)]
        if not (rows or metrics):
            return
        with _transaction(self._engine) as connection:
            if rows:
                connection.execute(insert(EPISODES), rows)
            if metrics:
                values = [{"step": batch.step, "name": name, "value": value} for name, value in metrics.items()]
                connection.execute(insert(METRICS), values)

    def batches(self, phase: Phase, step: int | None = None) -> Iterator[Batch]:
        """In the order in which they were run. A run that was extended has an `after` at each of its ends."""
        labels = [EPISODES.c[key] for key in ("phase", "step", "environment", "condition")]
        query = select(*labels).where(EPISODES.c.phase == phase).group_by(*labels).order_by(func.min(EPISODES.c.id))
        with _transaction(self._engine) as connection:
            keys = connection.execute(query if step is None else query.where(EPISODES.c.step == step)).all()
        for key in keys:
            query = select(*_AS_READ).where(*(label == value for label, value in zip(labels, key, strict=True)))
            with _transaction(self._engine) as connection:
                rows = connection.execute(query.order_by(EPISODES.c.position)).all()
                if _version(connection) == 1:
                    facts = _facts(connection)
                    episodes = [from_format_1(row, facts) for row in rows]
                else:
                    episodes = [from_record(row.record) for row in rows]
            yield Batch(key.phase, key.step, key.environment, key.condition, episodes)

    def metrics(self) -> dict[int, dict[str, float]]:
        steps: dict[int, dict[str, float]] = {}
        with _transaction(self._engine) as connection:
            for row in connection.execute(select(METRICS).order_by(METRICS.c.step)):
                steps.setdefault(row.step, {})[row.name] = row.value
        return steps

    def rewind(self, step: int) -> None:
        """Forget the steps after a checkpoint, which are about to be run again."""
        with _transaction(self._engine) as connection:
            connection.execute(delete(EPISODES).where(EPISODES.c.step > step))
            connection.execute(delete(METRICS).where(METRICS.c.step > step))


def no_room(path: object, cause: object) -> RunFailure:
    return RunFailure(f"{path}: cannot write: {cause}; make room on the disk, and the same command resumes the run")


@contextmanager
def _transaction(engine: Engine) -> Iterator[Connection]:
    try:
        with engine.begin() as connection:
            yield connection
    except DBAPIError as error:
        # SQLite knows a full disk, but a quota or a limit on file size is only a write that failed.
        if getattr(error.orig, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):
            raise no_room(engine.url.database, error.orig) from None
        raise RunFailure(f"{engine.url.database}: {error.orig}") from None


def _engine(path: Path) -> Engine:
    # A step must not fail because someone is reading the run.
    url = URL.create("sqlite", database=str(path))
    return create_engine(url, poolclass=NullPool, connect_args={"timeout": _LOCK_WAIT_S})


def _version(connection: Connection) -> int:
    return int(connection.exec_driver_sql("PRAGMA user_version").scalar_one())


def _columns(episode: Episode) -> dict[str, Any]:
    return {
        "task": episode.task,
        "status": episode.status,
        "reward": episode.reward,
        "success": episode.grade and episode.grade.success,
        "scenario": episode.scenario,
        "group_id": episode.group,
        "policy_version": episode.policy_version,
        "record": to_record(episode),
    }


def _facts(connection: Connection) -> dict[str, Any]:
    return {row.name: row.value for row in connection.execute(select(FACTS))}


def _put_facts(connection: Connection, facts: Mapping[str, Any]) -> None:
    rows = [{"name": name, "value": value} for name, value in facts.items()]
    connection.execute(insert(FACTS).prefix_with("OR REPLACE"), rows)
