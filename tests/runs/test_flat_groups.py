import pytest

from simrl import Episode, Grade
from simrl.runs.flat_groups import closing_note, flat_metrics, flat_summary, progress_note


def step(*groups, status="done", fired=("outage",)):
    return [
        Episode("t", 0, "", status, (), grade=Grade(reward, reward == 1), perturbations=fired, group=str(number))
        for number, group in enumerate(groups)
        for reward in group
    ]


def test_flat_groups_are_counted_by_cause():
    flat = flat_summary([flat_metrics(step([1, 1], [0, 0], [0, 1], [0.5, 0.5]))])
    assert (flat["share"], flat["solved"], flat["failed"], flat["failed_under"]) == (0.75, 0.25, 0.5, {"outage": 0.5})
    assert progress_note(flat) == "75% flat groups"
    assert "RL only" not in closing_note(flat)


@pytest.mark.parametrize(
    ("episodes", "said"),
    [
        (step(*[[1, 1]] * 7, *[[0, 0]] * 3), "in 30% every episode fails, mostly under outage. RL only strengthens"),
        (step([1, 1]), "Little is left to learn"),
        (step([0, 0], status="truncated"), "Raise the scenario's limits.calls"),
    ],
)
def test_a_run_that_learns_nothing_is_told_why(episodes, said):
    note = closing_note(flat_summary([flat_metrics(episodes)]))
    assert note.startswith("100.0% of the groups gave no gradient") and said in note


def test_steps_of_an_earlier_release_have_no_such_figure():
    assert flat_summary([{"train/success": 1}]) == {}


def test_a_guided_run_is_not_told_to_use_guides():
    note = closing_note(flat_summary([flat_metrics(step([0, 0]))]), is_guided=True)
    assert note == "100.0% of the groups were flat: in 100% every episode fails, mostly under outage."
