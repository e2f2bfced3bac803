"""A policy's weights: loading them, scoring tokens with them, and saving them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from simrl.core.errors import InputError
from simrl.core.files import written_whole
from simrl.models.sampling import Trajectory

# A model this small is faster on one thread.
_SMALL_MODEL = 5_000_000


def load_policy(name: str | Path, device: str = "cpu", dtype: str = "float32") -> tuple[Any, Any]:
    """The model and tokenizer of a hub name or a folder."""
    logging.disable_progress_bar()
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the policy {str(name)!r}: {str(error).splitlines()[0]}") from None
    if model.num_parameters() < _SMALL_MODEL:
        torch.set_num_threads(1)
    # Dropout stays off in training too, or the learner would score tokens under another policy than sampled them.
    return model.to(device).eval(), tokenizer


def stop_ids(model: Any, tokenizer: Any) -> set[int]:
    configured = model.generation_config.eos_token_id
    return {*(configured if isinstance(configured, list) else [configured]), tokenizer.eos_token_id} - {None}


def sampled_logprobs(model: Any, trajectories: Sequence[Trajectory], temperature: float = 1.0) -> Tensor:
    """The log-probability of each sampled token, trajectory after trajectory, in one flat tensor."""
    width = max(len(trajectory.ids) for trajectory in trajectories)
    # Padding comes last, where causal attention keeps it from every real token without a mask.
    ids = torch.tensor([t.ids + [0] * (width - len(t.ids)) for t in trajectories], device=model.device)
    sampled = torch.tensor([t.mask + [0] * (width - len(t.ids)) for t in trajectories], device=model.device)[:, 1:] == 1
    # Most tokens are observations, and their logits would be most of the memory.
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: inputs[0][sampled][None]):
        logits = model(input_ids=ids[:, :-1], use_cache=False).logits[0]
    return -torch.nn.functional.cross_entropy(logits.float() / temperature, ids[:, 1:][sampled], reduction="none")


def save_policy(model: Any, tokenizer: Any, folder: Path) -> None:
    logging.disable_progress_bar()
    with written_whole(folder) as scratch:
        model.save_pretrained(scratch)
        tokenizer.save_pretrained(scratch)


def weights_sha256(folder: Path) -> str:
    total = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: total)
    return total.hexdigest()
