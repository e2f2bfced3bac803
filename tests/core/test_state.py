import sqlite3

import pytest

from simrl import State
from simrl.core.snapshots import build_snapshot
from simrl.core.state import SqlError, SqlLimitError


def state_of(schema="", **tables):
    return State(build_snapshot(schema, tables, {}))


def test_copies_of_a_snapshot_share_nothing():
    snapshot = build_snapshot("", {"t": [{"id": 1}]}, {"a.txt": "x"})
    with State(snapshot) as first, State(snapshot) as second:
        first.query("DELETE FROM t")
        del first.files["a.txt"]
        assert (second.tables(), dict(second.files)) == ({"t": [{"id": 1}]}, {"a.txt": "x"})


def test_values_are_bound_and_lists_become_json():
    with State() as state:
        rows = state.query("SELECT :a AS a, :b AS b", {"a": "'; DROP TABLE t; --", "b": [1, "é"]})
    assert rows == [{"a": "'; DROP TABLE t; --", "b": '[1, "é"]'}]


def test_a_misspelt_column_in_double_quotes_is_an_error_and_not_a_string():
    with state_of(t=[{"label": 'a "b"'}]) as state:
        assert state.query("""SELECT "label" FROM t WHERE label = 'a "b"' """) == [{"label": 'a "b"'}]
        with pytest.raises(SqlError, match="no such column: lable"):
            state.query('SELECT "lable" FROM t')


@pytest.mark.parametrize(
    "sql", ["ATTACH :path AS x", "VACUUM INTO :path", "PRAGMA foreign_keys = OFF", "PRAGMA temp_store = FILE", "BEGIN"]
)
def test_sql_reaches_no_file_setting_or_transaction(tmp_path, sql):
    with State() as state, pytest.raises(SqlError, match="may not attach files"):
        state.query(sql, {"path": str(tmp_path / "x.db")})
    assert not list(tmp_path.iterdir())


def test_a_transaction_is_all_or_nothing_and_a_dry_run_nothing():
    with state_of(t=[{"id": 1}]) as state:
        with pytest.raises(SqlError, match="UNIQUE"), state.transaction():
            state.insert("t", [{"id": 2}, {"id": 1}])
        with state.transaction(commit=False):
            state.query("DELETE FROM t")
        assert state.tables() == {"t": [{"id": 1}]}


def test_an_endless_query_is_stopped_and_the_state_still_answers():
    with State() as state:
        with pytest.raises(SqlLimitError):
            state.query("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n")
        assert state.query("SELECT 1 AS one") == [{"one": 1}]


ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n)"
GROWING_QUEUE = """
    WITH RECURSIVE n(i, load) AS (
        SELECT 1, printf('%9999s') UNION ALL SELECT i + 1, load FROM n, (SELECT 1 UNION ALL SELECT 2) ORDER BY 1
    ) SELECT i FROM n
"""


@pytest.mark.parametrize(
    ("limit", "sql", "cause"),
    [
        ({"MAX_SQL_SECONDS": 0.02}, f"{ENDLESS} SELECT max(length(randomblob(20000))) FROM n", "limit of 0.02 s"),
        ({"MAX_ROWS": 1000}, f"{ENDLESS} SELECT i FROM n", "more than 1,000 rows"),
        ({"MAX_RESULT_BYTES": 2**20}, f"{ENDLESS} SELECT zeroblob(100000) FROM n", "more than 1 MiB"),
        ({"MAX_STATE_BYTES": 2**20}, f"CREATE TABLE t AS {ENDLESS} SELECT zeroblob(100000) FROM n", "state is over"),
        ({"MAX_SQL_MEMORY": 2**24}, GROWING_QUEUE, "limit of 16 MiB of memory"),
        ({}, "SELECT randomblob(2e9)", "a value is over the limit of 16 MiB"),
        ({}, "SELECT zeroblob(20000000)", "a value is over the limit of 16 MiB"),
    ],
)
def test_a_statement_past_a_limit_is_refused_by_its_name(monkeypatch, limit, sql, cause):
    for name, value in limit.items():
        monkeypatch.setattr(f"simrl.core.state.{name}", value)
    with State() as state:
        with pytest.raises(SqlError, match=cause):
            state.query(sql)
        assert state.query("SELECT 1 AS one") == [{"one": 1}]


@pytest.mark.parametrize("path", ["../out", "a/../../out", "/etc/out", "", "a\0b"])
def test_no_file_lies_outside_the_workspace_whoever_writes_it(path):
    with State() as state:
        with pytest.raises(SqlError, match="stay inside"):
            state.files[path] = "x"
        state.insert("simrl_files", [{"path": path, "content": "x"}])
        with pytest.raises(SqlError, match="stay inside"):
            dict(state.files)


def test_types_are_inferred_and_an_integer_id_is_the_key():
    with state_of(t=[{"id": 4, "zip": "01234", "price": 1, "tags": ["a"]}, {"id": 5, "price": 1.5}]) as state:
        assert state.query("INSERT INTO t (zip) VALUES (7) RETURNING id, zip") == [{"id": 6, "zip": "7"}]
        assert state.tables()["t"][0] == {"id": 4, "zip": "01234", "price": 1.0, "tags": '["a"]'}


def test_a_column_of_nulls_keeps_whatever_is_written_to_it():
    with state_of(t=[{"owner": None}]) as state:
        state.insert("t", [{"owner": "007"}, {"owner": 7}])
        assert [row["owner"] for row in state.tables()["t"]] == [None, "007", 7]


def test_triggers_act_on_calls_and_not_on_the_given_rows():
    schema = """
        CREATE TABLE t (name TEXT DEFAULT 'a;b'); CREATE TABLE log (name);
        -- Audit; everything.
        CREATE TRIGGER audit AFTER INSERT ON t BEGIN INSERT INTO log VALUES (new.name); END;
    """
    with state_of(schema, t=[{"name": "given"}]) as state:
        state.insert("t", [{}])
        assert state.tables()["log"] == [{"name": "a;b"}]


def test_tables_may_come_in_any_order_but_a_reference_must_hold():
    schema = "CREATE TABLE child (owner REFERENCES parent); CREATE TABLE parent (id INTEGER PRIMARY KEY)"
    with state_of(schema, child=[{"owner": 1}], parent=[{"id": 1}]) as state:
        assert state.tables()["child"] == [{"owner": 1}]
    with pytest.raises(SqlError, match="'child' refers to a row that 'parent' does not have"):
        state_of(schema, child=[{"owner": 2}], parent=[{"id": 1}])


def test_a_refused_row_is_named():
    with pytest.raises(SqlError, match="table 't', row 3: UNIQUE"):
        state_of(t=[{"id": 1}, {"id": 2}, {"id": 1}, {"id": 4}])


def test_a_transaction_that_is_undone_uses_up_no_random_values():
    with State(seed=3) as plain, State(seed=3) as undone:
        with undone.transaction(commit=False):
            undone.query("SELECT random()")
        assert plain.query("SELECT random(), randomblob(3)") == undone.query("SELECT random(), randomblob(3)")


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("date()", "2026-01-01"),
        ("CURRENT_TIME", "12:00:00"),
        ("datetime('NOW', 'localtime', '+1 day')", "2026-01-02 12:00:00"),
        ("strftime('%Y')", "2026"),
        ("julianday(:when) - julianday('2025-12-31 12:00')", 1),
        ("unixepoch('1970-01-02')", 86400),
        ("date(NULL)", None),
    ],
)
def test_the_clock_stands_still_and_other_dates_are_sqlites_own(expression, value):
    with State() as state:
        assert state.query(f"SELECT {expression} AS value", {"when": "now"}) == [{"value": value}]


@pytest.mark.skipif(sqlite3.sqlite_version_info < (3, 43), reason="this SQLite has neither")
def test_the_clock_stands_still_for_subsec_and_timediff():
    (row,) = State().query("SELECT datetime('subsec') AS a, timediff('2026-01-02 12:00', 'now') AS b")
    assert row == {"a": "2026-01-01 12:00:00.000", "b": "+0000-00-01 00:00:00.000"}


def test_a_date_function_may_still_be_indexed():
    with state_of("CREATE TABLE t (at, day AS (date(at))); CREATE INDEX i ON t (time(at))", t=[{"at": 0}]) as state:
        assert state.tables()["t"] == [{"at": 0, "day": "-4713-11-24"}]
