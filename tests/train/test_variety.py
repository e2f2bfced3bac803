from collections import Counter

import pytest

from simrl import Call, EnvironmentSpec, InputError, run_episode
from simrl.rollout.scripted import CarefulAgent, ScriptedAgent
from simrl.scenario.tasks import Script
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
        ("{name: x, effect: {kind: paginate, page_size: 2}}", "adds an argument"),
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
