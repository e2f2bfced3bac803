"""A mean over seeds and tasks, with a 95% interval that counts both as samples."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

Grid = NDArray[np.float64]
"""A row for each seed and a column for each task. NaN stands where an episode has no value."""

_UPPER = 0.975


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float
    seeds: int
    """With one, the interval is over tasks alone, and speaks of that one policy."""


def estimate(shares: Grid, tasks: Sequence[Hashable] | None = None) -> Estimate | None:
    """Of values between 0 and 1. None if there is not a single one.

    `tasks` names the task of each column. Repeats of one all count in the mean, and as one sample in the interval.
    """
    return _estimate(shares, tasks, lowest=0.0)


def difference(first: Grid, second: Grid, tasks: Sequence[Hashable] | None = None) -> Estimate | None:
    """First minus second, paired by seed and column. A value that one side lacks is left out of both."""
    return _estimate(first - second, tasks, lowest=-1.0)


def _estimate(grid: Grid, names: Sequence[Hashable] | None, lowest: float) -> Estimate | None:
    present = ~np.isnan(grid)
    if not present.any():
        return None
    values = grid[present]
    mean = float(values.mean())
    columns = np.flatnonzero(present.any(axis=0))
    deviations = np.nan_to_num(grid - mean)[np.ix_(present.any(axis=1), columns)]
    if names is not None:
        deviations = _summed_by_task(deviations, [names[column] for column in columns.tolist()])
    seeds, tasks = deviations.shape
    # A gap deviates by nothing and the others weigh more, which is the usual linearisation of a ratio.
    margin = _margin(deviations * deviations.size / values.size) if tasks > 1 else 1 - lowest
    if np.all(values == values.round()):
        # Outcomes that all agree show no variance, but prove no more than Wilson's bound for no event in n tasks.
        squared = float(ndtri(_UPPER)) ** 2
        margin = max(margin, squared / (tasks + squared))
    return Estimate(mean, max(lowest, mean - margin), min(1.0, mean + margin), seeds)


def _summed_by_task(deviations: Grid, names: Sequence[Hashable]) -> Grid:
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return np.array([np.bincount([numbers[name] for name in names], weights=row) for row in deviations])


def _margin(deviations: Grid) -> float:
    """Two-way random effects: every seed meets every task, so neither rows nor columns are independent."""
    seeds, tasks = deviations.shape
    by_seed, by_task = deviations.mean(axis=1), deviations.mean(axis=0)
    from_tasks = float(by_task.var(ddof=1)) / tasks
    if seeds == 1:
        return _t(tasks) * sqrt(from_tasks)

    from_seeds = float(by_seed.var(ddof=1)) / seeds
    # The noise of single episodes is in both terms, and must be counted once.
    residuals = deviations - by_seed[:, None] - by_task
    noise = float((residuals**2).sum()) / ((seeds - 1) * (tasks - 1)) / deviations.size
    from_tasks = max(from_tasks - noise, 0.0)
    variance = from_seeds + from_tasks
    # Cochran and Cox's weighted t. Satterthwaite's is too narrow whenever a few seeds agree by chance.
    return (_t(seeds) * from_seeds + _t(tasks) * from_tasks) / sqrt(variance) if variance else 0.0


def _t(samples: int) -> float:
    return float(stdtrit(samples - 1, _UPPER))
