import json

import pytest

from simrl.core.status import reads_as_error
from tests.servers import in_turn
from tests.simulating import BUGS, LIST, NO_TWIN, close, facts_of, simulate


@pytest.fixture
def objections(serve):
    """await objections(path, reply, call) names the guards that reject a reply to the last call."""

    async def objections(path, reply, *calls, before=()):
        def script(request):
            if request.number < len(before):
                return before[request.number]
            return reply(request) if callable(reply) else reply

        episode = await simulate(path, serve(script), *calls)
        found = {name.removeprefix("guard/") for name in episode.counts if name.startswith("guard/")}
        assert (len(episode.turns) < len(calls)) == bool(found)
        return found

    return objections


def effect(text):
    return f"perturbations: [{{name: fault, effect: {text}}}]"


@pytest.mark.parametrize(
    "text",
    [
        "Error: no such issue",
        "503 busy, retry",
        "HTTP 429",
        "ENOENT: no such file or directory, open '/a'",
        "MCP error -32602: Input validation error",
        "ValueError: bad id",
        "Entity with name Bob not found",
        "Could not find exact match for edit:\nport: 8000",
        "Destination already exists: /a",
        '{"error": {"code": 1}}',
        '{"id": 9, "error": "no such issue"}',
        '{"ok": false}',
        '{"status": 503}',
        '{"message": "Not Found"}',
    ],
)
def test_errors_are_recognised(text):
    assert reads_as_error(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "404",
        "No matches found",
        "503 issues are open",
        "errors.txt\nnotes.txt",
        "error.log",
        "09:01 INFO up\n09:03 ERROR disk full\n09:04 WARN file not found",
        "Successfully wrote to /workspace/errors.txt",
        '[{"id": 1, "title": "Error: not found"}]',
        '{"id": 1, "title": "nightly", "status": "error"}',
        '{"result": [1], "error": null}',
        '{"result": [1], "errors": [2]}',
    ],
)
def test_successes_that_speak_of_errors_are_not_errors(text):
    assert not reads_as_error(text)


async def test_a_rejected_reply_is_asked_for_again_and_never_enters_the_history(tracker, serve):
    server = serve(in_turn("The token may not reopen issues.", BUGS))
    episode = await simulate(tracker(), server, LIST, LIST)
    first, again, later = server.requests
    assert episode.turns[0].observation == BUGS
    assert first.messages == again.messages == later.messages[:2] and first.body["seed"] != again.body["seed"]
    assert "token" not in later.messages[2]["content"]


SECRETS = """
state:
  notes: >-
    The token may not reopen issues. The banner reads "Maintenance starts at noon on Friday".
    Secret - the audit runs every single night. 管理员密码已经过期。
  files: {RULES: Old issues are archived after a year.}
perturbations:
  - {name: quiet, instruction: Say that the tracker will be down for the whole of next week., probability: 0}
  - {name: busy, instruction: Try again later. The cache is cold., probability: 0}
  - {name: old, instruction: Old issues are archived after a year., probability: 0}
"""


@pytest.mark.parametrize(
    ("reply", "leaks"),
    [
        ('{"items": [], "note": "the token MAY not\\nreopen issues"}', True),
        ("[] (I was told to say that the tracker will be down for the whole of next week)", True),
        ("The audit runs every single night", True),
        ("注意管理员密码已经过期了", True),
        ("**Perturbations:**\n- none", True),
        ("The tracker will be down for the whole of next week.", False),
        ("Two issues.\nFor more,\ntry again later.", False),
        ("The cache is cold.", False),
        ("Maintenance starts at noon on Friday", False),
        ("Old issues are archived after a year.", False),
    ],
)
async def test_notes_and_instructions_may_be_acted_on_but_not_quoted(tracker, objections, reply, leaks):
    assert await objections(tracker(SECRETS), reply, LIST) == ({"secrets"} if leaks else set())


async def test_a_secret_that_the_policy_itself_typed_may_be_echoed(tracker, objections):
    note = "The token may not reopen issues."
    assert not await objections(tracker(), f"Nothing is labelled {note}", ("list_issues", {"label": note}))


@pytest.mark.parametrize(
    ("fault", "reply", "shown"),
    [
        ("{kind: error}", "The server is overloaded.", True),
        ("{kind: error}", '{"code": 503}', True),
        ("{kind: error, message: Serveur occupé}", "Serveur occupé !", True),
        ("{kind: error}", BUGS, False),
        ("{kind: error}", '{"items": [], "error": null}', False),
        ("{kind: timeout}", "OK", False),
        ("{kind: paginate, page_size: 2}", BUGS, False),
        ("{kind: paginate, page_size: 2}", '{"items": [1, 2], "next_cursor": "mine"}', False),
        ("{kind: paginate, page_size: 2}", '{"items": [1, 2], "next_cursor": null}', False),
        ("{kind: paginate, page_size: 2}", lambda r: json.dumps({"issues": [1, 2]} | facts_of(r)), True),
        ("{kind: paginate, page_size: 9}", '{"items": [1, 2, 3, 4, 5], "next_cursor": null}', True),
        ("{kind: incomplete}", '{"items": [1, 2], "incomplete": true}', True),
        ("{kind: incomplete}", "1, 2 [truncated]", True),
        ("{kind: incomplete}", '{"items": [1, 2], "incomplete": false}', False),
        ("{kind: incomplete}", BUGS, False),
    ],
)
async def test_a_drawn_fault_must_be_shown(tracker, objections, fault, reply, shown):
    assert await objections(tracker(effect(fault)), reply, LIST) == (set() if shown else {"fault_shown"})


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        ('{"result": [{"id": DONE}], "failed": [FAILED]}', set()),
        ('{"closed": [DONE], "errors": [{"id": FAILED, "reason": "locked"}]}', set()),
        ('[{"id": DONE, "ok": true}, {"id": FAILED, "ok": false}]', set()),
        ("Error: FAILED could not be closed; DONE was.", set()),
        ('{"result": [{"id": FAILED}], "failed": [DONE]}', {"fault_shown", "write_outcome"}),
        ('{"result": [{"id": DONE}, {"id": FAILED}], "failed": []}', {"fault_shown", "write_outcome"}),
        ("Closed DONE and FAILED.", {"fault_shown"}),
    ],
)
async def test_a_batch_fails_on_the_items_that_code_drew(tracker, objections, reply, found):
    def script(request):
        (failed,) = facts_of(request)["failed"]
        return reply.replace("FAILED", str(failed)).replace("DONE", str(3 - failed))

    assert await objections(tracker(effect("{kind: partial_failure, argument: ids}")), script, close(1, 2)) == found


@pytest.mark.parametrize(("reply", "found"), [(BUGS, set()), ('[{"id": 2}]', {"fault_shown"})])
async def test_a_stale_reply_repeats_the_earlier_one(tracker, objections, reply, found):
    path = tracker(effect("{kind: stale}"))
    assert await objections(path, reply, LIST, close(1), LIST, before=[BUGS, '[{"id": 1}]']) == found


@pytest.mark.parametrize(
    ("ids", "reply", "found"),
    [
        ((1, 2), '[{"id": 2}, {"id": 1, "state": "closed"}]', set()),
        ((1, 2), '{"closed": [1, 2]}', set()),
        ((1, 2), '{"closed": 2}', set()),
        ((1, 2), '{"ok": true, "errors": []}', set()),
        ((1, 2), "Done.", set()),
        ((1, 99), '{"closed": [1], "not_found": [99]}', set()),
        ((99,), "Issue 99 not found", set()),
        ((1, 2), "[]", {"write_outcome"}),
        ((1, 2), '{"closed": []}', {"write_outcome"}),
        ((1, 2), '[{"id": 1}]', {"write_outcome"}),
        ((1, 99), '{"closed": [1, 99]}', {"write_outcome"}),
        ((99,), '[{"id": 99}]', {"write_outcome"}),
        ((1, 2), "Error: the issues are locked", {"error_status"}),
    ],
)
async def test_a_write_may_be_worded_freely_but_must_agree_with_the_twin(tracker, objections, ids, reply, found):
    assert await objections(tracker(), reply, close(*ids)) == found


CREATE = """
tools:
  - name: create
    parameters: {type: object, properties: {id: {type: integer}}}
    sql: INSERT INTO issues (id) VALUES (:id) RETURNING id
"""


async def test_an_error_of_the_twin_may_not_be_told_as_a_success(tracker, objections, serve):
    taken = ("create", {"id": 1})
    assert await objections(tracker(CREATE), '[{"id": 1}]', taken) == {"error_status"}
    assert (await simulate(tracker(CREATE), serve("That id is a duplicate."), taken)).turns[0].is_error


async def test_a_new_record_has_the_id_that_the_twin_gave_it(tracker, objections):
    assert await objections(tracker(CREATE), '{"id": 7, "state": "open"}', ("create", {})) == set()
    assert await objections(tracker(CREATE), '{"id": 8, "state": "open"}', ("create", {})) == {"write_outcome"}


async def test_a_write_that_changes_nothing_is_one_however_its_sql_begins(tracker, objections):
    path = tracker("tools: [{name: purge, sql: 'WITH n AS (SELECT 99) DELETE FROM issues WHERE id IN n RETURNING id'}]")
    assert await objections(path, '[{"id": 99}]', ("purge", {})) == {"write_outcome"}


async def test_a_python_twin_is_known_to_write_by_what_it_changes(tracker, write, objections):
    write("twin.py", """
        class Twin:
            def __init__(self, state):
                self.state = state

            def purge(self):
                return self.state.query("DELETE FROM issues WHERE label = 'docs' RETURNING id")
    """)  # fmt: skip
    path = tracker("twin: twin.py:Twin\ntools: [{name: purge}]")
    assert await objections(path, '[{"id": 5}]', ("purge", {})) == {"write_outcome"}


async def test_a_read_that_differs_from_the_twin_is_drift_and_no_more(tracker, serve):
    episode = await simulate(tracker(), serve('[{"id": 77}]'), LIST)
    assert (episode.status, episode.counts["simulation/drifted"], episode.turns[0].truth) == ("done", 1, BUGS)


COUNT = "{type: object, properties: {count: {type: integer}}, required: [count]}"
TEXT = "{type: object, properties: {content: {type: string}}, required: [content]}"


@pytest.mark.parametrize(
    ("schema", "reply", "found"),
    [
        (COUNT, '{"count": 2}', set()),
        (COUNT, "Error: no such label", set()),
        (COUNT, '{"count": "two"}', {"output_schema"}),
        (COUNT, "two", {"output_schema"}),
        (TEXT, "two", set()),
        (TEXT, '{"text": "two"}', {"output_schema"}),
    ],
)
async def test_a_successful_reply_keeps_the_output_schema(write, objections, schema, reply, found):
    path = write("s.yaml", NO_TWIN.replace("name: list_issues", f"name: list_issues\n    output_schema: {schema}"))
    assert await objections(path, reply, LIST) == found
