"""Each limit of docs/limits.md is the one in the code, and what lies past it is refused by name."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from simrl import InputError, State, load_scenario
from simrl.core import databases, documents, files, state, tables
from simrl.core.calls import MAX_DEPTH
from simrl.core.json_documents import read_json_values
from simrl.core.traces import read_traces
from simrl.scenario.schema import Limits
from simrl.worlds.loading import load_theme
from simrl.worlds.theme import MAX_TABLE_ROWS
from simrl.worlds.world import MAX_WORLD_BYTES, read_world
from tests.themes import orchards

PAGE = (Path(__file__).parents[1] / "docs/limits.md").read_text(encoding="utf-8")
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"

STATED = {
    "a YAML file |": f"{documents.MAX_YAML_BYTES >> 20} MiB",
    "a YAML file, once": f"{documents.MAX_VALUES:,} values and {files.MAX_FILE_BYTES >> 20} MiB",
    "a JSON Lines file": f"{files.MAX_JSON_LINES_BYTES >> 20:,} MiB",
    "a line of": f"{files.MAX_FILE_BYTES >> 20} MiB",
    "a built world": f"{MAX_WORLD_BYTES >> 20} MiB",
    "any other file": f"{files.MAX_FILE_BYTES >> 20} MiB",
    "nesting": f"{MAX_DEPTH} levels",
    "rows of a table": f"{state.MAX_ROWS:,} |",
    "rows of a theme": f"{MAX_TABLE_ROWS:,} |",
    "one SQL value": f"{state.MAX_VALUE_BYTES >> 20} MiB",
    "one SQL statement": f"{state.MAX_SQL_STEPS:,} SQLite",
    "one SQL statement |": f"{state.MAX_SQL_SECONDS} s of",
    "a query's result": f"{state.MAX_RESULT_BYTES >> 20} MiB",
    "an episode's state": f"{state.MAX_STATE_BYTES >> 20:,} MiB",
    "an observation": f"{Limits().observation_chars:,} characters",
    "calls in": f"{Limits().calls} and",
}


@pytest.mark.parametrize("what", STATED)
def test_the_page_states_the_limit_in_the_code(what):
    (row,) = (line for line in PAGE.split("\n") if line.startswith(f"| {what}"))
    assert f" {STATED[what]}" in row


@pytest.mark.parametrize(
    ("name", "read", "mebibytes"),
    [
        ("a.yaml", load_scenario, 4),
        ("a.yaml", load_theme, 4),
        ("a.json", load_scenario, 64),
        ("a.csv", tables.read_csv, 64),
        ("a.db", databases.read_sqlite, 64),
        ("a.sqlite", read_world, 256),
        ("a.jsonl", read_traces, 1024),
    ],
)
def test_a_large_file_is_refused_unread(tmp_path, name, read, mebibytes):
    with (tmp_path / name).open("wb") as file:
        file.truncate(mebibytes * 2**20 + 1)  # A hole, which takes no disk.
    with pytest.raises(InputError, match=f"{name}:1: the file is over the limit of {mebibytes:,} MiB"):
        read(tmp_path / name)


def test_a_long_line_is_refused(write):
    with (path := write("a.jsonl", "1\n")).open("ab") as file:
        file.truncate(100 * 2**20)
    with pytest.raises(InputError, match=":2: the line is over the limit of 64 MiB"):
        list(files.stream_json_lines(path))


@pytest.mark.parametrize("read", [documents.read_yaml, read_json_values, files.read_json_lines])
def test_every_reader_takes_the_same_depth(write, read):
    assert read(write("a", "[" * 64 + "1" + "]" * 64))
    with pytest.raises(InputError, match=r":1: .*nested more than 64 levels"):
        read(write("a", "[" * 65 + "1" + "]" * 65))


@pytest.mark.parametrize(
    ("first", "levels", "cause"),
    [("x", 30, "1,000,000 values"), ("x" * 1000, 5, "64 MiB of text"), (f"{{{'x' * 1000}: 1}}", 5, "64 MiB of text")],
    ids=["values", "text", "keys"],
)
def test_aliases_are_refused_without_being_expanded(write, first, levels, cause):
    text = f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(levels))
    with pytest.raises(InputError, match=f"expands to more than {cause}"):
        documents.read_yaml(write("a.yaml", text))


def test_too_many_rows_are_refused(write, tmp_path, monkeypatch):
    # A million would take the test seconds.
    for module in (tables, databases, state):
        monkeypatch.setattr(module, "MAX_ROWS", 100)
    assert len(tables.read_csv(write("a.csv", "Title\n\na,b\n" + "1,2\n" * 100))) == 100
    with pytest.raises(InputError, match=":102: over the limit of 100 rows"):
        tables.read_csv(write("a.csv", "a\n" + "1\n" * 500))
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.execute(f"CREATE TABLE t AS {ENDLESS} SELECT i FROM n LIMIT 101")
    with pytest.raises(InputError, match="table 't' is over the limit of 100 rows"):
        databases.read_sqlite(tmp_path / "a.db")
    with State() as hidden, pytest.raises(state.SqlError, match="more than 100 rows"):
        hidden.query(f"{ENDLESS} SELECT i FROM n")


def test_a_theme_or_an_episode_may_not_ask_for_too_much(write, tracker):
    with pytest.raises(InputError, match=r":9: .*20000"):
        load_theme(write("theme.yaml", orchards("rows: 12", "rows: 20001")))
    with pytest.raises(InputError, match=r":2: limits.calls: .*10000"):
        load_scenario(tracker("limits: {calls: 10001}"))


@pytest.mark.slow
def test_a_cell_may_hold_a_document_but_no_more_than_sql_could(write):
    assert tables.read_csv(write("a.csv", "a\n" + "x" * 200_000)) == [{"a": "x" * 200_000}]
    with pytest.raises(InputError, match=r":2: .*larger than field limit \(16777216\)"):
        tables.read_csv(write("a.csv", "a\n" + "x" * (16 * 2**20 + 1)))
    with State() as hidden, pytest.raises(state.SqlError, match="over the limit of 16 MiB"):
        hidden.query("SELECT zeroblob(16 * 1024 * 1024 + 1)")


@pytest.mark.slow
def test_an_endless_query_is_stopped():
    with State() as hidden, pytest.raises(state.SqlError, match="past the limit of 50,000,000 steps"):
        hidden.query(f"{ENDLESS} SELECT count(*) FROM n")


async def test_a_long_observation_is_cut_and_says_so(tracker, play):
    episode = await play(tracker("tools: [{name: dump, sql: SELECT hex(zeroblob(150000))}]"), ("dump", {}))
    text, mark = episode.turns[0].observation.split("\n")
    assert (len(text), mark) == (200_000, "[cut at 200,000 characters]")


def test_a_file_of_the_state_may_not_leave_the_workspace(tracker):
    for path in ("../a", "/etc/a", "/workspace/../a"):
        with pytest.raises(InputError, match="must be a path inside /workspace"):
            load_scenario(tracker(f"state: {{files: {{'{path}': x}}}}"))
    with pytest.raises(InputError, match=r"tracker\.yaml:2: .*stay inside"):
        load_scenario(tracker("""state: {schema: "INSERT INTO simrl_files VALUES ('../a', 'x')"}"""))
