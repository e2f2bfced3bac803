"""Metrics from several tries at each task: success with its interval, pass@k and pass^k."""

from collections.abc import Hashable, Sequence
from math import comb
from statistics import fmean
from typing import Any

import numpy as np
from scipy.stats import binomtest

from simrl.core.episode import Episode
from simrl.runs.intervals import estimate
from simrl.runs.summary import evaluation_score


def score_tries(episodes: Sequence[Episode], tries: int) -> dict[str, Any]:
    """`episodes` holds `tries` in a row for each task. Each task weighs the same, however many of them were graded."""
    draws = [episodes[start : start + tries] for start in range(0, len(episodes), tries)]
    draws = [graded for draw in draws if (graded := [episode for episode in draw if episode.grade])]
    tasks = [(sum(bool(e.grade and e.grade.success) for e in draw), len(draw)) for draw in draws]
    names = [(draw[0].scenario, draw[0].fingerprint or position) for position, draw in enumerate(draws)]
    any_of, all_of = {}, {}
    for k in range(1, tries + 1):
        # The chance that k of a task's tries, drawn without replacement, hold a success, or hold nothing else.
        if enough := [(won, graded) for won, graded in tasks if graded >= k]:
            any_of[str(k)] = fmean(1 - comb(graded - won, k) / comb(graded, k) for won, graded in enough)
            all_of[str(k)] = fmean(comb(won, k) / comb(graded, k) for won, graded in enough)
    passes = {"tasks": len(tasks), "pass_at_k": any_of, "pass_hat_k": all_of}
    return evaluation_score(episodes) | _success(tasks, names) | passes


def _success(tasks: Sequence[tuple[int, int]], names: Sequence[Hashable]) -> dict[str, float | None]:
    """Tries at one task go together, as do its repeated draws, so the 95% interval takes distinct tasks as samples."""
    by_task = estimate(np.array([[won / graded for won, graded in tasks]]), names)
    if by_task is None:
        return {"success": None, "low": None, "high": None}
    # A few tasks may agree by chance. That never makes the result surer than independent episodes would.
    by_episode = binomtest(*map(sum, zip(*tasks, strict=True))).proportion_ci(method="wilson")
    return {
        "success": by_task.mean,
        "low": min(by_task.low, float(by_episode.low)),
        "high": max(by_task.high, float(by_episode.high)),
    }
