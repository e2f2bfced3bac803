import json

import pytest

from simrl import load_scenario
from simrl.core.files import BUNDLED

PACKS = ["eventual_consistency", "flaky_api", "pagination", "partial_batches", "permissions", "rate_limits"]
LIST, CLOSE = ("list_issues", {"label": "bug"}), ("close_issues", {"ids": [1, 2, 3, 4, 5]})


@pytest.fixture
def always(tracker):
    return lambda pack: tracker(f"perturbations: [{{include: {pack}, probability: 1}}]")


def test_these_are_all_the_packs():
    assert sorted(path.stem for path in (BUNDLED / "scenarios/packs").glob("*.yaml")) == PACKS


@pytest.mark.parametrize("path", sorted((BUNDLED / "scenarios").glob("*.yaml")), ids=lambda path: path.stem)
def test_all_packs_fit_each_bundled_scenario_and_need_no_model(path):
    own = load_scenario(path).perturbations
    everything = load_scenario(path, PACKS).perturbations
    assert [p.model_dump() for p in everything[: len(own)]] == [p.model_dump() for p in own]
    assert len(everything) > len(own) and all(p.effect for p in everything[len(own) :])


@pytest.mark.parametrize("pack", PACKS)
async def test_each_pack_fires_and_a_stubborn_agent_still_succeeds(tracker, play, pack):
    path = tracker(f"perturbations: [include: {pack}]")
    episodes = [await play(path, *[LIST, CLOSE] * 6, seed=seed) for seed in range(6)]
    assert any(episode.perturbations for episode in episodes)
    assert all(episode.grade.success for episode in episodes)


async def test_pagination_pages_reads_and_leaves_writes_alone(always, play):
    listed, closed = (await play(always("pagination"), LIST, CLOSE)).turns
    assert len(json.loads(listed.observation)["items"]) == 3
    assert len(json.loads(closed.observation)) == 5


async def test_a_lagging_read_catches_up_by_the_third_try(always, play):
    turns = (await play(always("eventual_consistency"), LIST, CLOSE, LIST, LIST, LIST)).turns
    assert [len(json.loads(turn.observation)) for turn in turns[2:]] == [5, 5, 0]


async def test_the_rate_limit_lifts(always, play):
    turns = (await play(always("rate_limits"), *[LIST] * 6)).turns
    assert [turn.is_error for turn in turns] == [False, False, False, True, True, False]


def test_reads_and_writes_are_told_by_hint_then_by_sql_and_an_unknown_tool_is_both(tracker, write):
    write("tools.json", '[{"name": "hinted", "annotations": {"readOnlyHint": true}}, {"name": "unknown"}]')
    reads, writes = load_scenario(
        tracker("""
            tools:
              - from: tools.json
              - {name: tricky, sql: "SELECT replace('DELETE', 'a', 'b') AS updated -- no UPDATE"}
            perturbations: [{name: a, instruction: b, tools: reads}, {name: c, instruction: d, tools: writes}]
        """)
    ).perturbations
    assert reads.tools == ("list_issues", "hinted", "unknown", "tricky")
    assert writes.tools == ("close_issues", "unknown")


def test_each_tools_batch_is_the_list_that_it_requires(tracker):
    perturbations = load_scenario(
        tracker("""
            tools:
              - name: tag
                parameters: {properties: {filters: {type: array}, names: {type: array}}, required: [names]}
            perturbations: [include: partial_batches, {name: partial_batch, probability: 0.9}]
        """)
    ).perturbations
    assert [(p.name, p.tools, p.effect.argument, p.probability) for p in perturbations] == [
        ("partial_batch_ids", ("close_issues",), "ids", 0.9),
        ("partial_batch_names", ("tag",), "names", 0.9),
    ]


def test_a_perturbation_that_finds_no_tool_of_its_kind_is_left_out(tracker):
    path = tracker("tools: [{name: close_issues, remove: true}]\ntasks: [{id: close, solution: null}]")
    assert [p.name for p in load_scenario(path, ["permissions", "partial_batches"]).perturbations] == ["expired_token"]
