"""Advantages and losses. The mathematics is verl's; this decides which episodes it sees."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from verl.trainer.ppo import core_algos
from verl.workers.config import ActorConfig

from simrl.core.episode import is_flat
from simrl.learn.settings import LearnerSettings


def advantages(groups: Sequence[Sequence[float | None]], *, scaled: bool = True) -> list[list[float]]:
    """For each reward, how much better it is than its group's. None, a failed environment, gets 0.

    verl would let a masked episode move its group's baseline, give a lone survivor its raw reward, and turn
    the rounding error of a flat group into a signal. So only groups with differing rewards reach it.
    """
    result = [[0.0] * len(group) for group in groups]
    slots = [
        (g, i) for g, group in enumerate(groups) if not is_flat(group) for i, r in enumerate(group) if r is not None
    ]
    if slots:
        rewards = torch.tensor([[groups[g][i]] for g, i in slots], dtype=torch.float64)
        values, _ = core_algos.compute_grpo_outcome_advantage(
            rewards, torch.ones_like(rewards), index=np.array([g for g, _ in slots]), norm_adv_by_std_in_grpo=scaled
        )
        for (g, i), value in zip(slots, values[:, 0].tolist(), strict=True):
            result[g][i] = value
    return result


class Objective:
    """The loss of one update, summed over micro-batches that are each scaled by the whole batch's size."""

    def __init__(self, settings: LearnerSettings, episodes: int, tokens: int) -> None:
        is_gspo = settings.algorithm == "gspo"
        low, high = settings.clip_range
        self._kl = settings.kl
        self._policy_loss = core_algos.get_policy_loss_fn("gspo" if is_gspo else "vanilla")
        self._aggregation = "seq-mean-token-mean" if is_gspo else "token-mean"
        self._config = ActorConfig(
            strategy="fsdp2",
            rollout_n=1,
            use_dynamic_bsz=True,
            clip_ratio_low=low,
            clip_ratio_high=high,
            global_batch_info={"batch_num_tokens": tokens, "global_batch_size": episodes},
        )

    def __call__(
        self, logprobs: Tensor, old: Tensor, reference: Tensor | None, lengths: list[int], advantages: list[float]
    ) -> tuple[Tensor, dict[str, float]]:
        """The tensors are flat, with `lengths` tokens for each episode. Each episode has one of the `advantages`."""

        def by_episode(flat: Tensor) -> Tensor:
            return pad_sequence(list(torch.split(flat, lengths)), batch_first=True)

        mask = by_episode(torch.ones_like(old))
        loss, report = self._policy_loss(
            old_log_prob=by_episode(old),
            log_prob=by_episode(logprobs),
            advantages=torch.tensor(advantages, device=old.device)[:, None] * mask,
            response_mask=mask,
            loss_agg_mode=self._aggregation,
            config=self._config,
        )
        totals = self._config.global_batch_info
        metrics = {"clipped": report["actor/pg_clipfrac"] * len(old) / totals["batch_num_tokens"]}
        if reference is not None:
            divergence = by_episode(core_algos.kl_penalty(logprobs, reference, "low_var_kl"))
            kl = core_algos.agg_loss(divergence, mask, self._aggregation, **totals)
            loss, metrics["kl"] = loss + self._kl * kl, kl.item()
        return loss, metrics | {"loss": loss.item()}
