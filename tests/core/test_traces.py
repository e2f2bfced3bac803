import json

import pytest

from simrl import Call, InputError, Tool, load_scenario, make_task
from simrl.core.trace_file import trace_record
from simrl.core.traces import Exchange, read_traces


def asks(*calls):
    entries = [{"id": name, "function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    return {"role": "assistant", "content": None, "tool_calls": entries}


def answers(call_id, content, **more):
    return {"role": "tool", "tool_call_id": call_id, "content": content, **more}


def says(content=None, **more):
    return {"role": "assistant", "content": content, **more}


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
        ([{"role": "critic", "content": "hi"}], "message 1 has the role 'critic'"),
        ([says([{"type": "tool_use"}])], "message 1 has a call with no name"),
        ([says([{"type": "server_tool_use"}])], "message 1 has a block of the type 'server_tool_use'"),
        ([says(toolInvocations=[{"toolName": "a"}])], "message 1 seems to have its calls under 'toolInvocations'"),
        ([says(tool_calls=[{"name": "a", "kwargs": {"n": 1}}])], "message 1 may have the arguments of 'a' under"),
        ([asks(("a", "{}")), {"role": "tool", "body": "x"}], "message 2 may have its reply under 'body'"),
        ([says([{"name": "a", "kwargs": {"n": 1}}])], "message 1 may have the arguments of 'a' under"),
        ([says("<tool_call>a(n=1)</tool_call>")], "message 1 has a call in a model's own notation"),
        ([says("Action: a\nAction Input: 1")], "message 1 has a call in a model's own notation"),
    ],
)
def test_a_bad_trace_is_refused_at_its_line(read, messages, expected):
    with pytest.raises(InputError, match=f"t.jsonl:1: {expected}"):
        read(*messages)


ARGS, SCHEMA = {"city": "Oslo"}, {"type": "object", "properties": {"city": {"type": "string"}}}
TEXT, TOOL = json.dumps(ARGS), {"name": "sky", "description": "", "parameters": SCHEMA}
NAMED = json.dumps({"name": "sky", "arguments": ARGS})


def chat(call, reply, tools=(TOOL,)):
    return {"messages": [{"role": "user", "content": "Go."}, call, reply, says("Wet.")], "tools": tools}


def turns(*pairs, role="role", content="content"):
    return [{role: name, content: said} for name, said in pairs]


OPENAI = chat(asks(("sky", TEXT)), answers("sky", "rain"), [{"type": "function", "function": TOOL}])
LANGCHAIN = [
    ("human", {"content": "Go."}),
    ("ai", {"content": "", "tool_calls": [{"name": "sky", "args": ARGS, "id": "1"}], "invalid_tool_calls": []}),
    ("tool", {"content": "rain", "tool_call_id": "1", "status": "success"}),
    ("ai", {"content": "Wet.", "tool_calls": [], "additional_kwargs": {}}),
]
SHAPES = {
    "columns as JSON text": {key: json.dumps(value) for key, value in OPENAI.items()},
    "items as JSON text": chat(
        says(tool_calls=f"[{NAMED}]"),
        answers("", "rain", tool_calls="null"),
        [json.dumps(TOOL | {"parameters": json.dumps(SCHEMA)})],
    ),
    "padded by Arrow": chat(
        says(tool_calls=[{"function": {"name": "sky", "arguments": ARGS | {"n": None}}}], tool_call_id=None),
        answers(None, "rain", tool_calls=None),
        [TOOL | {"parameters": {"type": "object", "properties": SCHEMA["properties"] | {"n": None}, "required": None}}],
    ),
    "TRL's prompt and completion": {"prompt": "Go.", "completion": OPENAI["messages"][1:], "tools": [TOOL]},
    "OpenAI's functions": chat(
        says(function_call={"name": "sky", "arguments": TEXT}), {"role": "function", "name": "sky", "content": "rain"}
    ),
    "OpenAI Responses": chat(
        {"type": "function_call", "id": "item", "call_id": "1", "name": "sky", "arguments": TEXT},
        {"type": "function_call_output", "call_id": "1", "output": "rain"},
        [TOOL, {"type": "web_search"}],
    ),
    "Anthropic": chat(
        says([{"type": "thinking", "thinking": "Hm."}, {"type": "tool_use", "id": "1", "name": "sky", "input": ARGS}]),
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "rain"}]},
        [{"name": "sky", "input_schema": SCHEMA}],
    ),
    "Bedrock": chat(
        says([{"toolUse": {"toolUseId": "1", "name": "sky", "input": ARGS}}]),
        {"role": "user", "content": [{"toolResult": {"toolUseId": "1", "content": [{"text": "rain"}]}}]},
    ),
    "Gemini": {
        "contents": turns(
            ("user", [{"text": "Go."}]),
            ("model", [{"functionCall": {"name": "sky", "args": ARGS}}]),
            ("user", [{"functionResponse": {"name": "sky", "response": "rain"}}]),
            ("model", [{"text": "Hm.", "thought": True}, {"text": "Wet."}]),
            content="parts",
        ),
        "tools": [{"functionDeclarations": [TOOL]}],
    },
    "Vercel": chat(
        says([{"type": "tool-call", "toolCallId": "1", "toolName": "sky", "input": ARGS}]),
        answers(None, [{"type": "tool-result", "toolCallId": "1", "output": {"type": "text", "value": "rain"}}]),
    ),
    "LangChain": {"messages": [{"type": kind, "data": data} for kind, data in LANGCHAIN], "tools": [TOOL]},
    "LangChain's dumps": {
        "messages": [{"lc": 1, "id": ["schema", f"{kind.title()}Message"], "kwargs": data} for kind, data in LANGCHAIN],
        "tools": [TOOL],
    },
    "ShareGPT": {
        "conversations": turns(
            ("human", "Go."),
            ("function_call", NAMED),
            ("observation", "rain"),
            ("gpt", "Wet."),
            role="from",
            content="value",
        ),
        "tools": json.dumps([TOOL]),
    },
    "Hermes": chat(
        says(f"<think><tool_call>a draft</think><tool_call>\n{NAMED}\n</tool_call>"),
        {"role": "user", "content": '<tool_response>{"name": "sky", "content": "rain"}</tool_response>'},
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_frameworks_chat_gives_the_same_trace(write, shape):
    (trace,) = read_traces(write("t.jsonl", json.dumps(SHAPES[shape])))
    assert [(each.call, each.observation) for each in trace.exchanges] == [(Call("sky", ARGS), "rain")]
    assert (trace.prompt, trace.answer, trace.tools) == ("Go.", "Wet.", (Tool("sky", "", SCHEMA),))


def test_replies_with_no_ids_are_matched_by_name_and_keep_their_status_and_their_records(read):
    records = [{"type": "message", "text": "Hi.", "sender": "Ada"}]
    trace = read(
        says(tool_calls=[{"name": "a"}, {"name": "b"}]),
        {"role": "tool", "name": "b", "content": "No.", "status": "error"},
        {"role": "tool", "name": "a", "content": records},
    )
    assert trace.exchanges == (Exchange(Call("a"), json.dumps(records)), Exchange(Call("b"), "No.", True))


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
