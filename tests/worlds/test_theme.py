import sqlite3
from contextlib import closing

import pytest

from simrl import InputError, State, load_scenario, make_task
from simrl.worlds.loading import load_theme
from simrl.worlds.world import build_world
from tests.themes import orchards


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("tables:", "version: 2\ntables:", 1, "theme format 2"),
        ("tables:", "version: '2'\ndatabase: {url: x}\ntables:", 1, "theme format 2"),
        ("references: farms", "references: farm", 12, "did you mean 'farms'"),
        ("references: farms", "refrences: farms", 12, "did you mean 'references'"),
        ("[100, 999]", "[999, 100]", 14, "[lowest, highest]"),
        ("rows: 12", "rows: 1000000000", 9, "20000"),
        ('"{word} ##"', '"[a|b]"', 11, "only 2 came up"),
        ("SELECT sum(crop)", "SELECT sum(crap)", 7, "no such column: crap"),
        ("SELECT sum(crop) FROM trees WHERE farm = farms.id", "random()", 7, "different worlds"),
        ("SELECT sum(crop) FROM trees WHERE farm = farms.id", '"ifnull(crop, 0) + 1"', 7, "depends on itself"),
        ("crop > 0", "crop < 0", 15, "breaks the constraint `crop < 0`"),
        ("crop > 0", "1); ATTACH 'x.db' AS x; SELECT (1", 15, "cannot run"),
        ("{height} m", "{hieght} m", 26, "did you mean 'height'"),
        ("Height of {name}", "{name} is {height} m", 25, "a search result shows it"),
        ("https://crops", "crops", 28, "starts with https://"),
        ("bore {crop} apples", "bore fruit", 32, "no page states 'crop'"),
        ('line: "- {name}"', 'line: "- {name} {height} {crop}"', 32, "one page holds its whole answer"),
        ("crop: crop}", "crop: farm.crap}", 36, "table 'farms' has no column 'crap'"),
        ("crop: crop}", "crop: height.crop}", 36, "no reference 'height'"),
        ("crop: crop}", "farm: farm}", 32, "its text holds a part of its answer"),
        ("{tree: name, height: height", "{height: height, tree: name", 36, "must be 'name'"),
        ("List the trees of {name}", "List the trees of {owner}", 34, "only {name} may stand here"),
        ("rows: {of: trees}", "rows: {of: farms}", 35, "no column of it references 'farms'"),
        ("rows: {of: trees}", "rows: {of: trees, where: height > 50}", 32, "between 2 and 20 rows"),
        ("rows: {of: trees}", "rows: {of: trees, where: crop > (SELECT 1)}", 35, "own columns only"),
    ],
)
def test_a_mistake_in_a_theme_is_reported_at_its_line(write, old, new, line, cause):
    path = write("theme.yaml", orchards(old, new))
    with pytest.raises(InputError) as error:
        build_world(load_theme(path), 0)
    assert any(problem.place.line == line and cause in problem.cause for problem in error.value.problems), error.value


def test_a_filter_on_a_column_that_no_page_states_is_unanswerable(write):
    secret = "      age: {range: [1, 9]}\n      height:"
    path = write("theme.yaml", orchards("      height:", secret, "{of: trees}", "{of: trees, where: age > 0}"))
    with pytest.raises(InputError, match="no page states 'age'"):
        build_world(load_theme(path), 0)


def test_a_fact_that_no_search_reaches_is_unanswerable(write):
    """Thirty pages mention each farm and a search gives eight, so with no list some trees cannot be found."""
    no_list = ('    list: {of: trees, line: "- {name}"}\n', "", "    rows: {of", "    size: [2, 99]\n    rows: {of")
    with pytest.raises(InputError, match="no search for a name that is known by then"):
        build_world(load_theme(write("theme.yaml", orchards("rows: 12", "rows: 120", *no_list))), 0)


def test_an_unknown_theme_suggests_the_near_one():
    with pytest.raises(InputError, match="did you mean 'smartphones_2029'"):
        load_theme("smartphone_2029")


SHOP = """
database: shop #1.db
tables:
  Supplier: {name: title}
  order items: {name: label}
pages:
  - {about: Supplier, url: "https://s.example/{title}", title: "{title}", list: {of: order items, line: "- {label}"}}
  - {about: order items, url: "https://i.example/{label}", title: "{label}", text: "It costs {unit price}."}
questions:
  - id: prices
    about: Supplier
    text: What does {title} sell?
    rows: {of: order items}
    columns: {item: label, price: unit price}
    count: 100
""".replace("shop #1.db", '"shop #1.db"')


@pytest.fixture
def shop(tmp_path, write):
    with closing(sqlite3.connect(tmp_path / "shop #1.db")) as database, database:
        database.executescript("""
            CREATE TABLE Supplier (code TEXT PRIMARY KEY, title TEXT, logo BLOB);
            CREATE TABLE "order items" (label TEXT, "unit price" REAL, supplier TEXT REFERENCES supplier);
            CREATE TABLE passwords (secret TEXT);
        """)
        for n in range(30):
            title = f"Müller | O'Neil {n}x"
            database.execute("INSERT INTO Supplier VALUES (?, ?, x'00ff')", (f"s'{n}", title))
            items = [(f"C++ kit{n}", n + 0.5, f"s'{n}"), (f"C# kit{n}", None if n == 0 else 40, f"s'{n}")]
            database.executemany('INSERT INTO "order items" VALUES (?, ?, ?)', items)
    return write("shop.yaml", SHOP)


def test_a_database_of_the_users_own_becomes_a_world_and_is_left_as_it_was(shop):
    before = shop.with_name("shop #1.db").read_bytes()
    world = build_world(load_theme(shop), 0)
    answers = {question.subject: question.gold for question in world.questions}
    assert answers["Müller / O'Neil 3x"] == [{"item": "C# kit3", "price": "40"}, {"item": "C++ kit3", "price": "3.5"}]
    assert len(answers) == 29  # One answer would have had an empty cell.
    with State(world.snapshot) as state:
        assert list(state.tables()) == ["Supplier", "order items"]
    assert shop.with_name("shop #1.db").read_bytes() == before


def test_given_rows_are_split_by_subject_and_travel_with_the_scenario(shop, write):
    scenario = load_scenario(
        write(
            "mine.yaml",
            "extends: search_fictional\nstate: {world: {theme: shop.yaml, train_worlds: 2, test_worlds: 1}}",
        )
    )
    shop.with_name("shop #1.db").unlink()
    seen, unseen = ({make_task(scenario, task, n).vars["subject"] for n in range(60)} for task in ("seen", "unseen"))
    assert seen and unseen and not seen & unseen


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("UPDATE Supplier SET title = 'same'", "'same' is repeated"),
        ("DELETE FROM Supplier WHERE code = 's''4'", "refers to a row that 'Supplier' does not have"),
        ("ALTER TABLE Supplier RENAME TO Suppliers", "did you mean 'Suppliers'"),
        ("DELETE FROM Supplier", "between 1 and 20,000 rows"),
    ],
)
def test_a_database_that_will_not_do_says_why(shop, sql, cause):
    with closing(sqlite3.connect(shop.with_name("shop #1.db"))) as database, database:
        database.execute(sql)
    with pytest.raises(InputError, match=rf"shop\.yaml:\d+: .*{cause}"):
        build_world(load_theme(shop), 0)


def test_a_database_that_is_not_sqlite_is_refused(shop):
    shop.with_name("shop #1.db").write_text("code,title\n" * 50)
    with pytest.raises(InputError, match=r"shop\.yaml:1: cannot read .* as SQLite"):
        load_theme(shop)
