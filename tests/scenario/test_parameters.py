import json

import pytest

from simrl.scenario.dialects import schema_faults, validator
from simrl.scenario.parameters import arguments, as_one_object, with_argument
from simrl.scenario.schema import ToolSpec

ID, TEXT = {"type": "integer"}, {"type": "string"}
BY_ID = {"properties": {"id": ID, "note": TEXT}, "required": ["id", "note"], "additionalProperties": False}
BY_NAME = {"properties": {"name": TEXT, "note": TEXT}, "required": ["name", "note"], "additionalProperties": False}
COMPOSED = {
    "$ref": ({"$ref": "#/$defs/call", "$defs": {"call": BY_ID}}, ["id", "note"]),
    "allOf": ({"allOf": [{"properties": {"id": ID}, "required": ["id"]}, {"properties": {"note": TEXT}}]}, ["id"]),
    "anyOf": ({"anyOf": [BY_ID, BY_NAME]}, ["note"]),
    "oneOf": ({"oneOf": [{"$ref": "#/definitions/a"}, BY_NAME], "definitions": {"a": BY_ID}}, ["note"]),
    "if": ({"properties": {"id": ID}, "if": {"required": ["id"]}, "then": BY_ID}, []),
}


@pytest.mark.parametrize("form", COMPOSED)
async def test_a_twin_gets_the_arguments_of_a_composed_schema(form, write, play):
    schema, required = COMPOSED[form]
    assert arguments(schema).required == required
    write("twin.py", "class T:\n  def __init__(self, state): ...\n  def b(self, **given): return given")
    tools = [{"name": "a", "parameters": schema, "sql": "SELECT :id AS id, :note AS note"}]
    tools.append({"name": "b", "parameters": schema})
    tasks = "tasks: [{id: a, prompt: Go., checks: [{answer: {equals: done}}]}]"
    path, given = write("s.yaml", f"tools: {json.dumps(tools)}\ntwin: twin.py:T\n{tasks}"), {"id": 1, "note": "x"}
    turns = (await play(path, ("a", given), ("b", given), ("a", given | {"id": "one"}))).turns
    assert [json.loads(turn.observation) for turn in turns[:2]] == [[given], given]
    assert turns[2].is_error


@pytest.mark.parametrize("form", COMPOSED)
def test_an_added_argument_is_taken_by_every_branch(form):
    widened = with_argument(COMPOSED[form][0], "cursor", TEXT)
    assert validator(widened).is_valid({"id": 1, "note": "x", "cursor": "c"})
    assert "cursor" not in arguments(COMPOSED[form][0]).properties


@pytest.mark.parametrize("form", COMPOSED)
def test_a_chat_api_gets_one_object_that_takes_every_valid_call(form):
    flat = as_one_object(COMPOSED[form][0])
    assert flat.keys() <= {"type", "properties", "required", "description", "$defs", "definitions"}
    assert flat["properties"].items() >= {"id": ID, "note": TEXT}.items()
    assert validator(flat).is_valid({"id": 1, "note": "x"})
    assert form == "$ref" or f'"{form}"' in flat["description"]


def test_flattening_keeps_references_into_a_branch_and_each_form_of_an_argument():
    second = {"properties": {"id": TEXT, "other": {"$ref": "#/anyOf/0/properties/id"}, "tags": {"type": "array"}}}
    flat = as_one_object({"anyOf": [BY_ID, second]})
    assert not list(schema_faults(flat))
    assert not validator(flat).is_valid({"other": "text"})
    assert (flat["properties"]["id"], flat["properties"]["tags"]["items"]) == ({"anyOf": [ID, TEXT]}, {})


def test_a_default_is_found_behind_a_reference():
    properties = {"a": {"$ref": "#/$defs/n"}, "b": {"allOf": [{"$ref": "#/$defs/n"}], "default": 2}, "c": True}
    tool = ToolSpec(name="f", parameters={"properties": properties, "$defs": {"n": {"default": 1}}})
    assert tool.defaults == {"a": 1, "b": 2}
