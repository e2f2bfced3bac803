"""Replies in the form that Qwen-AgentWorld's own MCP prompt teaches."""

import json

import pytest

from tests.servers import in_turn
from tests.simulating import BUGS, LIST, NO_TWIN, close, simulate


def block(text, **more):
    return {"type": "text", "text": text, **more}


WRAPPINGS = [
    lambda text: json.dumps(block(text)),
    lambda text: json.dumps(block(text, annotations=None, meta=None)),
    lambda text: json.dumps([block(text)]),
    lambda text: json.dumps(block(json.loads(text))),
    lambda text: json.dumps({"content": [block(text)], "isError": False}),
    lambda text: json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"content": [block(text)]}}),
    lambda text: f"<predicted_observation>```json\n{json.dumps(block(text))}\n```</predicted_observation>",
    lambda text: f"status: success\n{json.dumps(block(text))}",
    lambda text: f"status: success\n{text}",
]


@pytest.mark.parametrize("wrap", WRAPPINGS)
async def test_the_guards_and_the_policy_see_what_is_inside(tracker, serve, wrap):
    server = serve(in_turn(wrap('[{"id": 1}, {"id": 2}]'), wrap('[{"id": 1}]')))
    (turn,) = (await simulate(tracker(), server, close(1))).turns
    assert (turn.observation, turn.is_error, len(server.requests)) == ('[{"id": 1}]', False, 2)


ERRORS = {
    "status: error\nmessage: Issue 9 is archived.": "status: error\nmessage: Issue 9 is archived.",
    json.dumps(block("Error: no issue 9")): "Error: no issue 9",
    json.dumps(block('{"status": "error"}')): '{"status": "error"}',
    json.dumps(block("Archived.", status="error")): "Archived.",
    json.dumps({"content": [block("Archived.")], "isError": True}): "Archived.",
    f"**Status:** error\n{json.dumps(block('Archived.'))}": "Archived.",
}


@pytest.mark.parametrize("reply", ERRORS)
async def test_an_error_is_one_with_no_twin_and_is_rejected_where_the_twin_succeeded(write, tracker, serve, reply):
    (turn,) = (await simulate(write("s.yaml", NO_TWIN), serve(reply), close(9))).turns
    assert (turn.observation, turn.is_error, turn.applied) == (ERRORS[reply], True, None)
    assert "an error where the twin's call succeeded" in (await simulate(tracker(), serve(reply), LIST)).failure


async def test_a_reply_that_is_the_tools_own_stays_whole(write, serve):
    record, wrapped = json.dumps([block("Hi.", sender="Ada")]), json.dumps(block("Hi."))
    assert (await simulate(write("s.yaml", NO_TWIN), serve(record), LIST)).turns[0].observation == record
    shown = f"{NO_TWIN}demonstrations: [{{name: list_issues, observation: '{wrapped}'}}]"
    assert (await simulate(write("t.yaml", shown), serve(wrapped), LIST)).turns[0].observation == wrapped


@pytest.mark.parametrize(
    ("name", "template", "asked"),
    [("Qwen/Qwen-AgentWorld-35B-A3B", "", True), ("other", "template: own.txt", True), ("other", "", False)],
)
async def test_the_last_turn_alone_asks_for_tags(tracker, serve, write, name, template, asked):
    write("own.txt", "Simulate these tools: {tool_definitions}")
    server = serve(BUGS, models=(name,))
    await simulate(tracker(template), server, LIST, LIST)
    turns = [message["content"] for message in server.requests[1].messages if message["role"] == "user"]
    assert ["<predicted_observation>" in turn for turn in turns] == [False, asked]
