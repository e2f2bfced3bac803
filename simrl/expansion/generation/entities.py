"""What a scenario can be about: the tables of a domain or a database, with the part that each column can play."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from sqlalchemy.exc import DBAPIError

from simrl.core.databases import read_only
from simrl.core.draws import stream
from simrl.core.errors import InputError, Place
from simrl.core.files import YAML_SUFFIXES, find_yaml, is_file, reading
from simrl.core.state import Row, quote
from simrl.worlds.domains import Action, Domain, parse_domain
from simrl.worlds.facts import blank_state, draw_facts
from simrl.worlds.loading import read_theme

Role = Literal["name", "category", "number", "detail"]

SAMPLED_ROWS = 200
_FEWEST_NAMES = 4
_MOST_CATEGORIES = 8
_LONGEST_TEXT = 48
_LEFT_OUT = re.compile(r"(^|_)(row)?id$|passw|secret|token|hash|salt|api_?key")
_TABLES = """
    SELECT name FROM pragma_table_list
    WHERE schema = 'main' AND type = 'table' AND name NOT GLOB 'sqlite_*' AND name NOT GLOB 'simrl_*' ORDER BY name
"""


@dataclass(frozen=True)
class Attribute:
    """A column. Rows are found by their name, grouped by a category and counted up by a number."""

    column: str
    role: Role
    values: tuple[Any, ...]

    @property
    def words(self) -> str:
        return self.column.replace("_", " ")


@dataclass(frozen=True)
class Entity:
    """A table, under a name that is safe in a tool's name."""

    table: str
    attributes: tuple[Attribute, ...]
    references: Mapping[str, str] = field(default_factory=dict)
    """The table that each referring column leads to."""
    actions: Mapping[str, Action] = field(default_factory=dict)

    @property
    def noun(self) -> str:
        words = self.table.replace("_", " ")
        for ending, singular in (("people", "person"), ("ies", "y"), ("(?<=ch|sh|ss|.x)es", ""), ("(?<![sui])s", "")):
            if (found := re.sub(f"{ending}$", singular, words)) != words:
                return found or words
        return words

    @property
    def plural(self) -> str:
        words = self.table.replace("_", " ")
        if words != self.noun:
            return words
        return re.sub(r"(?<=[^aeiou])y$", "ie", words) + ("es" if words.endswith(("s", "x", "ch", "sh")) else "s")

    def having(self, role: Role) -> list[Attribute]:
        return [attribute for attribute in self.attributes if attribute.role == role]


@dataclass(frozen=True)
class Source:
    name: str
    description: str
    entities: Mapping[str, Entity]
    is_held_out: bool = False


def read_source(reference: str | Path, *, is_held_out: bool = False) -> Source:
    """A domain or a theme, by path or by name, or else a SQLite file."""
    path = Path(reference).expanduser()
    if is_file(path) and path.suffix.lower() not in YAML_SUFFIXES:
        return _source(path, "", _database_entities(path), is_held_out)
    libraries = ("fictional_worlds", "fictional_worlds/domains", "fictional_worlds/domains/held_out")
    path = find_yaml(reference, "domain or theme", libraries)
    return domain_source(parse_domain(read_theme(path), path), path, is_held_out=is_held_out)


def domain_source(domain: Domain, path: Path, *, is_held_out: bool = False) -> Source:
    with blank_state() as state:
        tables = draw_facts(domain, state, stream("domain", domain.name)).tables
    entities = []
    for name, table in domain.tables.items():
        actions = {verb: action for verb, action in domain.actions.items() if action.table == name}
        listed = {column: spec.choices for column, spec in table.columns.items() if spec.choices}
        entities.append(_entity(name, tables[name], [table.key], table.references, listed, table.name, actions))
    return _source(path, " ".join(domain.description.split()), entities, is_held_out)


def _source(path: Path, description: str, entities: Sequence[Entity], is_held_out: bool) -> Source:
    usable = {entity.table: entity for entity in entities if entity.attributes}
    if not any(attribute.role != "name" for entity in usable.values() for attribute in entity.attributes):
        cause = "no table has a column to make tasks about: one, besides its keys and its name, with several values"
        raise InputError.at(Place(str(path)), f"{cause} that are numbers or texts of up to {_LONGEST_TEXT} characters")
    return Source(_identifier(path.stem, "domain"), description, usable, is_held_out)


def _database_entities(path: Path) -> list[Entity]:
    entities = []
    try:
        with reading(path, max_bytes=None), read_only(path) as database:
            run, driver = database.exec_driver_sql, database.connection.driver_connection
            assert driver is not None
            driver.text_factory = partial(str, errors="surrogateescape")  # Such a cell is then left out.
            for table in run(_TABLES).scalars().all():
                rows = [dict(row) for row in run(f"SELECT * FROM {quote(table)} LIMIT {SAMPLED_ROWS}").mappings()]
                keys = run("SELECT name, type FROM pragma_table_info(?) WHERE pk", (table,)).all()
                links = run('SELECT "from", "table" FROM pragma_foreign_key_list(?)', (table,)).all()
                numbered = [name for name, kind in keys if "INT" in kind.upper()]
                entities.append(_entity(table, rows, numbered, dict(links)))
    except DBAPIError as error:
        cause = f"cannot read this as SQLite: {error.orig}; the name of a domain or a theme ends in .yaml"
        raise InputError.at(Place(str(path)), cause) from None
    return entities


def _entity(
    table: str,
    rows: Sequence[Row],
    keys: Collection[str],
    references: Mapping[str, str],
    choices: Mapping[str, Sequence[Any]] | None = None,
    name: str = "name",
    actions: Mapping[str, Action] | None = None,
) -> Entity:
    """Its ids are drawn anew, so its own are left out, as is any column that is named like an id or a secret."""
    columns = [column for column in (rows[0] if rows else ()) if column not in keys and column not in references]
    attributes: dict[str, Attribute] = {}
    for column in sorted(columns, key=lambda column: _rank_as_name(column.lower(), name.lower())):
        safe = _identifier(column, f"field_{columns.index(column) + 1}")
        listed = None if column == name else (choices or {}).get(column)
        cells = [cell for cell in ([*listed, *listed] if listed else (row[column] for row in rows)) if _is_usable(cell)]
        has_name = any(attribute.role == "name" for attribute in attributes.values())
        if not _LEFT_OUT.search(safe) and (found := _attribute(safe, cells, has_name=has_name)):
            attributes.setdefault(safe, found)
    links = {
        re.sub("_?id$", "", _identifier(column, "owner")) or "owner": _table_name(target)
        for column, target in references.items()
    }
    acts = {verb: a.model_copy(update={"column": _identifier(a.column, "")}) for verb, a in (actions or {}).items()}
    return Entity(_table_name(table), tuple(attributes.values()), links, acts)


def _rank_as_name(column: str, name: str) -> tuple[bool, bool]:
    return column not in (name, "title"), not column.endswith(("name", "title"))


def _attribute(column: str, cells: Sequence[Any], *, has_name: bool) -> Attribute | None:
    texts = [cell for cell in cells if isinstance(cell, str)]
    counts = Counter(texts if 2 * len(texts) > len(cells) else (cell for cell in cells if not isinstance(cell, str)))
    if len(counts) < 2:
        return None
    values = tuple(counts)
    if isinstance(values[0], int) and all(isinstance(value, int) for value in values) and len(values) > 2:
        return Attribute(column, "number", values)
    if isinstance(values[0], str) and 2 * len(values) <= counts.total():
        return Attribute(column, "category", tuple(value for value, _ in counts.most_common(_MOST_CATEGORIES)))
    is_wordy = isinstance(values[0], str) and all(any(map(str.isalpha, value)) for value in values)
    is_name = is_wordy and not has_name and len(values) >= max(_FEWEST_NAMES, 0.8 * counts.total())
    if not is_name:
        return Attribute(column, "detail", values)
    return Attribute(
        column, "name", tuple({value.casefold(): value for value in values}.values())
    )  # As a search sees them.


def _is_usable(cell: Any) -> bool:
    """Text goes into prompts and answers, where braces would name a variable."""
    if isinstance(cell, str):
        return 0 < len(cell) <= _LONGEST_TEXT and cell.isprintable() and cell == cell.strip() and "{" not in cell
    return isinstance(cell, int | float) and abs(cell) < 1e12


def _table_name(name: str) -> str:
    return _identifier(name, f"records_{sum(name.lower().encode()) % 1000}")


def _identifier(name: str, otherwise: str) -> str:
    """`Unit Price` and `UnitPrice` are `unit_price`. Tools' names may hold ASCII only."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    words = re.findall(r"[A-Z]{2,}(?![a-z])|[A-Za-z][a-z]*|(?<=.)\d+", plain)[:4]
    return "_".join(words).lower()[:24].rstrip("_") if words and words[0][0].isalpha() else otherwise
