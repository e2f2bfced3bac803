from random import Random

import pytest

from simrl import InputError
from simrl.core.documents import read_yaml
from simrl.core.files import BUNDLED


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


def _outcome(path):
    def whole(value):
        if isinstance(value, dict):
            return value.place, value.places, [(key, whole(item)) for key, item in value.items()]
        return (value.place, value.places, list(map(whole, value))) if isinstance(value, list) else repr(value)

    try:
        return whole(read_yaml(path))
    except InputError as error:
        return error.problems


@pytest.mark.filterwarnings("ignore::ruamel.yaml.error.ReusedAnchorWarning")
def test_the_fast_parser_changes_no_value_line_or_error(tmp_path, monkeypatch):
    pieces = [*"ab1:,[]{}?-#|>'\"&*!%@`\\ é\t\x85", ": ", "\n", "\n  ", "\n- ", "a: ", "&x ", "*x", "{a}", "|\n  "]
    frames = ["k: %s", "k: [%s]", "k: {a: %s}", "%s", "k: &x v\nj: %s\nl: 1", "k: |\n  %s\nj: 1", 'k: "%s"']
    rng = Random(0)
    texts = [rng.choice(frames) % "".join(rng.choices(pieces, k=rng.randint(1, 5))) for _ in range(800)]
    texts += ["k: !", "k: [? ,]", "k: |#", "|\n#\n", "k: [&x :]", "k: |\n  \n   a", "k: a\u2028b", "- " * 50_000]
    paths = [BUNDLED / "scenarios" / f"{name}.yaml" for name in ("mcp_perturb", "payments")]
    for number, text in enumerate(texts):
        paths.append(tmp_path / f"{number}.yaml")
        paths[-1].write_text(text)
    fast = list(map(_outcome, paths))
    monkeypatch.setattr("simrl.core.documents._MOST_MARKS", 0)
    assert fast == list(map(_outcome, paths))
