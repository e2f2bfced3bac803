"""The model that a stage trains: where it is, how it reads a conversation, and on what it runs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from simrl.core.errors import InputError
from simrl.models.chat_format import ChatFormat
from simrl.models.local.policy import has_gpu, is_tiny, read_pretrained, stop_ids
from simrl.worldmodel.stages.settings import TINY, StageSettings
from simrl.worldmodel.transcripts import Transcript

NewModel = Callable[[Sequence[Transcript], int, Path], None]
"""It saves what `--model tiny` starts from, given the training transcripts, a seed and a folder."""
_REPLY_TOKENS = 2048


class Trainee:
    """It holds no weights, so that verl can have the GPUs to itself."""

    def __init__(self, settings: StageSettings, train: Sequence[Transcript], new_model: NewModel) -> None:
        self.is_new = settings.model == TINY
        self.source = str(settings.work / "start") if self.is_new else _located(settings.model)
        if self.is_new:
            new_model(train, settings.seed, Path(self.source))
        self.start = start = read_pretrained(self.source)
        self.tokenizer = start.tokenizer
        self.is_tiny = is_tiny(start.config)
        self.context = start.context(settings.context)
        self.format = ChatFormat(self.tokenizer)
        self.opening = "<think>" if self.format.opens_thought else ""
        """Put before a reply when it is read, or one that never leaves its thought would pass for an answer."""
        self.reply_tokens: int = start.generation_config.max_new_tokens or min(_REPLY_TOKENS, self.context // 2)
        self.stop_ids = {self.format.end_of_turn, *stop_ids(start, self.tokenizer)}
        self.device = _device(settings, self.is_tiny)
        self._dtype = settings.dtype

    def load(self, folder: Path | None = None) -> Any:
        """The starting weights, or those in a folder."""
        return (read_pretrained(folder) if folder else self.start).load(self.device, self._dtype)


def _located(model: str) -> str:
    """verl's workers have another working folder."""
    return str(Path(model).resolve()) if Path(model).is_dir() else model


def _device(settings: StageSettings, tiny: bool) -> str:
    if settings.device == "cuda" and not has_gpu():
        raise InputError("--device cuda: torch sees no GPU here")
    if settings.device != "auto":
        return settings.device
    return "cuda" if has_gpu() and not tiny else "cpu"
