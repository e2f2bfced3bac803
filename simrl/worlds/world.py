"""A world as a whole: building one from a theme and a number, and storing it."""

import json
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from random import Random

from simrl.core.draws import stream
from simrl.core.errors import InputError, Place, refuse_newer
from simrl.core.files import reading, written_whole
from simrl.core.state import Row, SqlError, State
from simrl.worlds.facts import BadDraw, blank_state, draw_facts
from simrl.worlds.pages import Page, write_pages
from simrl.worlds.proofs import Prover, Step
from simrl.worlds.questions import Question, write_questions
from simrl.worlds.theme import Theme
from simrl.worlds.web import Web

FORMAT_VERSION = 1
WORLDS_A_SEED = 1_000_000
"""Seed S has the worlds numbered from S times this, so that no two seeds share a world."""
MAX_WORLD_BYTES = 256 * 2**20

_MAX_DRAWS = 20
_TABLES = (
    "CREATE TABLE simrl_world (version INTEGER, theme TEXT, number TEXT, description TEXT, layout TEXT)",
    "CREATE TABLE simrl_questions (template TEXT, subject TEXT, text TEXT, sql TEXT, gold TEXT, proof TEXT)",
    "CREATE TABLE simrl_memory (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID",
)


@dataclass(frozen=True)
class World:
    theme: str
    number: int
    description: str
    questions: tuple[Question, ...]
    snapshot: bytes
    """The whole world as a SQLite database: facts in ordinary tables, and the rest in those named simrl_*."""

    @property
    def image(self) -> bytes:
        """The name of `snapshot` in release 0.1."""
        return self.snapshot


def build_world(theme: Theme, number: int) -> World:
    """Draws again, a few times, where a constraint is broken or a question cannot be asked."""
    rng = stream("world", theme.name, number)
    for _ in range(_MAX_DRAWS if theme.is_invented else 2):
        try:
            return _draw(theme, number, rng)
        except BadDraw as error:
            problem = error.problems[0]
    raise InputError.at(problem.place, f"{problem.cause} (world {number})")


def save_world(world: World, path: Path) -> None:
    with written_whole(path) as scratch:
        scratch.write_bytes(world.snapshot)


def read_world(path: Path) -> World:
    place = Place(str(path))
    try:
        with reading(path, MAX_WORLD_BYTES):
            snapshot = path.read_bytes()
        with State(snapshot) as state:
            (about,) = state.query("SELECT * FROM simrl_world")
            refuse_newer("world format", about["version"], FORMAT_VERSION, place)
            questions = tuple(map(_question, state.query("SELECT * FROM simrl_questions ORDER BY rowid")))
    except (SqlError, sqlite3.DatabaseError, ValueError, KeyError):
        cause = "this is not a world that simrl built; to use a database of your own, name it in a theme's `database`"
        raise InputError.at(place, cause) from None
    return World(about["theme"], int(about["number"]), about["description"], questions, snapshot)


def _draw(theme: Theme, number: int, rng: Random) -> World:
    with blank_state() as state:
        facts = draw_facts(theme, state, rng)
        pages, web = write_pages(facts, rng), Web(state)
        web.publish(pages)
        questions = write_questions(facts, Prover(pages, web), rng)
        description = " ".join(theme.description.split())
        about = {"version": FORMAT_VERSION, "theme": theme.name, "number": str(number), "description": description}
        for statement in _TABLES:
            state.define(statement)
        state.insert("simrl_world", [about | {"layout": _layout(theme, pages)}])
        state.insert("simrl_questions", [vars(question) for question in questions])
        return World(theme.name, number, description, tuple(questions), state.snapshot())


def _layout(theme: Theme, pages: list[Page]) -> dict[str, Row]:
    """For each table, the column that names its rows, and those whose values are on the web."""
    stated = {(m.table, m.column) for page in pages for m in page.mentions if m.kind == "value"}
    return {
        name: {"name": table.name, "values": [column for column in table.column_names if (name, column) in stated]}
        for name, table in theme.tables.items()
    }


def _question(row: Row) -> Question:
    proof = tuple(Step(*step) for step in json.loads(row["proof"]))
    return Question(row["template"], row["subject"], row["text"], row["sql"], json.loads(row["gold"]), proof)
