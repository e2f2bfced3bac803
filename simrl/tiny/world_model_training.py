"""The tiny world model: recorded on a scenario's twin, trained from random weights, evaluated and cached."""

import asyncio
import fcntl
import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, groupby
from pathlib import Path
from statistics import fmean

import torch
from rich.progress import Progress

from simrl.core.console import progress_bars
from simrl.core.content import scalars
from simrl.core.draws import stream
from simrl.core.errors import InputError
from simrl.core.files import written_whole
from simrl.learn.supervised import SupervisedSettings, fine_tune
from simrl.models.chat_format import ChatFormat
from simrl.models.local.policy import read_pretrained, save_policy
from simrl.scenario.schema import Scenario
from simrl.scenario.splits import TaskSource
from simrl.scenario.tasks import Task
from simrl.tiny.model import new_reader, train_phrase_tokenizer
from simrl.tiny.recording import TEST_STRAYS, own_tasks, record, shared_out
from simrl.tiny.world_model import FIDELITY, TinyWorldModel, TinyWorldModelSettings
from simrl.worldmodel.held_out import evaluate_held_out
from simrl.worldmodel.transcripts import Transcript

_CONTEXT = 4096
_VOCABULARY = 2000
_TOKENIZER_SAMPLE = 2000
"""Transcripts that the tokenizer is made from."""
_WORDS = (r"(?<!\p{L})\p{Lu}{2,}", r"\p{Lu}?\p{Ll}+")
"""In a mixture, a name must be the same tokens wherever it stands, since a new scenario's have to be copied."""
_FEW_WORDS = 16
"""An argument with no more different words than this is learned by heart, and one with more is copied."""


def save_untrained(
    transcripts: Sequence[Transcript], seed: int, folder: Path, layers: int = 4, width: int = 64
) -> None:
    """Save a model with random weights, and a tokenizer made for conversations like these."""
    torch.manual_seed(seed)
    sample = transcripts[:_TOKENIZER_SAMPLE]
    texts = (message["content"] for transcript in sample for message in transcript.messages())
    if len({transcript.task.scenario for transcript in sample}) > 1:
        # So few that rare words are spelt in pieces, as a new scenario's will be.
        tokenizer = train_phrase_tokenizer(texts, (), _VOCABULARY // 2, [*_shared_passages(sample), *_WORDS])
    else:
        tokenizer = train_phrase_tokenizer(texts, _copied_words(sample), _VOCABULARY)
    model = new_reader(tokenizer, layers, width, _CONTEXT)
    replies = {turn.reply for transcript in transcripts for turn in transcript.turns}
    model.generation_config.max_new_tokens = 2 * max(len(tokenizer.encode(reply)) + 1 for reply in replies)
    save_policy(model, tokenizer, folder)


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
    settings, scenarios = wanted.settings, wanted.scenarios
    tested = settings.test_episodes * (2 if scenarios.unseen else 1)
    bar = bars.add_task("recording for the world model", total=settings.episodes + tested)

    def recorded(scenario: Scenario, tasks: Iterable[Task], strays: float) -> list[Transcript]:
        under = map(Task.under, tasks, cycle(wanted.conditions(scenario)))
        return asyncio.run(
            record(scenario, under, strays, show_state=wanted.show_state, on_episode=lambda: bars.advance(bar))
        )

    def of_each(among: Sequence[Scenario], total: int, *, tested: bool) -> list[Transcript]:
        drawn = ((each, own_tasks(each, n, tested=tested, seed=settings.seed)) for each, n in shared_out(total, among))
        made = [t for each, tasks in drawn for t in recorded(each, tasks, TEST_STRAYS if tested else settings.strays)]
        return stream("mixed").sample(made, len(made))

    if scenarios.is_mixture:
        train = of_each(scenarios.trained, settings.episodes, tested=False)
        learned = {transcript.task.scenario for transcript in train}
        test = of_each(
            [each for each in scenarios.trained if each.name in learned], settings.test_episodes, tested=True
        )
    else:
        source = TaskSource(wanted.scenario, settings.test_episodes)
        train = recorded(wanted.scenario, _training_tasks(source, settings.seed, settings.episodes), settings.strays)
        test = recorded(wanted.scenario, source.evaluation, TEST_STRAYS)
    unseen = of_each(scenarios.unseen, settings.test_episodes, tested=True)
    _train(settings, train, folder, bars)
    fidelity = evaluate_held_out(folder, scenarios.by_name, train, test)
    if unseen:
        metrics = evaluate_held_out(folder, scenarios.by_name, train, unseen)
        fidelity["unseen_scenarios"] = metrics.pop("all") | metrics
    (folder / FIDELITY).write_text(json.dumps(fidelity, indent=2) + "\n")


def _training_tasks(source: TaskSource, seed: int, count: int) -> Iterator[Task]:
    """A few at a time, so that the progress bar moves from the start."""
    for start in range(0, count, 100):
        yield from source.training("world model", seed, start, min(100, count - start))


def _train(settings: TinyWorldModelSettings, transcripts: Sequence[Transcript], folder: Path, bars: Progress) -> None:
    """As `simrl wm cpt --model tiny --no-masking` does."""
    bar = bars.add_task("training the world model", total=settings.steps)
    save_untrained(transcripts, settings.seed, folder, settings.layers, settings.width)
    start = read_pretrained(folder)
    conversations = ChatFormat(start.tokenizer)
    examples = [conversations.example(transcript.messages()) for transcript in transcripts]
    if not (examples := [example for example in examples if len(example.ids) <= _CONTEXT]):
        raise InputError(
            f"no episode fits in the tiny world model's {_CONTEXT} tokens; train a pretrained one with `simrl wm`"
        )
    recent: deque[float] = deque(maxlen=100)
    training = SupervisedSettings(settings.steps, settings.batch, settings.lr, settings.seed, "muon")
    for loss in fine_tune(start, examples, training, folder):
        recent.append(loss)
        bars.update(bar, advance=1, description=f"training the world model, loss {fmean(recent):.3f}")


def _shared_passages(transcripts: Sequence[Transcript]) -> list[str]:
    """Patterns for the runs of lines that most scenarios' prompts have, the longest first. Each becomes one token."""
    prompts = {transcript.task.scenario: transcript.system.splitlines(keepends=True) for transcript in transcripts}
    uses = Counter(line for lines in prompts.values() for line in set(lines))
    runs = (groupby(lines, lambda line: uses[line] > len(prompts) / 2) for lines in prompts.values())
    passages = {"".join(run).strip() for each in runs for is_shared, run in each if is_shared}
    return [re.escape(each) for each in sorted(passages, key=lambda each: (-len(each), each)) if len(each) > 20]


def _copied_words(transcripts: Sequence[Transcript]) -> set[str]:
    slots: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for call in (turn.call for transcript in transcripts for turn in transcript.turns):
        for key, value in call.arguments.items():
            slots[call.name, key].update(re.findall(r"[^\W\d_]+", " ".join(scalars(value))))
    return {word for words in slots.values() if _FEW_WORDS < len(words) <= _VOCABULARY // 4 for word in words}
