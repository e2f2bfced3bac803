"""From trace files to the transcripts that a stage trains and is tested on, and to single turns of them."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Generic, TypeVar

from simrl.core.draws import digest, stream
from simrl.core.errors import InputError
from simrl.core.traces import read_traces
from simrl.models.chat import Message
from simrl.scenario.schema import Domain, Scenario
from simrl.worldmodel.replay import relocated
from simrl.worldmodel.similarity import canonical
from simrl.worldmodel.stages.report import SplitRule
from simrl.worldmodel.stages.scenarios import Scenarios
from simrl.worldmodel.stages.settings import StageSettings
from simrl.worldmodel.transcripts import Transcript, TranscriptTurn, from_traces, split

T = TypeVar("T")

_HOLDOUT = 0.1
_MANY_STATES = 50
"""With fewer initial states than this, a split by state would be too lumpy."""


@dataclass(frozen=True)
class Data:
    scenarios: Scenarios
    train: list[Transcript]
    test: list[Transcript]
    """Shuffled, so that the first few are a fair sample."""
    rule: SplitRule
    notes: list[str]
    unseen: Sequence[Transcript] = ()
    """Of the scenarios that are never trained on. Shuffled too."""

    def scenario_of(self, transcript: Transcript) -> Scenario:
        return self.scenarios.by_name[transcript.task.scenario]

    def is_seen(self, messages: Sequence[Message]) -> bool:
        """Whether the test turn that these lead up to would test nothing but memory, or copying."""
        return _key(messages) in self._seen

    @cached_property
    def _seen(self) -> set[int]:
        """Trajectories from one state often begin alike, and demonstrations may have been taken from these traces."""
        trained = _turns(self.train if self.rule.by == "trajectory" else ())
        shown = (pair for t in self.test for pair in _turns([t]) if _is_demonstrated(pair[1], self.scenario_of(t)))
        return {_key(messages) for messages, _ in chain(trained, shown)}


@dataclass(frozen=True)
class Query:
    """One turn to predict."""

    trajectory: str
    messages: list[Message]
    """Up to the turn's action."""
    reply: str
    """The true observation, in the wire format."""
    domain: Domain | None = None

    @property
    def prompt(self) -> str:
        return str(self.messages[-1]["content"])


class Passes(Generic[T]):
    """Examples without end, shuffled anew for each pass. A step's batch does not depend on the steps before it."""

    def __init__(self, examples: Sequence[T], *draws: object) -> None:
        self._total = len(examples)
        self._pass = lru_cache(maxsize=1)(lambda number: stream(*draws, number).sample(examples, len(examples)))

    def batch(self, step: int, size: int) -> list[T]:
        return [self._pass(n // self._total)[n % self._total] for n in range((step - 1) * size, step * size)]


def load_data(
    given: Scenario | Scenarios, settings: StageSettings, earlier: SplitRule | None, recorded: Sequence[Transcript] = ()
) -> Data:
    """`recorded` are transcripts to use besides those of the traces."""
    scenarios = given if isinstance(given, Scenarios) else Scenarios([given])
    traces = [trace for path in settings.traces for trace in read_traces(path)]
    if workspace := (settings.workspace or "").rstrip("/"):
        traces = [relocated(trace, workspace) for trace in traces]
    theirs = [(scenarios.by_name[name], its) for name, its in scenarios.sort(traces).items() if name]
    read = [transcript for scenario, its in theirs for transcript in asyncio.run(from_traces(scenario, its))]
    transcripts, total = [*read, *recorded], len(traces) + len(recorded)
    usable = [t for t in transcripts if all(p.split != "test" for p in t.task.perturbations)]
    # In an order that the files' own does not affect, and without repeats.
    distinct = [t for _, t in sorted({digest(t.messages()): t for t in usable}.items())]
    subject = "any of the scenarios" if scenarios.is_mixture else repr(scenarios.name)
    left_out = {
        f"make no valid call to a tool of {subject}": total - len(transcripts),
        "were recorded under a held-out perturbation": len(transcripts) - len(usable),
        "repeat another": len(usable) - len(distinct),
    }
    notes = [f"Left out: {n:,} of {total:,} traces, which {cause}." for cause, n in left_out.items() if n]
    calls = sum(len(trace.exchanges) for trace in traces)
    if invalid := calls - sum(len(transcript.turns) for transcript in read):
        notes.append(f"Left out: {invalid:,} of {calls:,} calls, which name an unknown tool or break its schema.")
    for scenario, its in theirs:
        known = {task.id for task in scenario.tasks}
        if unplaced := sum(trace.task not in known for trace in its):
            notes.append(
                f"{unplaced:,} of {len(its):,} traces name no task of {scenario.name!r}, so their prompts show the "
                f"initial state of {scenario.tasks[0].id!r}. "
                "If that is not theirs, the model learns to ignore its state."
            )
    held_out = {scenario.name for scenario in scenarios.unseen}
    unseen = [t for t in distinct if t.task.scenario in held_out]
    distinct = [t for t in distinct if t.task.scenario not in held_out]
    if scenarios.is_mixture and not unseen:
        notes.append("No trace is of a held-out scenario, so nothing is measured on one. Name some with --unseen.")
    if not distinct:
        raise InputError(*notes, "there is nothing to train on")
    rule = _rule(distinct, settings, earlier)
    train, test = split(distinct, rule.share, rule.by)
    if not train or (settings.test_size and not test):
        empty, advice = ("test", "raise") if train else ("train", "lower")
        change = f"{advice} --holdout" if not earlier else "give --split-by if the model has not met this scenario"
        raise InputError(
            f"of {len(distinct):,} different traces, split by {rule.by}, none falls in the {empty} split; "
            f"record more, or {change}"
        )
    data = Data(scenarios, train, test, rule, notes, unseen)
    if settings.test_size and all(data.is_seen(messages) for messages, _ in _turns(test)):
        raise InputError(
            "every turn of the test split is in training or in a demonstration; record more, or give --test-size 0"
        )
    return data


def queries(transcripts: Iterable[Transcript], most: int, fits: Callable[[Query], bool]) -> Iterator[Query]:
    """Up to `most` drawn turns of each trajectory, the same in every run. Raising `most` only adds to them."""
    for trajectory, transcript in {transcript.trajectory: transcript for transcript in transcripts}.items():
        yield from islice(filter(fits, _shuffled_turns(trajectory, transcript)), most)


def _turns(transcripts: Iterable[Transcript]) -> Iterator[tuple[list[Message], TranscriptTurn]]:
    """Each with the messages up to its action."""
    return ((t.messages(number)[:-1], turn) for t in transcripts for number, turn in enumerate(t.turns, 1))


def _is_demonstrated(turn: TranscriptTurn, scenario: Scenario) -> bool:
    replies = (canonical(shown.observation) for shown in scenario.demonstrations if shown.call == turn.call)
    return canonical(turn.observation.text) in replies


def _key(messages: Sequence[Message]) -> int:
    return hash(tuple(message["content"] for message in messages))


def _shuffled_turns(trajectory: str, transcript: Transcript) -> Iterator[Query]:
    count = len(transcript.turns)
    for number in stream("turns", trajectory).sample(range(1, count + 1), count):
        *messages, reply = transcript.messages(number)
        yield Query(trajectory, messages, reply["content"], transcript.domain)


def _rule(transcripts: Sequence[Transcript], settings: StageSettings, earlier: SplitRule | None) -> SplitRule:
    """A transcript's side follows from the rule alone, so stages that share the rule share the split."""
    if earlier is None:
        has_many = len({transcript.state for transcript in transcripts}) >= _MANY_STATES
        by = settings.split_by or ("state" if has_many else "trajectory")
        return SplitRule(by=by, share=settings.holdout or _HOLDOUT)
    if settings.split_by not in (None, earlier.by) or settings.holdout not in (None, earlier.share):
        raise InputError(
            f"{settings.model} was trained with --split-by {earlier.by} --holdout {earlier.share}, and another "
            "split would test it on what it has learned; leave both options out"
        )
    return earlier
