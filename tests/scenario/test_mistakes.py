"""A bad scenario gives `file:line: cause`, for every mistake at once."""

import json
import re
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simrl import InputError, load_scenario
from simrl.core.documents import read_yaml
from tests.conftest import TRACKER


def problems_of(path):
    with pytest.raises(InputError) as caught:
        load_scenario(path)
    return [(problem.place.line, problem.cause) for problem in caught.value.problems]


@pytest.mark.parametrize(
    ("right", "wrong", "line", "cause"),
    [
        ("tools:", "tool:", 1, "unknown key 'tool'; did you mean 'tools'?"),
        ("parameters:", "paramters:", 4, "did you mean 'parameters'?"),
        ("parameters:", "inputSchema:", 4, "did you mean 'parameters'?"),
        ("parameters:", "takes:", 4, "unknown key 'takes'; choose from"),
        ("{type: object, properties: {label: {type: string}}, required: [label]}", "{label: {}}", 4, "bare properties"),
        ("type: string}", "type: str}", 4, "there is no type 'str'; did you mean 'string'?"),
        ("type: string}", "type: string, required: true}", 4, "stands beside `properties`"),
        ("type: string}", "type: string, pattern: '('}", 4, "is not a 'regex'"),
        ("{type: string}", "{$ref: 'other.json'}", 4, "is not inside this schema"),
        ("type: object", "type: array", 4, "must have `type: object`"),
        ("required: [label]", "required: [lable]", 4, "did you mean 'label'?"),
        (":label AND", "':label' AND", 5, "write :label for ':label'"),
        (":label AND", "'{label}' AND", 5, "write :label for {label}"),
        (":label AND", "? AND", 5, "write :name for each argument"),
        (":label AND", ":lable AND", 5, "there is no argument 'lable'; did you mean 'label'?"),
        ("SELECT id", 'SELECT "idd"', 5, "no such column: idd"),
        ("SELECT id", "SELECT 1; SELECT id", 5, "one statement at a time"),
        ("  tables:", "  table:", 11, "did you mean 'tables'?"),
        ("{id: 3,", "{id: 1,", 15, "row 3: UNIQUE constraint failed"),
        ("{id: 6, label: docs, state: open}", "[6, docs, open]", 18, "expected a mapping"),
        ("  notes:", "  schema: CREATE TABL x\n  notes:", 19, "syntax error"),
        ("  notes:", "  files: {../x: y}\n  notes:", 19, "must be a path inside /workspace"),
        ("    checks:", "    check:", 23, "did you mean 'checks'?"),
        ("    checks:", "    split: eval\n    checks:", 23, "choose from test, train"),
        ("    checks:", "    tools: list_issues\n    checks:", 23, "write [list_issues]"),
        ("    checks:", "    generator: none.py:draw\n    checks:", 23, "there is no file"),
        ("equals: 0", "equal: 0", 24, "did you mean 'equals'?"),
        (", equals: 0", "", 24, "say what to expect"),
        ("SELECT count(*) FROM", "DELETE FROM", 24, "it may only read"),
        ("{unchanged:", "{unchnged:", 25, "did you mean 'unchanged'?"),
        ("    solution:", "      - {called: close_issues, with: {id: 1}}\n    solution:", 26, "did you mean 'ids'?"),
        ("    solution:", "      - {called: list_issues}\n    tools: [close_issues]\n    solution:", 26, "not offer"),
        ("{name: close_issues", "{name: close_issue", 27, "did you mean 'close_issues'?"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_one_slip_gives_one_problem_at_its_line(write, right, wrong, line, cause):
    ((found_line, found),) = problems_of(write("s.yaml", TRACKER.replace(right, wrong, 1)))
    assert cause in found
    assert found_line == line


@pytest.mark.parametrize(
    ("added", "cause"),
    [
        ("extends: mcp_pertub", "did you mean 'mcp_perturb'?"),
        ("extends: [a, b]", "expected one name or path"),
        ("extends: s.yaml", "goes in a circle"),
        ("version: 2", "upgrade simrl"),
        ("version: one", "expected 1"),
        ("holdout: 20%", "expected a number"),
        ("vars: {a-b: [1]}", "letters, digits and underscores"),
        ("vars: {a: []}", "must not be empty"),
        ("vars: {a: {range: [5, 1]}}", "[lowest, highest]"),
        ("vars: {a: {sql: SELECT id FROM issues WHERE 0}}", "never gave 1 or more rows"),
        ("twin: twin.py", "expected `file.py:name`"),
        ("demonstrations: [{name: lst_issues, observation: x}]", "did you mean 'list_issues'?"),
        ("demonstrations: [{name: list_issues, observation: x, perturbation: y}]", "no perturbation 'y'"),
        ("perturbations: Be slow.", "expected a list"),
        ("perturbations: [Note: dates are odd]", "put quotes around a sentence"),
        ("perturbations: [include: flaky]", "did you mean 'flaky_api'?"),
        ("perturbations: [inclde: flaky_api]", "did you mean 'include'?"),
        ("perturbations: [include: rate_limits, include: rate_limits]", "a second 'too_many_requests'"),
        ("perturbations: [{name: a}]", "needs an instruction, an effect, or both"),
        ("perturbations: [{name: a, remove: true}]", "there is no 'a' to remove"),
        ("perturbations: [{name: a, instruction: b}, {name: a, instruction: c}]", "already defined"),
        ("perturbations: [{name: a, instruction: b, probability: 30}]", "less than or equal to 1"),
        ("perturbations: [{name: a, instruction: b, probability: 1, on_calls: [1]}]", "keep one"),
        ("perturbations: [{name: a, instruction: b, executes: no}]", "true, false or a probability"),
        ("perturbations: [{name: a, effect: {kind: eror}}]", "did you mean 'error'?"),
        ("perturbations: [{name: a, effect: {kind: paginate}}]", "'page_size' is missing"),
        ("perturbations: [{name: a, effect: {kind: partial_failure, argument: idz}}]", "did you mean 'ids'?"),
        ("perturbations: [{name: a, tools: [list_issues], effect: {kind: partial_failure}}]", "'argument' is missing"),
    ],
)
def test_a_bad_section_gives_one_problem_at_its_line(write, added, cause):
    ((line, found),) = problems_of(write("s.yaml", TRACKER + added))
    assert cause in found
    assert line == TRACKER.count("\n") + 1


def test_mistakes_of_every_layer_come_together_even_within_one_entry(write):
    path = write(
        "s.yaml",
        """
        name: a
        name: b
        tools:
          - name: look
            description: [a, list]
            sql: SELECT nothing FROM t
        state: {tables: {t: [{id: 1}]}}
        perturbatons:
          - include: missing.yaml
          - name: busy
            probability: 3
            tools: [lok]
            effect: {kind: error}
        tasks:
          - id: first
            prompt: Look.
            checks:
              - {answer: {}}
              - {sql: SELECT x FROM t, equals: 1}
          - {id: second, prompt: Look again., checks: [], tips: none}
        """,
    )
    assert [line for line, _ in problems_of(path)] == [2, 5, 6, 8, 9, 11, 12, 18, 19, 20, 20]


def test_a_file_that_is_missing_is_not_followed_by_complaints_about_what_it_would_have_held(write):
    path = write(
        "s.yaml",
        """
        tools:
          - from: none.json
          - {name: look, sql: SELECT :id FROM t}
        state: {tables: {t: none.csv}}
        tasks: [{id: a, prompt: Look., checks: [{called: other}, {sql: SELECT id FROM t, equals: 1}]}]
        """,
    )
    assert [(line, cause[:16]) for line, cause in problems_of(path)] == [
        (2, "there is no file"),
        (4, "there is no file"),
    ]


def test_a_missing_gold_table_does_not_hide_other_mistakes(tracker):
    path = tracker("tasks: [{id: close, checks: [table: {rows: none.csv}]}]\nholdout: 2")
    assert [line for line, _ in problems_of(path)] == [2, 3]


def test_a_mistake_is_placed_in_the_file_that_holds_it(tracker, write):
    write("pack.yaml", "perturbations:\n  - {name: a, instruction: b, tools: [none]}")
    path = tracker("perturbations: [include: pack.yaml]\nholdout: 2")
    write("base.yaml", TRACKER.replace("SELECT id", "SELECT idd"))
    with pytest.raises(InputError) as caught:
        load_scenario(path)
    assert re.findall(r"(\w+\.yaml:\d+): ", str(caught.value)) == ["base.yaml:5", "pack.yaml:2", "tracker.yaml:3"]


@pytest.mark.parametrize(
    ("checks", "cause"),
    [("[]", "needs checks"), ("[{unchanged: SELECT * FROM issues}]", "doing nothing passes every check")],
)
def test_check_refuses_a_task_that_doing_nothing_passes(tracker, cli, checks, cause):
    result = cli("check", tracker(f"tasks: [{{id: close, checks: {checks}, solution: null}}]"))
    assert (result.code, result.out) == (2, "")
    assert re.search(f"tracker.yaml:2: .*{cause}", result.err)


def paths_in(value, path=()):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (*path, key)
        yield from paths_in(value[key], (*path, key))


RICH = TRACKER + (
    "vars: {label: [bug], n: {sql: SELECT id FROM issues}}\n"
    "perturbations: [Be terse., {include: partial_batches, tools: writes}, {name: a, effect: {kind: error}}]\n"
)
JUNK = [None, True, -1, 10**30, "", "x", "\0", "a/" * 3000, [], [[]], ["x"], [{}], {}, {"": 1}, {"name": []}]


@settings(max_examples=80)
@given(data=st.data())
def test_whatever_is_broken_the_answer_is_a_scenario_or_placed_problems(tmp_path_factory, data):
    folder = tmp_path_factory.getbasetemp()
    (folder / "rich.yaml").write_text(RICH)
    document = json.loads(json.dumps(read_yaml(folder / "rich.yaml")))
    for _ in range(data.draw(st.integers(1, 3))):
        *parents, key = data.draw(st.sampled_from(list(paths_in(document))))
        reduce(getitem, parents, document)[key] = json.loads(json.dumps(data.draw(st.sampled_from(JUNK))))
    (folder / "broken.json").write_text(json.dumps(document, indent=1))
    try:
        assert load_scenario(folder / "broken.json").tasks
    except InputError as error:
        assert all(problem.place for problem in error.problems)
