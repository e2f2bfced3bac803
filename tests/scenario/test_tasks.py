import pytest

from simrl import Call, InputError, State, load_scenario, make_task
from simrl.scenario.splits import TaskSource


def test_only_declared_variables_are_replaced_and_a_value_is_never_searched(tracker):
    path = tracker("""
        vars: {a: ["{b}"], b: [NO]}
        tasks: [{id: close, prompt: '{a} {b} {c} ${HOME} {{ x }} {"b": 1}'}]
    """)
    assert make_task(load_scenario(path)).prompt == '{b} NO {c} ${HOME} {{ x }} {"b": 1}'


def test_a_lone_placeholder_keeps_its_values_type_and_a_lookup_sees_earlier_variables(tracker):
    path = tracker("""
        vars:
          label: docs
          ids: {sql: "SELECT id FROM issues WHERE label = :label", pick: all}
        tasks: [{id: close, solution: [{name: close_issues, arguments: {ids: {ids}}}, {answer: "Closed {ids}."}]}]
    """)
    solution = make_task(load_scenario(path)).solution
    assert (solution.calls, solution.answer) == ((Call("close_issues", {"ids": [6]}),), "Closed 6.")


def test_the_seed_alone_picks_variables_and_generated_rows(tracker):
    path = tracker("""
        vars: {n: {range: [1, 1000]}}
        state: {tables: {pets: {rows: [2, 4], columns: {id: {range: [1, 4], unique: true}, age: "{n}"}}}}
    """)
    tasks = [make_task(load_scenario(path), seed=seed) for seed in (1, 1, 2)]
    assert tasks[0] == tasks[1] and tasks[0].fingerprint != tasks[2].fingerprint
    with State(tasks[0].initial_state) as state:
        pets = state.tables()["pets"]
    assert 2 <= len(pets) <= 4 and {pet["age"] for pet in pets} == {tasks[0].vars["n"]}


def test_a_task_overrides_tables_by_name_and_narrows_tools(tracker):
    path = tracker("""
        state: {files: {a.txt: shared}}
        tasks: [{id: close, tools: [close_issues], state: {tables: {issues: [{id: 9, label: bug, state: open}]}}}]
    """)
    task = make_task(load_scenario(path))
    with State(task.initial_state) as state:
        assert (len(state.tables()["issues"]), state.files["a.txt"]) == (1, "shared")
    assert [tool.name for tool in task.tools] == ["close_issues"]


def test_a_generator_fills_in_a_task_from_the_seeds_random_stream(tracker, write):
    write("draw.py", "def draw(rng):\n    return {'prompt': 'Close {ids}.', 'vars': {'ids': rng.sample(range(99), 2)}}")
    scenario = load_scenario(tracker("tasks: [{id: close, generator: draw.py:draw}]"))
    first, again, other = (make_task(scenario, seed=seed) for seed in (0, 0, 1))
    assert first.prompt == "Close {}, {}.".format(*first.vars["ids"]) == again.prompt != other.prompt
    assert len(first.checks) == 2


@pytest.mark.parametrize(
    ("key", "source", "expected"),
    [
        ("tasks: [{id: g, generator: c.py:f}]", "def f(rng):\n    return 1 / 0", r"c.py:2: ZeroDivisionError"),
        ("tasks: [{id: g, generator: c.py:f}]", "def f(rng):\n    return {'promt': 'x'}", r":2: .*mean 'prompt'"),
        ("teacher: c.py:f", "x = 1\ndef f(:", r"c.py:2: SyntaxError"),
        ("teacher: c.py:f", "import sys\nsys.exit(3)", r"c.py:2: .*it called sys.exit"),
        ("teacher: c.py:teach", "def teacher(task, rng): ...", r"did you mean 'teacher'"),
        ("teacher: c.py:f", "f = 3", r"must be a class or a function"),
        ("twin: c.py:T\ntools: [{name: list_issues, sql: []}]", "class T: ...", r"has no method 'list_issues'"),
        (
            "twin: c.py:T\ntools: [{name: list_issues, sql: []}]",
            "class T:\n    def list_issues(self, tag): ...",
            r"c.py:2: list_issues cannot take every call",
        ),
    ],
)
def test_a_mistake_in_python_is_placed_at_its_line(tracker, write, key, source, expected):
    write("c.py", source)
    with pytest.raises(InputError, match=expected):
        load_scenario(tracker(key))


def numbered(tracker, highest, holdout):
    text = f"vars: {{n: {{range: [1, {highest}]}}}}\nholdout: {holdout}\ntasks: [{{id: close, prompt: 'Close {{n}}.'}}]"
    return load_scenario(tracker(text))


def test_training_never_meets_a_test_task(tracker):
    source = TaskSource(numbered(tracker, 30, 0.3), evaluation_size=40)
    trained = {task.fingerprint for task in source.training("train", 0, 0, 150)}
    assert source.evaluated_on == "test tasks"
    assert len(trained) > 10 and not trained & {task.fingerprint for task in source.evaluation}


def test_a_long_run_of_held_out_draws_does_not_end_training(tracker):
    scenarios = (numbered(tracker, 2, share / 20) for share in range(1, 20))
    halved = next(s for s in scenarios if len({make_task(s, seed=seed).split for seed in range(8)}) == 2)
    assert {task.split for task in TaskSource(halved, 2).training("train", 0, 0, 600)} == {"train"}


def test_a_slice_of_training_is_the_same_wherever_the_run_started_and_an_epoch_holds_each_task(tracker):
    more = ", ".join(f"{{id: {name}, prompt: {name}, checks: [called: list_issues]}}" for name in "abcd")
    source = TaskSource(load_scenario(tracker(f"tasks: [{more}]")), evaluation_size=3)
    whole = source.training("train", 7, 0, 12)
    assert source.training("train", 7, 7, 5) == whole[7:]
    assert sorted(task.id for task in whole[5:10]) == ["a", "b", "c", "close", "d"]
    assert source.evaluated_on == "training tasks"


def test_a_test_task_under_another_id_is_not_trained_on(tracker):
    path = tracker("tasks: [{id: twin, prompt: Close every open bug., checks: [called: list_issues], split: test}]")
    with pytest.raises(InputError, match="no task is left for the train split"):
        TaskSource(load_scenario(path), evaluation_size=1).training("train", 0, 0, 1)
