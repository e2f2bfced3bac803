import pytest

from simrl import load_scenario
from simrl.scenario.splits import TaskSource
from tests.expanding import SHOP, seeds_of, tables_of

UNSOLVED = """\
state: {tables: {issues: [{id: 1, label: bug, state: open}, {id: 2, label: docs, state: open}]}}
vars: {label: [bug, docs]}
tasks:
  - id: close
    prompt: Close every open issue labelled {label}.
    solution: null
    checks:
      - {sql: "SELECT count(*) FROM issues WHERE label = :label AND state = 'open'", equals: 0}
      - {unchanged: "SELECT * FROM issues WHERE label != :label"}
"""


@pytest.mark.slow
def test_generated_tasks_vary_and_no_seed_has_any_on_both_sides_of_the_split(expanded):
    big = expanded("mcp_perturb", 30)
    tasks = big.tasks
    sides = {(seed, task.split) for task in tasks for seed in seeds_of(task.id)}
    assert sorted(seed for seed, _ in sides) == ["assign", "close", "newest"]
    assert {len(seeds_of(task.id)) for task in tasks} == {1, 2, 3}
    sizes = [len(tables_of(task)["issues"]) for task in tasks]
    assert min(sizes) <= 10 and max(sizes) > 20
    assert (big.report["rows"]["least"], big.report["rows"]["most"]) == (min(sizes), max(sizes))
    assert big.report["distinct"]["states"] == len({task.initial_state for task in tasks}) == 30
    assert big.report["test"] == sum(task.split == "test" for task in tasks) > 0

    source = TaskSource(load_scenario(big.path), 8)
    tested, trained = (
        {s for t in each for s in seeds_of(t.id)} for each in (source.evaluation, source.training("", 0, 0, 20))
    )
    assert tested and trained and not tested & trained


def test_a_seed_gives_the_same_bytes_and_every_seed_the_same_split(expanded):
    first, again, other = (expanded("mcp_perturb", 4, "--seed", s, name=n) for s, n in ((1, "a"), (1, "b"), (2, "c")))
    assert first.path.with_suffix(".tasks.jsonl").read_bytes() == again.path.with_suffix(".tasks.jsonl").read_bytes()
    assert first.records != other.records
    assert [s["split"] for s in first.report["seeds"].values()] == [s["split"] for s in other.report["seeds"].values()]


def test_a_marked_seed_keeps_its_side_and_the_easiest_level_has_one_goal_and_no_more_rows(expanded, write):
    path = write("marked.yaml", "extends: mcp_perturb\ntasks: [{id: newest, split: test}]")
    tasks = expanded(path, 6, "--goals", 1, "--scale", 1).tasks
    assert {(*seeds_of(t.id), t.split) for t in tasks} == {("close", "train"), ("assign", "train"), ("newest", "test")}
    assert max(len(tables_of(task)["issues"]) for task in tasks) <= 10


@pytest.mark.parametrize("change", [UNSOLVED, ""], ids=["no solution", "a solution with the ids written in"])
def test_a_solution_that_follows_the_state_is_found(expanded, tracker, change):
    big = expanded(tracker(change), 8)
    assert big.report["seeds"]["close"]["note"] == "solved by list_issues, close_issues"
    assert big.report["distinct"]["solutions"] > 4
    assert {task.solution.calls[0].name for task in big.tasks} == {"list_issues"}


def test_new_rows_keep_keys_unique_and_references_whole_and_a_loop_follows_them(expanded, shop):
    tasks = expanded(shop(), 10, "--goals", 1).tasks
    for task in tasks:
        tables = tables_of(task)
        assert {order["customer_id"] for order in tables["orders"]} <= {each["id"] for each in tables["customers"]}
        due = [order["id"] for order in tables["orders"] if (order["customer_id"], order["status"]) == (1, "open")]
        assert [call.arguments["id"] for call in task.solution.calls[1:]] == due
    assert len({len(task.solution.calls) for task in tasks}) > 2
    assert any(len(tables_of(task)["customers"]) > 2 for task in tasks)


@pytest.mark.parametrize(
    "task",
    [
        "prompt: Name the dearest open order of Ada., checks: [{answer: {equals: 12}}],"
        " solution: [{name: list_orders, arguments: {customer: Ada}}, {answer: 12}]",
        "prompt: 'Has Bo an open order, yes or no?', checks: [{answer: {equals: yes}}], solution: [{answer: yes}]",
        "prompt: Cancel the dearest order., solution: [{name: cancel_order, arguments: {id: 12}}],"
        " checks: [{sql: SELECT id FROM orders WHERE status = 'cancelled', equals: 12}]",
    ],
)
def test_a_verifier_that_is_true_of_one_state_is_never_put_on_another(expanded, shop, task):
    big = expanded(shop(f"tasks: [{{id: cancel, {task}}}]"), 5, "--goals", 1)
    assert [record.get("state") for record in big.records] == [None]
    assert "stay as they are" in big.report["seeds"]["cancel"]["note"]
    assert big.report["dropped"] == {"it is a near-duplicate": 120}


def test_a_found_solution_is_not_stretched_over_rows_that_the_checks_know_nothing_of(expanded, shop):
    check = "{sql: SELECT status FROM orders WHERE id = 13, equals: cancelled}"
    path = shop(
        f"tasks: [{{id: cancel, prompt: Cancel the dearest open order of Bo., checks: [{check}], solution: null}}]"
    )
    for task in expanded(path, 6, "--goals", 1).tasks:
        assert [o["id"] for o in tables_of(task)["orders"] if (o["customer_id"], o["status"]) == (2, "open")] == [13]


def test_rows_that_differ_only_in_their_ids_are_near_duplicates(expanded, tracker):
    drawn = "{rows: 2, columns: {id: {range: [1, 999], unique: true}, label: bug, state: open}}"
    path = tracker(f"state: {{tables: {{issues: {drawn}}}}}\ntasks: [{{id: close, solution: null}}]")
    big = expanded(path, 5, "--goals", 1)
    assert (big.report["environments"], big.report["dropped"]) == (1, {"it is a near-duplicate": 120})


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["filesystem", "memory"])
def test_scenarios_with_a_python_twin_and_files_expand(expanded, scenario):
    report = expanded(scenario, 12).report
    assert report["environments"] == 12 > report["by_goals"]["1"]
    assert all(seed["environments"] for seed in report["seeds"].values())


def test_generators_gold_tables_and_awkward_values_come_through(expanded, shop, write):
    write(
        "draw.py",
        """
        def cancel(rng):
            n = rng.randint(1, 99)
            row = {"id": n, "customer_id": 1, "status": "open", "total": 1}
            return {
                "prompt": f"Cancel order {n}.",
                "state": {"tables": {"orders": [row]}},
                "checks": [{"called": "cancel_order", "with": {"id": n}}],
                "solution": [{"name": "cancel_order", "arguments": {"id": n}}],
            }
        """,
    )
    text = """\
tasks:
  - {id: cancel, remove: true}
  - {id: "drawn: #1", generator: draw.py:cancel}
  - id: table
    prompt: List the customers for {who}.
    vars: {who: ["O'Neil \\u2028 {x} \\"é\\""]}
    checks: [{table: {sql: SELECT name FROM customers}}]
    solution: [{answer: "| name |\\n| --- |\\n| Ada |\\n| Bo |"}]
"""
    tasks = expanded(shop(text), 4).tasks
    assert sorted(seeds_of(task.id)[0] for task in tasks) == [*["drawn: #1"] * 3, "table"]
    assert any('for O\'Neil \u2028 {x} "é".' in task.prompt for task in tasks)


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [("mcp_calendar", "has no sql and there is no twin"), ("search_fictional", "a fictional world draws its own")],
)
def test_what_cannot_be_expanded_is_refused_at_its_line(cli, tmp_path, scenario, cause):
    result = cli("expand", scenario, "--out", tmp_path / "big.yaml")
    assert (result.code, result.out, list(tmp_path.iterdir())) == (2, "", [])
    assert f"{scenario}.yaml:" in result.err and cause in result.err


def test_seeds_that_cannot_be_verified_are_named_and_the_rest_go_on(cli, shop, tmp_path):
    path = shop("""\
tasks:
  - {id: polite, prompt: Greet Ada., checks: [{rubric: It is polite.}]}
  - {id: wrong, prompt: Cancel 13., checks: [{called: cancel_order}], solution: []}
  - {id: unsolved, prompt: Who is richest, checks: [{answer: {equals: Ada}}]}
""")
    result = cli("expand", path, "--out", tmp_path / "big", "--count", 2)
    assert result.out.startswith("Wrote 2 verified environments")
    assert f"{path}:3: cannot expand task 'polite': only a judge model" in result.out
    assert f"{path}:4: cannot expand task 'wrong': its solution fails" in result.out
    assert f"{path}:5: cannot expand task 'unsolved': it has no solution; write one" in result.out


@pytest.mark.parametrize("name", ["big.yaml", "big.tasks.jsonl"])
def test_no_file_is_overwritten(cli, write, tmp_path, name):
    mine = write(name, "mine")
    result = cli("expand", "mcp_perturb", "--out", tmp_path / "big.yaml")
    assert (result.code, mine.read_text(), list(tmp_path.iterdir())) == (2, "mine", [mine])
    assert result.err.startswith(f"{mine}:1: this file exists")


def test_a_bundled_source_is_not_taken_for_its_namesake_beside_the_output(expanded, write):
    write("out/mcp_perturb.yaml", SHOP)
    assert load_scenario(expanded("mcp_perturb", 1).path).tools[0].name == "list_issues"


def test_a_seeds_system_prompt_is_kept_and_a_conversation_is_left_out(shop, expanded):
    talk = "{id: talk, prompt: Hi., user: {says: [Bye.]}, checks: [{answer: {equals: Bye}}]}"
    result = expanded(shop(f"tasks: [{{id: cancel, system: Be brief.}}, {talk}]"), 2)
    assert [task.system for task in result.tasks] == ["Be brief."] * 2
    assert "it is a conversation" in result.report["skipped"][0]
