"""Saving a trained model as a folder that serves wherever its starting model did, and proving it by its logits."""

import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from simrl.core.errors import RunFailure
from simrl.core.files import written_whole
from simrl.models.local.policy import Pretrained, read_pretrained, save_policy

_KEPT_FILES = (
    *(f"{kind}processor_config.json" for kind in ("", "pre", "video_pre")),
    *("tokenizer.model", "tekken.json", "LICENSE", "LICENSE.txt", "LICENSE.md", "NOTICE"),
)
"""Those that saving a model and its tokenizer does not write. vLLM needs a multimodal model's processor files."""
_TOLERANCE = {"cpu": 1e-3, "cuda": 1e-2}
"""As a share of the logits' standard deviation. Some GPU kernels round float32 to ten bits."""


def export_model(start: Pretrained, model: Any, folder: Path) -> None:
    """Save `model`, which was trained from `start`, with any adapters merged in. It cannot be trained further.

    The adapters are also saved alone, as peft loads them, in the subfolder `adapter`.

    Raises RunFailure, and leaves `folder` as it was, unless the saved model has the logits of the trained one.
    """
    has_adapters = hasattr(model, "merge_and_unload")
    if has_adapters:
        model = model.float()  # bfloat16 would round most of an adapter away.
        adapter, adapter_config = _adapter_of(model)
    trained, device, dtype = _probe_logits(model), model.device, str(model.dtype).removeprefix("torch.")
    original = start.local_folder(_KEPT_FILES)
    with written_whole(folder) as scratch:
        merged = (model.merge_and_unload() if has_adapters else model).cpu()  # A GPU may have no room for two.
        save_policy(merged, start.tokenizer, scratch, _draft_head(original))
        if has_adapters:
            (scratch / "adapter").mkdir()
            save_file(adapter, scratch / "adapter" / "adapter_model.safetensors", {"format": "pt"})
            adapter_config.save_pretrained(scratch / "adapter")
        for path in filter(Path.is_file, (original / name for name in _KEPT_FILES)):
            shutil.copyfile(path, scratch / path.name)
        saved = _probe_logits(read_pretrained(scratch).load(str(device), dtype))
        # The median, since rounding alone can send one token of a mixture of experts to another expert.
        gap = ((saved - trained).abs().amax(-1).median() / trained.std()).item()
        if not gap <= _TOLERANCE[device.type]:
            raise RunFailure(
                f"the model is trained, but {type(merged).__name__} does not load again as it was saved: its logits "
                f"are off by {gap:.2g} standard deviations. Nothing was put in {folder}, and no checkpoint was deleted"
            )


def _adapter_of(model: Any) -> tuple[dict[str, Tensor], Any]:
    """Its weights and its config, which merging takes away."""
    from peft import get_peft_model_state_dict

    weights = get_peft_model_state_dict(model, save_embedding_layers=False)
    return {name: weight.cpu().contiguous() for name, weight in weights.items()}, model.active_peft_config


def _probe_logits(model: Any) -> Tensor:
    """For a few short rows of random tokens, the same each time."""
    vocabulary = model.get_input_embeddings().num_embeddings
    ids = torch.randint(vocabulary, (4, 8), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        logits: Tensor = model(input_ids=ids.to(model.device), use_cache=False).logits
    return logits.float().cpu()


def _draft_head(original: Path) -> dict[str, Tensor]:
    """The weights for multi-token prediction. transformers skips them, and speculative decoding needs them."""
    weights: dict[str, Tensor] = {}
    for path in original.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            weights |= {name: file.get_tensor(name) for name in file.keys() if name.startswith("mtp.")}  # noqa: SIM118
    return weights
