"""Reading a theme, and the database of the user's own that it may name."""

import sqlite3
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, NullPool, create_engine, inspect
from sqlalchemy.exc import DBAPIError

from simrl.core.documents import LocatedDict, located, read_yaml
from simrl.core.errors import InputError, Place, refuse_newer, suggest
from simrl.core.files import BUNDLED
from simrl.core.state import quote
from simrl.core.validation import validate
from simrl.worlds.theme import FORMAT_VERSION, MAX_TABLE_ROWS, Theme, inconsistencies

_LIBRARY = "fictional_worlds"


def load_theme(reference: str | Path, named_at: Place | None = None) -> Theme:
    """By path, or by a name in ./fictional_worlds and then among the bundled ones."""
    path = _find(str(reference), named_at)
    document = read_yaml(path)
    if isinstance(document, LocatedDict) and "database" in document:
        place = document.places["database"]
        _copy_tables(path.parent / Path(str(document.pop("database"))).expanduser(), document, place)
    return parse_theme(document, path)


def parse_theme(document: Any, path: Path) -> Theme:
    """Reads no other file, whatever the document says."""
    if isinstance(document, LocatedDict):
        refuse_newer("theme format", document.get("version"), FORMAT_VERSION, document.places.get("version"))
        if "name" not in document:
            document.put("name", path.stem, document.place)
    theme = validate(Theme, document, Place(str(path)))
    if problems := inconsistencies(theme):
        raise InputError(*problems)
    return theme


def _find(reference: str, named_at: Place | None) -> Path:
    here = Path(named_at.file).parent if named_at else Path()
    folders = [here, Path(_LIBRARY), BUNDLED / _LIBRARY]
    by_name = (folder / f"{reference}{suffix}" for folder in folders for suffix in (".yaml", ".yml"))
    for path in (here / Path(reference).expanduser(), *by_name):
        # A scenario may share its name with the theme that it uses.
        if path.is_file() and not (named_at and path.resolve() == Path(named_at.file).resolve()):
            return path
    if Path(reference).suffix or len(Path(reference).parts) > 1:
        raise InputError.at(named_at or Place(reference), f"there is no theme file {reference!r}")
    known = {path.stem for folder in folders[1:] for path in folder.glob("*.yaml")}
    raise InputError.at(named_at, f"there is no theme {reference!r}{suggest(reference, known)}")


def _copy_tables(database: Path, document: LocatedDict, place: Place) -> None:
    """Give each table that has no `rows` those of the database, with its key and its references."""
    tables = document.get("tables")
    if not isinstance(tables, LocatedDict):
        return
    if not database.is_file():
        raise InputError.at(place, f"there is no file {str(database)!r}")
    address = f"{database.resolve().as_uri()}?mode=ro"
    engine = create_engine("sqlite://", creator=lambda: sqlite3.connect(address, uri=True), poolclass=NullPool)
    try:
        with engine.connect() as connection:
            for name, table in tables.items():
                if table is None:
                    table = tables[name] = LocatedDict(tables.places[name])
                if isinstance(table, LocatedDict) and "rows" not in table:
                    _copy_table(connection, name, table, tables)
    except DBAPIError as error:
        raise InputError.at(place, f"cannot read {str(database)!r} as SQLite: {error.orig}") from None


def _copy_table(connection: Connection, name: str, table: LocatedDict, tables: LocatedDict) -> None:
    catalogue, place = inspect(connection), tables.places[name]
    if name not in (known := catalogue.get_table_names() + catalogue.get_view_names()):
        raise InputError.at(place, f"the database has no table {name!r}{suggest(name, known)}")
    found = connection.exec_driver_sql(f"SELECT * FROM {quote(name)} LIMIT {MAX_TABLE_ROWS + 1}").mappings()
    rows = [{column: None if isinstance(cell, bytes) else cell for column, cell in row.items()} for row in found]
    if not 0 < len(rows) <= MAX_TABLE_ROWS:
        raise InputError.at(place, f"table {name!r} must have between 1 and {MAX_TABLE_ROWS:,} rows")
    table.put("rows", rows, place)
    if len(key := catalogue.get_pk_constraint(name)["constrained_columns"]) == 1 and "key" not in table:
        table.put("key", key[0], place)
    if "columns" not in table:
        table.put("columns", LocatedDict(place), place)
    # SQLite keeps names as a REFERENCES clause spelt them, in any case, and lets it leave out the key.
    listed = {other.lower(): other for other in tables if other in known}
    for link in catalogue.get_foreign_keys(name) if isinstance(table["columns"], LocatedDict) else ():
        column, *more = link["constrained_columns"]
        if (target := listed.get(link["referred_table"].lower())) and not more and column != table.get("key"):
            its_key = [part.lower() for part in catalogue.get_pk_constraint(target)["constrained_columns"]]
            if [part.lower() for part in link["referred_columns"]] in ([], its_key) and column not in table["columns"]:
                table["columns"].put(column, located({"references": target}, place), place)
