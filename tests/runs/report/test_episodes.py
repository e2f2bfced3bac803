import gzip
import json
from base64 import b64decode
from unittest.mock import patch

import pytest

from simrl.runs.comparison import compare
from simrl.runs.report.episodes import evaluations_of, select_episodes
from tests.runs.synthetic import write_experiment

# Two starts of 7 batches, 7 and 5 batches after each arm's two runs, all of 10 tasks; and 4 runs of 9 steps of 4.
TOTAL = (2 * 7 + 2 * 7 + 2 * 5) * 10 + 4 * 9 * 4


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return compare([write_experiment(folder, {"controlled": 0.9, "real": 0.4}, seeds=(0, 1), tasks=10, steps=9)])


def selected(comparison, limit):
    runs = {label: list(arm.values()) for label, arm in comparison.arms.items()}
    return select_episodes(list(evaluations_of(comparison)), runs, limit)


def unpacked(selection):
    return [json.loads(gzip.decompress(b64decode(pack))) for pack in selection.packs]


@pytest.mark.parametrize("limit", [0, 1, 7, 100, TOTAL - 1, TOTAL, 10**9])
def test_the_limit_holds_and_what_fits_is_all_there(comparison, limit):
    selection = selected(comparison, limit)
    assert selection.included == sum(len(batch["episodes"]) for batch in unpacked(selection)) <= limit
    assert selection.total == TOTAL
    assert (selection.included == TOTAL) == (limit >= TOTAL)


def test_the_steps_of_a_warm_up_have_no_episodes_to_count(comparison):
    run = comparison.runs[0]
    with patch.dict(run.metrics, {step: {"guide/episodes": 2} for step in (1, 2, 3)}):
        selection = selected(comparison, 10**9)
    assert selection.included == selection.total == TOTAL - 3 * 4


def test_a_sample_has_the_same_tasks_in_every_evaluation_and_whole_steps_from_end_to_end(comparison):
    batches = unpacked(selected(comparison, 128))
    training = [batch for batch in batches if batch["origin"]["phase"] == "train"]
    tasks = {tuple(e["taskSeed"] for e in batch["episodes"]) for batch in batches if batch not in training}
    assert tasks == {("0",)}
    assert [(batch["origin"]["step"], len(batch["episodes"])) for batch in training] == [
        (step, 4) for step in (1, 3, 5, 7, 9)
    ] * 4


def test_an_episode_has_its_own_id_and_keeps_it_in_a_smaller_page(comparison):
    few, every = (
        [
            (e["id"], batch["origin"], e["taskSeed"])
            for batch in unpacked(selected(comparison, n))
            for e in batch["episodes"]
        ]
        for n in (128, TOTAL)
    )
    assert len({own for own, *_ in every}) == TOTAL
    assert all(episode in every for episode in few)
