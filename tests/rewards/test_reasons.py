import pytest

from simrl import load_scenario, make_task
from simrl.core.episode import Turn
from simrl.core.state import State
from simrl.rewards.checks import Evidence, mark
from simrl.rewards.reasons import reason

SCENE = """
vars: {label: [it's], ids: [[1, 2]]}
state: {files: {a.txt: old, docs/b.txt: old}}
"""
OPEN = """{sql: "SELECT count(*) FROM issues WHERE state = 'open'", equals: 0}"""
STILL_OPEN = "expected 0 from SELECT count(*) FROM issues WHERE state = 'open'; found 5"


@pytest.mark.parametrize(
    ("check", "words"),
    [
        (OPEN, STILL_OPEN),
        (
            """{sql: "SELECT count(*) FROM issues WHERE label IN (:label, 'at :label')", at_least: 1}""",
            "expected at least 1 from SELECT count(*) FROM issues WHERE label IN ('it''s', 'at :label'); found 0",
        ),
        (
            """{sql: "SELECT id FROM issues WHERE state = 'closed'", equals: "{ids}"}""",
            "expected [1, 2] from SELECT id FROM issues WHERE state = 'closed'; found [1]",
        ),
        ("{sql: SELECT 1 WHERE 0, equals: 1}", "expected 1 from SELECT 1 WHERE 0; found no rows"),
        ("{sql: SELECT x'00', equals: 1}", "expected 1 from SELECT x'00'; found "),
        (
            "{unchanged: 'SELECT id, state FROM issues'}",
            'expected no change in SELECT id, state FROM issues; found 1 row gone: {"id": 1, "state": "open"}, '
            'and 1 row new: {"id": 1, "state": "closed"}',
        ),
        ("{file: a.txt, contains: '{label}'}", """expected a.txt to contain "it's"; found "old", as it was at first"""),
        ("{file: c.txt, exists: true}", "expected c.txt to exist; found no such file"),
        ("{file: docs, unchanged: true}", 'expected docs to stay unchanged; found a folder with changes to "docs/b'),
        ("{answer: {equals: '{label}'}}", 'expected the answer "it\'s"; found "' + "x" * 299 + "..."),
        (
            "{called: close_issues, with: {ids: '{ids}'}}",
            'expected a call of close_issues with {"ids": [1, 2]}; found 1 that took effect: {"ids": [1]}',
        ),
        ("{called: list_issues, times: 2}", "expected 2 calls of list_issues; found none that took effect"),
        ("{not: {called: close_issues}}", "expected anything but a call of close_issues; found just that"),
        (f"{{all: [{{called: close_issues}}, {OPEN}]}}", STILL_OPEN),
        (f"{{any: [{OPEN}, {{file: c.txt, exists: true}}]}}", f"{STILL_OPEN}; or expected c.txt to exist"),
    ],
)
async def test_a_failed_check_says_what_was_expected_and_what_was_found(tracker, check, words):
    scenario = load_scenario(tracker(f"{SCENE}tasks: [{{id: close, checks: [{check}]}}]"))
    task = make_task(scenario)
    turns = [Turn("close_issues", {"ids": [1]}, "", applied={"ids": [1]})]
    with State(task.initial_state) as initial, State(task.initial_state) as final:
        final.query("UPDATE issues SET state = 'closed' WHERE id = 1")
        final.files["docs/b.txt"] = "new"
        evidence = Evidence(scenario, task, initial, final, turns, "x" * 5000)
        failed = task.checks[-1]
        assert (await mark(failed, evidence, None)).credit < 1
        assert (await reason(failed, evidence)).startswith(words)
