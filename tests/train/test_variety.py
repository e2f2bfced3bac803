import asyncio
import json
from collections import Counter

import pytest

from simrl import Call, EnvironmentSpec, InputError, run_episode
from simrl.rollout.scripted import CarefulAgent, ScriptedAgent
from simrl.scenario.tasks import Script
from simrl.train.notes import setting_notes
from simrl.train.plan import Plan
from tests.test_run import config

MIX = ("+train.mix.clean=0.2", "+train.mix.assorted_errors=0.5")


def plan(*settings, scenario="mcp_perturb"):
    return Plan.of(config(f"scenario={scenario}", "eval.tasks=5", *settings))


def tasks(plan, steps=25):
    return [group.task for step in range(1, steps + 1) for group in plan.groups(step)]


async def played(plan, task, agent):
    async with EnvironmentSpec(plan.mixture.scenarios[0]).opened() as environment:
        return await run_episode(environment, agent, task)


def test_groups_meet_each_stratum_in_its_share_and_arms_get_the_same_tools():
    controlled, uncontrolled = (tasks(plan(*MIX, f"arm={arm}")) for arm in ("controlled", "uncontrolled"))
    assert [task.under(()) for task in controlled] == uncontrolled
    kinds = Counter((len(task.perturbations), *(tool.name for tool in task.tools[3:])) for task in controlled)
    shares = {kind: count / len(controlled) for kind, count in kinds.items()}
    assert shares == pytest.approx({(0,): 0.2, (3, "wait", "give_up"): 0.5, (4,): 0.3}, abs=0.08)


def test_an_evaluation_does_not_move():
    assert plan(*MIX, "train.call_cost=0.5").evaluations() == plan().evaluations()


async def test_the_careful_agent_retries_waits_and_gives_up_under_a_mixed_in_pack():
    mixed = plan("+train.mix.assorted_errors=1")
    scenario = mixed.mixture.scenarios[0]
    episodes = [await played(mixed, task, CarefulAgent(scenario, task)) for task in tasks(mixed, 10)]
    assert all(episode.grade.success for episode in episodes)
    assert all(episode.grade.gave_up == ("assorted_dead_end" in episode.perturbations) for episode in episodes)
    assert {"wait", "give_up"} <= {turn.name for episode in episodes for turn in episode.turns}


async def test_calls_have_the_runs_price_in_training(tracker):
    priced = plan("train.call_cost=0.25", scenario=tracker())
    task = tasks(priced, 1)[0]
    wasteful = Script((Call("list_issues", {"label": "bug"}), *task.solution.calls))
    assert (await played(priced, task, ScriptedAgent(wasteful))).reward == 0.75


def test_a_changed_pack_is_another_run(write):
    def identity(message):
        pack = write("pack.yaml", f"perturbations: [{{name: x, effect: {{kind: error, message: {message}}}}}]")
        return plan(f"+train.mix={{{pack}:0.5}}").identity()

    assert identity("one") == identity("one") != identity("other")


@pytest.mark.parametrize(
    ("perturbation", "cause"),
    [
        ("Answer in verse.", "needs a world model"),
        ("{name: x, effect: {kind: paginate, page_size: 2}}", "changes a tool's arguments"),
    ],
)
def test_a_pack_that_the_scenarios_environment_cannot_carry_out_is_refused(tracker, write, perturbation, cause):
    pack = write("pack.yaml", f"perturbations:\n  - {perturbation}")
    with pytest.raises(InputError, match=f"pack.yaml:2: train.mix: .* {cause}"):
        plan(f"+train.mix={{{pack}:0.5}}", scenario=tracker())


def test_shares_over_one_and_unknown_packs_are_refused():
    with pytest.raises(ValueError, match=r"add up to 1\.1"):
        plan("+train.mix.clean=0.6", "+train.mix.outage=0.5")
    with pytest.raises(InputError, match="did you mean 'outage'"):
        plan("+train.mix.outrage=0.5")


def test_a_guide_needs_a_solution(tracker):
    with pytest.raises(InputError, match="no task has a `solution`"):
        plan("train.guide=true", "policy.model=x", scenario=tracker("tasks: [{id: close, solution: null}]"))


def test_settings_that_will_not_do_all_that_they_say_are_noted(tracker):
    assert list(setting_notes(plan(*MIX, "train.guide=true"))) == []
    (note,) = setting_notes(plan("+train.mix.token_expiry=0.5"))
    assert "token_expiry has nothing new for mcp_perturb" in note
    partly = tracker("tasks: [{id: ask, prompt: Say yes., checks: [{answer: {equals: 'yes'}}]}]")
    (note,) = setting_notes(plan("train.warm_up_steps=1", scenario=partly))
    assert "'ask' gets no guide" in note


def test_mixed_in_pagination_goes_past_the_first_page_of_a_tool_with_its_own_cursor(tracker, write):
    pack = write(
        "pack.yaml", "perturbations: [{name: x, tools: [list_issues], effect: {kind: paginate, page_size: 1}}]"
    )
    arguments = "{type: object, properties: {label: {type: string}, cursor: {type: string}}}"
    mixed = plan(
        f"+train.mix={{{pack}:1}}", scenario=tracker(f"tools: [{{name: list_issues, parameters: {arguments}}}]")
    )

    async def pages(task):
        async with EnvironmentSpec(mixed.mixture.scenarios[0]).opened() as environment:
            await environment.reset(task)
            first = json.loads((await environment.step(Call("list_issues", {"label": "bug"}))).observation)
            second = await environment.step(Call("list_issues", {"label": "bug", "cursor": first["next_cursor"]}))
        return first["items"], json.loads(second.observation)["items"]

    first, second = asyncio.run(pages(tasks(mixed, 1)[0]))
    assert len(first) == len(second) == 1 and first != second


def test_a_task_on_which_the_twin_fails_goes_unguided(write):
    write("twin.py", "class Twin:\n    def __init__(self, state): ...\n    def ping(self, n): return 10 // (n - 2)\n")
    scenario = """
    twin: twin.py:Twin
    tools: [{name: ping, parameters: {type: object, properties: {n: {type: integer}}, required: [n]}}]
    tasks:
      - id: ping
        prompt: Ping {n}.
        vars: {n: [1, 2]}
        checks: [{answer: {equals: ok}}]
        solution: [{name: ping, arguments: {n: "{n}"}}, {answer: ok}]
    """
    groups = plan("train.guide=true", "policy.model=x", scenario=write("ping.yaml", scenario)).groups(1)
    assert {(group.task.prompt, group.guide is None) for group in groups} == {("Ping 1.", False), ("Ping 2.", True)}


def test_a_warm_up_is_refused_under_verls_group_filter():
    with pytest.raises(InputError, match="samples nothing for verl's group filter"):
        plan("train.warm_up_steps=1", "learner=verl", "+learner.verl.algorithm.filter_groups.enable=true")
