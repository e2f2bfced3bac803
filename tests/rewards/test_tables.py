import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simrl import InputError, load_scenario
from simrl.rewards.tables import score_table

GOLD = [
    {"Item": "Red Fox", "Unit Price": 1200, "Sold": "2029-03-02"},
    {"Item": "Owl", "Unit Price": 5, "Sold": "2029-07-01"},
]
EVALUATION = {
    "required": ["item", "unitprice", "sold"],
    "unique_columns": ["item"],
    "eval_pipeline": {
        "item": {"preprocess": ["norm_str"], "metric": ["exact_match"]},
        "unitprice": {"preprocess": ["extract_number"], "metric": ["number_near"], "criterion": 0.02},
        "sold": {"preprocess": ["norm_date"], "metric": ["date_near"]},
    },
}
FOX, OWL = "Red Fox | 1200 | 2029-03-02", "Owl | 5 | 2029-07-01"


def table(*rows, header="Item | Unit Price | Sold"):
    return "".join(f"| {line} |\n" for line in (header, ":-- | --- | --:", *rows))


def figures(response):
    score = score_table(response, GOLD, EVALUATION)
    return score.success, *(round(figure, 3) for figure in (score.f1_by_row, score.f1_by_item, score.reward))


def one_cell(cell, gold, judge=None, **comparison):
    evaluation = {"required": ["k", "v"], "unique_columns": ["k"], "eval_pipeline": {"v": comparison}}
    return score_table(table(f"a | {cell}", header="k | v"), [{"k": "a", "v": gold}], evaluation, judge=judge)


def test_the_metric_equals_the_reference_on_the_corpus(corpus):
    cases = [json.loads(line) for line in (corpus / "widesearch_scores.jsonl").read_text("utf-8").split("\n") if line]
    assert cases
    for case in cases:
        score = score_table(case["response"], case["gold"], case["evaluation"])
        assert {name: float(getattr(score, name)) for name in case["expected"]} == pytest.approx(
            case["expected"], abs=1e-6
        )


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (table(OWL, FOX), (True, 1, 1, 1)),
        (table(OWL, FOX).replace("\n", "\r\n"), (True, 1, 1, 1)),
        (table("**RED FOX** | $1,220.00 | March 2, 2029", "owl | 5.0 | 2029年7月"), (True, 1, 1, 1)),
        (f"{table('a | 1 | 2')}\nSo:\n```markdown\n{table(OWL, FOX)}```", (True, 1, 1, 1)),
        (table(FOX, OWL, "Owl | 9 | never"), (True, 1, 1, 1)),
        (table(FOX), (False, 0.667, 0.667, 0.667)),
        (table(FOX, OWL, "Bat | 1 | 2029-01-01"), (False, 0.8, 0.8, 0.8)),
        (table("Red Fox | 1230 | 2029-04-02", "Owl | 5 | 2029-08-02"), (False, 0, 0.667, 0.5)),
        (table("Red Fox | 1200", OWL), (False, 0.5, 0.833, 0.75)),
        (table("Red Fox | 1200", header="Item | Unit Price"), (False, 0, 0, 0)),
        (table(), (False, 0, 0, 0)),
        ("No idea.", (False, 0, 0, 0)),
    ],
)
def test_rows_and_items_are_scored(response, expected):
    assert figures(response) == expected


def test_keys_alone_earn_item_f1_but_no_reward():
    assert figures(table("Red Fox | ? | ?", "Owl | ? | ?")) == (False, 0, 0.333, 0)


def test_spelling_one_key_in_many_ways_is_paid_once():
    _, by_row, _, reward = figures(table(OWL, OWL.upper(), OWL.lower(), f"*{OWL}"))
    assert by_row > 1 and reward == 0.667


@pytest.mark.parametrize(
    ("cell", "gold", "comparison"),
    [
        ("no idea", "spring of that year", {"metric": ["date_near"]}),
        ("no idea", "their own shop", {"metric": ["url_match"]}),
        ("no idea", "free", {"preprocess": ["extract_number"], "metric": ["number_near"], "criterion": 0.1}),
        ("e", "red, green", {"metric": ["in_match"]}),
    ],
)
def test_a_hole_in_the_metric_is_closed_in_the_reward(cell, gold, comparison):
    score = one_cell(cell, gold, **comparison)
    assert (score.f1_by_item, score.reward) == (1, 0)
    assert one_cell(gold, gold, **comparison).reward == 1


@pytest.mark.parametrize(
    ("cell", "gold", "comparison", "right"),
    [
        ("[a](https://a.example/x)", "https://a.example/y", {"metric": ["url_match"]}, True),
        ("[a](https://a.example)", "https://a.example/y", {"metric": ["url_match"]}, False),
        ("https://b.example/y", "https://a.example/y", {"metric": ["url_match"]}, False),
        ("green", "red, green", {"metric": ["in_match"]}, True),
        ("12%", "0.12", {"preprocess": ["extract_number"], "metric": ["number_near"], "criterion": "0.001"}, True),
        ("5.0", 5, {"metric": ["exact_match"]}, True),
        ("N/A", None, {"metric": ["exact_match"]}, True),
    ],
)
def test_cells_are_compared_as_their_column_says(cell, gold, comparison, right):
    score = one_cell(cell, gold, **comparison)
    assert score.f1_by_row == score.reward == right


def test_a_judged_column_asks_the_judge_and_without_one_says_so():
    judged = {"metric": ["llm_judge"], "criterion": "Same city."}
    assert one_cell("NYC", "New York", lambda *asked: asked == ("NYC", "New York", "Same city."), **judged).success
    alone = one_cell("NYC", "New York", **judged)
    assert (alone.success, alone.unjudged_cells) == (False, 1)


@given(st.lists(st.lists(st.text(max_size=12) | st.sampled_from(["Owl", "5", "1e999", "99999999999 May"]), max_size=4)))
def test_any_response_gets_a_reward_between_0_and_1(rows):
    assert 0 <= score_table(table(*map(" | ".join, rows)), GOLD, EVALUATION).reward <= 1


def test_an_evaluation_that_does_not_fit_the_gold_table_is_an_error():
    with pytest.raises(InputError, match="no column 'prize'"):
        score_table("", GOLD, {"required": ["item", "prize"]})


TASK = "tasks:\n  - id: labels\n    prompt: Tabulate the docs issues.\n    checks:\n      - table: "


@pytest.mark.parametrize(
    "source",
    ['{sql: "SELECT id, label FROM issues WHERE id > 5"}', "{rows: [{id: 6, label: docs}]}", "{rows: gold.csv}"],
)
async def test_a_table_check_takes_its_rows_from_sql_the_file_or_a_csv(tracker, play, write, source):
    write("gold.csv", "ID,Label\n6,docs\n")
    path = tracker(TASK + source)
    right = await play(path, task="labels", answer=table("#6 | Docs", header="id | label"))
    wrong = await play(path, task="labels", answer=table("6 | docs", "7 | bug", header="id | label"))
    assert (right.reward, right.grade.success, wrong.reward) == (1, True, 0)
    assert wrong.grade.scores["f1_by_row"] == pytest.approx(2 / 3)
    assert wrong.grade.scores["keys_only_f1_by_item"] == 0.5


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("world", "needs a `state.world`"),
        ("{sql: SELECT lable FROM issues}", "no such column: lable"),
        ("{sql: SELECT id FROM issues WHERE 0}", "no rows"),
        ("{rows: [{id: 1}], unique_columns: [idd]}", "did you mean 'id'"),
        ("{rows: missing.csv}", "there is no file"),
        ("{required: [id]}", "either rows or sql"),
    ],
)
def test_a_table_check_that_cannot_work_is_refused_at_its_line(tracker, source, cause):
    with pytest.raises(InputError, match=rf"tracker\.yaml:6: .*{cause}"):
        load_scenario(tracker(TASK + source))
