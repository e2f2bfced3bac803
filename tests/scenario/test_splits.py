import pytest

from simrl import State, load_scenario, make_task
from simrl.core.draws import digest
from simrl.scenario.overlap import Overlap
from simrl.scenario.splits import TaskSource

TOOLS = "tools: [{name: look, sql: SELECT 1 AS one}]\n"
CHECKS = "checks: [called: look]"


@pytest.fixture
def scenario(write):
    return lambda text: load_scenario(write("s.yaml", TOOLS + text))


def seen_as(task):
    with State(task.initial_state) as state:
        return task.prompt, str({name: sorted(map(str, rows)) for name, rows in state.tables().items()})


def both_splits(loaded, trained=150, evaluated=150):
    training = TaskSource(loaded, 1).training("training", 0, 0, trained)
    return set(map(seen_as, training)), set(map(seen_as, TaskSource(loaded, evaluated).evaluation))


@pytest.mark.parametrize(
    "state",
    [
        "state: {tables: {t: {rows: 3, columns: {id: {range: [1, 6], unique: true}}}}}",
        "state: {tables: {t: {rows: 3, columns: {colour: [red, green, blue, grey]}}}}",
        "state: {tables: {t: [n: '{a}', n: '{b}']}}\nvars: {a: {range: [1, 6]}, b: {range: [1, 6]}}",
        "state: {schema: 'CREATE TABLE t AS SELECT random() % 4 AS n UNION ALL SELECT random() % 4'}",
    ],
)
def test_no_test_task_is_a_training_task_with_its_rows_in_another_order(scenario, state):
    trained, evaluated = both_splits(scenario(f"{state}\nholdout: 0.3\ntasks: [{{id: a, prompt: Look., {CHECKS}}}]"))
    assert len(trained) > 3 and evaluated and not trained & evaluated


def test_rows_whose_order_cannot_vary_keep_the_fingerprint_that_decided_their_split(scenario):
    state = "state: {tables: {t: [{id: 1, n: '{a}'}, {id: 2, n: '{a}'}], u: [n: 1, n: 3, n: 2]}}\nvars: {a: 7}"
    task = make_task(scenario(f"{state}\ntasks: [{{id: a, prompt: Café, {CHECKS}}}]"))
    tables = {"t": [{"id": 1, "n": 7}, {"id": 2, "n": 7}], "u": [{"n": 1}, {"n": 3}, {"n": 2}]}
    assert task.fingerprint == digest("Café", ("", tables, {}))


def two_entries(training, test, prompt="Look at {n}."):
    entries = (
        f"{{id: {split}, split: {split}, prompt: '{prompt}', {keys}, {CHECKS}}}"
        for split, keys in (("train", training), ("test", test))
    )
    return f"tasks: [{', '.join(entries)}]"


def test_a_later_and_larger_evaluation_meets_no_training_task_though_the_first_seeds_show_no_overlap(scenario):
    loaded = scenario(two_entries(*["vars: {n: {range: [1, 3000]}}"] * 2))
    assert not list(Overlap(loaded).problems(seeds=10))
    trained, evaluated = both_splits(loaded, 500, 500)
    assert min(len(trained), len(evaluated)) > 400 and not trained & evaluated


@pytest.mark.parametrize(
    ("training", "test"),
    [
        ("{range: [1, 12]}", "{range: [13, 24]}"),
        ("{sql: SELECT id FROM t WHERE id <= 12}", "{sql: SELECT id FROM t WHERE id > 12}"),
    ],
)
def test_entries_that_share_a_wording_but_no_task_keep_all_of_theirs(scenario, training, test):
    state = f"state: {{tables: {{t: {[{'id': n} for n in range(1, 25)]}}}}}\n"
    loaded = scenario(state + two_entries(f"vars: {{n: {training}}}", f"vars: {{n: {test}}}"))
    assert list(map(len, both_splits(loaded))) == [12, 12]


def test_one_state_written_in_two_orders_is_overlap(scenario):
    states = ("state: {tables: {t: [n: 1, n: 2]}}", "state: {tables: {t: [n: 2, n: 1]}}")
    (problem,) = Overlap(scenario(two_entries(*states, prompt="Look."))).problems(seeds=10)
    assert problem.cause == "task 'test' (test) has the prompt and state of 'train' (train)"


def test_a_resumed_run_keeps_its_stored_test_tasks_out_of_training(scenario):
    loaded = scenario(f"vars: {{n: {{range: [1, 9]}}}}\nholdout: 0.3\ntasks: [{{id: a, prompt: '{{n}}', {CHECKS}}}]")
    stored = TaskSource(loaded, 1).training("training", 0, 0, 2)
    source = TaskSource(loaded, 2, stored)
    assert source.evaluation == stored
    assert not {task.prompt for task in stored} & {task.prompt for task in source.training("training", 0, 0, 60)}
