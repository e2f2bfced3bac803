import json

import pytest

from simrl import InputError, load_scenario

CLOSE = ("close_issues", {"ids": [1, 2]})


@pytest.fixture
def passes(tracker, play):
    async def passes(check, *calls, answer="", extra=""):
        path = tracker(f"tasks: [{{id: close, checks: [{check}]}}]\n{extra}")
        return (await play(path, *calls, answer=answer)).grade.success

    return passes


@pytest.mark.parametrize(
    ("query", "comparison", "expected"),
    [
        ("SELECT count(*) FROM issues WHERE state = 'closed'", "equals: 2", True),
        ("SELECT count(*) FROM issues WHERE state = 'closed'", "equals: 3", False),
        ("SELECT count(*) FROM issues WHERE state = 'closed'", "at_least: 2, at_most: 2", True),
        ("SELECT count(*) FROM issues WHERE state = 'closed'", "at_least: 3", False),
        ("SELECT id FROM issues WHERE state = 'closed'", "equals: [1, 2]", True),
        ("SELECT id FROM issues WHERE state = 'closed'", "equals: 1", False),
        ("SELECT id, label FROM issues WHERE id = 6", "equals: [[6, docs]]", True),
        ("SELECT id, label FROM issues WHERE id = 6", "equals: [6, docs]", True),
        ("SELECT id, label FROM issues WHERE id = 6", "equals: {label: docs, id: 6}", True),
        ("SELECT id FROM issues WHERE id = 7", "equals: []", True),
        ("SELECT id FROM issues WHERE id = 7", "equals: null", False),
        ("SELECT id FROM issues WHERE id = 7", "at_most: 5", False),
        ("SELECT max(id) FROM issues WHERE id = 7", "equals: null", True),
        ("SELECT 0.1 + 0.2", "equals: 0.3", True),
    ],
)
async def test_a_sql_check_reads_the_final_state(passes, query, comparison, expected):
    assert await passes(f"{{sql: {json.dumps(query)}, {comparison}}}", CLOSE) is expected


async def test_unchanged_compares_rows_before_and_after(passes):
    assert await passes("{unchanged: SELECT * FROM issues WHERE id > 2}", CLOSE)
    assert not await passes("{unchanged: SELECT * FROM issues WHERE id > 1}", CLOSE)


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ("{file: a.txt, equals: new text}", True),
        ("{file: /workspace/a.txt, contains: [new, text]}", True),
        ("{file: a.txt, contains: old}", False),
        ("{file: a.txt, unchanged: true}", False),
        ("{file: docs/b.txt, unchanged: true}", True),
        ("{file: docs, exists: true, unchanged: true}", True),
        ("{file: doc, exists: false}", True),
        ("{file: n.txt, contains: 30}", True),
        ("{file: n.txt, contains: 40}", False),
        ("{file: c.txt, contains: ''}", False),
    ],
)
async def test_a_file_check_reads_the_final_files(passes, check, expected):
    extra = (
        "state: {files: {a.txt: old text, docs/b.txt: b, n.txt: 30s 400 -40 0.40}}\n"
        "tools: [{name: edit, sql: \"UPDATE simrl_files SET content = 'new text' WHERE path = 'a.txt'\"}]"
    )
    assert await passes(check, ("edit", {}), extra=extra) is expected


@pytest.mark.parametrize(
    ("comparison", "answer", "expected"),
    [
        ("equals: 12", " 12.\n", True),
        ("equals: Bug", "bug", True),
        ("equals: 12", "12 or 13", False),
        ("equals: 5", "5.0", True),
        ("equals: 5.0", "5", True),
        ("equals: 12.5", "12.50.", True),
        ("equals: -1200", "-1,200", True),
        ("equals: 0.30000000000000004", "0.3", True),
        ("equals: 5", "5.01", False),
        ("equals: 12", "1,2", False),
        ("equals: 9007199254740993", "9007199254740992.0", False),
        ("equals: '1.10'", "1.1", False),
        ("equals: true", "1", False),
        ("set: [1, 2.5]", "[2.50, 1.0]", True),
        ("set: [1, 2]", "1, 1.0", False),
        ("contains: 5", "It costs $5.00, in all.", True),
        ("contains: 5.0", "There are 5.", True),
        ("contains: 1200", "About 1,200 of them", True),
        ("contains: 5", "Version 5.0.1", False),
        ("contains: 1", "It is 1,200", False),
        ("set: [1, 2]", "2, 1", True),
        ("set: [1, 2]", "[1, 2]", True),
        ("set: [1, 2]", "- 1\n- 2", True),
        ("set: [1, 2]", "1, 2, 3", False),
        ("set: ['Oslo, Norway', Rome]", "Rome\nOslo, Norway", True),
        ("contains: 12", "There are 12.", True),
        ("contains: 12", "There are 112", False),
        ("contains: 12", "It is 12.5", False),
        ("contains: 200", "It is 1,200", False),
        ("contains: 40", "It is -40.", False),
        ("contains: 40", "It is \u221240", False),
        ("contains: 40", "It is -$40.00", False),
        ("contains: 40", "It is minus 40", False),
        ("contains: 40", "It is .40", False),
        ("contains: 40", "It is -**40**", False),
        ("contains: 40", "It is -€ 40", False),
        ("contains: 40", "It is -USD 40", False),
        ("contains: 40", "CHF 40'000", False),
        ("contains: 40", "- **40**", True),
        ("contains: -40", "It is -`40`", True),
        ("contains: a.txt", "Not old_a.txt, nor a.txt.bak", False),
        ("contains: a.txt", "It is docs/a.txt. Read it", True),
        ("contains: ana@x.com", "ana@x.com.au", False),
        ("contains: O'Neil", "O\u2019Neil", True),
        ("contains: 40 EUR", "-40 EUR", False),
        ("contains: 40", "See PR-40", True),
        ("contains: 40", "- 40\n- 41", True),
        ("contains: 40", "Not -40, but +40", True),
        ("contains: 40", "答えは40です", True),
        ("contains: -40", "It is \u2212$40.00", True),
        ("contains: -40", "Pages 10-40", False),
        ("contains: -40", "It is 40", False),
        ("equals: -40", "\u221240", True),
        ("contains: Ana", "Ask Anaïs", False),
        ("contains: Ana", "Ask Ana's team", True),
        ("contains: Jose", "Ask Jose\u0301", False),
        ("contains: José", "Ask Jose\u0301", True),
        ("contains: mile", "Ask Émile", False),
        ("contains: Иван", "Это Иванов", False),
        ("contains: [東京, open]", "場所は東京です, Open", True),
    ],
)
async def test_an_answer_check_forgives_form_and_not_content(passes, comparison, answer, expected):
    assert await passes(f"{{answer: {{{comparison}}}}}", answer=answer) is expected


async def test_called_counts_what_really_succeeded(passes):
    assert await passes("{called: close_issues, with: {ids: [1, 2]}, times: 1}", CLOSE, ("close_issues", {}))
    assert not await passes("{called: close_issues, with: {ids: [1]}}", CLOSE)
    assert await passes("{called: list_issues, times: 0}", CLOSE)
    for executes in (True, False):
        extra = f"perturbations: [{{name: x, executes: {executes}, effect: {{kind: timeout}}}}]"
        assert await passes("{called: close_issues}", CLOSE, extra=extra) is executes


@pytest.mark.parametrize(
    ("keys", "sent", "expected"),
    [
        ("with: {notify: true}", {}, True),
        ("with: {notify: true}", {"notify": False}, False),
        ("with: {note: null}", {}, True),
        ("with: {note: 1}", {"note": True}, False),
        ("with: {note: [1, 2]}", {"note": [2, 1]}, False),
        ("with: {note: [1, 2]}, any_order: true", {"note": [2.0, 1]}, True),
        ("with: {note: [1, 2]}, any_order: true", {"note": [2, 1, 1]}, False),
    ],
)
async def test_called_compares_the_arguments_that_the_tool_ran_with(passes, keys, sent, expected):
    extra = "tools: [{name: ping, parameters: {properties: {notify: {default: true}, note: {}}}, sql: SELECT 1}]"
    assert await passes(f"{{called: ping, {keys}}}", ("ping", sent), extra=extra) is expected


YES, NO = "{called: close_issues}", "{answer: {contains: '{word}'}}"


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        (f"{{any: [{NO}, {YES}]}}", True),
        (f"{{any: [{NO}, {NO}]}}", False),
        (f"{{all: [{YES}, {NO}]}}", False),
        (f"{{not: {NO}}}", True),
        (f"{{not: {{any: [{NO}, {{all: [{YES}]}}]}}}}", False),
        (f"{{any: [{{rubric: It was polite.}}, {YES}]}}", True),
    ],
)
async def test_any_all_and_not_combine_checks(passes, check, expected):
    assert await passes(check, CLOSE, answer="{word}", extra="vars: {word: absent}") is expected


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ("{not: {unchanged: SELECT * FROM isues}}", "no such table: isues"),
        ("{any: [{called: close_isues}]}", "did you mean 'close_issues'"),
        ("{all: [{sql: SELECT 1}]}", "say what to expect"),
        ("{any: []}", "any"),
    ],
)
def test_a_mistake_inside_a_combination_is_placed(tracker, check, cause):
    with pytest.raises(InputError, match=f"tracker.yaml:2: .*{cause}"):
        load_scenario(tracker(f"tasks: [{{id: close, checks: [{check}]}}]"))


async def test_partial_credit_pays_for_progress_beyond_doing_nothing(tracker, play):
    closed = [f"{{sql: SELECT state FROM issues WHERE id = {n}, equals: closed}}" for n in (1, 3)]
    checks = ", ".join([*closed, "{unchanged: SELECT * FROM issues WHERE id = 6}"])
    path = tracker(f"reward: {{partial_credit: true}}\ntasks: [{{id: close, checks: [{checks}]}}]")
    rewards = [(await play(path, ("close_issues", {"ids": ids}))).reward for ids in ([], [1], [6], [1, 6], [1, 3])]
    assert rewards == [0, 0.5, 0, 0, 1]


async def test_a_claim_earns_nothing(tracker, play):
    assert (await play(tracker(), answer="I closed every open bug.")).reward == 0


async def test_shaping_changes_the_reward_and_not_success(tracker, play):
    path = tracker("reward: {partial_credit: true, call_cost: 0.1}")
    idle = await play(path)
    wasteful = await play(path, CLOSE, CLOSE, ("close_issues", {"ids": [3, 4, 5]}))
    assert (idle.reward, idle.grade.success) == (0, False)
    assert (wasteful.reward, wasteful.grade.success) == (0.8, True)


async def test_a_truncated_episode_is_graded_on_its_state(tracker, play):
    episode = await play(
        tracker("limits: {calls: 1}"), ("close_issues", {"ids": [1, 2, 3, 4, 5]}), ("close_issues", {"ids": [6]})
    )
    assert (episode.status, len(episode.turns), episode.reward) == ("truncated", 1, 1.0)
