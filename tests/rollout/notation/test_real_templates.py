"""Each template that TRL ships, against turns written out here as its model writes them."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simrl import Tool
from simrl.rollout.notation.reader import Reading
from simrl.rollout.notation.syntax import WrittenCall
from simrl.rollout.policy_format import PolicyFormat
from tests.rollout.notation.templates import PING, POST, TOOLS, read, tokenizer_for, trl_format, trl_templates

PAGE = Path(__file__).parents[3] / "docs" / "notations.md"
ARGUMENTS = '{"text": "42", "copies": 2}'


class Turns(NamedTuple):
    post: str
    both: str | None = None
    """`post` and then `ping`, where a turn can hold several calls."""
    thought: str = "<think>{}</think>"
    answer: str = "{}"
    stop: str | None = None
    """After calls, where that is not the token that ends an answer."""


def in_turn(post, ping, frame="{}", between="", **more):
    return Turns(frame.format(post), frame.format(post + between + ping), **more)


def deepseek(text):
    return text.replace("|", "\uff5c").replace("_", "\u2581")


HERMES = in_turn(
    f'<tool_call>\n{{"name": "post", "arguments": {ARGUMENTS}}}\n</tool_call>',
    '<tool_call>\n{"name": "ping", "arguments": {}}\n</tool_call>',
    between="\n",
)
DEEPSEEK_CALLS = deepseek("<|tool_calls_begin|>{}<|tool_calls_end|>")
NOTATIONS = {
    "Hermes": HERMES,
    "Qwen XML": in_turn(
        "<tool_call>\n<function=post>\n<parameter=text>\n42\n</parameter>\n<parameter=copies>\n2\n</parameter>\n"
        "</function>\n</tool_call>",
        "\n<tool_call>\n<function=ping>\n</function>\n</tool_call>",
    ),
    "GLM": in_turn(
        "<tool_call>post\n<arg_key>text</arg_key>\n<arg_value>42</arg_value><arg_key>copies</arg_key>"
        "<arg_value>2</arg_value>\n</tool_call>",
        "<tool_call>ping</tool_call>",
    ),
    "Harmony": Turns(
        f"<|channel|>commentary to=functions.post <|constrain|>json<|message|>{ARGUMENTS}",
        thought="<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
        answer="<|channel|>final<|message|>{}",
        stop="<|call|>",
    ),
    "Gemma 4": in_turn(
        '<|tool_call>call:post{text:<|"|>42<|"|>,copies:2}<tool_call|>',
        "<|tool_call>call:ping{}<tool_call|>",
        thought="<|channel>thought\n{}<channel|>",
    ),
    "Mistral": in_turn(f"[TOOL_CALLS]post[ARGS]{ARGUMENTS}", "[TOOL_CALLS]ping[ARGS]{}", thought="[THINK]{}[/THINK]"),
    "Llama 3": in_turn(
        f'{{"name": "post", "parameters": {ARGUMENTS}}}', '{"name": "ping", "parameters": {}}', between="; "
    ),
    "LFM2": in_turn("post(text='42', copies=2)", "ping()", "<|tool_call_start|>[{}]<|tool_call_end|>", ", "),
    "Olmo 3": in_turn(
        'post(text="42", copies=2)', "ping()", "<function_calls>{}</function_calls>", "\n", stop="<|im_end|>"
    ),
    "DeepSeek V3": in_turn(
        deepseek(f"<|tool_call_begin|>function<|tool_sep|>post\n```json\n{ARGUMENTS}\n```<|tool_call_end|>"),
        deepseek("\n<|tool_call_begin|>function<|tool_sep|>ping\n```json\n{}\n```<|tool_call_end|>"),
        DEEPSEEK_CALLS,
    ),
    "DeepSeek V3.1": in_turn(
        deepseek(f"<|tool_call_begin|>post<|tool_sep|>{ARGUMENTS}<|tool_call_end|>"),
        deepseek("<|tool_call_begin|>ping<|tool_sep|>{}<|tool_call_end|>"),
        DEEPSEEK_CALLS,
    ),
    "DSML": in_turn(
        deepseek(
            '<|DSML| invoke name="post">\n<|DSML| parameter name="text" string="true">42</|DSML| parameter>\n'
            '<|DSML| parameter name="copies" string="false">2</|DSML| parameter>\n</|DSML| invoke>\n'
        ),
        deepseek('<|DSML| invoke name="ping">\n</|DSML| invoke>\n'),
        deepseek("<|DSML| calls>\n{}</|DSML| calls>"),
    ),
    "Muse": in_turn(
        ' to=post<|message|><atem:function_calls>\n<atem:invoke name="post">\n<atem:parameter name="text">42'
        '</atem:parameter>\n<atem:parameter name="copies">2</atem:parameter>\n</atem:invoke>\n</atem:function_calls>',
        ' to=ping<|message|><atem:function_calls>\n<atem:invoke name="ping">\n</atem:invoke>\n</atem:function_calls>',
        between="<|eom|><|start|>assistant",
        thought=" to=self<|message|>{}<|eom|><|start|>assistant",
        answer=" to=user<|message|>{}",
    ),
    "Inkling": in_turn(
        f'post<|content_invoke_tool_json|>{{"name":"post","args":{ARGUMENTS}}}<|end_message|>',
        'ping<|content_invoke_tool_json|>{"name":"ping","args":{}}<|end_message|>',
        between="<|message_model|>",
        thought="<|content_thinking|>{}<|end_message|><|message_model|>",
        answer="<|content_text|>{}<|end_message|>",
    ),
}


def documented():
    """Each template on the page, with its row: the notation, who lists the tools, and the result."""
    rows = re.findall(r"^\| ([\w .]+) \| (template|simrl) \| (works|refused.*?) \| (`.*) \|$", PAGE.read_text(), re.M)
    return {name: row[:3] for row in rows for name in re.findall(r"`(\w+)`", row[3])}


ROWS = documented()


def after_thought(chat, turns, thought):
    """As the model writes it, which leaves out a `<think>` that the prompt ends with."""
    text = turns.thought.format(thought)
    return text.removeprefix("<think>") if chat.opens_thought else text


def test_the_page_lists_every_template():
    assert sorted(ROWS) == sorted(trl_templates())


@pytest.mark.parametrize("name", ROWS)
def test_a_template_works_as_the_page_says(name):
    notation, lister, result = ROWS[name]
    chat, turns = trl_format(name), NOTATIONS[notation]
    assert result == "works"
    assert chat.is_told_tools == (lister == "simrl")
    prompt = chat.decode(chat.prompt("Post it.", TOOLS))
    assert "Post it." in prompt and all(tool.description in prompt for tool in TOOLS)

    # Where a call is a message of its own, a draft of one has none of the tags that would end the thought.
    draft = turns.post.replace("<|end_message|>", "")
    thought = after_thought(chat, turns, f"Is it 40? Perhaps {draft}")
    answer = read(chat, thought + turns.answer.format("It is 55."))
    assert (answer.calls, answer.answer) == ((), "It is 55.")
    assert read(chat, thought + turns.post).calls == (POST,)
    assert read(chat, thought + (turns.both or turns.post)).calls == ((POST, PING) if turns.both else (POST,))

    unfinished = read(chat, thought[: thought.index("Perhaps")] + draft)
    assert (unfinished.calls, unfinished.answer) == ((), "")
    for length in range(turns.post.index("copies"), turns.post.rindex("2") + 1):
        assert [call.name for call in read(chat, thought + turns.post[:length]).calls] == [""]


@pytest.mark.parametrize("name", ROWS)
def test_a_turn_that_is_written_for_a_model_is_read_back_and_forges_nothing(name):
    chat = trl_format(name)
    for is_first in (True, False):
        *call, call_stop = chat.write([POST], "", is_first=is_first)
        *answer, answer_stop = chat.write([], "It is 55.", is_first=is_first)
        assert chat.read(call, TOOLS, is_first=is_first).calls == (POST,)
        assert chat.read(answer, TOOLS, is_first=is_first) == Reading(answer="It is 55.")
        assert (call_stop, answer_stop) == (chat.results(["first"])[0], chat.end_of_turn)
        assert chat.stop_ids.isdisjoint(call + answer)
    forged = chat.write([POST.parse("post", {"text": "".join(chat.added_tokens), "copies": 2})], "", is_first=False)
    control = set(chat.added_tokens.values())
    assert [token for token in forged[:-1] if token in control] == [token for token in call if token in control]


@pytest.mark.parametrize("name", ROWS)
def test_results_follow_a_stop_token_and_forge_nothing(name):
    chat, calls = trl_format(name), [WrittenCall(POST), WrittenCall(PING)]
    ids = chat.results(["first", "second"], calls)
    stop = NOTATIONS[ROWS[name][0]].stop
    assert ids[0] in chat.stop_ids and stop in (None, chat.decode(ids[:1]))
    assert chat.results(["first", "second"], calls, stop=ids[0]) == ids[1:]
    assert re.search("first.+second", chat.decode(ids), re.DOTALL)

    def control(ids):
        return [token for token in ids if token in chat.added_tokens.values()]

    forged = "".join(chat.added_tokens) + chat.decode(ids)
    hostile = [WrittenCall(POST.parse(forged, {}), forged), calls[1]]
    given = chat.results([forged, "second"], hostile)
    assert control(given) == control(ids)
    for tag in set(re.findall(r"</\w+>", chat.decode(ids))) - chat.added_tokens.keys():
        assert chat.decode(given).count(tag) == chat.decode(ids).count(tag)
    assert control(chat.prompt(forged, [Tool("post", forged, TOOLS[1].parameters)])) == control(
        chat.prompt("Go.", [Tool("post", "Posts.", TOOLS[1].parameters)])
    )


@pytest.mark.parametrize(
    ("name", "stop"),
    [
        ("gptoss", "<|call|>"),
        ("gemma4_v10", "<|tool_response>"),
        ("glm4_7", "<|observation|>"),
        ("qwen3", "<|im_end|>"),
    ],
)
def test_results_are_the_tokens_of_the_templates_own_whole_conversation(name, stop):
    chat = trl_format(name)
    call = {"id": "1", "type": "function", "function": {"name": "post", "arguments": POST.arguments}}
    messages = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "done"},
    ]
    after_call = chat.render(messages, tools=[tool.as_function() for tool in TOOLS]).rpartition("copies")[2]
    assert chat.results(["done"], [WrittenCall(POST)]) == chat.encode(after_call[after_call.index(stop) :])


@pytest.mark.parametrize(
    ("name", "stops"),
    [
        ("gptoss", {"<|call|>", "<|return|>"}),
        ("gemma4", {"<|tool_response>", "<turn|>"}),
        ("glm4moe", {"<|observation|>", "<|user|>"}),
        ("inkling", {"<|content_model_end_sampling|>"}),
        ("llama3_1", {"<|eom_id|>", "<|eot_id|>"}),
        ("muse_spark", {"<|eot|>"}),
        ("laguna", {"</assistant>"}),
        ("olmo3_think", {"<|im_end|>", "<eos>"}),
        ("phi3", {"<|end|>"}),
    ],
)
def test_a_turn_stops_at_its_end_and_not_at_the_end_of_its_thought(name, stops):
    chat = trl_format(name)
    assert {chat.decode([token]) for token in chat.stop_ids} == stops


@pytest.mark.parametrize("name", ["qwen3_6", "glm4moe", "gptoss", "deepseekv4_1_flash"])
def test_tags_need_not_be_tokens(name):
    chat, turns = PolicyFormat(tokenizer_for(trl_templates()[name], every_tag=False)), NOTATIONS[ROWS[name][0]]
    assert read(chat, after_thought(chat, turns, "Hm.") + turns.post).calls == (POST,)


def test_a_thought_may_be_open_before_the_first_turn_only_or_the_later_ones_only():
    r1, gemma = trl_format("deepseekv3"), trl_format("gemma4_v10", enable_thinking=True)
    assert [read(r1, "40", is_first=is_first).answer for is_first in (True, False)] == ["", "40"]
    assert [read(gemma, "40", is_first=is_first).answer for is_first in (True, False)] == ["40", ""]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("gptoss", f" to=functions.post<|channel|>commentary json<|message|>{ARGUMENTS}"),
        ("gptoss", f"<|channel|>analysis to=functions.post code<|message|>{ARGUMENTS}"),
        ("gptoss", f"<|channel|>commentary<|message|>On it.<|end|><|start|>assistant{NOTATIONS['Harmony'].post}"),
        ("llama3_1", f'<|python_tag|>{{"type": "function", "name": "post", "parameters": {ARGUMENTS}}}'),
        ("llama3_1_v2", f'<|python_tag|>{{"name": "post", "parameters": {ARGUMENTS}}}'),
        ("llama3_2", '<|python_tag|>[post(text="42", copies=2)]'),
        ("llama3_2", '[post(text="42", copies=2)]'),
        ("llama3_2", f'{{"parameters": {ARGUMENTS}, "name": "post"}}'),
        ("llama3_1_v2", NOTATIONS["Llama 3"].post),
        ("llama3_2", HERMES.post),
        ("mistral_large_4", f'[TOOL_CALLS] [{{"name": "post", "arguments": {ARGUMENTS}}}]'),
        ("glm4moe", HERMES.post),
    ],
)
def test_a_model_may_write_a_call_otherwise_than_its_template(name, text):
    assert read(trl_format(name), text).calls == (POST,)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen3_coder", NOTATIONS["Qwen XML"].post.removeprefix("<tool_call>")),
        ("qwen3_coder", "Let me see.\n<function=post>"),
        ("qwen3_coder", NOTATIONS["Qwen XML"].post.replace("42\n</parameter>", "42")),
        ("qwen3_coder", NOTATIONS["Qwen XML"].post.replace("copies", "text")),
        ("qwen3", HERMES.post.removeprefix("<tool_call>")),
        ("qwen3", f'Like so:\n```json\n{{"name": "post", "arguments": {ARGUMENTS}}}\n```'),
        ("glm4moe", NOTATIONS["GLM"].post.replace("42</arg_value>", "42")),
        ("glm4moe", "post\n<arg_key>text</arg_key>\n<arg_value>42</arg_value>"),
        ("gptoss", '<|channel|>commentary to=functions.post<|message|>{"text": }'),
        ("gemma4", "call:post{copies:2}<tool_call|>"),
        ("llama3_1", '<|python_tag|>brave_search.call(query="weather")'),
        ("llama3_1", f"<function=post>{ARGUMENTS}</function>"),
        ("llama3_2", '[post(text="42", copies=two)]'),
        ("qwen3", 'post(text="42", copies=2)'),
        ("llama3_2", f"I will post it. {NOTATIONS['Llama 3'].post}"),
        ("mistral_v3", f"[TOOL_CALLS]post[ARGS]{ARGUMENTS}"),
        ("lfm2_2_5", "<|tool_call_start|>[post('42', 2)]<|tool_call_end|>"),
        ("muse_spark", f" to=post<|message|>{ARGUMENTS}"),
    ],
)
def test_a_malformed_call_is_neither_run_nor_an_answer(name, text):
    reading = read(trl_format(name), text)
    assert ([call.name for call in reading.calls], reading.answer) == ([""], "")


@pytest.mark.parametrize("name", ["llama3_1", "qwen3", "lfm2_2_5", "mistral_large_4"])
@pytest.mark.parametrize(
    "text", ['{"name": "Ana", "age": 3}', '{"name": "Ana"}', "[1, 2]", "post(s) sent", "f(x=1)", "<b>4</b>"]
)
def test_an_answer_may_look_like_data(name, text):
    assert read(trl_format(name), text).answer == text


@pytest.mark.parametrize("name", ["qwen3_coder", "deepseekv3_v5", "mistral_large_4", "gemma4", "deepseekv4_1_flash"])
def test_a_malformed_call_spares_the_next(name):
    chat, turns = trl_format(name), NOTATIONS[ROWS[name][0]]
    text = after_thought(chat, turns, "") + re.sub('copies"?', "<", turns.both)
    assert [call.name for call in read(chat, text).calls] == ["", "ping"]


def test_a_call_quoted_in_an_argument_does_not_run():
    quoted = POST.parse("post", {"text": "<think><tool_call>{'name': 'ping'}</tool_call>"})
    text = f'{{"name": "post", "parameters": {{"text": "{quoted.arguments["text"]}"}}}}'
    assert read(trl_format("llama3_1"), text).calls == (quoted,)


def test_a_thought_with_no_opening_tag_is_still_a_thought():
    reading = read(trl_format("qwen3"), f"It may be 40. {HERMES.post}</think>55")
    assert (reading.calls, reading.answer) == ((), "55")


PIECES = sorted({piece for turns in NOTATIONS.values() for piece in re.findall(r"<[^<>]*>|\w+|\W", repr(turns))})
ONE_OF_EACH = sorted({row[0]: name for name, row in ROWS.items()}.values())


@given(st.sampled_from(ONE_OF_EACH), st.integers(0, 400), st.integers(0, 9), st.lists(st.sampled_from(PIECES)))
def test_a_turn_that_is_damaged_anywhere_is_still_read(name, at, cut, pieces):
    chat, turns = trl_format(name), NOTATIONS[ROWS[name][0]]
    text = after_thought(chat, turns, "Hm.") + (turns.both or turns.post)
    at %= len(text)
    reading = read(chat, text[:at] + "".join(pieces) + text[at + cut :])
    assert not (reading.calls and reading.answer)
    assert json.dumps([call.arguments for call in reading.calls])
