import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from simrl.core.episode import Turn
from simrl.runs.store import RunStore
from tests.runs.synthetic import SyntheticRun, write_experiment

SKILLS = {"real": 0.3, "controlled": 0.9, "real_perturbed": 0.9, "uncontrolled": 0.35}


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    return write_experiment(tmp_path_factory.mktemp("experiment"), SKILLS)


@pytest.fixture
def compare(cli, tmp_path):
    """compare(run, ...) writes those runs and returns the JSON of their comparison."""

    def compare(*runs):
        result = cli("compare", *(run.write(tmp_path) for run in runs), "--json")
        assert result.code == 0, result.err
        return result.json

    return compare


def pair(comparison, arm, baseline):
    (found,) = (d for d in comparison["differences"] if (d["arm"], d["baseline"]) == (arm, baseline))
    return found


def test_each_arm_and_the_start_have_an_interval_in_each_condition(cli, experiment):
    comparison = cli("compare", experiment, "--json").json
    assert list(comparison["arms"]) == ["controlled", "uncontrolled", "real_perturbed", "real"]
    for row, skill in [(comparison["start"], 0.3), *((comparison["arms"][arm], SKILLS[arm]) for arm in SKILLS)]:
        assert row["seeds"] == 3
        for level in (row["clean"], row["perturbed"], row["heldout"], row["per_perturbation"]["busy"]):
            assert level["low"] < level["mean"] == pytest.approx(skill)
            assert level["mean"] < level["high"]


@pytest.mark.parametrize(
    ("arm", "baseline", "mean", "verdict"),
    [
        ("controlled", "start", 0.6, "higher"),
        ("controlled", "real_perturbed", 0, "no detectable difference"),
        ("uncontrolled", "real", 0.05, "no detectable difference"),
        ("uncontrolled", "real_perturbed", -0.55, "lower"),
    ],
)
def test_paired_differences_have_a_verdict(cli, experiment, arm, baseline, mean, verdict):
    change = pair(cli("compare", experiment, "--json").json, arm, baseline)["perturbed"]
    assert (change["mean"], change["verdict"]) == (pytest.approx(mean), verdict)


@pytest.mark.parametrize("flags", [[], ["--markdown"]])
def test_every_table_says_what_it_rests_on(cli, experiment, flags):
    text = cli("compare", experiment, *flags).out
    assert text.count("on the real system; evaluated on test tasks. No world model took part.") == 7
    assert re.search(r"controlled - real_perturbed[ |]+\+0.0 \[-16.1, \+16.1\][ |]+no detectable difference", text)
    assert re.search(r"start[ |]+3[ |]+30.0 \[8.0, 52.0\]", text)
    assert "`real_perturbed` is the fair control" in text


def test_a_gain_in_simulation_on_training_tasks_says_so_under_every_table(cli, tmp_path):
    text = cli("compare", SyntheticRun(has_real=False, has_test_tasks=False).write(tmp_path)).out
    assert text.count("Measured in simulation only (grounded); evaluated on training tasks.") == 6
    assert "real system" not in text


def test_a_gain_that_holds_only_in_the_simulator_is_a_gap_and_no_result(compare):
    comparison = compare(*(SyntheticRun(seed=seed, skill=0.3, skill_in_simulator=0.9) for seed in range(3)))
    arm = comparison["arms"]["controlled"]
    assert (arm["perturbed"]["mean"], arm["simulated"]["perturbed"]["mean"]) == (0.3, 0.9)
    assert (arm["gap"]["perturbed"]["mean"], arm["gap"]["perturbed"]["verdict"]) == (0.6, "higher")
    assert pair(comparison, "controlled", "start")["perturbed"]["verdict"] == "no detectable difference"


def test_one_arm_under_two_simulators_is_two_rows(compare):
    comparison = compare(SyntheticRun(), SyntheticRun(simulator="llm", skill=0.5), SyntheticRun("real"))
    assert {label: arm["world_model"] for label, arm in comparison["arms"].items()} == {
        "controlled/grounded": False,
        "controlled/llm": True,
        "real": False,
    }
    assert pair(comparison, "controlled/grounded", "controlled/llm")["clean"]["mean"] == pytest.approx(0.3)
    assert comparison["provenance"].endswith(
        "A world model took part in training controlled/llm. "
        "No world model took part in training controlled/grounded, real or in the real evaluation."
    )


@pytest.mark.parametrize(
    ("counts", "said"),
    [
        ({"simulator_requests": 1}, "A world model took part in training controlled and in the real evaluation."),
        ({"judge_prompt_tokens": 9}, "No world model took part."),
    ],
)
def test_a_world_model_that_words_faults_took_part_and_a_judge_is_none(compare, counts, said):
    comparison = compare(SyntheticRun(edit=lambda phase, condition, episode: replace(episode, counts=counts)))
    assert comparison["provenance"].endswith(f"test tasks. {said}")


def test_the_cost_is_that_of_training(compare):
    always = {"skill": 1, "skill_at_start": 1}  # 3 steps of 4 episodes, with 3 calls under faults and 2 without.
    runs = [SyntheticRun(simulator="llm", **always), *(SyntheticRun("real", seed, **always) for seed in (0, 1))]
    arms = compare(*runs)["arms"]
    assert arms["real"]["spent"] == {"real_calls": 24, "simulator_prompt_tokens": 0, "simulator_completion_tokens": 0}
    assert list(arms["controlled"]["spent"].values()) == [0, 3600, 360]


def test_calls_are_counted_by_tool_and_invented_names_together(compare):
    def invent(phase, condition, episode):
        return replace(episode, turns=(*episode.turns, Turn(f"\x1b[2J{episode.seed}", {}, "Unknown tool.", True)))

    calls = compare(SyntheticRun(edit=invent))["arms"]["controlled"]["calls"]["perturbed"]
    assert calls == {"list_issues": 1, "close_issues": 1.8, "never_called": 0, "(no such tool)": 1}


def test_scores_are_compared_as_success_is(compare, cli, tmp_path):
    comparison = compare(*(SyntheticRun(seed=seed, skill=0.8 + seed / 100, scored=True) for seed in range(3)))
    level = comparison["arms"]["controlled"]["scores"]["f1_by_row"]["clean"]
    assert (level["low"], level["mean"], level["high"]) == pytest.approx((0.3926, 0.405, 0.4174), abs=1e-4)
    change = pair(comparison, "controlled", "start")["scores"]["f1_by_row"]["clean"]
    assert (change["mean"], change["verdict"]) == (pytest.approx(0.255), "higher")
    assert "40.5 [39.3, 41.7]" in cli("compare", tmp_path).out


def test_a_score_that_nothing_moves_is_a_note_and_not_a_table(compare, cli, tmp_path):
    def with_baseline(phase, condition, episode):
        return replace(episode, grade=replace(episode.grade, scores={"baseline": 0.25}))

    comparison = compare(SyntheticRun(edit=with_baseline))
    assert comparison["arms"]["controlled"]["scores"]["baseline"]["clean"]["mean"] == 0.25
    printed = cli("compare", tmp_path).out
    assert printed.count("baseline") == 1
    assert "baseline 25.0%" in printed


def test_one_seed_is_never_a_plain_verdict(compare):
    comparison = compare(SyntheticRun(), SyntheticRun("uncontrolled", skill=0.3))
    assert pair(comparison, "controlled", "uncontrolled")["clean"]["verdict"] == "higher, on one seed"
    assert "One seed only: controlled, uncontrolled." in comparison["notes"][0]


def test_arms_are_paired_on_the_seeds_that_both_have(compare):
    controlled = (SyntheticRun(seed=seed, skill=skill) for seed, skill in enumerate([0.1, 0.8, 0.8]))
    uncontrolled = (SyntheticRun("uncontrolled", seed, 0.5) for seed in (1, 2))
    comparison = compare(*controlled, *uncontrolled, SyntheticRun("real", 7))
    change = pair(comparison, "controlled", "uncontrolled")["clean"]
    assert (change["mean"], change["seeds"]) == (pytest.approx(0.3), 2)
    assert comparison["start"]["seeds"] == 4
    assert "real" not in [d["baseline"] for d in comparison["differences"]]
    assert "controlled and uncontrolled are paired on the 2 seeds that both have." in comparison["notes"]
    assert "controlled and real have no seed in common" in " ".join(comparison["notes"])


def test_a_failed_environment_is_no_failure_of_the_policy(compare):
    def fail(phase, condition, episode):
        failed = phase == "after" and condition == "clean" and episode.seed >= 16
        return replace(episode, status="env_failure", grade=None, failure="timeout") if failed else episode

    comparison = compare(SyntheticRun(edit=fail))
    assert comparison["arms"]["controlled"]["clean"]["mean"] == 1
    assert "Episodes in which the environment failed are left out: 4 for controlled." in comparison["notes"]


def test_model_derived_grades_are_marked(compare):
    def derive(phase, condition, episode):
        return replace(episode, grade=replace(episode.grade, model_derived=True))

    assert "model-derived" in compare(SyntheticRun(simulator="llm", has_real=False, edit=derive))["notes"][-1]


def test_a_run_that_is_being_extended_counts_up_to_its_summary(cli, tmp_path):
    run = SyntheticRun("real")
    path = run.write(tmp_path)
    finished = cli("compare", path, "--json").json
    run.train(RunStore(path), [4, 5])
    assert cli("compare", path, "--json").json == finished


def test_a_run_of_no_steps_can_be_compared(compare):
    assert compare(SyntheticRun(steps=0))["start"]["calls"]["clean"] == {"close_issues": 0.3, "list_issues": 1}


def other_tasks(phase, condition, episode):
    return replace(episode, seed=episode.seed + 1)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({}, {"identity": {"scenario": "beef"}}, "the scenario tracker, or a pack or Python file of it, is not"),
        ({}, {"identity": {"learner.lr": 0.1}}, "learner.lr is 0.1 here, and null in"),
        ({}, {"steps": 4}, "train.steps is 4 here, and 3 in"),
        ({}, {"start": "other"}, "it began from other weights than"),
        ({}, {"edit": other_tasks}, "it was evaluated on other tasks than"),
        ({}, {"arm": "controlled"}, "it is controlled with seed 0, as is"),
        ({"has_real": False}, {"has_real": False, "simulator": "llm"}, "it was scored in the llm environment"),
        (
            {"simulator": "llm"},
            {"arm": "controlled", "seed": 1, "simulator": "llm", "identity": {"world_model.name": "small"}},
            'world_model.name is "small" here, and "big" in',
        ),
    ],
)
def test_runs_that_are_not_comparable_are_refused_with_the_cause(cli, tmp_path, first, second, cause):
    ours = SyntheticRun(**first).write(tmp_path / "a")
    theirs = SyntheticRun(**{"arm": "uncontrolled"} | second).write(tmp_path / "b")
    result = cli("compare", ours, theirs, "--json")
    assert (result.code, result.out) == (2, "")
    assert result.err.startswith(f"{theirs}:1: not comparable: {cause}")
    assert str(ours) in result.err


def test_a_setting_that_only_one_run_has_changed_from_its_default_parts_them(cli, tmp_path):
    SyntheticRun().write(tmp_path)
    SyntheticRun(seed=1, identity={"new.key": 1}).write(tmp_path)
    assert "new.key is 1 here, and its default in" in cli("compare", tmp_path).err


def test_a_run_counts_once_however_it_is_named(cli, tmp_path):
    path = SyntheticRun().write(tmp_path / "deep" / "down")
    (tmp_path / "latest").symlink_to(path)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert cli("compare", tmp_path, path, path / "run.sqlite", "--json").json["arms"]["controlled"]["seeds"] == 1


def test_an_unfinished_run_is_refused_by_name_and_noted_in_a_folder(cli, tmp_path):
    SyntheticRun().write(tmp_path)
    unfinished = SyntheticRun(seed=1, finished=False).write(tmp_path)
    named = cli("compare", unfinished)
    assert named.code == 2
    assert named.err.startswith(f"{unfinished}:1: this run has not finished")
    assert f"Left out, because they have not finished: {unfinished}." in cli("compare", tmp_path).out


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing", "no such folder"), ("empty", "there is no run here"), ("bad", "cannot read the run")],
)
def test_a_folder_with_no_run_is_refused(cli, write, tmp_path, name, cause):
    write("empty/notes.txt", "")
    write("bad/run.sqlite", "This is not a database, though it is long enough to be mistaken for one." * 9)
    result = cli("compare", tmp_path / name)
    assert result.code == 2
    assert cause in result.err


def test_names_stay_text_in_markdown_and_in_the_terminal(cli, tmp_path):
    name = "a|b <img src=x> *c* _d_ [e](f) [red]"

    def rename(phase, condition, episode):
        return replace(episode, turns=(Turn(name + "\x1b\n", {}, "", executed=True),))

    path = SyntheticRun(steps=0, edit=rename).write(tmp_path)
    page = MarkdownIt("commonmark").enable("table").render(cli("compare", path, "--markdown").out)
    assert "<td>a|b &lt;img src=x&gt; *c* _d_ [e](f) [red]\\x1b</td>" in page
    assert f"{name}\\x1b " in cli("compare", path).out
