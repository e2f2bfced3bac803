from math import nan

import pytest

from simrl.runs.report.charts import moving_mean, smoothing


def test_a_moving_mean_does_not_sag_at_the_ends_or_at_a_gap():
    assert list(moving_mean([1, 1, nan, 3, 3], 3)) == [1, 1, 2, 3, 3]
    assert list(moving_mean([1, nan, 3], 1)) == pytest.approx([1, nan, 3], nan_ok=True)


def test_the_window_is_centred_and_fits_the_run():
    assert all(smoothing(steps) % 2 == 1 and smoothing(steps) <= steps for steps in range(1, 500))
