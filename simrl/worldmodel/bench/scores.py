"""AgentWorldBench's scores, from 0 to 100, with 95% intervals whose samples are trajectories and not turns."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import fsum, hypot
from statistics import fmean
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, model_validator

from simrl.runs.intervals import estimate
from simrl.worldmodel.bench.judge import DIMENSIONS, HIGHEST, LOWEST
from simrl.worldmodel.bench.records import Labelled

MEASURES = (*DIMENSIONS, "total_score")

Interval = dict[Literal["mean", "low", "high"], float]


def _on_the_scale(score: float | None) -> float | None:
    if score and not LOWEST <= score <= HIGHEST:
        raise ValueError(f"expected a score from {LOWEST} to {HIGHEST}, not {score:g}")
    return score or None  # In AgentWorldBench's files, 0 stands for no score.


_Score = Annotated[float | None, AfterValidator(_on_the_scale)]


class Judged(Labelled):
    failed: float | None = None
    format: _Score = None
    factuality: _Score = None
    consistency: _Score = None
    realism: _Score = None
    quality: _Score = None
    total_score: _Score = None

    @model_validator(mode="after")
    def _was_judged(self) -> Self:
        if self.failed is None:
            raise ValueError(
                "the key 'failed' is missing; score reads the judged.jsonl that `simrl bench judge` writes"
            )
        return self


class _Sums:
    """Of one measure in one domain, by trajectory."""

    def __init__(self) -> None:
        self.scores: defaultdict[object, float] = defaultdict(float)
        self.turns: Counter[object] = Counter()


def summarise(records: Iterable[Judged]) -> dict[str, Any]:
    sums: defaultdict[str, defaultdict[str, _Sums]] = defaultdict(lambda: defaultdict(_Sums))
    seen: Counter[str] = Counter()
    for number, record in enumerate(records):
        seen[record.domain] += 1
        for measure, score in record.model_dump(include=set(MEASURES), exclude_none=True).items():
            if record.total_score and not record.failed:
                trajectory = record.trajectory or number
                sums[record.domain][measure].scores[trajectory] += score
                sums[record.domain][measure].turns[trajectory] += 1

    domains: dict[str, dict[str, Any]] = {
        domain: _counts(seen[domain], [sums[domain]["total_score"]])
        | {measure: _interval([sums[domain][measure]]) for measure in MEASURES}
        for domain in sorted(seen)
    }
    totals = [sums[domain]["total_score"] for domain in domains]
    return _counts(seen.total(), totals) | {
        "overall": _interval(totals),
        "mean_of_domains": _mean_of([scores["total_score"] for scores in domains.values() if scores["valid"]]),
        "domains": domains,
    }


def _counts(records: int, totals: Sequence[_Sums]) -> dict[str, Any]:
    valid, trajectories = sum(sums.turns.total() for sums in totals), sum(len(sums.turns) for sums in totals)
    return {"records": records, "valid": valid, "failed": records - valid, "trajectories": trajectories}


def _interval(parts: Sequence[_Sums]) -> Interval | None:
    scores = np.array([score for sums in parts for score in sums.scores.values()])
    turns = np.array([count for sums in parts for count in sums.turns.values()])
    if not turns.size:
        return None
    mean = fsum(scores) / int(turns.sum())
    # The mean over turns is a ratio. Linearised, it is a plain mean of one figure for each trajectory.
    linearised = mean + (scores - mean * turns) / turns.mean()
    span = HIGHEST - LOWEST
    bounds = estimate((linearised[np.newaxis] - LOWEST) / span)
    assert bounds is not None
    return {"mean": (mean - LOWEST) / span * 100, "low": bounds.low * 100, "high": bounds.high * 100}


def _mean_of(parts: Sequence[Interval]) -> Interval | None:
    """Domains are independent, so their margins add in quadrature."""
    if not parts:
        return None
    mean = fmean(part["mean"] for part in parts)
    below = hypot(*(part["mean"] - part["low"] for part in parts)) / len(parts)
    above = hypot(*(part["high"] - part["mean"] for part in parts)) / len(parts)
    return {"mean": mean, "low": mean - below, "high": mean + above}
