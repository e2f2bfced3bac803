import sqlite3
from contextlib import closing

import pytest

from simrl import InputError, State, load_scenario, make_task
from simrl.core.state import SqlError

SHOP = """
    CREATE TABLE users (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, loud AS (upper(name)));
    CREATE TABLE orders (buyer REFERENCES users);
    CREATE VIEW names AS SELECT name FROM users;
    INSERT INTO users (name) VALUES ('ada');
    CREATE TRIGGER welcome AFTER INSERT ON users BEGIN INSERT INTO orders VALUES (new.id); END;
"""


@pytest.fixture
def shop(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "shop #1.db")) as database:
        database.executescript(SHOP)
    return path


@pytest.fixture
def opened(write):
    def opened(state, task=""):
        tasks = f"tasks: [{{id: a, prompt: Go., checks: [{{called: a}}], {task}}}]"
        return State(
            make_task(load_scenario(write("s.yaml", f"tools: [name: a]\nstate: {state}\n{tasks}"))).initial_state
        )

    return opened


def test_a_csv_table_gets_types_and_a_key(opened, write):
    write("data/t.csv", "id,zip,price\n4,01234,1.50")
    with opened("{tables: {t: data/t.csv}}") as state:
        state.insert("t", [{}])
        assert state.tables()["t"] == [{"id": 4, "zip": "01234", "price": 1.5}, {"id": 5, "zip": None, "price": None}]


def test_a_declared_text_column_keeps_its_cells_as_typed(opened, write):
    write("t.csv", "version,n\n1.10,007")
    with opened("{schema: 'CREATE TABLE t (Version TEXT, n INTEGER)', tables: {t: t.csv}}") as state:
        assert state.tables()["t"] == [{"Version": "1.10", "n": 7}]


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        ("31/01/2026\n1/2/2026", "has dates like '31/01/2026'"),
        ("31.01.2026", "has dates like '31.01.2026'"),
        ("(40)\n(2.5)\n7", "is text, since '(40)' is not a plain number"),
        ("40-\n2.5-\n7", "is text, since '40-' is not a plain number"),
        ("\u221240\n\u22122\n7", "is text, since '\u221240' is not a plain number"),
        ("1\n2\nTotal", "is text, since 'Total' is not a plain number"),
    ],
)
def test_check_notes_a_column_that_sql_would_compare_wrongly(cli, tracker, write, cells, note):
    write("t.csv", f"a\n{cells}")
    (noted,) = cli("check", tracker("state: {tables: {t: t.csv}}"), "--seeds", 1, "--json").json["notes"]
    assert f"column 'a' of table 't' {note}" in noted


def test_check_says_nothing_of_postcodes(cli, tracker, write):
    write("t.csv", "zip\n01234\n90210\n10001")
    assert cli("check", tracker("state: {tables: {t: t.csv}}"), "--seeds", 1, "--json").json["notes"] == []


def test_a_header_alone_is_an_empty_table(opened, write):
    write("t.csv", "id,first name")
    with opened("{tables: {t: t.csv}}") as state:
        assert state.query('SELECT "first name" FROM t') == []


def test_a_whole_database_comes_with_its_constraints_views_and_triggers_and_is_left_alone(opened, shop):
    before = shop.read_bytes()
    with opened(f"{{tables: '{shop.name}'}}") as state:
        assert state.tables() == {"users": [{"id": 1, "name": "ada", "loud": "ADA"}], "orders": []}
        state.insert("users", [{"name": "bob"}])
        assert (state.tables()["orders"], len(state.query("SELECT * FROM names"))) == ([{"buyer": 2}], 2)
        with pytest.raises(SqlError, match="UNIQUE"):
            state.insert("users", [{"name": "ada"}])
    assert shop.read_bytes() == before


def test_one_table_is_taken_by_name_and_the_schema_may_build_on_it_or_declare_it(opened, shop):
    with opened(f"{{schema: CREATE INDEX i ON users (loud), tables: {{users: '{shop.name}'}}}}") as state:
        assert list(state.tables()) == ["users"]
    with opened(f"{{schema: 'CREATE TABLE users (id, name)', tables: {{users: '{shop.name}'}}}}") as state:
        assert state.tables() == {"users": [{"id": 1, "name": "ada"}]}


@pytest.mark.parametrize(
    ("state", "task"),
    [
        ("{schema: CREATE TABLE own (a)}", "state: {tables: {users: 'shop #1.db'}}"),
        ("{tables: {users: 'shop #1.db'}}", "state: {schema: CREATE TABLE own (a)}"),
    ],
)
def test_a_tasks_state_and_the_scenarios_keep_each_others_tables(opened, shop, state, task):
    with opened(state, task) as both:
        assert both.tables() == {"users": [{"id": 1, "name": "ada", "loud": "ADA"}], "own": []}


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ("{user: 'shop #1.db'}", "there is no table 'user'; did you mean 'users'"),
        ("{t: t.txt}", r"t.txt:1: cannot read this as SQLite"),
        ("{t: t.csv}", r"s.yaml:2: state: table 't', row 2: UNIQUE"),
        ("{t: none.csv}", r"s.yaml:2: there is no file"),
    ],
)
def test_a_bad_table_is_refused(opened, shop, write, tables, expected):
    write("t.txt", "id\n1")
    write("t.csv", "id\n1\n1")
    with pytest.raises(InputError, match=expected):
        opened(f"{{tables: {tables}}}")


@pytest.mark.parametrize(("true", "false"), [("TRUE", "FALSE"), ("True", "false"), ("WAHR", "FALSCH")])
def test_a_spreadsheets_booleans_are_booleans_unless_declared_text(opened, write, true, false):
    write("t.csv", f"id;paid;word\n1;{true};{true}\n2;{false};maybe\n3;;{false}\n")
    state = opened("{tables: {t: t.csv}}")
    assert state.query("SELECT id, word FROM t WHERE paid") == [{"id": 1, "word": true}]
    assert [row["paid"] for row in state.query("SELECT paid FROM t")] == [1, 0, None]
    declared = opened("{schema: 'CREATE TABLE t (id, paid TEXT, word)', tables: {t: t.csv}}")
    assert [row["paid"] for row in declared.query("SELECT paid FROM t")] == [true, false, None]
