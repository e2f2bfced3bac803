import json

import pytest

from simrl import InputError, State, load_scenario, make_task
from simrl.core import snapshots
from simrl.core.draws import digest

ROWS = [{"n": n, "owner": 1} for n in range(300)]
REST = """
tools: [{name: look, sql: SELECT 1 AS one}]
vars: {n: {sql: SELECT n FROM large}, who: [ana, bo]}
tasks: [{id: a, prompt: 'Look at {n}.', checks: [called: look]}]
"""


@pytest.fixture
def filled(monkeypatch):
    """The name of each table that rows were put into."""
    names, fill = [], snapshots._fill
    monkeypatch.setattr(snapshots, "_fill", lambda state, name, rows: (names.append(name), fill(state, name, rows)))
    return names


def test_the_tasks_of_one_large_state_share_one_snapshot(write, filled):
    scenario = load_scenario(write("s.yaml", f"state: {{tables: {{large: {ROWS}}}}}{REST}"))
    tasks = [make_task(scenario, seed=seed) for seed in range(5)]
    assert filled == ["large"] and len({id(task.initial_state) for task in tasks}) == 1
    assert len({task.prompt for task in tasks}) == 5
    assert tasks[0].fingerprint == digest(tasks[0].prompt, ("", {"large": ROWS}, {}))


def test_a_large_table_is_built_once_beside_drawn_ones_that_it_refers_to(write, filled):
    state = """
    state:
      schema: CREATE TABLE large (n, owner REFERENCES people)
      tables: {large: %s, people: {rows: 1, columns: {id: %d, age: {range: [1, 99]}}}}"""
    scenario = load_scenario(write("s.yaml", state.replace("\n    ", "\n") % (ROWS, 1) + REST))
    states = [State(make_task(scenario, seed=seed).initial_state).tables() for seed in range(4)]
    assert filled.count("large") == 1 and all(tables["large"] == ROWS for tables in states)
    assert len({tables["people"][0]["age"] for tables in states}) > 1
    with pytest.raises(InputError, match="'large' refers to a row that 'people' does not have"):
        load_scenario(write("s.yaml", state.replace("\n    ", "\n") % (ROWS, 2) + REST))


def test_tasks_share_a_state_that_the_schema_fills(write):
    scenario = load_scenario(write("s.yaml", f"state: {{schema: CREATE TABLE large AS SELECT 7 AS n}}{REST}"))
    assert make_task(scenario, seed=1).initial_state is make_task(scenario, seed=2).initial_state


def test_a_variable_asks_a_large_table_once_and_a_drawn_one_for_each_task(write, monkeypatch):
    path = write(
        "s.yaml",
        f"""
        tools: [{{name: look, sql: SELECT 1}}]
        state:
          schema: CREATE VIEW ages AS SELECT age FROM People
          tables: {{large: {ROWS}, People: {{rows: [1, 9], columns: {{age: {{range: [1, 99]}}}}}}}}
        vars:
          n: {{sql: SELECT n FROM large}}
          oldest: {{sql: SELECT max(age) FROM ages}}
          pairs: {{sql: "SELECT count(*) FROM large, people"}}
        tasks: [{{id: a, prompt: a, checks: [called: look]}}]
        """,
    )
    scenario, asked, query = load_scenario(path), [], State.query
    monkeypatch.setattr(State, "query", lambda state, sql, *values: asked.append(sql) or query(state, sql, *values))
    for task in (make_task(scenario, seed=seed) for seed in range(100, 105)):
        ages = [row["age"] for row in State(task.initial_state).tables()["People"]]
        assert (task.vars["oldest"], task.vars["pairs"]) == (max(ages), len(ROWS) * len(ages))
    assert "SELECT n FROM large" not in asked


def test_a_variable_in_a_large_table_is_still_filled_in(write):
    scenario = load_scenario(write("s.yaml", f"state: {{tables: {{large: {[*ROWS, {'owner': '{who}'}]}}}}}{REST}"))
    for task in (make_task(scenario, seed=seed) for seed in range(4)):
        assert State(task.initial_state).tables()["large"][-1]["owner"] == task.vars["who"]


async def test_chance_in_the_schema_a_variable_and_a_tool_follows_the_seed(write, play):
    path = write(
        "s.yaml",
        """
        tools: [{name: add, sql: [INSERT INTO t DEFAULT VALUES, SELECT * FROM t]}]
        state:
          schema: CREATE TABLE t (id DEFAULT (hex(randomblob(8))), n, at DEFAULT CURRENT_TIMESTAMP)
          tables: {t: [n: 1]}
        vars: {n: {sql: SELECT random()}}
        tasks: [{id: a, prompt: '{n}', checks: [called: add]}]
        """,
    )
    first, again, other = [await play(path, ("add", {}), seed=seed) for seed in (1, 1, 2)]
    assert first == again and first.prompt != other.prompt
    rows = [row for episode in (first, other) for row in json.loads(episode.turns[0].observation)]
    assert len({row["id"] for row in rows}) == 4 and {row["at"] for row in rows} == {"2026-01-01 12:00:00"}
