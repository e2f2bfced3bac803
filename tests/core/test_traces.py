import json

import pytest

from simrl import Call, InputError, load_scenario, make_task
from simrl.core.traces import Exchange, read_traces, trace_record


def asks(*calls):
    entries = [{"id": name, "function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    return {"role": "assistant", "content": None, "tool_calls": entries}


def answers(call_id, content, **more):
    return {"role": "tool", "tool_call_id": call_id, "content": content, **more}


@pytest.fixture
def read(write):
    return lambda *messages: read_traces(write("t.jsonl", json.dumps({"messages": messages})))[0]


def test_arguments_as_json_text_are_parsed_once_and_null_content_is_empty(read):
    trace = read({"role": "user", "content": None}, asks(("a", '{"q": "say \\"hi\\""}')), answers("a", None))
    assert trace.exchanges == (Exchange(Call("a", {"q": 'say "hi"'}), ""),)
    assert (trace.prompt, trace.answer, trace.tools) == ("", "", None)


def test_replies_are_matched_by_id_and_kept_in_the_order_of_the_calls(read):
    trace = read(
        asks(("a", "{}"), ("b", "{}")), answers("b", "second"), answers("a", [{"type": "text", "text": "first"}])
    )
    assert [(each.call.name, each.observation) for each in trace.exchanges] == [("a", "first"), ("b", "second")]


def test_an_unrecorded_error_status_is_not_a_success(read):
    calls = asks(("a", "{}"), ("b", "{}"), ("c", "{}"))
    trace = read(calls, answers("a", "Error"), answers("b", "", is_error=False), answers("c", "", isError=True))
    assert [each.is_error for each in trace.exchanges] == [None, False, True]


def test_a_call_that_the_recording_ends_on_is_left_out(read):
    assert len(read(asks(("a", "{}")), answers("a", "x"), asks(("b", "{}"))).exchanges) == 1


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([], "expected an OpenAI chat"),
        (["hello"], "messages must be a list of objects"),
        ([answers("a", "x")], "message 1 answers no call"),
        ([asks(("a", "{}")), asks(("b", "{}"))], "the call to 'a' has no reply"),
        ([{"from": "human", "value": "hi"}], "message 1 has the role None"),
        ([{"role": "assistant", "content": [{"type": "tool_use"}]}], "this is Anthropic's"),
    ],
)
def test_a_bad_trace_is_refused_at_its_line(read, messages, expected):
    with pytest.raises(InputError, match=f"t.jsonl:1: {expected}"):
        read(*messages)


@pytest.mark.parametrize(("seed", "mark"), [(3, True), (3.0, 1), ("3", "true")])
def test_a_seed_and_an_error_mark_survive_an_export(write, seed, mark):
    record = {"task": 7, "seed": seed, "messages": [asks(("a", "{}")), answers("a", "x", is_error=mark)]}
    (trace,) = read_traces(write("t.jsonl", json.dumps(record)))
    assert (trace.task, repr(trace.seed), trace.exchanges[0].is_error) == ("7", "3", True)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"seed": "n/a", "messages": [asks()]}, 'seed must be a whole number, not "n/a"'),
        ({"messages": [asks(("a", "{}")), answers("a", "x", is_error="maybe")]}, "is_error must be true or false"),
        ({"perturbations": "busy", "messages": [asks()]}, "perturbations must be a list of names"),
        ([{"messages": [asks()]}], "this is a list of chats"),
    ],
)
def test_what_would_be_misread_is_refused(write, record, expected):
    with pytest.raises(InputError, match=f"t.jsonl:1: {expected}"):
        read_traces(write("t.jsonl", json.dumps(record)))


async def test_an_episode_is_read_back_as_it_happened(tracker, play, write):
    episode = await play(tracker(), ("list_issues", {"label": "docs"}), ("close_issues", '{"ids": '), answer="Done.")
    tools = make_task(load_scenario(tracker())).tools
    (trace,) = read_traces(write("t.jsonl", json.dumps(trace_record(episode, tools))))
    assert trace.exchanges == tuple(
        Exchange(Call(t.name, t.arguments), t.observation, t.is_error) for t in episode.turns
    )
    assert (trace.prompt, trace.answer, trace.tools, trace.task, trace.seed) == (
        episode.prompt,
        "Done.",
        tools,
        "close",
        0,
    )


@pytest.mark.parametrize(("name", "tools"), [("memory", 9), ("filesystem", 14)])
def test_the_corpus_is_read_whole(corpus, name, tools):
    path = corpus / "traces" / f"{name}.jsonl"
    traces = read_traces(path)
    assert [len(trace.tools) for trace in traces] == [tools] * 4
    assert sum(len(trace.exchanges) for trace in traces) == path.read_text().count('"tool_call_id"')
