from itertools import combinations
from random import Random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simrl.core.episode import Episode, Grade
from simrl.runs.passes import score_tries


def scored(*tasks):
    """Each task is a list of outcomes, with None for a failure of the environment."""
    grades = [None if won is None else Grade(float(won), bool(won)) for task in tasks for won in task]
    return score_tries([Episode("t", 0, "", "done", (), grade=grade) for grade in grades], len(tasks[0]))


@given(st.lists(st.lists(st.booleans(), min_size=4, max_size=4), min_size=1, max_size=5), st.integers(1, 4))
def test_the_passes_are_means_over_every_choice_of_k_tries(tasks, k):
    figures, choices = scored(*tasks), [choice for task in tasks for choice in combinations(task, k)]
    assert figures["pass_at_k"][str(k)] == pytest.approx(fmean(map(any, choices)))
    assert figures["pass_hat_k"][str(k)] == pytest.approx(fmean(map(all, choices)))
    assert 0 <= figures["low"] <= figures["success"] <= figures["high"] <= 1
    assert figures["low"] < figures["high"]


def test_an_episode_without_a_grade_counts_for_nothing():
    figures = scored([1, 1, 1], [0, None, None], [None, None, None])
    assert figures.items() >= {"success": 0.5, "tasks": 2, "episodes": 4, "env_failures": 5}.items()
    assert figures["pass_hat_k"] == {"1": 0.5, "2": 1, "3": 1}
    assert scored([None]).items() >= {"success": None, "low": None, "pass_at_k": {}}.items()


def test_repeating_the_same_outcomes_does_not_narrow_the_interval():
    once, often = (scored(*[[task % 2] * tries for task in range(10)]) for tries in (1, 50))
    assert (often["low"], often["high"]) == (once["low"], once["high"])


def test_the_interval_covers_the_truth_when_tasks_differ_widely():
    rng, covered = Random(0), 0
    for _ in range(300):
        chances = [rng.betavariate(0.6, 0.4) for _ in range(20)]
        figures = scored(*[[rng.random() < chance for _ in range(4)] for chance in chances])
        covered += figures["low"] <= 0.6 <= figures["high"]
    assert covered >= 0.92 * 300


def test_draws_of_one_task_count_as_one_in_the_interval():
    def interval(distinct):
        grades = [Grade(float(won), won) for won in (True, False) * 100]
        episodes = [
            Episode("t", n, "", "done", (), grade=grade, fingerprint=str(n % distinct))
            for n, grade in enumerate(grades)
        ]
        scores = score_tries(episodes, 1)
        return scores["high"] - scores["low"]

    assert interval(200) < 0.15 and interval(4) == 1
