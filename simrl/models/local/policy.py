"""A model's weights: loading them, scoring tokens with them, and saving them."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from torch import Tensor
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
)
from transformers.utils import logging

from simrl.core.errors import InputError
from simrl.core.files import is_file, written_whole
from simrl.models.sampling import Trajectory

# A model this small is faster on one thread.
_SMALL_MODEL = 5_000_000
_WIDEST_TINY = 256
_TOWER = re.compile(r"visual|vision|audio|multi_modal")


@dataclass(frozen=True)
class Pretrained:
    """What is known of a model without loading its weights."""

    source: str
    """A folder, or a name on the hub."""
    config: Any
    generation_config: Any
    tokenizer: Any

    def context(self, most: int) -> int:
        return min(most, getattr(self.config.get_text_config(), "max_position_embeddings", most))

    def identity(self) -> str:
        """A hash of its weights, or its name and commit."""
        folder = Path(self.source)
        return weights_sha256(folder) if folder.is_dir() else f"{self.source}@{self.config._commit_hash}"

    def local_folder(self, names: Sequence[str]) -> Path:
        """Where its files are. For a model on the hub, those of `names` that it has are fetched first."""
        if Path(self.source).is_dir():
            return Path(self.source)
        revision = self.config._commit_hash
        with _loading(self.source):
            for name in names:  # One by one, since a mirror of the hub may not list a model's files.
                with suppress(EntryNotFoundError):
                    hf_hub_download(self.source, name, revision=revision)
            return Path(hf_hub_download(self.source, "config.json", revision=revision)).parent

    def load(self, device: str = "cpu", dtype: str = "float32") -> Any:
        """In the checkpoint's own class. A server may not know the text-only class of a multimodal model."""
        logging.disable_progress_bar()
        is_multimodal = type(self.config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        auto: Any = AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM
        with _loading(self.source):
            model, report = auto.from_pretrained(
                self.source, config=self.config, dtype=getattr(torch, dtype), output_loading_info=True
            )
        # A checkpoint may come without its vision tower, and must not be saved with a random one.
        model._keys_to_ignore_on_save |= set(filter(_TOWER.search, report["missing_keys"]))
        if model.num_parameters() < _SMALL_MODEL:
            torch.set_num_threads(1)
        # Dropout stays off in training too, or the learner would score tokens under another policy than sampled them.
        return model.to(device).eval()


def read_pretrained(name: str | Path) -> Pretrained:
    source = str(name)
    with _loading(source):
        if (source.startswith(("/", ".")) or Path(source).is_dir()) and not is_file(Path(source, "config.json")):
            raise OSError("this is not a folder with a config.json")
        config, tokenizer = AutoConfig.from_pretrained(source), AutoTokenizer.from_pretrained(source)
        try:
            generation = GenerationConfig.from_pretrained(source)
        except OSError:  # A model need not come with one.
            generation = GenerationConfig.from_model_config(config)
    return Pretrained(source, config, generation, tokenizer)


def load_policy(name: str | Path, device: str = "cpu", dtype: str = "float32") -> tuple[Any, Any]:
    """The model and tokenizer of a hub name or a folder."""
    pretrained = read_pretrained(name)
    return pretrained.load(device, dtype), pretrained.tokenizer


@contextmanager
def _loading(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each format of weights and tokenizers has errors of its own for a damaged file.
        raise InputError(f"cannot load the model {source!r}: " + str(error).strip().partition("\n")[0]) from None


def is_tiny(config: Any) -> bool:
    """Of a model's transformers config. Such a model is at its best on a CPU, in float32."""
    return bool(config.get_text_config().hidden_size <= _WIDEST_TINY)


def has_gpu() -> bool:
    return torch.cuda.is_available()


def fastest_dtype(device: str) -> str:
    """A CPU without instructions for bfloat16 emulates it, and is far slower than in float32."""
    return "bfloat16" if device != "cpu" or torch.cpu._is_avx512_bf16_supported() else "float32"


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


def save_policy(model: Any, tokenizer: Any, folder: Path, other_weights: Mapping[str, Tensor] | None = None) -> None:
    logging.disable_progress_bar()
    generation, model.generation_config = model.generation_config, GenerationConfig()
    try:
        with written_whole(folder) as scratch:
            model.save_pretrained(scratch, state_dict={**model.state_dict(), **(other_weights or {})})
            save_generation_config(generation, scratch)
            tokenizer.save_pretrained(scratch)
    finally:
        model.generation_config = generation


def save_generation_config(generation: Any, folder: Path) -> None:
    """transformers refuses to save many that it loads, such as one with a temperature and no `do_sample`."""
    generation.to_json_file(folder / "generation_config.json")


def weights_sha256(folder: Path) -> str:
    total = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin")):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: total)
    return total.hexdigest()
