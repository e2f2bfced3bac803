from collections import Counter
from unittest.mock import patch

import pytest

from simrl import Episode, InputError
from simrl.core.documents import read_yaml
from simrl.run import run
from simrl.train.curriculum import Curriculum
from simrl.train.notes import setting_notes
from simrl.train.parts import MANY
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


HELD_OUT = TINY.replace("id: {name},", "id: {name}, split: test,")
FAULTY = "perturbations: [{{name: busy, probability: 0.2, effect: {{kind: error, message: busy}}}}]\n"


@pytest.fixture
def many(write, tmp_path):
    """60 scenarios to train on, 8 that are held out, and a pack."""
    (tmp_path / "many").mkdir()
    for number in range(68):
        write(f"many/s{number:02}.yaml", ((TINY if number < 60 else HELD_OUT) + FAULTY).format(name="ping"))
    write("many/pack.yaml", FAULTY.format())
    return "many"


def test_a_scenario_with_only_test_tasks_is_evaluated_and_never_trained_on(write):
    write("all/d.yaml", HELD_OUT.format(name="d"))
    mixed = plan("all", "train.curriculum=1")
    assert Counter(task.scenario for task in mixed.evaluations()["grounded", "clean"]) == dict.fromkeys("abcd", 2)
    aimed = [group.task for group in Curriculum(mixed).groups(1) + Curriculum(mixed).groups(2)]
    assert {task.scenario for task in drawn(mixed, range(1, 4)) + aimed} == set("abc")
    assert [spec.scenario.name for spec, _ in mixed.sources] == list("abc")
    assert "d is held out" in next(setting_notes(mixed))
    for refused, cause in ((("all/d.yaml",), "none is left to train on"), (("all", "+weights={d:2}"), "never trained")):
        with pytest.raises(InputError, match=cause):
            plan(*refused)


def test_a_large_mixture_is_evaluated_on_a_bounded_sample_that_no_seed_changes(many):
    first, second = (plan(many, "eval.total=20", "eval.per_perturbation=5", f"seed={seed}") for seed in (0, 1))
    wanted = first.evaluations()
    assert wanted == second.evaluations()
    assert [len(wanted["grounded", condition]) for condition in ("clean", "perturbed", "only:busy")] == [20, 20, 5]
    held_out = [task.scenario for task in wanted["grounded", "clean"] if task.scenario >= "s60"]
    assert (len(held_out), len(set(held_out)), len(first.mixture.evaluated)) == (10, 8, 18)
    assert len(plan(many).evaluations()["grounded", "clean"]) == 68 * 2


def test_a_large_mixture_reads_each_file_once_and_draws_only_from_those_that_it_uses(many):
    with patch("simrl.scenario.assembly.read_yaml", wraps=read_yaml) as read:
        mixed = plan(many, "eval.total=2")
    assert max(Counter(call.args[0].name for call in read.call_args_list if call.args[0].stem != "pack").values()) == 1
    used = {name for name, part in mixed.mixture.parts.items() if "tasks" in vars(part)}
    assert used == {*mixed.mixture.sample, *mixed.mixture.evaluated} and len(mixed.sources) == MANY
    assert Counter(task.scenario for task in drawn(mixed, range(1, 16))) == {f"s{n:02}": 2 for n in range(60)}
    assert len({task.seed for task in drawn(mixed, [1])}) == 8


def test_in_a_large_mixture_a_wrong_key_is_refused_at_once_and_wrong_sql_does_not_stop_the_run(many, write, capsys):
    sound = plan(many, "eval.total=2").mixture
    late, early = min(sound.trained.keys() - sound.sample.keys() - sound.evaluated.keys()), min(sound.sample)
    wrong = TINY.format(name="ping").replace("SELECT 1", "SELECT absent")
    write(f"many/{late}.yaml", wrong)
    mixed = plan(many, "eval.total=2")
    assert mixed.identity() != Plan(mixed.config, sound).identity()
    assert len(tasks := drawn(mixed, range(1, 16))) == 120 and late not in {task.scenario for task in tasks}
    assert capsys.readouterr().err.count(f"{late} is left out of training: many/{late}.yaml:") == 1
    write(f"many/{early}.yaml", wrong)
    with pytest.raises(InputError, match=rf"{early}\.yaml:\d+: tool 'ping': no such column"):
        plan(many, "eval.total=2")
    write(f"many/{late}.yaml", wrong.replace("vars:", "varz:"))
    with pytest.raises(InputError, match=rf"{late}\.yaml:\d+: unknown key 'varz'"):
        plan(many, "eval.total=2")


def test_a_dry_run_of_a_large_mixture_says_little(many, capsys):
    run(config(f"+scenario={many}", "eval.total=10", "dry_run=true"))
    printed = capsys.readouterr()
    assert "Evaluation: 5 distinct test tasks" in printed.out and "Not checked: the SQL and Python of" in printed.out
    assert "of 68 scenarios, 10 are evaluated" in printed.err and len((printed.out + printed.err).splitlines()) < 20
