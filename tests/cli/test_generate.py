import re
import sqlite3
from contextlib import closing

import pytest

from simrl import load_scenario, make_task
from simrl.core.documents import read_yaml
from simrl.core.files import BUNDLED
from simrl.expansion.generation.entities import Entity, read_source
from simrl.expansion.generation.faults import FAULTS
from simrl.expansion.generation.scenarios import Generator
from simrl.rollout.audit import review
from simrl.worlds.domains import BUNDLED_DOMAINS, HELD_OUT_DOMAINS
from tests.servers import ScriptedServer, in_turn

BIKES = """\
description: A bicycle hire.
tables:
  bikes:
    rows: 12
    columns:
      name: {pattern: "{word}"}
      state: [docked, hired, broken]
actions:
  hire: {table: bikes, column: state, value: hired}
"""


@pytest.fixture
def generate(cli, tmp_path):
    """generate(flags...) gives the command's result and the files in its folder."""

    def generate(*flags, out="out"):
        result = cli("generate", "--out", tmp_path / out, "--jobs", 1, *flags)
        return result, sorted((tmp_path / out).glob("*.yaml"))

    return generate


def database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def test_every_bundled_domain_gives_scenarios_that_pass_the_whole_check(generate):
    result, paths = generate("--count", 25, "--json")
    distinct = result.json["distinct"]
    assert (len(paths), result.json["held_out"], result.json["dropped"]) == (25, 5, 0)
    assert (distinct["domains"], distinct["tool sets"], distinct["id styles"]) == (25, 25, 6)
    faults = set()
    for scenario in map(load_scenario, paths):
        reviewed = review(scenario, seeds=2, most_draws=6)
        assert all(audit.is_solved and not audit.successful_cheats - {"every call twice"} for audit in reviewed.audits)
        assert reviewed.under_faults.impossible == []
        assert not [note for note in reviewed.notes if "careful agent fails" in note.cause]
        faults |= {perturbation.name for perturbation in scenario.perturbations}
    assert faults == set(FAULTS)


def test_a_held_out_scenario_has_only_test_tasks_and_none_of_the_training_words(generate):
    _, paths = generate("--count", 6, "--holdout", 0.5)
    held_out = {path.stem for path in HELD_OUT_DOMAINS.glob("*.yaml")}
    for scenario in map(load_scenario, paths):
        is_held_out = scenario.name.rsplit("_", 2)[0] in held_out
        assert {task.split for task in scenario.tasks} == {"test" if is_held_out else None}
    assert held_out.isdisjoint(path.stem for path in BUNDLED_DOMAINS.glob("*.yaml"))
    for section in read_yaml(BUNDLED / "simrl/expansion/generation/wordings.yaml").values():
        for kind in section.values():
            train, test = ({entry.rpartition("|")[2] for entry in kind[side]} for side in ("train", "held_out"))
            assert train and test and train.isdisjoint(test)


def test_a_seed_gives_the_same_files_and_a_larger_count_goes_on_from_them(generate):
    flags = ("--from", "shop", "--count")
    first = [path.read_text() for path in generate(*flags, 2)[1]]
    assert [path.read_text() for path in generate(*flags, 3)[1]][:2] == first
    other = generate(*flags, 1, "--seed", 1, out="other")[1][0]
    assert read_yaml(other)["tools"] != read_yaml(generate(*flags, 1)[1][0])["tools"]


def test_an_edited_file_is_never_replaced(generate):
    _, (path,) = generate("--from", "shop", "--count", 1)
    path.write_text("mine")
    result, _ = generate("--from", "shop", "--count", 1)
    assert (result.code, "holds something else" in result.err, path.read_text()) == (2, True, "mine")


def test_a_kind_of_fault_can_be_left_out(generate):
    others = [flag for fault in FAULTS if fault != "passing" for flag in ("--without", fault)]
    _, paths = generate("--from", "shop", "--count", 2, *others)
    assert [[fault["name"] for fault in read_yaml(path)["perturbations"]] for path in paths] == [["passing"]] * 2


def test_a_theme_is_a_domain(generate):
    _, paths = generate("--from", "tiny_fleet", "--count", 2)
    assert ["boats" in read_yaml(path)["state"]["tables"] for path in paths] == [True, True]


def test_a_database_with_awkward_names_and_values_gives_scenarios_and_is_left_as_it_was(generate, tmp_path):
    rows = ", ".join(
        f"""({n}, 'O''Neil "{n}"; DROP TABLE x', '{kind}', {n}.5, x'00', {n % 4})"""
        for n, kind in enumerate(["né", "{id}", "it''s"] * 8)
    )
    path = database(
        tmp_path / "Our Shop.db",
        f"""
        CREATE TABLE "Group" (GroupId INTEGER PRIMARY KEY, Title TEXT, "Größe" INT);
        INSERT INTO "Group" VALUES (0, 'a', 1), (1, 'b', 5), (2, 'c', 9), (3, 'd', NULL);
        CREATE TABLE "Order Lines" (
            "Line No" INTEGER PRIMARY KEY, name, "select", "Unit Price", photo BLOB, GroupId REFERENCES "group"
        );
        INSERT INTO "Order Lines" VALUES {rows};
        CREATE TABLE empty (a); CREATE TABLE 注文 (状態); INSERT INTO 注文 VALUES ('済'), ('未'), ('済'), ('未');
        """,
    )
    before, lines = path.read_bytes(), read_source(path).entities["order_lines"]
    roles = {attribute.column: attribute.role for attribute in lines.attributes}
    assert (roles, lines.references) == (
        {"name": "name", "select": "category", "unit_price": "detail"},
        {"group": "group"},
    )
    _, paths = generate("--from", path, "--count", 6)
    assert (len(paths), path.read_bytes()) == (6, before)
    tools = [tool.name for each in paths for tool in make_task(load_scenario(each)).tools]
    assert tools and all(re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII) for name in tools)


def test_a_row_is_named_by_a_name_and_never_by_a_secret(tmp_path):
    names = ["Creed", "Creed II", "creed", "Jaws", "Heat", "Up"]
    rows = ", ".join(f"('md5${n}x', 'mail {n}', '{name}', '{'ab'[n % 2]}')" for n, name in enumerate(names))
    script = f"""CREATE TABLE films (password, email, nickname, "Returning"); INSERT INTO films VALUES {rows};
        INSERT INTO films VALUES ('x', 'y', CAST(x'e9e8' AS TEXT), 'a')"""
    source = read_source(database(tmp_path / "films.db", script))
    name, *others = source.entities["films"].attributes
    assert (name.column, name.values) == ("nickname", ("creed", "Creed II", "Jaws", "Heat", "Up"))
    assert [attribute.column for attribute in others] == ["email", "returning"]

    generator = Generator([source], faults=("lost_reply", "conflict"))
    text = next(text for number in range(40) if "id: create" in (text := generator(number).text))
    (path := tmp_path / "films.yaml").write_text(text)
    scenario = load_scenario(path)
    assert "creed II" not in scenario.task("create").vars["name"].values
    assert any("nickname" in tool.required and tool.sql[0].startswith("SELECT") for tool in scenario.tools)
    assert not [note for note in review(scenario, seeds=6).notes if "careful agent fails" in note.cause]


@pytest.mark.parametrize(
    ("table", "noun", "plural"),
    [
        ("order_lines", "order line", "order lines"),
        ("companies", "company", "companies"),
        ("dishes", "dish", "dishes"),
        ("people", "person", "people"),
        ("city", "city", "cities"),
        ("status", "status", "statuses"),
    ],
)
def test_a_table_is_called_by_its_noun(table, noun, plural):
    assert (Entity(table, ()).noun, Entity(table, ()).plural) == (noun, plural)


@pytest.mark.parametrize(
    ("name", "text", "flags", "cause"),
    [
        ("notes.txt", "hello " * 50, (), "cannot read this as SQLite"),
        ("a.yaml", BIKES.replace("value: hired", "value: lent"), (), "a.yaml:9: action 'hire'"),
        ("a.yaml", BIKES.replace("table: bikes", "table: bike"), (), "there is no table 'bike'"),
        ("a.yaml", "tables: {t: {rows: 5, columns: {name: {fake: city}}}}", (), "no table has a column"),
        ("a.yaml", BIKES, ("--without", "paging"), "there is no fault 'paging'"),
        ("shop.yaml", BIKES, ("--hold-out", "shop"), "two sources are named 'shop'"),
        ("a.yaml", BIKES, ("--from", "shopp"), "did you mean 'shop'"),
        ("a.yaml", BIKES, ("--draft", "Boats."), "--world-model"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(generate, write, name, text, flags, cause):
    result, paths = generate("--from", write(name, text), *flags)
    assert (result.code, paths) == (2, []) and cause in result.err


def test_a_drafted_domain_is_kept_only_if_it_verifies(generate, tmp_path):
    replies = [BIKES.replace("value: hired", "value: lent"), f"```yaml\n{BIKES}```", *["database: x.db"] * 4]
    with ScriptedServer(in_turn(*replies)) as server:
        flags = ("--from", "shop", "--draft", "Bikes.", "--draft", "Boats.", "--world-model", server.url)
        result, paths = generate(*flags, "--count", 2)
    assert "action 'hire'" in server.requests[1].last and "Left out 'Boats.'" in result.err
    assert [path.read_text() for path in (tmp_path / "out/domains").iterdir()] == [BIKES]
    assert [load_scenario(path).description for path in paths] == ["A bicycle hire.", "An online shop's orders."]
