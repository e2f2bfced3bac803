import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simrl.rollout.notation.values import literal_or_text, read_members, typed

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(VALUES, st.sampled_from([repr, json.dumps]))
def test_a_value_comes_back_from_python_or_json(value, write):
    assert repr(read_members(f"(key={write(value)})", 0)[0]) == repr({"key": value})


@pytest.mark.parametrize(
    "text", ["007", "1 2", "[1 2]", "NaN", "Truest", "'\\ud800'", "[" * 100_000, "[" * 99 + "]" * 99]
)
def test_what_spells_no_value_stays_text(text):
    assert literal_or_text(text) is text


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (STRING, "7", "7"),
        (STRING, "null", "null"),
        (STRING, '"quoted"', '"quoted"'),
        (STRING, "[1]", "[1]"),
        (STRING | {"minLength": 5}, "7", "7"),
        (INTEGER, "7", 7),
        (INTEGER | {"minimum": 9}, "7", 7),
        (INTEGER, "seven", "seven"),
        ({"type": "boolean"}, "False", False),
        ({"type": "array", "items": STRING}, "['a', 1, 2]", ["a", 1, 2]),
        ({"type": "object"}, '{"a": null}', {"a": None}),
        ({}, "7", 7),
        ({"$ref": "#/$defs/zip"}, "75001", "75001"),
        ({"allOf": [{"$ref": "#/$defs/zip"}]}, "75001", "75001"),
        ({"anyOf": [{"$ref": "#/$defs/zip"}, {"type": "null"}]}, "75001", "75001"),
        ({"anyOf": [{"$ref": "#/$defs/zip"}, {"type": "null"}]}, "None", None),
        ({"anyOf": [STRING | {"pattern": "^[a-z]+$"}, INTEGER]}, "7", 7),
        ({"oneOf": [STRING, INTEGER]}, "7", "7"),
        ({"type": ["string", "null"]}, "1.10", "1.10"),
        ({"type": ["integer", "null"]}, "null", None),
        (STRING | {"nullable": True}, "null", None),
        ({"enum": ["2", "3"]}, "2", "2"),
        ({"enum": ["2", 3]}, "3", 3),
        ({"enum": ["true", "false"]}, "true", "true"),
        ({"const": "1"}, "1", "1"),
    ],
)
def test_text_takes_the_type_that_its_schema_asks_for(schema, text, value):
    root = {"properties": {"key": schema}, "required": ["key", "other"], "$defs": {"zip": STRING}}
    assert repr(typed({"key": text}, {}, root)) == repr({"key": value})


@pytest.mark.parametrize(
    "root",
    [
        {"allOf": [{"properties": {"a": STRING}}, {"properties": {"b": INTEGER}}]},
        {"$ref": "#/$defs/it", "$defs": {"it": {"properties": {"a": STRING, "b": INTEGER}}}},
        {"properties": {"b": INTEGER}, "additionalProperties": STRING},
        {"patternProperties": {"^a": STRING, "^b": INTEGER}},
    ],
)
def test_an_argument_may_be_declared_anywhere_in_the_schema(root):
    assert typed({"a": "1", "b": "2"}, {}, root) == {"a": "1", "b": 2}


@pytest.mark.parametrize(("kind", "values"), [("point", {"x": 1, "y": 2}), ("label", {"x": "1", "y": "2"})])
def test_the_types_are_those_of_the_branch_that_the_call_chose(kind, values):
    branches = [
        {"properties": {"kind": {"const": name}, "x": schema, "y": schema}}
        for name, schema in (("point", INTEGER), ("label", STRING))
    ]
    assert typed({"x": "1", "y": "2", "kind": kind}, {}, {"oneOf": branches}) == values | {"kind": kind}
