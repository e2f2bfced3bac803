import json
import math

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from simrl import Call, EnvironmentSpec, load_scenario, make_task

LIST = ("list_issues", {"label": "bug"})
CLOSE_ALL = ("close_issues", {"ids": [1, 2, 3, 4, 5]})


def body(turn):
    return json.loads(turn.observation)


def ids(rows):
    return [row["id"] for row in rows]


@pytest.fixture
def under(tracker):
    return lambda *entries: tracker("perturbations:\n" + "".join(f"  - {entry}\n" for entry in entries))


@pytest.fixture
async def start():
    opened = []

    async def start(path):
        scenario = load_scenario(path)
        opened.append(EnvironmentSpec(scenario).build())
        await opened[-1].reset(make_task(scenario))
        return lambda name, **arguments: opened[-1].step(Call(name, arguments))

    yield start
    for environment in opened:
        await environment.close()


@pytest.mark.parametrize("kind", ["error", "timeout"])
@pytest.mark.parametrize("executes", [True, False])
async def test_a_refusal_changes_state_exactly_when_it_executes(under, play, kind, executes):
    path = under(f"{{name: x, tools: [close_issues], executes: {executes}, effect: {{kind: {kind}, message: busy}}}}")
    episode = await play(path, CLOSE_ALL)
    turn = episode.turns[0]
    assert (turn.observation, turn.is_error, turn.executed, turn.perturbations) == ("busy", True, executes, ("x",))
    assert episode.reward == executes


async def test_a_timeout_executes_about_half_of_the_time(under, play):
    path = under("{name: x, effect: {kind: timeout}}")
    episodes = [await play(path, CLOSE_ALL, seed=seed) for seed in range(40)]
    assert all(episode.turns[0].executed == episode.grade.success for episode in episodes)
    assert 12 <= sum(episode.reward for episode in episodes) <= 28


async def test_a_wrong_call_neither_counts_nor_draws(under, play):
    episode = await play(under("{name: x, on_calls: [1], effect: {kind: error}}"), ("list_issues", {}), LIST, LIST)
    assert [turn.perturbations for turn in episode.turns] == [(), ("x",), ()]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.integers(0, 45), st.integers(1, 7))
async def test_the_pages_are_exactly_the_rows(tracker, start, count, size):
    rows = [{"id": n, "label": "bug" if n else "docs", "state": "open"} for n in range(count + 1)]
    call = await start(
        tracker(f"""
            state: {{tables: {{issues: {json.dumps(rows)}}}}}
            perturbations: [{{name: x, effect: {{kind: paginate, page_size: {size}}}}}]
        """)
    )
    pages = [body(await call("list_issues", label="bug"))]
    while pages[-1]["next_cursor"] is not None:
        pages.append(body(await call("list_issues", label="bug", cursor=pages[-1]["next_cursor"])))
    assert [n for page in pages for n in ids(page["items"])] == list(range(1, count + 1))
    assert len(pages) == max(1, math.ceil(count / size))


async def test_a_cursor_continues_its_snapshot_after_writes_and_when_the_fault_no_longer_fires(under, start):
    call = await start(under("{name: x, tools: [list_issues], on_calls: [1], effect: {kind: paginate, page_size: 3}}"))
    cursor = body(await call("list_issues", label="bug"))["next_cursor"]
    await call("close_issues", ids=[1, 2, 3, 4])
    for _ in range(2):
        assert body(await call("list_issues", label="bug", cursor=cursor)) == {
            "items": [{"id": 4}, {"id": 5}],
            "next_cursor": None,
        }
    assert body(await call("list_issues", label="bug", cursor=None)) == [{"id": 5}]


async def test_an_unknown_cursor_is_an_error(under, play):
    episode = await play(
        under("{name: x, effect: {kind: paginate, page_size: 2}}"), ("list_issues", {"label": "bug", "cursor": "zz"})
    )
    assert (episode.turns[0].is_error, episode.turns[0].executed) == (True, False)


async def test_a_further_page_of_a_write_does_not_write_again(tracker, start):
    call = await start(
        tracker("""
            tools: [{name: age, sql: "UPDATE issues SET id = id + 10 RETURNING id"}]
            perturbations: [{name: x, tools: [age], effect: {kind: paginate, page_size: 4}}]
        """)
    )
    await call("age", cursor=body(await call("age"))["next_cursor"])
    assert ids(body(await call("list_issues", label="docs"))) == [16]


async def test_a_tools_own_cursor_and_reply_shape_are_kept(tracker, write, start):
    write(
        "twin.py",
        """
        class Feed:
            def __init__(self, state): pass
            def feed(self, after=None):
                return {"posts": [4] if after else [1, 2, 3], "next": None if after else "own", "ok": True}
        """,
    )
    call = await start(
        tracker("""
            twin: twin.py:Feed
            tools: [{name: feed, parameters: {type: object, properties: {after: {type: string}}}}]
            perturbations:
              - name: x
                tools: [feed]
                effect: {kind: paginate, page_size: 2, cursor_argument: after, items: posts, next_cursor: next}
        """)
    )
    assert (await call("feed", after="own")).is_error
    pages = [body(await call("feed"))]
    while pages[-1]["next"]:
        pages.append(body(await call("feed", after=pages[-1]["next"])))
    assert [(page["posts"], page["ok"]) for page in pages] == [([1, 2], True), ([3], True), ([4], True)]


def test_the_cursor_is_offered_with_the_perturbation_off_and_a_reshaped_tool_has_no_output_schema(tracker):
    path = tracker("""
        tools:
          - {name: list_issues, sql: [], output_schema: {type: object}}
          - {name: close_issues, sql: [], output_schema: {type: object}}
        perturbations: [{name: x, tools: [list_issues], effect: {kind: paginate, page_size: 2}}]
    """)
    listing, closing = make_task(load_scenario(path)).under(()).tools
    assert (list(listing.parameters["properties"]), listing.output_schema) == (["label", "cursor"], None)
    assert (list(closing.parameters["properties"]), closing.output_schema) == (["ids"], {"type": "object"})


@pytest.mark.parametrize(("fraction", "count"), [(0.2, 1), (0.5, 3), (1, 5)])
async def test_the_items_that_fail_are_the_ones_left_undone(under, play, fraction, count):
    path = under(f"{{name: x, effect: {{kind: partial_failure, argument: ids, fraction: {fraction}}}}}")
    closing, listing = (await play(path, CLOSE_ALL, LIST)).turns
    assert len(body(closing)["failed"]) == count
    assert ids(body(listing)) == body(closing)["failed"]
    assert sorted(ids(body(closing)["result"]) + body(closing)["failed"]) == [1, 2, 3, 4, 5]


async def test_a_fraction_is_rounded_up_exactly(under, play):
    path = under("{name: x, effect: {kind: partial_failure, argument: ids, fraction: 0.28}}")
    assert len(body((await play(path, ("close_issues", {"ids": list(range(25))}))).turns[0])["failed"]) == 7


async def test_an_incomplete_reply_is_marked_and_keeps_the_truth_beside_it(under, play):
    episode = await play(under("{name: x, effect: {kind: incomplete}}"), LIST, ("list_issues", {"label": "none"}))
    cut, empty = episode.turns
    assert body(cut) == {"items": [{"id": 1}, {"id": 2}], "incomplete": True}
    assert ids(json.loads(cut.truth)) == [1, 2, 3, 4, 5]
    assert (empty.observation, empty.perturbations) == ("[]", ())


async def test_an_incomplete_reply_never_hides_which_items_failed(tracker, write, play):
    write("twin.py", "class T:\n  def __init__(self, state): pass\n  def close_issues(self, ids): return {'done': ids}")
    path = tracker("""
        twin: twin.py:T
        tools: [{name: close_issues, sql: []}]
        perturbations:
          - {name: batch, effect: {kind: partial_failure, argument: ids}}
          - {name: cut, effect: {kind: incomplete}}
    """)
    assert len(body((await play(path, CLOSE_ALL)).turns[0])["failed"]) == 3


async def test_stale_repeats_the_last_reply_to_the_same_call_only(under, play):
    path = under("{name: x, tools: [list_issues], on_calls: [1, 2, 3], effect: {kind: stale}}")
    turns = (await play(path, LIST, CLOSE_ALL, LIST, ("list_issues", {"label": "docs"}), LIST)).turns
    assert [(ids(body(turn)), turn.perturbations) for turn in turns[2:]] == [
        ([1, 2, 3, 4, 5], ("x",)),
        ([6], ()),
        ([], ()),
    ]


async def test_an_effect_that_does_not_execute_shows_a_reply_and_leaves_no_trace(under, play):
    path = under("{name: x, tools: [close_issues], executes: false, effect: {kind: incomplete}}")
    closing, listing = (await play(path, CLOSE_ALL, LIST)).turns
    assert (ids(body(closing)["items"]), closing.executed) == ([1, 2], False)
    assert ids(body(listing)) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "effect", ["kind: edit, drop: [absent]", "kind: withhold", "kind: partial_failure, argument: labels"]
)
async def test_an_effect_that_finds_nothing_to_change_lets_the_call_execute(tracker, play, effect):
    path = tracker(f"""
        tools:
          - name: close_all
            parameters: {{properties: {{labels: {{type: array}}}}}}
            sql: UPDATE issues SET state = 'closed' RETURNING id
        perturbations: [{{name: x, tools: [close_all], executes: false, effect: {{{effect}}}}}]
    """)
    closing, listing = (await play(path, ("close_all", {}), LIST)).turns
    assert (closing.perturbations, closing.executed, body(listing)) == ((), True, [])


@pytest.mark.parametrize("kind", ["grounded", "real"])
@pytest.mark.parametrize("order", [1, -1])
async def test_a_displaced_fault_has_no_say_in_whether_the_call_executes(tracker, kind, order):
    cut = {"name": "cut", "effect": {"kind": "malformed"}}
    page = {"name": "page", "executes": False, "effect": {"kind": "malformed", "body": "<html>"}}
    scenario = load_scenario(tracker(f"real: {{stand_in: true}}\nperturbations: {json.dumps([cut, page][::order])}"))
    async with EnvironmentSpec(scenario, kind).opened() as environment:
        await environment.reset(make_task(scenario))
        turn, grade = await environment.step(Call(*CLOSE_ALL)), await environment.grade("")
    expected = (("cut",), True, True) if order == 1 else (("page",), False, False)
    assert (turn.perturbations, turn.executed, grade.success) == expected


async def test_rollouts_of_a_group_meet_one_state_and_the_same_faults(play):
    calls = [("list_issues", {"label": "bug"}), ("close_issues", {"ids": [11, 12, 13]})] * 4
    first, second, other = [await play("mcp_perturb", *calls, seed=seed) for seed in (5, 5, 6)]
    assert first == second
    assert first.perturbations
    assert first.turns != other.turns


async def test_withhold_does_not_fire_where_it_hides_nothing(under, play):
    turn = (await play(under("{name: x, effect: {kind: withhold}}"), LIST)).turns[0]
    assert (ids(body(turn)), turn.perturbations) == ([1, 2, 3, 4, 5], ())
