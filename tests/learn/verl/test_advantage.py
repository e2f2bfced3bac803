from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.slow


def test_verl_gets_the_local_learners_advantages_for_flat_lone_and_mixed_groups():
    import numpy as np
    import torch

    from simrl.learn.objective import advantages
    from simrl.learn.verl.advantage import grpo_advantage

    groups = [[0.1] * 7, [1.0], [1.0, 0.0, 0.97]]
    rewards = torch.tensor([[0.0, reward] for group in groups for reward in group])
    index = np.array([f"group {number}" for number, group in enumerate(groups) for _ in group], dtype=object)
    theirs, _ = grpo_advantage(rewards, torch.ones_like(rewards), index, SimpleNamespace(norm_adv_by_std_in_grpo=True))
    assert theirs[:8].abs().sum() == 0
    assert theirs[8:, 0].tolist() == pytest.approx(advantages(groups)[2], abs=1e-5)
