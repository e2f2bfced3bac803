import random

import pytest

from simrl.core.errors import InputError
from simrl.core.validation import validate
from simrl.worldmodel.bench.judge import DIMENSIONS
from simrl.worldmodel.bench.scoreboard import scoreboard
from simrl.worldmodel.bench.scores import Judged, summarise


def judged(trajectory, *scores, task="mcp", failed=0.0):
    scores = scores * 5 if len(scores) == 1 else scores
    named = dict(zip(DIMENSIONS, scores, strict=True)) | {"total_score": sum(scores) / 5}
    return validate(Judged, {"task": task, "id": trajectory, "failed": failed} | named)


def test_overall_weighs_records_and_the_other_mean_weighs_domains():
    records = [judged(1, 5), judged(1, 5, 3, 5, 5, 2), judged(2, 3), judged(3, 2, task="os")]
    summary = summarise([*records, judged(4, 5, task="os", failed=1.0), judged(5, 0, task="web", failed=1.0)])
    assert summary["domains"]["mcp"]["factuality"]["mean"] == pytest.approx(200 / 3)
    assert (summary["overall"]["mean"], summary["mean_of_domains"]["mean"]) == (62.5, 50)
    assert [summary[name] for name in ("records", "valid", "failed", "trajectories")] == [6, 4, 2, 3]
    rows = [line.split() for line in scoreboard(summary).splitlines()]
    assert rows[1][:9] == ["mcp", "3", "0", "83.33", "66.67", "83.33", "83.33", "58.33", "75.00"]
    assert rows[3] == ["web", "0", "1", *"-------"]
    assert ["Overall:", "62.50"] in rows and "would bring the score to 41.67" in scoreboard(summary)


def test_more_turns_of_the_same_trajectories_do_not_narrow_the_interval():
    once = [judged(trajectory, 2 + trajectory % 3) for trajectory in range(30)]
    assert summarise(once * 10)["overall"] == pytest.approx(summarise(once)["overall"])
    alone = summarise([judged(0, 2), judged(0, 4)])["overall"]
    assert alone == {"mean": 50, "low": 0, "high": 100}


def test_the_intervals_cover_the_truth_when_turns_of_a_trajectory_are_alike():
    draw, covered = random.Random(0), {"overall": 0, "mean_of_domains": 0}
    by_score = {(task, t, s): judged(t, s, task=task) for task in ("os", "web") for t in range(12) for s in range(1, 6)}
    for _ in range(100):
        levels = {(task, t): draw.randint(2, 4) for task in ("os", "web") for t in range(12)}
        turns = [
            (*key, level + draw.randint(-1, 1)) for key, level in levels.items() for _ in range(draw.randint(1, 9))
        ]
        summary = summarise(by_score[turn] for turn in turns)
        for name in covered:
            covered[name] += summary[name]["low"] <= 50 <= summary[name]["high"]
    assert all(90 <= count <= 99 for count in covered.values()), covered


def test_a_record_that_went_through_a_spreadsheet_reads_the_same():
    assert judged(7.0, 4.0, task=" MCP", failed="0.0") == judged("7", 4, failed=False) == judged(7, 4)


def test_a_score_off_the_scale_is_refused():
    with pytest.raises(InputError, match="format: expected a score from 1 to 5, not 80"):
        judged(0, 80)
