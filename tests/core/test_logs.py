import json
from pathlib import Path
from random import Random

import pytest

from simrl import Call, InputError, Tool
from simrl.core.traces import read_traces

SAMPLES = Path(__file__).with_name("logs")
TOOL = Tool(
    "get_order", "One order.", {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
)
PAIRS = ["openai_chat.jsonl", "openai_responses.jsonl", "anthropic.jsonl"]
SPANS = ["otel_spans.jsonl", "otel_details.jsonl", "otel_events.jsonl", "otel_console.json"]
SPANS_WITH_TOOLS = ["otel_anthropic.jsonl", "otel_flat.jsonl"]


def lines_of(name):
    return [json.loads(line) for line in (SAMPLES / name).read_text().splitlines()]


@pytest.fixture
def read(write):
    return lambda records: read_traces(write("log.jsonl", "\n".join(map(json.dumps, records))))


def assert_is_the_conversation(trace, answer="It has shipped."):
    assert (trace.system, trace.says) == ("You work for a bike shop.", ("Where is my order?", "It is 17."))
    assert [(each.call, each.observation) for each in trace.exchanges] == [
        (Call("get_order", {"id": 17}), "503 Service Unavailable"),
        (Call("get_order", {"id": 17}), '{"status": "shipped"}'),
    ]
    assert trace.answer == answer


@pytest.mark.parametrize("name", PAIRS + SPANS + SPANS_WITH_TOOLS)
def test_what_the_real_libraries_saved_is_one_conversation(name, capsys):
    (trace,) = read_traces(SAMPLES / name)
    assert_is_the_conversation(trace)
    assert trace.tools == (None if name in SPANS else (TOOL,))
    assert not capsys.readouterr().err


@pytest.mark.parametrize("name", ["anthropic.jsonl", "otel_spans.jsonl", "otel_flat.jsonl"])
def test_an_error_is_known_where_the_log_marks_it(name):
    assert [bool(each.is_error) for each in read_traces(SAMPLES / name)[0].exchanges] == [True, False]


@pytest.mark.parametrize("name", PAIRS[:2])
def test_a_reply_has_the_time_of_the_first_request_that_holds_it(name):
    assert [each.time for each in read_traces(SAMPLES / name)[0].exchanges] == [1_800_000_020, 1_800_000_030]


@pytest.mark.parametrize("name", [*PAIRS, "otel_spans.jsonl"])
def test_interleaved_conversations_in_any_order_are_told_apart(read, name):
    text = (SAMPLES / name).read_text()
    copies = (text.replace("call_Z", f"call_{n}").replace("resp_", f"resp{n}_") for n in range(3))
    copies = (copy.replace('"traceId":"', f'"traceId":"{n}') for n, copy in enumerate(copies))
    records = [json.loads(line) for copy in copies for line in copy.splitlines()]
    Random(0).shuffle(records)
    traces = read(records)
    assert len(traces) == 3
    for trace in traces:
        assert_is_the_conversation(trace)


def test_conversations_that_are_word_for_word_the_same_all_count(read):
    text = (SAMPLES / "openai_chat.jsonl").read_text().replace("call_Zq81mfTb0xkLw3Hd", "call_")
    assert len(read([json.loads(line) for line in text.splitlines() * 3])) == 3


WRAPPERS = {
    "bodies as text": lambda q, a: {"request": {"body": json.dumps(q)}, "response": {"body": json.dumps(a)}},
    "a gateway's columns": lambda q, a: {"request_body": q, "response_body": a},
    "LiteLLM": lambda q, a: {"messages": q["messages"], "model_parameters": {"tools": q["tools"]}, "response": a},
    "Langfuse": lambda q, a: {"type": "GENERATION", "input": q, "output": a["choices"][0]["message"]},
    "Bedrock": lambda q, a: {"input": {"inputBodyJson": q}, "output": {"outputBodyJson": a}},
    "merged": lambda q, a: q | a,
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_pair_may_be_wrapped(read, wrapper):
    (trace,) = read([WRAPPERS[wrapper](pair["request"], pair["response"]) for pair in lines_of(PAIRS[0])])
    assert_is_the_conversation(trace)
    assert trace.tools == (TOOL,)


@pytest.mark.parametrize("response", [None, 'data: {"choices": [{"delta": {}}]}\n\ndata: [DONE]'])
def test_requests_alone_lose_only_the_last_answer(read, response):
    pairs = lines_of(PAIRS[0])
    (trace,) = read([pair | {"response": response} if response else pair["request"] for pair in pairs])
    assert_is_the_conversation(trace, answer="")


def test_a_streamed_response_continues_its_chain(read):
    def streamed(response):
        return f"event: x\ndata: {json.dumps({'type': 'response.completed', 'response': response})}\n\n"

    (trace,) = read([pair | {"response": streamed(pair["response"])} for pair in lines_of(PAIRS[1])])
    assert_is_the_conversation(trace)


def test_requests_may_name_a_stored_conversation(read):
    pairs = lines_of(PAIRS[1])
    for pair in pairs:
        pair["request"] |= {"previous_response_id": None, "conversation": "conv_1"}
    (trace,) = read(pairs)
    assert_is_the_conversation(trace)


@pytest.mark.parametrize("name", PAIRS)
def test_a_request_that_failed_and_was_sent_again_counts_once(read, name):
    pairs = lines_of(name)
    failed = {"request": pairs[2]["request"], "response": {"error": {"message": "Overloaded"}}}
    (trace,) = read([*pairs[:2], failed, failed, *pairs[2:]])
    assert_is_the_conversation(trace)


def test_a_history_that_is_trimmed_is_put_together_again(read):
    pairs = lines_of(PAIRS[0])
    del pairs[3]["request"]["messages"][1:5]
    (trace,) = read(pairs)
    assert_is_the_conversation(trace)


def test_an_answer_that_was_tidied_before_it_was_sent_back_is_the_same_answer(read):
    pairs = lines_of(PAIRS[0])
    pairs[0]["response"]["choices"][0]["message"]["content"] = "<think>Hm.</think>Which order?"
    (trace,) = read(pairs)
    assert_is_the_conversation(trace)


@pytest.mark.parametrize("id", ["functions.get_balance:0", "call_Zq81mfTb0xkLw3Hd"])
@pytest.mark.parametrize("form", ["chat", "request", "pair"])
@pytest.mark.parametrize("differs", ["user", "reply"])
def test_conversations_that_share_a_calls_id_stay_apart(read, id, form, differs):
    def record(number):
        messages = [
            {"role": "user", "content": f"I am {number * (differs == 'user')}."},
            {"role": "assistant", "tool_calls": [{"id": id, "name": "get_balance"}]},
            {"role": "tool", "tool_call_id": id, "content": str(number * (differs == "reply"))},
        ]
        request, answer = {"model": "m", "messages": messages}, {"role": "assistant", "content": "Here."}
        whole = request | {"messages": [*messages, answer]}
        return {"chat": whole, "request": request, "pair": {"request": request, "response": answer}}[form]

    assert len(read(map(record, range(5)))) == 5


def test_a_cut_off_line_costs_a_log_only_that_line_and_is_an_error_among_chats(write, capsys):
    (trace,) = read_traces(write("log.jsonl", (SAMPLES / PAIRS[0]).read_text() + '{"request": {"messa'))
    assert_is_the_conversation(trace)
    assert "log.jsonl:5: expected one JSON value" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"t\.jsonl:2: expected one JSON value"):
        read_traces(write("t.jsonl", '{"messages": [{"role": "user", "content": "Go."}]}\n{"messa'))


def test_a_log_may_begin_in_the_middle_of_a_chain(read):
    (trace,) = read(lines_of(PAIRS[1])[2:])
    assert [each.observation for each in trace.exchanges] == ['{"status": "shipped"}']


def test_an_indented_list_and_a_folder_of_files_are_read(write):
    pairs = lines_of(PAIRS[2])
    files = [write(f"day/{number}.json", json.dumps(pair, indent=2)) for number, pair in enumerate(pairs)]
    for path in (files[0].parent, write("a.json", json.dumps(pairs, indent=2)), write("b.json", json.dumps(pairs))):
        (trace,) = read_traces(path)
        assert_is_the_conversation(trace)


def test_what_else_a_log_holds_is_left_out_aloud(read, capsys):
    (trace,) = read([*lines_of(PAIRS[0]), {"level": "info", "event": "started"}])
    assert_is_the_conversation(trace)
    said = capsys.readouterr().err
    assert "unreadable: 1 of" in said and "log.jsonl:5: expected" in said


def test_the_providers_own_tools_are_left_out_aloud_and_the_users_mcp_calls_are_kept(read, capsys):
    call = {"name": "get", "id": "1"}
    responses = [{"type": "web_search_call"}, {"type": "mcp_call", **call, "arguments": "{}", "error": "503"}]
    blocks = [
        {"type": "server_tool_use", "id": "2", "name": "web_fetch", "input": {}},
        {"type": "web_fetch_tool_result", "tool_use_id": "2", "content": []},
        {"type": "mcp_tool_use", **call, "input": {}},
        {"type": "mcp_tool_result", "tool_use_id": "1", "is_error": True, "content": [{"type": "text", "text": "503"}]},
    ]
    traces = read(
        [
            {"request": {"input": "Go."}, "response": {"output": responses}},
            {"request": {"messages": "Run."}, "response": {"role": "assistant", "content": blocks}},
        ]
    )
    assert [[(e.call, e.observation, e.is_error) for e in t.exchanges] for t in traces] == [
        [(Call("get"), "503", True)]
    ] * 2
    assert "web_search_call (1), web_fetch (1)" in capsys.readouterr().err


def span(time, attributes, **more):
    return {"context": {"trace_id": "t", "span_id": str(time)}, "start_time": time, "attributes": attributes, **more}


def test_the_spans_of_tools_are_enough(read):
    tool = {"gen_ai.tool.name": "get", "gen_ai.tool.call.arguments": '{"id": 1}'}
    asked = [{"role": "user", "parts": [{"type": "text", "content": "Go and get it."}]}]
    (trace,) = read(
        [
            span(9, tool | {"gen_ai.tool.call.result": "[]"}),
            span(2, tool, status={"status_code": "ERROR", "description": "Busy"}),
            span(1, {"gen_ai.operation.name": "invoke_agent", "gen_ai.input.messages": json.dumps(asked)}),
        ]
    )
    assert [(e.observation, e.is_error, e.time) for e in trace.exchanges] == [("Busy", True, 2), ("[]", None, 9)]
    assert trace.says == ("Go and get it.",)


def test_a_spans_own_events_are_its_messages(read):
    calls = json.dumps([{"id": "1", "function": {"name": "get", "arguments": "{}"}}])
    events = [
        {"name": "gen_ai.user.message", "attributes": {"gen_ai.system": "x", "content": "Go."}},
        {"name": "gen_ai.assistant.message", "attributes": {"tool_calls": calls}},
        {"name": "gen_ai.tool.message", "attributes": {"gen_ai.event.content": '{"id": "1", "content": "[]"}'}},
    ]
    (trace,) = read([span(1, {}, events=events)])
    assert (trace.says, trace.exchanges[0].observation) == (("Go.",), "[]")


def test_spans_with_no_content_are_refused_with_the_setting_that_records_it():
    with pytest.raises(InputError, match="OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"):
        read_traces(SAMPLES / "otel_no_content.jsonl")


def test_messages_that_a_limit_cut_short_are_refused(read):
    with pytest.raises(InputError, match=r"log\.jsonl:1: .*cut short"):
        read([span(1, {"gen_ai.input.messages": '[{"role": "user", "par'})])
