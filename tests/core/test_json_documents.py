import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simrl import InputError
from simrl.core.json_documents import read_json_values

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(values=st.lists(VALUES, min_size=1, max_size=3), indent=st.sampled_from([None, 2, "\t"]), escaped=st.booleans())
def test_any_json_is_read_back(tmp_path_factory, values, indent, escaped):
    path = tmp_path_factory.getbasetemp() / "values.json"
    path.write_text("\n".join(json.dumps(v, indent=indent, ensure_ascii=escaped) for v in values), encoding="utf-8")
    assert read_json_values(path) == values


def test_keys_know_their_lines(write):
    (document,) = read_json_values(write("a.json", '{"a": "x\\ny",\n\n "b": [\n1]}'))
    assert (document.places["b"].line, document["b"].places[0].line) == (3, 4)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": 1,\n"b": }', ":2: not valid JSON"),
        ('{"a": 1,\n"a": 2}', ":2: the key 'a' is repeated"),
        ("[1,\nNaN]", ":2: not valid JSON"),
        ("[1e999]", ":1: not valid JSON"),
        ("[" * 5000, "nested more than"),
        ('{"a": [1,\n]}', "remove the comma after the last item"),
        ('{"a": 1 // one\n}', ":1: .*JSON has no comments"),
        ("```json\n{}\n```", ":1: .*remove the ``` lines"),
        ("{\n\u201ca\u201d: 1}", ":2: .*straight double quotes"),
        ('{"a":\xa01}', ":1: .*a no-break space"),
        (" ", "the file is empty"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_json_is_refused_at_its_line(write, text, expected):
    with pytest.raises(InputError, match=expected):
        read_json_values(write("a.json", text))
