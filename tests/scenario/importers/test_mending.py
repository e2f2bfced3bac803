import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simrl import InputError, load_scenario
from simrl.core.documents import located
from simrl.core.errors import Place
from simrl.scenario.dialects import schema_faults, validator
from simrl.scenario.importers.mending import mend
from simrl.scenario.loading import load_with_notes

SOUND = {"name": "sound", "inputSchema": {"type": "object", "properties": {}}}
TEXT = {"type": "string"}


def taking(**properties):
    return {"type": "object", "properties": properties}


@pytest.fixture
def importing(write):
    def importing(tool, more=""):
        write("tools.json", json.dumps([SOUND, tool], indent=1))
        tasks = "tasks: [{id: a, prompt: Go., checks: [{answer: {equals: done}}]}]"
        return write("s.yaml", f"tools: [from: tools.json, {more}]\n{tasks}")

    return importing


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (
            taking(a=TEXT | {"required": True}, b=TEXT | {"required": False}),
            taking(a=TEXT, b=TEXT) | {"required": ["a"]},
        ),
        (
            taking(a=taking(b=TEXT | {"required": True}) | {"required": True}),
            taking(a=taking(b=TEXT) | {"required": ["b"]}) | {"required": ["a"]},
        ),
        ({"type": "object", "properties": [], "required": None}, taking()),
        (taking(a=TEXT) | {"required": "a"}, taking(a=TEXT) | {"required": ["a"]}),
        (taking(a=TEXT) | {"required": ["a", "a"]}, taking(a=TEXT) | {"required": ["a"]}),
        (taking(a="string", b=None), taking(a=TEXT, b={})),
        (taking(a={"type": "date", "description": None}), taking(a={})),
        (taking(a={"type": "List[str]", "items": "str"}), taking(a={"type": "array", "items": TEXT})),
        (taking(a={"minimum": "1", "maximum": "many"}), taking(a={"minimum": 1})),
        (taking(a=TEXT | {"pattern": "("}), taking(a=TEXT)),
        (taking(a={"$ref": "#/components/schemas/Gone", "title": "A"}), taking(a={"title": "A"})),
        ({"type": {"type": "str, optional"}, "q": {"type": "str"}}, taking(type=TEXT, q=TEXT)),
    ],
)
def test_a_sloppy_schema_is_mended_with_a_note(importing, written, meant):
    scenario, notes = load_with_notes(importing({"name": "sloppy", "inputSchema": written}))
    assert [tool.parameters for tool in scenario.tools] == [taking(), meant]
    assert notes and all("tools.json:" in str(note) and "'sloppy'" in note.cause for note in notes)


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        ({"name": "bad", "inputSchema": {"type": "string"}}, "must have `type: object`"),
        ({"name": "bad", "inputSchema": {"all": False}}, "example values"),
        ({"name": "bad", "inputSchema": "none"}, "'bad'"),
        ({"name": "bad", "args": {"a": TEXT}}, "under 'args'"),
        ({"name": "sound", "description": "Again."}, "also defined"),
        ({"type": "web_search"}, "has no schema"),
        ({"description": "Nameless."}, "with a `name`"),
        (None, "expected a tool"),
    ],
)
def test_a_tool_past_mending_is_left_out_with_a_note(importing, tool, cause):
    scenario, (note,) = load_with_notes(importing(tool))
    assert [(tool.name, tool.description) for tool in scenario.tools] == [("sound", "")]
    assert note.cause.startswith("left out") and cause in note.cause


def test_a_scenario_may_still_repair_or_remove_a_tool_itself_and_answers_for_its_own_mistakes(importing):
    bad = {"name": "bad", "inputSchema": taking(a={"type": "date"})}
    assert load_with_notes(importing(bad, "{name: bad, remove: true}"))[1] == []
    scenario, notes = load_with_notes(importing(bad, "{name: bad, parameters: {properties: {a: {type: string}}}}"))
    assert (scenario.tools[1].parameters, notes) == (taking(a=TEXT), [])
    with pytest.raises(InputError, match="there is no type 'strng'"):
        load_scenario(importing(bad, "{name: bad, parameters: {properties: {a: {type: strng}}}}"))


KEYWORDS = """type properties required items prefixItems anyOf allOf not $ref $defs enum pattern patternProperties
    minimum exclusiveMinimum multipleOf additionalProperties dependencies nullable $id $schema a""".split()  # noqa: SIM905
LEAVES = st.sampled_from([None, True, False, 0, 1.5, "a", "string", "#", "#/$defs/a", "(", "1"])
SCHEMAS = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYWORDS), inner, max_size=3)
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(KEYWORDS), SCHEMAS, max_size=4))
def test_whatever_was_written_the_mended_schema_is_valid_and_can_check_a_value(written):
    schema = located(written, Place("tools.json"))
    list(mend(schema))
    assert not list(schema_faults(schema))
    for value in ({"a": {"a": None}, "b": 1}, [1, "a"], 3, "a"):
        list(validator(schema).iter_errors(value))
