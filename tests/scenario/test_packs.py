import json

import pytest

from simrl import Call, EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.core.draws import digest
from simrl.core.errors import InputError
from simrl.core.files import BUNDLED
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.tasks import Script

PACKS = ["eventual_consistency", "flaky_api", "pagination", "partial_batches", "permissions", "rate_limits"]
INCIDENTS = [
    *("forbidden", "lagging_reads", "lost_replies", "malformed_replies", "outage", "planted_instructions"),
    *("renamed_fields", "retired_tools", "retry_after", "silent_failures", "token_expiry", "write_conflicts"),
]
LIST, CLOSE = ("list_issues", {"label": "bug"}), ("close_issues", {"ids": [1, 2, 3, 4, 5]})


@pytest.fixture
def always(tracker):
    return lambda pack: tracker(f"perturbations: [{{include: {pack}, probability: 1}}]")


def test_these_are_all_the_packs():
    bundled = sorted(path.stem for path in (BUNDLED / "scenarios/packs").glob("*.yaml"))
    assert bundled == sorted([*PACKS, *INCIDENTS, "assorted_errors"])


@pytest.mark.parametrize("path", sorted((BUNDLED / "scenarios").glob("*.yaml")), ids=lambda path: path.stem)
def test_all_packs_fit_each_bundled_scenario_and_need_no_model(path):
    own = load_scenario(path).perturbations
    everything = load_scenario(path, [*PACKS, *INCIDENTS, "assorted_errors"]).perturbations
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


@pytest.mark.parametrize("pack", INCIDENTS)
async def test_each_perturbation_of_an_incident_fires_and_some_wordings_are_kept_for_testing(tracker, pack):
    scenario = load_scenario(tracker("tools: [{name: refreshAccessToken, sql: SELECT 1}]"), [pack])
    training, testing = (scenario.perturbations_for(condition) for condition in ("perturbed", "heldout"))
    seen, unseen = ({text for p in split for text in p.effect.texts} for split in (training, testing))
    assert training and testing and not seen & unseen
    script = Script((Call(*LIST), Call(*CLOSE)) * 6)
    async with EnvironmentSpec(scenario).opened() as environment:
        for perturbation in scenario.perturbations:
            for seed in range(30):
                task = make_task(scenario, seed=seed).under([perturbation])
                if (episode := await run_episode(environment, ScriptedAgent(script), task)).perturbations:
                    break
            assert episode.perturbations and not any("{retry_after}" in turn.observation for turn in episode.turns)


def test_a_pack_finds_the_tools_that_end_its_faults_or_is_left_out(tracker):
    packs = ["token_expiry", "write_conflicts"]
    assert [p.until for p in load_scenario(tracker(), packs).perturbations] == [("list_issues",)] * 2
    tools = "tools: [{name: log-in, sql: SELECT 1}, {name: catalog_index, sql: SELECT 1}, {name: new, sql: SELECT 1}]"
    assert load_scenario(tracker(tools), packs).perturbations[0].until == ("log-in",)
    amended = load_scenario(tracker(tools + "\nperturbations: [{include: token_expiry, lasts: {calls: 2}}]"))
    assert [(p.until, p.lasts.calls) for p in amended.perturbations] == [((), 2)] * 2


@pytest.mark.parametrize(
    ("packs", "released"),
    [([], "064eaf5e61fc27aa"), (PACKS, "71f139086b053fdf")],
)
async def test_a_scenario_of_release_0_1_meets_the_faults_and_gets_the_replies_that_it_did_then(packs, released):
    scenario, log = load_scenario("mcp_perturb", packs), []
    async with EnvironmentSpec(scenario).opened() as environment:
        for seed in range(30):
            task = make_task(scenario, "close", seed).under(scenario.perturbations)
            episode = await run_episode(environment, ScriptedAgent(Script(task.solution.calls * 6)), task)
            log.append([(turn.perturbations, turn.observation, turn.executed) for turn in episode.turns])
    assert digest(log) == released


def test_writes_in_brackets_is_refused_with_the_way_to_write_it(tracker):
    with pytest.raises(InputError, match="has `tools: writes`, with no brackets"):
        load_scenario(tracker("perturbations: [{name: a, instruction: b, tools: [writes]}]"))
