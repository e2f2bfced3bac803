"""verl's GRPO advantage, for groups that may have lost episodes. Importing this registers it as `simrl_grpo`."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from verl.trainer.ppo import core_algos

from simrl.core.episode import is_flat


@core_algos.register_adv_est("simrl_grpo")  # type: ignore[untyped-decorator]
def grpo_advantage(
    token_level_rewards: Tensor, response_mask: Tensor, index: NDArray[Any], config: Any, **_: Any
) -> tuple[Tensor, Tensor]:
    """Alone, verl gives a lone survivor its raw reward, and makes a signal of a flat group's rounding error."""
    advantages, _returns = core_algos.compute_grpo_outcome_advantage(
        token_level_rewards, response_mask, index, norm_adv_by_std_in_grpo=config.norm_adv_by_std_in_grpo
    )
    rewards = token_level_rewards.sum(dim=-1)
    for group in set(index):
        rows = torch.from_numpy(index == group)
        if is_flat(rewards[rows].tolist()):
            advantages[rows] = 0
    return advantages, advantages
