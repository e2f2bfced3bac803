import pytest
import torch

from simrl.learn.objective import advantages
from simrl.learn.optimizer import PolicyOptimizer
from simrl.learn.settings import LearnerSettings
from simrl.models.local.local_model import LocalModel
from simrl.models.local.policy import sampled_logprobs
from simrl.models.sampling import Trajectory
from tests.models.test_local_model import make_model

SETTINGS = LearnerSettings(
    kind="local",
    device="cpu",
    algorithm="grpo",
    lr=None,
    decay_steps=0,
    kl=0,
    clip=None,
    epochs=1,
    max_grad_norm=100,
    micro_batch_tokens=1000,
)


def test_advantages_are_standardised_within_each_group():
    assert advantages([[1, 0], [0.25, 0.75, 0.5]]) == [
        pytest.approx([0.7071, -0.7071], abs=1e-4),
        pytest.approx([-1, 1, 0], abs=1e-4),
    ]


def test_a_failed_environment_does_not_move_its_groups_baseline():
    assert advantages([[1, 1, 1, None]]) == [[0, 0, 0, 0]]
    assert advantages([[1, None, 0]]) == [pytest.approx([0.7071, 0, -0.7071], abs=1e-4)]


def test_a_flat_group_and_a_lone_survivor_have_no_advantage():
    assert advantages([[0.1, 0.1, 0.1], [0.1 + 0.2, 0.3], [None, 1], [None, None]]) == [
        [0, 0, 0],
        [0, 0],
        [0, 0],
        [0, 0],
    ]


def sampled(model, ids):
    trajectory = Trajectory([1, 2, *ids], [0, 0, *[1] * len(ids)], [])
    trajectory.logprobs = [0.0, 0.0, *sampled_logprobs(model, [trajectory]).tolist()]
    return trajectory


def update(rewards, **settings):
    """One update on three episodes: its metrics, how much likelier each became, and the weights."""
    model = make_model()
    trajectories = [sampled(model, ids) for ids in ([3, 4, 5], [6], [7, 8])]
    optimizer = PolicyOptimizer(LocalModel(model), SETTINGS.model_copy(update=settings), lr=1e-3, temperature=1.0)
    metrics = optimizer.update([list(zip(trajectories, rewards, strict=True))], step=1)
    gains = [sampled_logprobs(model, [t]).sum().item() - sum(t.logprobs) for t in trajectories]
    return metrics, gains, torch.nn.utils.parameters_to_vector(model.parameters())


@pytest.mark.parametrize("algorithm", ["grpo", "gspo"])
def test_an_update_favours_the_better_episode(algorithm):
    metrics, gains, _ = update([1, 0, None], algorithm=algorithm)
    assert gains[0] > 0 > gains[1]
    assert metrics["logprob_gap"] < 1e-5


def test_grpo_weighs_tokens_alike_and_gspo_episodes():
    assert update([1, 0, None])[0]["loss"] == pytest.approx(-0.7071 * (3 - 1) / 4, abs=1e-4)
    assert update([1, 0, None], algorithm="gspo")[0]["loss"] == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("algorithm", ["grpo", "gspo"])
def test_micro_batches_do_not_change_the_gradient(algorithm):
    whole, split = (update([1, 0, 0.2], algorithm=algorithm, micro_batch_tokens=size)[0] for size in (1000, 1))
    assert split["grad_norm"] == pytest.approx(whole["grad_norm"], rel=1e-4)


def test_rollouts_with_the_same_tokens_each_count():
    model = make_model()
    twice, once = sampled(model, [3, 4]), sampled(model, [6])
    # Advantages of 0.577, 0.577 and -1.155, over five tokens.
    (-(2 * sampled_logprobs(model, [twice]).sum() - 2 * sampled_logprobs(model, [once]).sum()) * 0.57735 / 5).backward()
    expected = torch.nn.utils.clip_grad_norm_(model.parameters(), 100).item()
    optimizer = PolicyOptimizer(LocalModel(make_model()), SETTINGS, lr=1e-3, temperature=1.0)
    metrics = optimizer.update([[(twice, 1), (once, 0), (twice, 1)]], step=1)
    assert metrics["grad_norm"] == pytest.approx(expected, rel=1e-3)


def test_a_flat_step_is_counted_and_changes_nothing():
    metrics, _, weights = update([1, 1, None])
    assert metrics["flat_groups"] == 1
    assert torch.equal(weights, torch.nn.utils.parameters_to_vector(make_model().parameters()))


def test_the_kl_term_holds_the_policy_near_its_start():
    free, held = (update([1, 0, 0], kl=kl, epochs=12, clip=(1, 100)) for kl in (1e-9, 20))
    assert 0 < held[0]["kl"] < free[0]["kl"] / 4


def test_a_samplers_rounding_is_reported_and_clips_nothing():
    model = make_model()
    trajectories = [sampled(model, ids) for ids in ([3, 4], [6])]
    trajectories[0].logprobs[-1] -= 0.1
    optimizer = PolicyOptimizer(
        LocalModel(model), SETTINGS.model_copy(update={"algorithm": "gspo"}), lr=1e-3, temperature=1.0
    )
    metrics = optimizer.update([list(zip(trajectories, [1, 0], strict=True))], step=1)
    assert (metrics["logprob_gap"], metrics["clipped"]) == (pytest.approx(0.1, abs=1e-4), 0)


def test_later_epochs_are_clipped():
    assert update([1, 0, 0], epochs=8)[0]["clipped"] > 0
