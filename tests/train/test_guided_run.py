"""Guided runs, end to end, on both learners."""

from statistics import fmean

import pytest

from simrl.models.local.policy import fastest_dtype
from simrl.runs.store import RunStore
from tests.learn.verl.test_learner import train
from tests.test_run import BRIEF, summary_of

pytestmark = pytest.mark.slow

GUIDED = ("train.guide=true", "train.warm_up_steps=2", "train.group_size=4", "eval.in_simulation=false")


def assert_guides_stand_apart(folder, steps):
    store = RunStore(folder)
    metrics, guides = store.metrics(), {batch.step: batch.episodes for batch in store.batches("guide")}
    assert [len(guides[step]) for step in (1, 2)] == [4, 4] and "train/success" not in metrics[1]
    assert [batch.step for batch in store.batches("train")] == list(range(3, steps + 1))
    for batch in store.batches("train"):
        stuck = {e.group: e.seed for e in batch.episodes}
        for episode in (e for e in batch.episodes if e.grade.success and e.status == "done"):
            stuck.pop(episode.group, None)
        assert {guide.group: guide.seed for guide in guides.get(batch.step, ())} == stuck
        assert metrics[batch.step]["train/success"] == pytest.approx(fmean(e.grade.success for e in batch.episodes))
    assert len(guides) > 2
    assert all(metrics[step]["learner/grad_norm"] > 0 for step in guides)
    assert summary_of(folder)["guides"] == {"episodes": sum(map(len, guides.values())), "failed": 0}
    return metrics


@pytest.mark.long
@pytest.mark.fragile
def test_guides_are_stored_apart_and_the_run_is_reported(tmp_path, cli):
    train("scenario=mcp_perturb", *BRIEF, *GUIDED, "train.steps=5", f"run_dir={tmp_path / 'run'}")
    assert_guides_stand_apart(tmp_path / "run", 5)
    assert "simulated" not in summary_of(tmp_path / "run")
    assert cli("report", tmp_path / "run", "--out", tmp_path / "report.html").code == 0


@pytest.mark.long
@pytest.mark.parametrize("ahead", [1, 0])
def test_verl_trains_on_guides_and_replies_with_the_gradient_of_the_local_learner(tmp_path, ahead):
    settings = ("scenario=mcp_perturb", *BRIEF, *GUIDED, "train.reply_loss=0.1")
    train(*settings, "train.steps=1", f"run_dir={tmp_path / 'local'}")
    train(*settings, "train.steps=5", "learner=verl", f"train.max_staleness={ahead}", f"run_dir={tmp_path / 'verl'}")
    ours, local = assert_guides_stand_apart(tmp_path / "verl", 5), RunStore(tmp_path / "local").metrics()
    assert ours[1]["learner/grad_norm"] == pytest.approx(local[1]["learner/grad_norm"], rel=1e-3)
    for step in (3, 4, 5):
        assert ours[step]["verl/critic/score/mean"] == pytest.approx(ours[step]["train/reward"], abs=1e-5)


@pytest.mark.long
@pytest.mark.fragile
def test_the_cpu_preset_takes_a_step_of_warm_up_and_one_of_rl(tmp_path):
    brief = ("train.steps=2", "train.warm_up_steps=1", "train.groups=2", "train.group_size=2", "eval.tasks=1")
    train("scenario=mcp_perturb", "+preset=cpu", *brief, f"run_dir={tmp_path}")
    first, second = RunStore(tmp_path).metrics().values()
    most_gap = 1e-3 if fastest_dtype("cpu") == "float32" else 0.5
    assert (first["guide/episodes"], first["guide/failed"]) == (2, 0) and first["learner/grad_norm"] > 0
    assert second["train/episodes"] == 4 and second.get("learner/logprob_gap", 0) < most_gap
    assert (tmp_path / "policy/adapter/adapter_model.safetensors").stat().st_size < 30e6
