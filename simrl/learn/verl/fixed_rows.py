"""Rows of verl's batch whose advantage is given, and not estimated: see `simrl.learn.guidance`."""

from collections.abc import Callable
from typing import Any

import torch
import transfer_queue as tq
from verl.utils.tensordict_utils import list_of_dict_to_tensordict

FIXED_ADVANTAGE = "simrl_fixed_advantage"
"""The key in such a row's `extra_fields`."""


def fixed_advantages(batch: Any) -> dict[str, float]:
    """By row. A row of padding is a copy of another, with no token to train on."""
    rows = zip(batch.keys, batch.tags, _read(batch, batch.keys, "extra_fields").tolist(), strict=True)
    return {
        key: more[FIXED_ADVANTAGE] for key, tag, more in rows if FIXED_ADVANTAGE in more and not tag.get("is_padding")
    }


def estimate_beside(fixed: dict[str, float], batch: Any, estimate: Callable[[], Any]) -> Any:
    """Run verl's estimator so that the `fixed` rows move no baseline, and then give them their advantages.

    Each is made a group of its own. No engine sampled it, so it counts as sampled by the present weights, and the
    correction for old samples leaves it alone.
    """
    keys = list(fixed)
    old = _read(batch, keys, "old_log_probs").unbind()
    _write(batch, keys, [{"uid": key, "rollout_log_probs": row} for key, row in zip(keys, old, strict=True)])
    estimated = estimate()
    masks = _read(batch, keys, "response_mask").unbind()
    _write(
        batch,
        keys,
        [{"advantages": fixed[key] * mask.to(torch.float32)} for key, mask in zip(keys, masks, strict=True)],
    )
    return estimated


def without(fixed: dict[str, float], batch: Any) -> Any:
    """The rows that the policy sampled, or None. verl's metrics are of those alone."""
    rows = [(key, tag) for key, tag in zip(batch.keys, batch.tags, strict=True) if key not in fixed]
    if all(tag.get("is_padding") for _, tag in rows):
        return None
    keys, tags = map(list, zip(*rows, strict=True))
    return tq.KVBatchMeta(partition_id=batch.partition_id, keys=keys, tags=tags)


def _read(batch: Any, keys: list[str], field: str) -> Any:
    return tq.kv_batch_get(keys=keys, partition_id=batch.partition_id, select_fields=[field]).pop(field)


def _write(batch: Any, keys: list[str], rows: list[dict[str, Any]]) -> None:
    tq.kv_batch_put(keys=keys, partition_id=batch.partition_id, fields=list_of_dict_to_tensordict(rows))
