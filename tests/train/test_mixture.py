from collections import Counter

import pytest

from simrl import Episode, InputError
from simrl.train.plan import Plan
from tests.test_run import config

TINY = """
tools: [{{name: ping, sql: SELECT 1 AS pong}}]
vars: {{n: {{range: [1, 999]}}}}
tasks: [{{id: {name}, prompt: "Ping {{n}}", checks: [{{called: ping}}], solution: [{{name: ping}}]}}]
"""


@pytest.fixture(autouse=True)
def three(write, tmp_path, monkeypatch):
    (tmp_path / "all").mkdir()
    for name in "abc":
        write(f"all/{name}.yaml", TINY.format(name=name))
    monkeypatch.chdir(tmp_path)


def plan(scenario, *overrides):
    return Plan.of(config(f"+scenario={scenario}", "eval.tasks=2", *overrides))


def drawn(plan, steps):
    return [group.task for step in steps for group in plan.groups(step)]


@pytest.mark.parametrize("weights", ["weights=[3,1]", "+weights={a:3}", "weights=[0.75,0.25]"])
def test_each_step_holds_each_scenario_by_its_weight(weights):
    mixed = plan("[all/a.yaml,all/b.yaml]", weights)
    for step in range(1, 6):
        assert Counter(task.scenario for task in drawn(mixed, [step])) == {"a": 6, "b": 2}


def test_a_scenario_gives_the_tasks_that_it_would_give_alone_whichever_step_is_asked_first():
    mixed = plan("all")
    late = drawn(mixed, [5])
    every = drawn(mixed, range(1, 6))
    assert every[-8:] == late
    own = [task for task in every if task.scenario == "b"]
    assert own == drawn(plan("all/b.yaml"), [1, 2])[: len(own)] and len(own) in (13, 14)


def test_a_folder_is_its_scenarios_in_any_order_and_other_weights_are_another_run(write):
    write("all/pack.yaml", "perturbations: [{name: busy, effect: {kind: error, message: busy}}]")
    listed, folder = plan("[all/c.yaml,all/a.yaml,all/b.yaml]"), plan("all", "weights=[5]")
    assert listed.identity() == folder.identity() != plan("all", "+weights={c:2}").identity()
    assert folder.mixture.name == "a+b+c"
    assert plan("[all/a.yaml]").identity() == plan("all/a.yaml").identity()


def test_each_scenario_is_evaluated_on_its_real_system_if_it_has_one():
    wanted = plan("[all/a.yaml,mcp_perturb]").evaluations()
    assert [task.scenario for task in wanted["real", "clean"]] == ["mcp_perturb"] * 2
    assert [task.scenario for task in wanted["grounded", "clean"]] == ["a", "a", "mcp_perturb", "mcp_perturb"]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (("[all,all/b.yaml]",), "both named 'b'"),
        (("all", "weights=[1,2]"), "weights has 2 entries, and scenario has 1"),
        (("all", "+weights={aa:2}"), "no scenario named 'aa'"),
        (("[]",), "name at least one"),
        ((".",), "this folder holds no scenario"),
        (("all", "simulator=llm", "world_model=tiny"), "learns one scenario"),
    ],
)
def test_a_wrong_mixture_is_refused_with_its_cause(overrides, cause):
    with pytest.raises(InputError, match=cause):
        plan(*overrides)


def test_a_resumed_run_keeps_the_test_tasks_that_it_stored():
    stored = [Episode("b", seed, "", "done", (), scenario="b") for seed in (7, 8)]
    fresh = plan("all").mixture
    resumed = fresh.tested_as_in(stored)
    assert [task.seed for task in resumed.parts["b"].tasks.evaluation] == [7, 8]
    assert resumed.parts["a"] == fresh.parts["a"]
