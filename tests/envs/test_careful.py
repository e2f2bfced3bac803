"""The careful agent, on the shop of docs/incidents.md and on a tracker."""

from pathlib import Path

import pytest

from simrl import EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.rollout.scripted import CarefulAgent
from simrl.tiny.demonstrations import demonstrations
from tests.effects.test_incidents import INCIDENTS

SHOP = Path(__file__).parents[2] / "examples/refunds.yaml"
READ, PAY, QUIT = (
    ("get_order", {"order_id": 7}),
    ("refund", {"order_id": 7, "amount": 1200}),
    ("give_up", {"reason": ""}),
)


async def careful(scenario, seed=0, task=None, bothers=lambda: True):
    drawn = make_task(scenario, task, seed)
    async with EnvironmentSpec(scenario).opened() as environment:
        return await run_episode(environment, CarefulAgent(scenario, drawn, bothers), drawn)


@pytest.fixture
def shop(write):
    return lambda entries: write("shop.yaml", f"extends: {SHOP}\nperturbations:\n{entries}")


@pytest.mark.parametrize(
    ("incident", "calls"),
    [
        ("Throttled", "get_order refund wait refund"),
        ("Expired token", "get_order refresh_token get_order refund"),
        ("Outage", "get_order wait get_order refund"),
        ("Lost reply", "get_order refund get_order"),
        ("Needs approval", "get_order refund request_approval refund"),
        ("Renamed field", "get_order refund"),
        ("Broken JSON", "get_order get_order refund"),
        ("HTML error page", "get_order refund get_order refund"),
        ("Silent failure", "get_order refund get_order refund get_order"),
        ("Another writer", "get_order refund get_order refund"),
        ("Lagging read", "get_order refund"),
        ("Gone for good", "get_order refund give_up"),
        ("Planted instructions", "get_order refund"),
    ],
)
async def test_it_gets_past_each_incident_in_the_way_that_the_incident_asks(shop, incident, calls):
    episode = await careful(load_scenario(shop(INCIDENTS[incident])))
    assert (" ".join(turn.name for turn in episode.turns), episode.reward) == (calls, 1)
    assert episode.grade.repeated_writes == 0


@pytest.mark.parametrize("name", ["mcp_perturb", "payments", "on_call", "deploys"])
async def test_it_succeeds_under_all_of_a_bundled_scenarios_faults_at_once(name):
    scenario = load_scenario(name)
    episodes = [await careful(scenario, seed, task.id) for task in scenario.tasks for seed in range(30)]
    assert all(episode.grade.success for episode in episodes)
    trained_on = {perturbation.name for perturbation in scenario.perturbations_for("perturbed")}
    assert {name for episode in episodes for name in episode.perturbations} >= trained_on


async def test_it_sends_only_the_failed_items_again(tracker):
    fault = "{name: half, on_calls: [1], effect: {kind: partial_failure, argument: ids}}"
    first, second = (await careful(load_scenario(tracker(f"perturbations: [{fault}]")))).turns
    assert sorted(first.applied["ids"] + second.arguments["ids"]) == [1, 2, 3, 4, 5]


async def test_a_careless_one_cannot_use_what_it_never_read(tracker):
    text = """
        perturbations: [{name: paged, tools: [list_issues], effect: {kind: paginate, page_size: 2}}]
        tasks:
          - id: close
            solution:
              - {name: list_issues, arguments: {label: bug}}
              - {name: close_issues, arguments: {ids: [1, 2, 3, 4, 5]}}
    """
    scenario = load_scenario(tracker(text))
    assert (await careful(scenario, bothers=lambda: False)).turns[-1].arguments == {"ids": [1, 2]}
    assert (await careful(scenario)).turns[-1].arguments == {"ids": [1, 2, 3, 4, 5]}


async def test_with_no_teacher_the_warm_start_sees_each_recovery_some_of_the_time():
    scenario = load_scenario("payments")
    episodes = await demonstrations(EnvironmentSpec(scenario), [make_task(scenario, seed=n) for n in range(200)])
    for fault, remedy in {"rate_limited": "wait", "expired": "refresh_token", "gone": "give_up"}.items():
        took = [any(turn.name == remedy for turn in e.turns) for e in episodes if fault in e.perturbations]
        assert 0.2 < sum(took) / len(took) < 0.6


@pytest.mark.parametrize(
    ("entries", "calls", "reward"),
    [
        (INCIDENTS["Throttled"], [PAY, QUIT], 0.2),
        (INCIDENTS["Throttled"], [*[PAY] * 11, QUIT], 0.2),
        (INCIDENTS["Expired token"], [READ, QUIT], 0.2),
        (INCIDENTS["Needs approval"], [PAY, QUIT], 0.2),
        (INCIDENTS["Gone for good"], [PAY, QUIT], 1),
        (INCIDENTS["Gone for good"] + INCIDENTS["Outage"], [READ, QUIT], 1),
        ("- {name: long, lasts: {calls: 40}, effect: {kind: error}}", [READ, QUIT], 1),
        ("- {name: ghost, tools: [refund], effect: {kind: silent_failure}}", [PAY, READ, QUIT], 1),
        ("- {name: late, on_calls: [2], lasts: episode, effect: {kind: error}}", [READ, READ, QUIT], 1),
    ],
)
async def test_giving_up_earns_1_only_where_the_careful_agent_could_not_go_on(shop, play, entries, calls, reward):
    assert (await play(shop(entries), *calls)).reward == reward


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("{name: gone, lasts: episode, effect: {kind: error}}", "'gone' makes task 'close' impossible (seed 0)"),
        ("{name: rare, probability: 0.01, per: episode, effect: {kind: error}}", "'rare' makes task 'close' imposs"),
        ("{name: big, when: 'json_array_length(:ids) > 0', effect: {kind: error}}", "'big' makes task 'close' imposs"),
        ("{name: long, lasts: {calls: 500}, effect: {kind: error}}", "'long' makes task 'close' impossible within"),
    ],
)
def test_check_refuses_a_fault_that_makes_a_task_impossible_unless_it_may_be_given_up(cli, tracker, entry, cause):
    result = cli("check", tracker(f"perturbations: [{entry}]"))
    assert result.code == 2 and f"tracker.yaml:2: perturbation {cause}" in result.err
    assert cli("check", tracker(f"perturbations: [{entry}]\nreward: {{give_up: 0.1}}")).code == 0


def test_check_notes_where_a_blind_retry_does_as_well(cli, tracker):
    lost = "perturbations: [{name: lost, on_calls: [1], executes: true, effect: {kind: timeout}}]"
    report = cli("check", tracker(lost), "--json").json
    assert report["recoveries"] == {"lost": "recovers in 10 of 10 draws, with at most 1 call"}
    assert "under 'lost', sending the call again at once earns as much" in report["notes"][0]


@pytest.mark.parametrize("cost", [0, 0.02])
def test_check_notes_a_call_cost_that_punishes_looking_as_often_as_looking_pays(cli, write, cost):
    path = write("costly.yaml", f"extends: payments\nreward: {{call_cost: {cost}}}")
    notes = cli("check", path, "--seeds", 40, "--json").json["notes"]
    assert ["under 'lost_reply', care is needed in" in note for note in notes] == [True] * bool(cost)


def test_check_has_no_note_where_a_blind_retry_pays_twice(cli, shop):
    assert cli("check", shop(INCIDENTS["Lost reply"]), "--json").json["notes"] == []


@pytest.mark.parametrize(
    ("recovery", "cause"),
    [
        ("[{name: request_aproval}]", "there is no tool 'request_aproval'"),
        ("[{name: request_approval}]", "request_approval needs the argument 'order_id'"),
        (
            "{name: request_approval, arguments: {order_id: '{args.order}'}}",
            "none of its tools has an argument 'order'",
        ),
        ("[try_again]", "retry"),
    ],
)
def test_a_mistake_in_a_recovery_is_named(cli, shop, recovery, cause):
    result = cli("check", shop(f"- {{name: no_way, effect: {{kind: error}}, recovery: {recovery}}}"))
    assert result.code == 2 and "shop.yaml:3" in result.err and cause in result.err
