import json

import pytest

from tests.servers import in_turn
from tests.simulating import LIST, NO_TWIN, close, simulate

CLOSED = json.dumps({"sql": ["UPDATE issues SET state = 'closed' WHERE id = 1"], "files": []})


async def test_one_structured_call_derives_the_state_from_calls_and_replies_alone(write, serve):
    server = serve(in_turn("closed 1", f"<think>so</think>```json\n{CLOSED}\n```"))
    episode = await simulate(write("s.yaml", NO_TWIN), server, close(1), answer="I closed everything.")

    assert (episode.reward, episode.grade.model_derived) == (1, True)
    _, derivation = server.requests
    assert derivation.body["response_format"]["type"] == "json_schema"
    assert json.loads(derivation.last) == [{"name": "close_issues", "arguments": {"ids": [1]}, "reply": "closed 1"}]
    assert not any(text in json.dumps(derivation.body) for text in ("Please close", "everything", "canary"))


async def test_claims_with_no_call_earn_nothing_and_cost_nothing(write, serve):
    server = serve(CLOSED)
    episode = await simulate(write("s.yaml", NO_TWIN), server, answer="Issue 1 is closed.")
    assert (episode.reward, server.requests) == (0, [])


async def test_the_draw_and_not_the_reply_says_whether_a_refused_call_ran(write, serve):
    faults = """
perturbations:
  - {name: busy, on_calls: [1], effect: {kind: error}}
  - {name: slow, on_calls: [2], executes: true, effect: {kind: timeout}}
"""
    server = serve(in_turn("503", "timed out", CLOSED))
    await simulate(write("s.yaml", NO_TWIN + faults), server, close(2), close(1))
    assert [call["ran_with"] for call in json.loads(server.requests[-1].last)] == [{"ids": [1]}]


async def test_files_are_written_made_and_removed(write, serve):
    checks = """\
      - {file: new.md, equals: hello}
      - {file: docs, exists: false}
      - {file: empty, exists: true}
"""
    files = [("/workspace/new.md", "hello"), ("docs", None), ("empty/", None)]
    changes = json.loads(CLOSED) | {"files": [{"path": path, "content": content} for path, content in files]}
    episode = await simulate(write("s.yaml", NO_TWIN + checks), serve(in_turn("ok", json.dumps(changes))), close(1))
    assert episode.grade.failed_checks == ()


@pytest.mark.parametrize(
    "bad",
    [
        "All done!",
        '{"sql": ["UPDATE nothing SET a = 1"], "files": []}',
        '{"sql": ["ATTACH \'OUTSIDE\' AS other"], "files": []}',
        '{"sql": [], "files": [{"path": "OUTSIDE", "content": ""}]}',
    ],
)
async def test_unusable_changes_are_asked_for_again_and_then_fail_the_episode(write, serve, tmp_path, bad):
    path, bad = write("s.yaml", NO_TWIN), bad.replace("OUTSIDE", str(tmp_path / "outside"))
    assert (await simulate(path, serve(in_turn("ok", bad, CLOSED)), close(1))).reward == 1
    failed = await simulate(path, serve(in_turn("ok", bad)), close(1))
    assert (failed.status, failed.reward) == ("env_failure", None)
    assert not (tmp_path / "outside").exists()


async def test_checks_that_read_no_state_need_no_derivation(write, serve):
    server = serve("[]")
    path = write("s.yaml", NO_TWIN.partition("      - {sql")[0] + "      - {called: list_issues}")
    assert ((await simulate(path, server, LIST)).reward, len(server.requests)) == (1, 1)
