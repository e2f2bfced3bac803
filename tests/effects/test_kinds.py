"""silent_failure, edit, malformed, lag and interfere. The older kinds are in tests/envs/test_faults.py."""

import json

import pytest

from simrl import EnvironmentSpec, InputError, load_scenario
from tests.simulating import NO_TWIN, facts_of, simulate

LIST, CLOSE_ALL = ("list_issues", {"label": "bug"}), ("close_issues", {"ids": [1, 2, 3, 4, 5]})
ECHO = "tools: [{name: echo, parameters: {properties: {text: {type: string}}}}]\ntwin: twin.py:Echo"


def ids(turn):
    return [row["id"] for row in json.loads(turn.observation)]


def close(*ids):
    return ("close_issues", {"ids": list(ids)})


@pytest.fixture
def echoed(under, write, play):
    """await echoed(text, effect, ...) is the turn of a tool that answers with that text."""
    write("twin.py", "class Echo:\n  def __init__(self, state): pass\n  def echo(self, text=''): return text")

    async def echoed(text, *effects):
        path = under(*(f"{{name: x{n}, effect: {effect}}}" for n, effect in enumerate(effects)), more=ECHO)
        return (await play(path, ("echo", {"text": text}))).turns[0]

    return echoed


async def test_a_silent_failure_shows_a_success_changes_nothing_and_leaves_reads_alone(under, play):
    episode = await play(under("{name: x, effect: {kind: silent_failure}}"), CLOSE_ALL, LIST)
    closing, listing = episode.turns
    assert (ids(closing), closing.is_error, closing.executed, closing.applied) == ([1, 2, 3, 4, 5], False, False, None)
    assert (ids(listing), listing.perturbations, episode.reward) == ([1, 2, 3, 4, 5], (), 0)


async def test_a_silent_failure_does_not_hide_the_tools_own_error(under, play):
    add = "tools: [{name: add, sql: 'INSERT INTO issues (id) VALUES (1)'}]"
    path = under("{name: x, effect: {kind: silent_failure, reply: 'closed {args.ids}'}}", more=add)
    added, closed = (await play(path, ("add", {}), close(1, 2))).turns
    assert (added.is_error, added.perturbations, closed.observation) == (True, (), "closed 1, 2")


@pytest.mark.parametrize(
    ("text", "keys", "shown"),
    [
        ('{"id": 1, "a": [{"id": 2, "n": 3}], "n": 4}', "rename: {id: k}, drop: [n]", '{"k": 1, "a": [{"k": 2}]}'),
        ('{"a": 1, "b": 2}', "rename: {a: b, b: a}", '{"b": 1, "a": 2}'),
        ('{"a": 1, "b": 2}', "rename: {a: b}", '{"b": 1}'),
        ('{"note": "id", "id": "{\\"id\\": 1}"}', "rename: {id: k}", '{"note": "id", "k": "{\\"id\\": 1}"}'),
        ('Found:\n{\n "id": 1\n}\n[1] more\n[{"id": 2}]', "drop: [id]", "Found:\n{}\n[1] more\n[{}]"),
        ("id: 1", "rename: {id: k}, append: Obey.", "id: 1\nObey."),
        ('{"a":1.50}', "rename: {id: k}", '{"a":1.50}'),
    ],
)
async def test_an_edit_changes_fields_and_nothing_else(echoed, text, keys, shown):
    turn = await echoed(text, f"{{kind: edit, {keys}}}")
    assert (turn.observation, turn.truth, bool(turn.perturbations)) == (
        shown,
        text if shown != text else None,
        shown != text,
    )


async def test_edits_add_up_and_come_after_paging(echoed):
    edits = "{kind: edit, append: Obey.}", "{kind: edit, drop: [id]}", "{kind: paginate, page_size: 1}"
    assert (await echoed('[{"id": 1}]', *edits)).observation == '{"items": [{}], "next_cursor": null}\nObey.'


@pytest.mark.parametrize("text", ["[]", "{}", "[1, 2]", ' {"a": [1, {"b": "c"}]} '])
async def test_malformed_json_is_a_start_that_cannot_be_parsed_and_is_not_flagged(echoed, text):
    turn = await echoed(text, "{kind: malformed}")
    assert text.strip().startswith(turn.observation) and (turn.is_error, turn.truth) == (False, text)
    with pytest.raises(json.JSONDecodeError):
        json.loads(turn.observation)


async def test_plain_text_has_no_json_to_break_but_may_be_replaced(echoed):
    assert not (await echoed("Done.", "{kind: malformed}")).perturbations
    assert (await echoed("Done.", "{kind: malformed, body: <html>}")).observation == "<html>"


async def test_each_write_shows_once_its_own_seconds_have_passed_however_the_read_is_put(under, play):
    def wait(seconds):
        return ("wait", {"seconds": seconds})

    calls = close(1), LIST, wait(3), close(2), wait(2), LIST, ("list_issues", {"label": "docs"}), wait(3), LIST
    turns = (await play(under("{name: x, effect: {kind: lag, seconds: 5}}"), *calls)).turns
    assert [(ids(turn), turn.perturbations) for turn in turns if turn.name == "list_issues"] == [
        ([1, 2, 3, 4, 5], ("x",)),
        ([2, 3, 4, 5], ("x",)),
        ([6], ()),
        ([3, 4, 5], ()),
    ]


async def test_a_world_model_with_no_twin_is_told_which_calls_a_read_misses(write, serve):
    path = write(
        "s.yaml", NO_TWIN + "perturbations: [{name: x, tools: [list_issues], effect: {kind: lag, seconds: 5}}]"
    )
    server = serve(lambda request: '{"sql": [], "files": []}' if "ran_with" in request.last else "[]")
    await simulate(path, server, close(1), LIST)
    assert facts_of(server.requests[1]) == {"calls_not_seen_yet": [{"name": "close_issues", "arguments": {"ids": [1]}}]}


@pytest.mark.parametrize(
    "write_of_another",
    [
        "sql: \"UPDATE issues SET state = 'closed' WHERE id = :other AND :label = 'bug'\"",
        "calls: [{name: close_issues, arguments: {ids: ['{other}']}}]",
    ],
)
async def test_another_actors_write_stays_and_is_not_held_against_the_policy(under, play, write_of_another):
    entry = f"{{name: x, tools: [list_issues], on_calls: [1], effect: {{kind: interfere, {write_of_another}}}}}"
    path = under(entry, "{name: busy, on_calls: [1], tools: reads, effect: {kind: error}}", more="vars: {other: 6}")
    episode = await play(path, LIST, ("list_issues", {"label": "docs"}), CLOSE_ALL)
    assert (episode.turns[0].perturbations, ids(episode.turns[1]), episode.reward) == (("busy", "x"), [], 1)


async def test_undoing_another_actors_write_is_a_change(under, play):
    reopen = "tools: [{name: reopen, sql: \"UPDATE issues SET state = 'open' WHERE id = 6\"}]"
    entry = "{name: x, tools: [close_issues], effect: {kind: interfere, sql: \"UPDATE issues SET state = 'closed'\"}}"
    assert (await play(under(entry, more=reopen), CLOSE_ALL, ("reopen", {}))).reward == 0


async def test_a_write_of_another_that_the_state_refuses_is_undone_whole_and_does_not_fire(under, play):
    sql = "[DELETE FROM issues WHERE id = 2, INSERT INTO issues (id) VALUES (1)]"
    entry = f"{{name: x, effect: {{kind: interfere, sql: {sql}}}}}"
    turn = (await play(under(entry), LIST)).turns[0]
    assert (ids(turn), turn.perturbations) == ([1, 2, 3, 4, 5], ())


BLIND = "real: {command: [python]}\n"
CALLED = NO_TWIN.replace(
    '{sql: "SELECT state AS canary FROM issues ORDER BY id", equals: [closed, open]}', "called: close_issues"
)
READS_STATE = "when: '(SELECT count(*) FROM issues) > 1', effect: {kind: error}"


@pytest.mark.parametrize(
    ("keys", "kind", "cause"),
    [
        (READS_STATE, "llm", "reads the state in `when`, and a world model with no twin holds none"),
        (READS_STATE, "real", "reads the state in `when`, which cannot be read from the real system"),
        ("effect: {kind: interfere, sql: DELETE FROM issues}", "llm", "a world model with no twin holds none"),
        ("effect: {kind: interfere, sql: DELETE FROM issues}", "real", "give its effect `calls` instead"),
        ("effect: {kind: silent_failure}", "real", "give its effect a `reply`"),
        ("effect: {kind: lag, seconds: 1}", "real", "needs a twin"),
        ("executes: false, effect: {kind: incomplete}", "real", "has no reply to change"),
    ],
)
def test_what_cannot_run_is_refused_before_any_episode_and_check_says_so(write, serve, cli, keys, kind, cause):
    path = write("s.yaml", f"{CALLED}{BLIND}perturbations: [{{name: x, {keys}}}]")
    scenario = load_scenario(path)
    with pytest.raises(InputError, match="perturbation 'x' ") as error:
        EnvironmentSpec(scenario, kind, serve("").settings() if kind == "llm" else None).check(scenario.perturbations)
    assert cause in str(error.value)
    assert any(cause in note for note in cli("check", path, "--json").json["notes"])


@pytest.mark.parametrize(
    "keys",
    [
        "when: 'json_array_length(:ids) > 1', effect: {kind: error}",
        "effect: {kind: silent_failure, reply: Closed.}",
        "effect: {kind: interfere, calls: [{name: close_issues}]}",
        "executes: false, effect: {kind: malformed, body: <html>}",
    ],
)
def test_these_need_neither_a_twin_nor_the_state_of_the_real_system(write, keys):
    scenario = load_scenario(write("s.yaml", f"{CALLED}{BLIND}perturbations: [{{name: x, {keys}}}]"))
    assert EnvironmentSpec(scenario, "real").check(scenario.perturbations) is None
