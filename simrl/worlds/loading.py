"""Reading a theme, and the database of the user's own that it may name."""

from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, inspect
from sqlalchemy.exc import DBAPIError

from simrl.core.databases import read_only
from simrl.core.documents import LocatedDict, located, read_yaml, scalar
from simrl.core.errors import InputError, Place, refuse_newer, suggest
from simrl.core.files import find_yaml
from simrl.core.state import quote
from simrl.core.validation import validate
from simrl.worlds.theme import FORMAT_VERSION, MAX_TABLE_ROWS, Theme, inconsistencies

T = TypeVar("T", bound=Theme)


def load_theme(reference: str | Path, named_at: Place | None = None) -> Theme:
    """By path, or by a name in ./fictional_worlds and then among the bundled ones."""
    path = find_yaml(reference, "theme", "fictional_worlds", named_at)
    return parse_theme(read_theme(path), path, Theme)


def read_theme(path: Path) -> Any:
    """Its document, with the rows of the database that it names."""
    document = read_yaml(path)
    if isinstance(document, LocatedDict) and "database" in document:
        _refuse_newer(document)
        place = document.places["database"]
        _copy_tables(path.parent / Path(str(document.pop("database"))).expanduser(), document, place)
    return document


def parse_theme(document: Any, path: Path, kind: type[T]) -> T:
    """Reads no other file, whatever the document says."""
    if isinstance(document, LocatedDict):
        _refuse_newer(document)
        if "name" not in document:
            document.put("name", path.stem, document.place)
    theme = validate(kind, document, Place(str(path)))
    if problems := inconsistencies(theme):
        raise InputError(*problems)
    return theme


def _refuse_newer(document: LocatedDict) -> None:
    """Before any other key is read, since it may have come to mean something else."""
    if isinstance(version := document.get("version"), str):
        version = document["version"] = scalar(version)
    refuse_newer("theme format", version, FORMAT_VERSION, document.places.get("version"))


def _copy_tables(database: Path, document: LocatedDict, place: Place) -> None:
    """Give each table that has no `rows` those of the database, with its key and its references."""
    tables = document.get("tables")
    if not isinstance(tables, LocatedDict):
        return
    if not database.is_file():
        raise InputError.at(place, f"there is no file {str(database)!r}")
    try:
        with read_only(database) as connection:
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
