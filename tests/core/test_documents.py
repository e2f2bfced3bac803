import pytest

from simrl import InputError
from simrl.core.documents import read_yaml


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("1e-2", 0.01),
        (".5", 0.5),
        ("-3", -3),
        ("True", True),
        ("~", None),
        ("'12'", "12"),
        ('"\\ud83d\\ude00"', "😀"),
        *((text, text) for text in ("NO", "on", "12:30", "2026-01-05", "01234", "0x1F", "1_000", ".inf", "${HOME}")),
        *((text, text) for text in ("{{ x }}", "{label}")),
    ],
)
def test_a_plain_value_is_what_json_would_make_it_and_else_text_as_typed(write, typed, value):
    read = read_yaml(write("a.yaml", f"key: {typed}"))["key"]
    assert (read, type(read)) == (value, type(value))


def test_keys_are_text(write):
    assert list(read_yaml(write("a.yaml", "on: x\n1: y\nnull: z"))) == ["on", "1", "null"]


def test_a_placeholder_needs_no_quotes_inside_a_mapping_but_a_blank_value_is_still_null(write):
    assert read_yaml(write("a.yaml", "a: {label: {label}}\nb: {c: }")) == {"a": {"label": "{label}"}, "b": {"c": None}}


def test_keys_and_entries_know_their_lines(write):
    document = read_yaml(write("a.yaml", "a: 1\n\nb:\n  - x\n  - y"))
    assert document.places["b"].line == 3
    assert [place.line for place in document["b"].places] == [4, 5]


def test_own_keys_win_over_merged_ones_and_aliases_are_copies(write):
    document = read_yaml(write("a.yaml", "a: &a {x: 1, y: 2}\nb: {<<: *a, x: 3}\nc: *a"))
    assert document["b"] == {"x": 3, "y": 2}
    assert document["c"] is not document["a"]


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (path := tmp_path / "a.yaml").write_bytes("\ufeffa: |\r\n  é\r\n  x\r\nb: {c}\r\n".encode())
    assert read_yaml(path) == {"a": "é\nx\n", "b": "{c}"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: 1\nb: 2\na: 3", ":3: the key 'a' is repeated; it is also on line 1"),
        ("a: 1\nb: Note: this", ":2: not valid YAML.*put quotes"),
        ("a: 1\nb: {x} is here", ":2: not valid YAML.*put quotes"),
        ("a:\n\tb: 1", ":2: .*not tabs"),
        ("a: 1\nb: {text: one, or two}", ":2: 'or two' has no value"),
        ("a: !!python/name:os.system x", ":1: the tag .* is not read"),
        ("a: 1\nb: \x07", ":2: a control character"),
        ("a: 1\n---\nb: 2", ":2: not valid YAML"),
        ("```yaml\na: 1\n```", ":1: .*remove the ``` lines"),
        ("a: 1\nb:\xa02\nc: 3", ":2: .*a no-break space"),
        ("# nothing", ":1: the file is empty"),
        ("a: &a [*a]", "nested more than 64"),
        ("a: " + "[" * 600 + "]" * 600, "nested more than 64"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(80)), "nested more than 64"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)), "1,000,000 values"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_yaml_is_refused_at_its_line(write, text, expected):
    with pytest.raises(InputError, match=expected):
        read_yaml(write("a.yaml", text))
