"""The tiny world model: recorded on a scenario's twin, trained from random weights, examined and cached."""

import asyncio
import fcntl
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, groupby
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from rich.progress import Progress

from simrl.core.console import progress_bars
from simrl.core.errors import InputError
from simrl.core.files import written_whole
from simrl.envs.world_model.attempt import scalars
from simrl.learn.supervised import fit
from simrl.models.chat import ModelSettings
from simrl.models.conversation import ConversationFormat
from simrl.models.local.policy import save_policy
from simrl.models.opening import open_model
from simrl.scenario.splits import TaskSource
from simrl.scenario.tasks import Task
from simrl.tiny.held_out import exam
from simrl.tiny.model import new_reader, train_phrase_tokenizer
from simrl.tiny.recording import record
from simrl.tiny.world_model import FIDELITY, TinyWorldModel
from simrl.worldmodel.transcripts import Transcript

_CONTEXT = 4096
_VOCABULARY = 2000
_TOKENIZER_SAMPLE = 2000
"""Transcripts that the tokenizer is made from."""
_EXAM_STRAYS = 0.25
"""Not a setting, so that models that were trained differently sit the same exam."""
_FEW_WORDS = 16
"""An argument with no more different words than this is learned by heart, and one with more is copied."""


def untrained(transcripts: Sequence[Transcript], layers: int, width: int) -> tuple[Any, Any]:
    """A model with random weights, and a tokenizer made for conversations like these."""
    sample = transcripts[:_TOKENIZER_SAMPLE]
    texts = (message["content"] for transcript in sample for message in transcript.messages())
    tokenizer = train_phrase_tokenizer(texts, _copied_words(sample), _VOCABULARY)
    return new_reader(tokenizer, layers, width, _CONTEXT), tokenizer


def provide(wanted: TinyWorldModel) -> None:
    """Train it, unless its folder is there. A run that needs one that another is training waits for that."""
    folder = wanted.folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f".{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not wanted.is_trained:
            with progress_bars() as bars, written_whole(folder) as scratch:
                _make(wanted, scratch, bars)


def _make(wanted: TinyWorldModel, folder: Path, bars: Progress) -> None:
    settings, source = wanted.settings, TaskSource(wanted.scenario, wanted.settings.test_episodes)
    bar = bars.add_task("recording for the world model", total=settings.episodes + settings.test_episodes)

    def recorded(tasks: Iterable[Task], strays: float) -> list[Transcript]:
        under = (task.under(condition) for task, condition in zip(tasks, cycle(wanted.conditions)))
        return asyncio.run(
            record(
                wanted.scenario,
                under,
                strays,
                show_state=wanted.show_state,
                on_episode=lambda: bars.advance(bar),
            )
        )

    train = recorded(_training_tasks(source, settings.seed, settings.episodes), settings.strays)
    test = recorded(source.evaluation, _EXAM_STRAYS)
    _train(wanted, train, folder, bars)
    model = open_model(ModelSettings(path=str(folder), temperature=0))
    fidelity = asyncio.run(exam(model, wanted.scenario, train, test))
    (folder / FIDELITY).write_text(json.dumps(fidelity, indent=2) + "\n")


def _training_tasks(source: TaskSource, seed: int, count: int) -> Iterator[Task]:
    """A few at a time, so that the progress bar moves from the start."""
    for start in range(0, count, 100):
        yield from source.training("world model", seed, start, min(100, count - start))


def _train(wanted: TinyWorldModel, transcripts: Sequence[Transcript], folder: Path, bars: Progress) -> None:
    settings = wanted.settings
    bar = bars.add_task("training the world model", total=settings.steps)
    torch.set_num_threads(1)
    torch.manual_seed(settings.seed)
    model, tokenizer = untrained(transcripts, settings.layers, settings.width)
    conversations = ConversationFormat(tokenizer)
    examples = [conversations.example(transcript.messages()) for transcript in transcripts]
    if not (examples := [example for example in examples if len(example.ids) <= _CONTEXT]):
        raise InputError(
            f"no episode fits in the tiny world model's {_CONTEXT} tokens; train a pretrained one with `simrl wm`"
        )
    recent: deque[float] = deque(maxlen=100)
    for loss in fit(
        model,
        examples,
        steps=settings.steps,
        batch=settings.batch,
        lr=settings.lr,
        seed=settings.seed,
        optimizer="muon",
    ):
        recent.append(loss)
        bars.update(bar, advance=1, description=f"training the world model, loss {fmean(recent):.3f}")
    replies = (list(reply) for example in examples for learned, reply in groupby(example.mask) if learned)
    model.generation_config.max_new_tokens = 2 * max(map(len, replies))
    save_policy(model, tokenizer, folder)


def _copied_words(transcripts: Sequence[Transcript]) -> set[str]:
    slots: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for call in (turn.call for transcript in transcripts for turn in transcript.turns):
        for key, value in call.arguments.items():
            slots[call.name, key].update(re.findall(r"[^\W\d_]+", " ".join(scalars(value))))
    return {word for words in slots.values() if _FEW_WORDS < len(words) <= _VOCABULARY // 4 for word in words}
