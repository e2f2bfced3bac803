import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import stats
from scipy.special import expit

from simrl.runs.intervals import difference, estimate

EXPERIMENTS = 1000


def equal_arms(random, seeds, tasks, between_seeds, between_tasks, ease=0.0):
    """Two arms of one true skill. They share their tasks and their starts, and each has luck of its own in both."""
    shared = ease + random.normal(0, between_tasks, tasks) + random.normal(0, between_seeds, (seeds, 1))
    for _ in range(2):
        own = random.normal(0, between_tasks / 2, tasks) + random.normal(0, between_seeds, (seeds, 1))
        yield (random.random((seeds, tasks)) < expit(shared + own)).astype(float)


def true_success(between_seeds, between_tasks, ease=0.0):
    spread = np.sqrt(1.25 * between_tasks**2 + 2 * between_seeds**2)
    return expit(ease + spread * stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000)).mean()


def covers(interval, truth):
    return interval.low <= truth <= interval.high


@pytest.mark.parametrize(
    ("seeds", "tasks", "between_seeds", "between_tasks", "ease", "failing"),
    [
        pytest.param(3, 300, 0.3, 1.5, 0, 0, id="both vary"),
        pytest.param(3, 300, 0.3, 1.5, 2.5, 0, id="high success"),
        pytest.param(3, 100, 0.8, 0.5, 0, 0, id="mostly seeds"),
        pytest.param(3, 100, 0.05, 2.0, 0, 0, id="mostly tasks"),
        pytest.param(3, 100, 0, 0, 0, 0, id="noise alone"),
        pytest.param(3, 30, 0.3, 1.5, 0, 0, id="few tasks"),
        pytest.param(3, 100, 0.3, 1.5, 0, 0.2, id="environment failures"),
        pytest.param(2, 100, 0.3, 1.5, 0, 0, id="two seeds"),
        pytest.param(10, 100, 0.3, 1.5, 0, 0, id="ten seeds"),
    ],
)
def test_intervals_cover_at_about_95_percent(seeds, tasks, between_seeds, between_tasks, ease, failing):
    random, truth = np.random.default_rng(0), true_success(between_seeds, between_tasks, ease)
    covered = []
    for _ in range(EXPERIMENTS):
        arms = equal_arms(random, seeds, tasks, between_seeds, between_tasks, ease)
        first, second = (np.where(random.random(arm.shape) < failing, np.nan, arm) for arm in arms)
        covered.append((covers(estimate(first), truth), covers(difference(first, second), 0)))
    of_means, of_differences = np.mean(covered, axis=0)
    print(f"means {of_means:.1%}, differences {of_differences:.1%}")
    assert 0.93 <= of_means <= 0.98
    assert 0.93 <= of_differences <= 0.98


def test_one_seed_covers_its_own_policy_but_takes_seed_luck_for_a_difference():
    def coverage(between_seeds):
        random = np.random.default_rng(0)
        experiments = (equal_arms(random, 1, 300, between_seeds, 1.5) for _ in range(EXPERIMENTS))
        return np.mean([covers(difference(*arms), 0) for arms in experiments])

    same_policies, lucky_seeds = coverage(0), coverage(0.3)
    print(f"seeds alike {same_policies:.1%}, seeds differ {lucky_seeds:.1%}")
    assert 0.93 <= same_policies <= 0.97
    assert lucky_seeds < 0.7


def test_three_seeds_find_a_large_difference():
    random = np.random.default_rng(0)

    def arm(ease):
        return next(equal_arms(random, 3, 300, 0.1, 1.5, ease))

    assert np.mean([difference(arm(1), arm(-1)).low > 0 for _ in range(200)]) > 0.95


def test_where_only_seeds_vary_it_is_students_interval_over_seeds():
    by_seed = np.array([0.42, 0.5, 0.55])
    interval = estimate(np.tile(by_seed[:, None], 40))
    assert (interval.low, interval.high) == pytest.approx(stats.ttest_1samp(by_seed, 0).confidence_interval())


@pytest.mark.parametrize("seeds", [1, 3])
def test_where_only_tasks_vary_more_seeds_do_not_narrow_it(seeds):
    by_task = np.linspace(0.1, 0.9, 40)
    interval = estimate(np.tile(by_task, (seeds, 1)))
    assert (interval.low, interval.high) == pytest.approx(stats.ttest_1samp(by_task, 0).confidence_interval())


def test_a_perfect_score_is_not_certain():
    wilson = stats.binomtest(50, 50).proportion_ci(method="wilson")
    interval = estimate(np.ones((3, 50)))
    assert (interval.low, interval.high) == pytest.approx((wilson.low, 1))


def test_one_task_shows_nothing():
    interval = difference(np.ones((3, 1)), np.zeros((3, 1)))
    assert (interval.mean, interval.low, interval.high) == (1, -1, 1)


def test_an_episode_without_a_grade_is_left_out_of_both_sides():
    first, second = np.array([[1, np.nan, 1, 1]]), np.array([[1, 0, np.nan, 0]])
    assert estimate(first).mean == 1
    assert difference(first, second).mean == 0.5
    assert estimate(np.full((2, 3), np.nan)) is None


@given(arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.sampled_from([0, 0.1, 0.5, 1, np.nan])))
def test_an_interval_holds_its_mean_and_stays_in_range(grid):
    if interval := estimate(grid):
        assert 0 <= interval.low <= interval.mean <= interval.high <= 1
        assert interval.mean == pytest.approx(np.nanmean(grid))
    else:
        assert np.isnan(grid).all()


def test_repeats_of_a_task_count_once_in_the_interval_and_each_in_the_mean():
    grid = np.random.default_rng(0).random((3, 8))
    repeated = estimate(np.repeat(grid, 25, axis=1), tasks=np.repeat(range(8), 25))
    assert vars(repeated) == pytest.approx(vars(estimate(grid)))
    assert estimate(np.array([[1.0, 1, 1, 0]]), tasks="aaab").mean == 0.75
    assert estimate(np.ones((1, 300)), tasks="a" * 300).low == 0


def test_intervals_cover_when_the_test_repeats_a_few_tasks():
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        chances, tasks = random.beta(1, 1, 15), random.integers(0, 15, 300)
        grid = (random.random((1, 300)) < chances[tasks]).astype(float)
        covered.append((covers(estimate(grid, tasks), 0.5), covers(estimate(grid), 0.5)))
    as_one, as_distinct = np.mean(covered, axis=0)
    print(f"repeats as one {as_one:.1%}, as distinct tasks {as_distinct:.1%}")
    assert 0.93 <= as_one <= 0.99
    assert as_distinct < 0.7
