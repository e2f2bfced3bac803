"""Notations that no real template here has: each is learned from its template alone, or refused."""

import pytest

from simrl import InputError
from simrl.rollout.policy_format import PolicyFormat
from tests.rollout.notation.templates import PING, POST, TOOLS, chatml, each, read, tokenizer_for

ARGUMENTS = '{"text": "42", "copies": 2}'
JSON = "{{ f.arguments | tojson }}"
NINE = "{{ raise_exception('ids have 9 characters') if c.id | length != 9 else c.id }}"
KIMI = chatml(
    "<|tool_calls_section_begin|>"
    + each("<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>" + JSON + "<|tool_call_end|>")
    + "<|tool_calls_section_end|>",
    result="Return of {{ m.tool_call_id }}: {{ m.content }}",
)
KIMI_TURN = (
    f"<|tool_calls_section_begin|><|tool_call_begin|>functions.post:4<|tool_call_argument_begin|>{ARGUMENTS}"
    "<|tool_call_end|><|tool_call_begin|>functions.ping:5<|tool_call_argument_begin|>{}<|tool_call_end|>"
    "<|tool_calls_section_end|>"
)
NEMO = chatml(
    "[TOOL_CALLS][" + each('{{ (f | tojson)[:-1] }}, "id": "' + NINE + '"}', ", ") + "]",
    result="{{ m.content }} for {{ m.tool_call_id }}",
)
NEMO_TURN = f'[TOOL_CALLS][{{"name": "post", "arguments": {ARGUMENTS}, "id": "a1b2c3d4e"}}, {{"name": "ping"}}]'


def arguments(argument, between=""):
    separator = f"{{% if not loop.last %}}{between}{{% endif %}}"
    return "{% for k, v in f.arguments.items() %}" + argument + separator + "{% endfor %}"


TEXT = "{{ v if v is string else v | tojson }}"
SHAPES = {
    "an id that holds the name, as Kimi's": (KIMI, KIMI_TURN),
    "a list with ids, as Mistral Nemo's": (NEMO, NEMO_TURN),
    "an id after the name, as Mistral Small 3.2's": (
        chatml(each("[TOOL_CALLS]{{ f.name }}[CALL_ID]" + NINE + "[ARGS]" + JSON)),
        f"[TOOL_CALLS]post[CALL_ID]a1b2c3d4e[ARGS]{ARGUMENTS}[TOOL_CALLS]ping[ARGS]{{}}",
    ),
    "attributes, as MiniMax's": (
        chatml(
            "<m:calls>"
            + each('<invoke name="{{ f.name }}">' + arguments('<p name="{{ k }}">' + TEXT + "</p>") + "</invoke>")
            + "</m:calls>"
        ),
        '<m:calls>\n<invoke name="post">\n<p name="text">42</p>\n<p name="copies">2</p>\n</invoke>\n'
        '<invoke name="ping"></invoke>\n</m:calls>',
    ),
    "keys as tags": (
        chatml(each("<use {{ f.name }}>" + arguments("<{{ k }}>" + TEXT + "</{{ k }}>") + "</use>")),
        "<use post><text>42</text><copies>2</copies></use><use ping></use>",
    ),
    "other keys and a counter, as Command R's": (
        chatml(
            "<|START_ACTION|>["
            + each('{"n": "{{ loop.index0 }}", "tool_name": "{{ f.name }}", "input": ' + JSON + "}", ",")
            + "]<|END_ACTION|>"
        ),
        f'<|START_ACTION|>[\n{{"n": "7", "tool_name": "post", "input": {ARGUMENTS}}},\n'
        '{"n": "8", "tool_name": "ping", "input": {}}\n]<|END_ACTION|>',
    ),
    "the name as a key, as Apertus's": (
        chatml("<|tools_prefix|>[" + each('{"{{ f.name }}": ' + JSON + "}", ", ") + "]<|tools_suffix|>"),
        f'<|tools_prefix|>[{{"post": {ARGUMENTS}}}, {{"ping": {{}}}}]<|tools_suffix|>',
    ),
    "Python with no tag, as Llama 4's": (
        chatml("[" + each("{{ f.name }}(" + arguments("{{ k }}={{ v | tojson }}", ", ") + ")", ", ") + "]"),
        '[post(text="42", copies=2), ping()]',
    ),
    "Python in which every value is quoted": (
        chatml("[" + each("{{ f.name }}(" + arguments('{{ k }}="{{ v }}"', ", ") + ")", ", ") + "]"),
        '[post(text="42", copies=2), ping()]',
    ),
    "a list with no tag": (
        chatml("[" + each("{{ f | tojson }}", ", ") + "]"),
        f'[{{"name": "post", "arguments": {ARGUMENTS}}}, {{"name": "ping", "arguments": {{}}}}]',
    ),
    "a dictionary printed as Python's": (
        chatml(each('<tool_call>{"name": "{{ f.name }}", "arguments": {{ f.arguments }}}</tool_call>')),
        f'<tool_call>{{"name": "post", "arguments": {ARGUMENTS}}}</tool_call><tool_call>{{"name": "ping"}}</tool_call>',
    ),
    "words and no tags": (
        chatml(each("Action: {{ f.name }}\nAction Input: " + JSON, "\n\n")),
        f"Action: post\nAction Input: {ARGUMENTS}\nAction: ping\nAction Input: {{}}",
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_calls_are_read_in_the_notation_that_the_template_writes(shape):
    template, turn = SHAPES[shape]
    chat = PolicyFormat(tokenizer_for(template))
    assert read(chat, f"<think>{turn}</think>{turn}").calls == (POST, PING)
    assert [call.name for call in read(chat, turn[: turn.index("copies")]).calls] == [""]
    assert read(chat, "It is 55.").answer == "It is 55."


def test_a_result_quotes_the_id_that_the_model_gave_its_call():
    def results(template, turn):
        chat = PolicyFormat(tokenizer_for(template))
        return chat.decode(chat.results(["a", "b"], read(chat, turn).written))

    assert "Return of functions.post:4: a" in results(KIMI, KIMI_TURN)
    assert "Return of functions.ping:5: b" in results(KIMI, KIMI_TURN)
    assert "a for a1b2c3d4e" in results(NEMO, NEMO_TURN)
    assert "a for call00000" in results(NEMO, NEMO_TURN.replace("a1b2c3d4e", "short"))


def test_a_notation_that_only_the_tokenizer_names_is_read():
    template = chatml("")
    chat = PolicyFormat(tokenizer_for(template, more=["<|tool_calls_section_begin|>", "<seed:think>", "</seed:think>"]))
    assert not chat.is_told_tools
    assert read(chat, f"<seed:think>{KIMI_TURN}</seed:think>{KIMI_TURN}").calls == (POST, PING)


def test_a_thought_is_learned_from_the_template():
    chat = PolicyFormat(tokenizer_for(chatml("", thought="<aside>{{ m.reasoning_content }}</aside>")))
    assert read(chat, "<aside>40?</aside>55").answer == "55"
    assert read(chat, "<aside>40?").answer == ""


def test_a_thought_is_dropped_though_the_template_writes_only_final_messages():
    template = (
        "{% for m in messages %}<|start|>{{ m.role }}{{ '<|channel|>final' if m.role == 'assistant' }}<|message|>"
        "{{ m.content }}{{ '<|return|>' if loop.last and m.role == 'assistant' else '<|end|>' }}{% endfor %}"
        "{{ '<|start|>assistant' if add_generation_prompt }}"
    )
    chat = PolicyFormat(tokenizer_for(template))
    text = "<|channel|>analysis<|message|>40?<|end|><|start|>assistant<|channel|>final<|message|>55"
    assert read(chat, text).answer == "55"
    assert chat.stop_ids == {chat.added_tokens["<|return|>"]}


def test_a_template_that_writes_calls_and_lists_no_tools_is_shown_both():
    template, _ = SHAPES["keys as tags"]
    chat = PolicyFormat(tokenizer_for(template.replace("{{ tools | tojson }}", "")))
    prompt = chat.decode(chat.prompt("Go.", TOOLS))
    assert "<use the tool><key>value</key></use>" in prompt and "Posts a note." in prompt


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (chatml(each("<call>{{ f.name }}</call>")), "leaves out the arguments"),
        (chatml(each("<call>" + JSON + " to {{ f.name }}</call>")), "name does not come before its arguments"),
        (chatml(each("run {{ f.name }} " + arguments("--{{ k }} {{ v }}", " "), "\n")), "neither JSON, nor"),
        (chatml(each("<c>{{ f.name }}" + arguments("<k>{{ k }}<v>{{ (v | string)[:8] }}</v>") + "</c>")), "wrongly"),
        (chatml("", thought="{{ m.reasoning_content }} "), "nothing marks where a thought begins and ends"),
        ("{{ raise_exception('no chat here') }}", "refuses: no chat here"),
        ("{{ 1 / 0 }}", "refuses: division by zero"),
        ("Hello.", "leaves out what the user says"),
        ("{{ messages[-1].content }}", "leaves out all that follows the model's first turn"),
    ],
)
def test_a_template_that_cannot_be_read_is_refused_with_the_cause(template, cause):
    with pytest.raises(InputError, match=cause):
        PolicyFormat(tokenizer_for(template))
