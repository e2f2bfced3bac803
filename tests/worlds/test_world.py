import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from simrl import InputError, State
from simrl.core.draws import digest
from simrl.worlds.loading import load_theme
from simrl.worlds.web import Web
from simrl.worlds.world import build_world, read_world, save_world
from tests.themes import FULL_SIZE, bundled_world, orchards


def rows(world):
    with State(world.snapshot) as state:
        return state.tables()


@pytest.mark.parametrize("theme", FULL_SIZE)
def test_a_bundled_theme_can_only_give_300_to_500_rows(theme):
    fewest, most = map(sum, zip(*(table.rows for table in load_theme(theme).tables.values()), strict=True))
    assert 300 <= fewest <= sum(map(len, rows(bundled_world(theme)).values())) <= most <= 500


def test_ranks_follow_sales_shares_add_up_and_dates_are_in_order():
    tables = rows(bundled_world())
    phones, makers = sorted(tables["phones"], key=lambda phone: phone["rank"]), tables["makers"]
    assert [phone["rank"] for phone in phones] == list(range(1, len(phones) + 1))
    assert [phone["units"] for phone in phones] == sorted((phone["units"] for phone in phones), reverse=True)
    assert all(m["units"] == sum(p["units"] for p in phones if p["maker"] == m["id"]) for m in makers)
    assert sum(maker["share"] for maker in makers) == pytest.approx(100, abs=0.25)
    assert all(phone["announced"] < phone["released"] for phone in phones)


def test_a_stored_world_enforces_its_keys(tmp_path):
    save_world(bundled_world(), tmp_path / "world.sqlite")
    with closing(sqlite3.connect(tmp_path / "world.sqlite")) as database:
        database.execute("PRAGMA foreign_keys = ON")
        for sql in ("UPDATE phones SET maker = 9999", "UPDATE phones SET name = 'x'", "UPDATE phones SET price = NULL"):
            with pytest.raises(sqlite3.IntegrityError):
                database.execute(sql)
        names = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    assert {name for name in names if not name.startswith("simrl_")} == {"makers", "chips", "phones"}


def test_one_number_gives_the_same_world_in_another_process(tmp_path):
    command = [sys.executable, "-m", "simrl", "world", "build", "smartphones_2029", "--out", tmp_path]
    subprocess.run(command, check=True, capture_output=True, env={"PYTHONHASHSEED": "7"})
    assert read_world(next(tmp_path.glob("*.sqlite"))) == bundled_world()
    assert rows(bundled_world(number=1)) != rows(bundled_world())


def test_the_rows_of_a_world_do_not_change_between_releases():
    assert digest(rows(bundled_world("tiny_fleet"))) == "510f6011203f392b"


def test_derived_columns_may_come_in_any_order(write):
    later = "      double: {sql: 2 * triple / 3}\n      triple: {sql: 3 * crop}\n      crop: {sql: SELECT"
    farms = rows(build_world(load_theme(write("t.yaml", orchards("      crop: {sql: SELECT", later))), 0))["farms"]
    assert [farm["double"] for farm in farms] == [2 * farm["crop"] for farm in farms]


def test_a_world_that_breaks_a_constraint_is_drawn_again(write):
    theme = load_theme(write("t.yaml", orchards("crop > 0", "sum(crop) OVER () % 2 = 0")))
    assert all(sum(tree["crop"] for tree in rows(build_world(theme, n))["trees"]) % 2 == 0 for n in range(6))


def test_a_distractor_is_wrong_and_no_proof_rests_on_one():
    world = bundled_world()
    prices = {phone["name"]: phone["price"] for phone in rows(world)["phones"]}
    with State(world.snapshot) as state:
        rumours = [page for page in Web(state).pages() if page.distractor]
    assert rumours and all(f"${prices[page.subject]} " not in page.text for page in rumours)
    assert not {page.url for page in rumours} & {step.url for q in world.questions for step in q.proof}


@pytest.mark.parametrize("theme", FULL_SIZE)
def test_the_sql_of_a_question_gives_its_answer(theme):
    world = bundled_world(theme)
    with closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(world.snapshot)
        for question in world.questions:
            found = [[str(cell).removesuffix(".0") for cell in row] for row in database.execute(question.sql)]
            assert found == [list(row.values()) for row in question.gold]
    assert {q.template for q in world.questions} == {q.id for q in load_theme(theme).questions}


def test_a_newer_world_is_refused_by_its_version(tmp_path):
    save_world(bundled_world("tiny_fleet"), path := tmp_path / "world.sqlite")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE simrl_world SET version = 2")
    with pytest.raises(InputError, match="world format 2, and this simrl reads up to 1"):
        read_world(path)


@pytest.mark.parametrize("content", [b"", b"not a database", bundled_world("tiny_fleet").snapshot[:5000]], ids=len)
def test_a_file_that_is_no_world_is_refused(tmp_path, content):
    (path := tmp_path / "world.sqlite").write_bytes(content)
    with pytest.raises(InputError, match=r"world\.sqlite:1: this is not a world"):
        read_world(path)
