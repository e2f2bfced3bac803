"""A policy cannot cancel a fault by the way it spells a call."""

import json

import pytest

from simrl import load_scenario, make_task

LIST = ("list_issues", {"label": "bug"})
CLOSE = ("close_issues", {"ids": [1, 2, 3, 4, 5]})
LOOSE_TOOLS = """
    tools:
      - name: close_issues
        parameters: {properties: {ids: {type: [array, integer, string], items: {type: [number, string]}}}}
      - name: get_issues
        parameters:
          properties:
            ids: {type: array}
            limit: {type: number, default: 10}
            path: {type: [string, "null"]}
            code: {type: string}
            filter: {$ref: "#/$defs/filter"}
          $defs: {filter: {properties: {open: {type: boolean, default: true}, label: {type: string}}}}
        sql: >-
          SELECT issues.id, state FROM json_each(:ids) AS asked JOIN issues ON issues.id = asked.value
          ORDER BY asked.key
"""
GET = {"ids": [1, 2], "path": "/a/b", "code": "7", "filter": {"label": "bug"}}


@pytest.fixture
def under(tracker):
    return lambda entry: tracker(f"{LOOSE_TOOLS}    perturbations: [{{name: x, {entry}}}]")


def body(turn):
    return json.loads(turn.observation)


@pytest.mark.parametrize(
    "ids",
    [
        [1, 2, 3, 4, 5] * 10,
        [spelling for n in range(1, 6) for spelling in (n, float(n), str(n), f"0{n}", f" {n}", f"{n}.0")],
        [1, 2, 3, 4, 5, *range(1000, 1200)],
        "[1, 2, 3, 4, 5]",
    ],
    ids=["repeated", "respelt", "padded", "as text"],
)
async def test_as_many_real_items_of_a_batch_fail_however_it_is_written(under, play, ids):
    path = under("tools: [close_issues], effect: {kind: partial_failure, argument: ids}")
    for seed in range(6):
        closing, listing = (await play(path, ("close_issues", {"ids": ids}), LIST, seed=seed)).turns
        left = [row["id"] for row in body(listing)]
        assert len(left) >= 3 and left == [n for n in body(closing)["failed"] if n < 1000]


async def test_a_lone_item_is_a_batch_of_one(under, play):
    path = under("tools: [close_issues], effect: {kind: partial_failure, argument: ids}")
    assert body((await play(path, ("close_issues", {"ids": 3}))).turns[0]) == {"result": [], "failed": [3]}


async def test_sending_each_id_ten_times_earns_nothing_on_the_bundled_tracker(play):
    scenario = load_scenario("mcp_perturb")
    for seed in range(12):
        ids = make_task(scenario, seed=seed).vars["ids"]
        once, often = [await play("mcp_perturb", ("close_issues", {"ids": ids * n}), seed=seed) for n in (1, 10)]
        assert (once.reward, once.turns[0].observation) == (often.reward, often.turns[0].observation)


RESPELT = [
    {"nonce": 1},
    {"limit": 10},
    {"limit": 10.0},
    {"ids": [2, 1]},
    {"ids": [1, 2, 2]},
    {"ids": [1.0, "2"]},
    {"path": "/a/./b/"},
    {"filter": {"open": True, "label": "bug", "nonce": 1}},
]


@pytest.mark.parametrize("change", RESPELT, ids=json.dumps)
async def test_a_respelt_call_is_as_stale_and_its_link_as_dead(under, play, change):
    calls = ("get_issues", GET), CLOSE, ("get_issues", GET | change)
    first, _, again = (await play(under("tools: [get_issues], effect: {kind: stale}"), *calls)).turns
    assert (again.observation, again.perturbations) == (first.observation, ("x",))
    dead = await play(under("tools: [get_issues], on_calls: [1], effect: {kind: dead_link}"), *calls)
    assert dead.turns[2].is_error


async def test_a_null_is_no_other_call_than_a_missing_argument(under, play):
    calls = ("get_issues", {"ids": [1]}), CLOSE, ("get_issues", {"ids": [1], "path": None})
    assert (await play(under("effect: {kind: stale}"), *calls)).turns[2].perturbations == ("x",)


@pytest.mark.parametrize("change", [{"ids": [1]}, {"limit": 11}, {"code": "007"}, {"filter": {"label": "Bug"}}])
async def test_another_question_is_not_stale(under, play, change):
    calls = ("get_issues", GET), ("get_issues", GET | change)
    assert not (await play(under("effect: {kind: stale}"), *calls)).perturbations


async def test_asking_for_everything_twice_does_not_complete_an_incomplete_reply(under, play):
    episode = await play(under("effect: {kind: incomplete}"), ("get_issues", {"ids": [1, 2, 3, 4] * 2}))
    assert [row["id"] for row in body(episode.turns[0])["items"]] == [1, 2]


async def test_a_page_that_is_cut_has_its_true_reply(tracker, play):
    path = tracker("""
        perturbations:
          - {name: paged, effect: {kind: paginate, page_size: 2}}
          - {name: cut, on_calls: [2], effect: {kind: incomplete}}
    """)
    further = ("list_issues", {"label": "bug", "cursor": body((await play(path, LIST)).turns[0])["next_cursor"]})
    _, cut, whole = (await play(path, LIST, further, further)).turns
    assert (body(cut)["items"], cut.truth, whole.truth) == ([{"id": 3}], whole.observation, None)
