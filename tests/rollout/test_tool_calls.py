import pytest
from hypothesis import given
from hypothesis import strategies as st

from simrl import Call, Tool
from simrl.rollout.notation.known import PLAIN, THINK
from simrl.rollout.tool_calls import format_call

PROPERTIES = {"path": {"type": "string"}, "lines": {"type": "array"}, "note": {"type": ["string", "null"]}, "all": {}}
TOOLS = [Tool("read", "", {"type": "object", "properties": PROPERTIES})]
READ = Call("read", {"path": "a"})

TAGS = st.sampled_from(
    ["<tool_call>", "</tool_call>", "<think>", "</think>", "<function=read>", "</parameter>", '"', "{"]
)
TEXT = st.lists(st.one_of(TAGS, st.text(max_size=4)), max_size=6).map("".join)


def parse_action(text, tools, *, thinking=False):
    """As the tiny policy's turns are read. `thinking` says that the prompt already opened a <think> block."""
    return PLAIN.read(text, tools, THINK if thinking else None)


def test_text_with_no_call_is_the_answer():
    assert parse_action(" It is 4.\n", TOOLS).answer == "It is 4."


@given(st.lists(st.builds(Call, st.just("read"), st.dictionaries(TEXT, TEXT, max_size=3)), min_size=1, max_size=3))
def test_calls_come_back_in_order_whatever_their_arguments_hold(calls):
    assert parse_action("Let me look.\n" + "\n".join(map(format_call, calls)), TOOLS).calls == tuple(calls)


@given(st.lists(st.tuples(TEXT, st.lists(st.integers(), max_size=2)), min_size=1, max_size=3))
def test_xml_calls_come_back_in_order_whatever_their_text_holds(values):
    text = "\n".join(
        f"<tool_call>\n<function=read>\n<parameter=path>\n{path}\n</parameter>\n"
        f"<parameter=lines>\n{lines}\n</parameter>\n</function>\n</tool_call>"
        for path, lines in values
    )
    assert parse_action(text, TOOLS).calls == tuple(Call("read", {"path": p, "lines": lines}) for p, lines in values)


@given(TEXT, st.booleans())
def test_any_text_gives_calls_or_an_answer(text, thinking):
    action = parse_action(text, TOOLS, thinking=thinking)
    assert not (action.calls and action.answer)
    assert len(action.calls) <= text.count("<tool_call>")


@pytest.mark.parametrize(("opening", "thinking"), [("<think>", False), ("Well.\n<think>", False), ("", True)])
def test_a_call_drafted_in_thought_and_then_made_runs_once(opening, thinking):
    text = f"{opening}Perhaps {format_call(READ)}</think>\n{format_call(READ)}"
    assert parse_action(text, TOOLS, thinking=thinking).calls == (READ,)


def test_a_thought_that_never_ends_is_neither_call_nor_answer():
    action = parse_action(f"<think>{format_call(READ)}", TOOLS)
    assert (action.calls, action.answer) == ((), "")


def test_arguments_may_be_the_text_of_an_object():
    assert parse_action(
        '<tool_call>{"name": "read", "arguments": "{\\"path\\": \\"a\\"}"}</tool_call>', TOOLS
    ).calls == (READ,)


@pytest.mark.parametrize(
    "inside",
    [
        '{"name": "read", "arguments": {"path": "a"',
        '{"name": "read"}{"name": "read"}',
        '{"name": "read", "arguments": {"path": NaN}}',
        '{"name": "read", "arguments": {"path": "\\ud800"}}',
        "[]",
        "[" * 100_000,
        "<function=read><parameter=path>a",
    ],
    ids=lambda text: text[:50],
)
def test_an_unreadable_call_is_kept_as_one_and_spares_the_next(inside):
    calls = parse_action(f"<tool_call>{inside}</tool_call>{format_call(READ)}", TOOLS).calls
    assert calls == (Call("", inside), READ)


def test_xml_parameters_take_their_types_from_the_schema():
    values = {"path": "007", "lines": "[1, 2]", "note": "None", "all": "True"}
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    action = parse_action(f"<tool_call>\n<function=read>\n{parameters}</function>\n</tool_call>", TOOLS)
    assert action.calls == (Call("read", {"path": "007", "lines": [1, 2], "note": None, "all": True}),)


def test_an_xml_value_keeps_its_lines_and_tags():
    value = "  <think>\n</parameter> and </tool_call>\n"
    text = f"<tool_call><function=read><parameter=path>\n{value}\n</parameter></function></tool_call>"
    assert parse_action(text, TOOLS).calls == (Call("read", {"path": value}),)
