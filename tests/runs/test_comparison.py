"""What a comparison says beyond success in each condition: scenarios, tasks, faults that fired, and other outcomes."""

import re
from dataclasses import replace

import pytest

from simrl.runs.comparison_tables import MOST_ROWS
from simrl.runs.store import RunStore
from tests.runs.synthetic import SyntheticRun, write_mixture


def edited(cli, folder, edit, **settings):
    """The JSON and the Markdown of a run whose episodes are each edit(episode)."""
    path = SyntheticRun(edit=lambda phase, condition, episode: edit(episode), **settings).write(folder)
    return cli("compare", path, "--json").json, cli("compare", path, "--markdown").out


def test_each_scenario_and_task_is_scored_in_its_own_environment(cli, tmp_path):
    write_mixture(tmp_path)
    write_mixture(tmp_path, "uncontrolled", solved={"notes": 1})
    comparison, text = cli("compare", tmp_path, "--json").json, cli("compare", tmp_path).out
    arm = comparison["arms"]["controlled"]
    assert (arm["clean"]["mean"], arm["heldout"]["mean"]) == (0.6, 0.8)
    means = {name: own["perturbed"]["mean"] for name, own in arm["per_scenario"].items()}
    assert means == {"notes": 0.4, "shop": 0.6, "tracker": 0.8}
    assert "heldout" not in arm["per_scenario"]["shop"]
    assert [own["clean"]["mean"] for own in arm["per_scenario"]["shop"]["per_task"].values()] == [1, 0.2]
    changes = comparison["differences"][-1]["per_scenario"]
    assert [changes[name]["clean"]["mean"] for name in means] == [0.3, 0, 0]
    assert re.search(r"notes +20.0 \[.*\] +40.0 \[.*\] +10.0 \[", text)
    assert re.search(r"shop: hard +0.0 +20.0 +20.0", text)


def test_a_mixture_says_which_results_are_real_and_takes_the_gap_on_those(cli, tmp_path):
    comparison, text = cli("compare", write_mixture(tmp_path), "--json").json, cli("compare", tmp_path).out
    assert comparison["provenance"].startswith(
        "Measured on the real system for tracker; in simulation only (grounded) for notes; "
        "in simulation only, on a stand-in (the scenario's twin) for shop;"
    )
    assert [name for name, own in comparison["scenarios"].items() if own["stand_in"]] == ["shop"]
    assert (comparison["tasks"], comparison["distinct_tasks"]) == (30, 30)
    assert re.search(r"controlled +100.0 +80.0 +\+20.0", text)


@pytest.mark.parametrize(
    ("said", "stand_in"), [({"stand_in": True}, True), ({"evaluation_environment": "a stand-in, it says"}, False)]
)
def test_a_stand_in_is_known_from_the_summarys_flag_and_not_from_its_words(cli, tmp_path, said, stand_in):
    store = RunStore(SyntheticRun().write(tmp_path))
    store.put_facts(summary=store.facts()["summary"] | said)
    comparison = cli("compare", tmp_path, "--json").json
    assert comparison["stand_in"] == ("in simulation only" in comparison["provenance"]) == stand_in
    assert ("gap" in comparison["arms"]["controlled"]) != stand_in


def test_success_is_given_for_the_episodes_in_which_a_fault_fired(cli, tmp_path):
    comparison, text = edited(
        cli, tmp_path, lambda episode: replace(episode, perturbations=()) if episode.seed < 15 else episode
    )
    fired = comparison["arms"]["controlled"]["when_fired"]
    partial = fired["perturbed"]["partial"]
    assert (partial["fired"], partial["episodes"], partial["success"]["mean"]) == (0.25, 5, 0.2)
    assert fired["per_perturbation"]["partial"] == partial
    assert "| partial | 0.0 (25) | 20.0 (25) |" in text


def test_false_successes_give_ups_and_repeated_writes_are_reported_where_they_were_measured(cli, tmp_path):
    def judged(episode):
        gave_up, failed = episode.seed == 19, not episode.grade.success
        outcomes = {
            "gave_up": gave_up,
            "false_success": failed and not gave_up,
            "repeated_writes": 3 * (episode.seed < 2),
        }
        return replace(episode, grade=replace(episode.grade, **outcomes))

    comparison, text = edited(cli, tmp_path / "judged", judged)
    arm = comparison["arms"]["controlled"]
    assert [arm[name]["perturbed"]["mean"] for name in ("false_success", "gave_up", "repeated_writes")] == [
        0.15,
        0.05,
        0.1,
    ]
    assert comparison["differences"][0]["false_success"]["perturbed"]["verdict"] == "lower, on one seed"
    assert re.search(r"\*\*false success\*\*.*\n\| start \| 65.0 \[.*\n\| controlled \| 15.0 \[", text)

    comparison, text = edited(cli, tmp_path / "unmeasured", lambda episode: episode)
    assert not {"false_success", "gave_up", "repeated_writes"} & comparison["arms"]["controlled"].keys()
    assert "other outcomes" not in text


def test_repeats_of_a_test_task_widen_the_intervals_and_are_counted(cli, tmp_path):
    def five(episode):
        return replace(episode, fingerprint=f"task {episode.seed // 4}")

    (repeated, text), (distinct, _) = (
        edited(cli, tmp_path / "five", five),
        edited(cli, tmp_path / "all", lambda same: same),
    )
    wide, narrow = (comparison["arms"]["controlled"]["clean"] for comparison in (repeated, distinct))
    assert wide["mean"] == narrow["mean"] == 0.8
    assert wide["low"] < 0.3 < 0.6 < narrow["low"]
    assert repeated["differences"][0]["clean"]["low"] < 0 < distinct["differences"][0]["clean"]["low"]
    assert (repeated["tasks"], repeated["distinct_tasks"]) == (20, 5)
    assert "the same 20 tasks (5 distinct)" in text


def test_a_run_with_no_fingerprints_says_what_it_cannot_know_or_learns_it_from_another(cli, tmp_path):
    def stored(fingerprint):
        return lambda phase, condition, episode: replace(episode, prompt="Close them.", fingerprint=fingerprint)

    SyntheticRun(edit=stored("")).write(tmp_path)
    alone = cli("compare", tmp_path, "--json").json
    assert alone["distinct_tasks"] is None
    assert "The 20 tasks have 1 distinct prompt." in alone["notes"][0]
    SyntheticRun(seed=1, edit=stored("same")).write(tmp_path)
    assert cli("compare", tmp_path, "--json").json["distinct_tasks"] == 1


def test_a_long_table_is_cut_and_the_json_is_whole(cli, tmp_path):
    def named(episode):
        return replace(episode, task=f"task_{episode.seed}")

    comparison, text = edited(cli, tmp_path, named, tasks=MOST_ROWS + 1)
    assert len(comparison["start"]["per_scenario"]["tracker"]["per_task"]) == MOST_ROWS + 1
    assert (f"task_{MOST_ROWS - 1} " in text, f"task_{MOST_ROWS} " in text) == (True, False)
    assert f"first {MOST_ROWS} rows" in text
