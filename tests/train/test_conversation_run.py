"""Training through conversations, end to end, on both learners."""

import pytest

from simrl.runs.store import RunStore
from tests.envs.test_user import ROOT
from tests.learn.verl.test_learner import train
from tests.test_run import BRIEF

pytestmark = [pytest.mark.slow, pytest.mark.long]


def test_both_learners_take_the_same_guided_step_and_keep_the_turns(tmp_path):
    settings = ("scenario=support", *BRIEF, "train.guide=true", "train.warm_up_steps=1", "train.reply_loss=0.1")
    for learner in ("local", "verl"):
        train(*settings, "train.steps=3", f"learner={learner}", f"run_dir={tmp_path / learner}")
    local, verl = (RunStore(tmp_path / learner).metrics() for learner in ("local", "verl"))
    assert verl[1]["learner/grad_norm"] == pytest.approx(local[1]["learner/grad_norm"], rel=1e-3)
    for step in (2, 3):
        assert local[step]["learner/logprob_gap"] < 1e-3
    for learner in ("local", "verl"):
        episodes = [episode for batch in RunStore(tmp_path / learner).batches("train") for episode in batch.episodes]
        assert {len(episode.messages) for episode in episodes if episode.status == "done"} == {5}


def test_a_run_asks_the_user_model_and_counts_what_it_spends(tmp_path, serve):
    user = serve(lambda request: "It is order 12." if len(request.messages) < 5 else "[END]")
    scenario = ROOT / "examples/support_user_model.yaml"
    train(f"scenario={scenario}", *BRIEF, f"user_model.urls=[{user.url}]", "train.steps=1", f"run_dir={tmp_path}")
    assert RunStore(tmp_path).facts()["spent"]["user_requests"] == len(user.requests) > 0
