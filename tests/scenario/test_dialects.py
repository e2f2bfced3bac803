import pytest

from simrl.scenario.dialects import schema_faults, validator, violation

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DRAFT_2020 = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
TEXT, CENTS = {"type": "string"}, {"multipleOf": 0.01}


@pytest.mark.parametrize("draft", [{}, DRAFT_4, DRAFT_7, DRAFT_2020], ids=["none", "4", "7", "2020"])
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (CENTS, [19.99, 0.07, -4.35, 1e21, 10**400, "text"], [19.995, 1e-9, float("inf")]),
        ({"multipleOf": 3}, [9, 9.0], [10, 9.5]),
        ({"minimum": 0, "exclusiveMinimum": True}, [0.1], [0]),
        ({"maximum": 5, "exclusiveMaximum": False}, [5], [6]),
        ({"exclusiveMaximum": 5}, [4], [5]),
        ({"exclusiveMinimum": True}, [0, 1], []),
        (TEXT | {"nullable": True, "enum": ["a"]}, [None, "a"], ["b", 1]),
        ({"allOf": [TEXT], "x-nullable": True}, [None, "a"], [1]),
        (TEXT | {"nullable": False}, ["a"], [None]),
        ({"items": [TEXT, CENTS], "additionalItems": False}, [["a", 0.07]], [[1], ["a", 1, 2]]),
        ({"prefixItems": [TEXT], "items": False}, [["a"]], [[1], ["a", "b"]]),
        ({"dependencies": {"a": ["b"]}, "required": []}, [{"a": 1, "b": 2}], [{"a": 1}]),
        ({"dependentRequired": {"a": ["b"]}}, [{}], [{"a": 1}]),
        ({"const": 1}, [1], [2]),
        (DRAFT_7 | CENTS, [19.99], [0.001]),
        (
            {"patternProperties": {r"^\p{Lu}": TEXT, "b$": {"minLength": 2}}, "additionalProperties": False},
            [{"Éb": "xy"}, {}],
            [{"é": "x"}, {"É": 1}, {"Éb": "x"}],
        ),
    ],
)
def test_a_keyword_means_the_same_whichever_draft_is_named(draft, schema, good, bad):
    whole = draft | {"properties": {"value": schema}}
    assert not list(schema_faults(whole))
    assert [value for value in good + bad if violation(validator(whole), {"value": value})] == bad


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^[\p{L}\p{N} ]+$", "Zoë 2", "a-b"),
        (r"^\p{Script=Greek}\P{L}$", "λ1", "a1"),
        (r"^(?<y>\d{2})-\k<y>$", "12-12", "12-13"),
        (r"^\u{1F600}\cJ[^]$", "😀\n\n", "😀\n"),
        (r"^[\uD83D\uDE00-\ud83d\ude4f]$", "😁", "a"),
        (r"^\d+$", "12", "١٢"),
        (r"^[a-z]+$", "abc", "abc\n"),
        (r"^[\w-.]+$", "a-b.c", "é"),
        (r"^[.-\w\_\@]+$", "a-@", "a/"),
        (r"^[\W\d$]+$", "é1$", "_"),
        (r"^[^\D]\$$", "1$", "a$"),
        (r"(?i)\A(?P<word>[[:alpha:]]+)\Z", "ABC", "A1"),
        (r"^(a|aa)+$", "aaa", "a" * 80 + "!"),
    ],
)
def test_patterns_are_javascripts_and_cannot_hang(pattern, good, bad):
    assert not list(schema_faults({"pattern": pattern}))
    checker = validator({"pattern": pattern})
    assert violation(checker, good) is None
    assert violation(checker, bad) == f"{bad!r} does not match {pattern!r}"


def test_a_schema_that_refers_to_its_root_is_read_alike_at_every_depth():
    tree = DRAFT_7 | {"properties": {"price": CENTS, "child": {"$ref": "#"}}}
    assert not list(schema_faults(tree))
    assert violation(validator(tree), {"child": {"price": 19.99}}) is None


def test_a_reference_that_never_reaches_a_schema_is_a_fault():
    circle = {"$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}]}}}
    assert [keys for keys, _ in schema_faults(circle)] == [("$defs", "a", "anyOf", 0, "$ref")]
