from collections import Counter
from itertools import groupby

import pytest

from simrl import InputError
from simrl.run import run
from simrl.runs.store import RunStore
from simrl.train.curriculum import Curriculum
from simrl.train.generated import PREFIX
from simrl.train.plan import Plan
from tests.test_run import config

MIXED = ("train.generated.share=0.75", "train.generated.count=6", "train.generated.without=[dead_end]")


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("run")
    return lambda *more: Plan.of(config("scenario=mcp_perturb", "eval.tasks=2", *more)).with_generated(run_dir)


def drawn(plan, steps=3):
    return [group for step in range(1, steps + 1) for group in plan.groups(step)]


def test_their_share_of_the_groups_is_generated_and_evaluation_stays(plan):
    mixed, alone = plan(*MIXED), plan()
    tasks = [group.task for group in drawn(mixed)]
    assert sorted(Counter(task.scenario for task in tasks).values()) == [3] * 6 + [6]
    assert [task for task in tasks if task.scenario == "mcp_perturb"] == [group.task for group in drawn(alone)][:6]
    assert all(task.split == "train" and "dead_end" not in [p.name for p in task.perturbations] for task in tasks)
    assert mixed.evaluations() == alone.evaluations() and mixed.mixture.name == "mcp_perturb"
    assert mixed.identity().keys() - alone.identity().keys() == {setting.partition("=")[0] for setting in MIXED}


@pytest.mark.parametrize("curriculum", [0, 1])
def test_they_can_be_kept_to_the_warm_up(plan, curriculum):
    kept = ("train.warm_up_steps=1", "train.generated.warm_up_only=true", f"train.curriculum={curriculum}")
    assert sum(group.task.scenario.startswith(PREFIX) for group in Curriculum(plan(*MIXED, *kept)).groups(1)) == 6
    assert {group.task.scenario for group in Curriculum(plan(*MIXED, *kept)).groups(2)} == {"mcp_perturb"}


def test_they_run_on_their_twin_in_a_real_arm_and_clean_in_a_clean_one(plan):
    real = plan(*MIXED, "arm=real")
    assert {(name.startswith(PREFIX), spec.kind) for name, spec in real.specs["real"].items()} == {
        (True, "grounded"),
        (False, "real"),
    }
    assert not any(group.task.perturbations for group in drawn(real))


def test_packs_call_costs_and_guides_apply_to_them(plan):
    mixed = plan(*MIXED, "+train.mix.rate_limits=1", "train.call_cost=0.1", "train.guide=true")
    groups = [group for group in drawn(mixed, 1) if group.task.scenario.startswith(PREFIX)]
    assert len(groups) == 6 and all(group.guide and group.task.reward.call_cost == 0.1 for group in groups)
    assert len({tuple(p.name for p in group.task.perturbations) for group in groups}) == 1


def test_a_resumed_run_reads_its_own_files_and_generates_nothing(plan, monkeypatch):
    first = drawn(plan(*MIXED))
    monkeypatch.setattr("simrl.expansion.generation.scenarios.Generator", None)
    assert drawn(plan(*MIXED)) == first


def test_an_unknown_fault_is_refused_before_anything_is_written():
    with pytest.raises(InputError, match="did you mean 'dead_end'"):
        Plan.of(config("scenario=mcp_perturb", "eval.tasks=1", "train.generated.without=[deadend]"))


def test_tasks_in_a_row_come_from_one_scenario_across_steps_and_under_the_curriculum(plan):
    tasks = [group.task for group in drawn(plan(*MIXED, "train.in_a_row=3"))]
    assert all(len(list(row)) % 3 == 0 for _, row in groupby(task.scenario for task in tasks))
    assert len({task.seed for task in tasks}) == 24 and len({task.scenario for task in tasks}) == 7
    aimed = Curriculum(plan(*MIXED, "train.in_a_row=4", "train.curriculum=1")).groups(1)
    assert all(len(list(row)) % 4 == 0 for _, row in groupby(group.task.scenario for group in aimed))


@pytest.mark.long
@pytest.mark.slow
def test_a_real_arm_trains_on_them_and_its_summary_and_report_are_of_its_own_scenario(tmp_path, cli):
    brief = ("policy.tiny.episodes=40", "policy.tiny.steps=20", "eval.tasks=3", "eval.per_perturbation=0")
    folder, arm = tmp_path / "run", ("arm=real_perturbed", "train.guide=true", "train.in_a_row=2", "train.steps=2")
    run(config("scenario=mcp_perturb", *MIXED, *brief, *arm, "train.group_size=2", f"run_dir={folder}"))
    episodes = [episode for batch in RunStore(folder).batches("train") for episode in batch.episodes]
    assert all(episode.grade for episode in episodes)
    assert {episode.scenario.startswith(PREFIX) for episode in episodes} == {True, False}
    assert PREFIX not in (folder / "summary.json").read_text()
    assert cli("report", folder, "--out", tmp_path / "report.html").code == cli("compare", folder).code == 0
