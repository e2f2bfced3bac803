"""What the three stages share: measure on the test split, train, save, and measure what was saved."""

import json
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice
from pathlib import Path
from statistics import fmean
from tempfile import mkdtemp
from typing import Any, Literal, Protocol, Self

import numpy as np

from simrl.core.console import progress_bars
from simrl.core.errors import InputError, RunFailure
from simrl.core.files import written_whole
from simrl.runs.intervals import difference
from simrl.scenario.schema import Scenario
from simrl.worldmodel.held_out import evaluate_held_out
from simrl.worldmodel.stages.data import Data, Query, load_data, queries
from simrl.worldmodel.stages.report import Report, SplitRule, check_destination, read_report
from simrl.worldmodel.stages.reward import BEST
from simrl.worldmodel.stages.scenarios import Scenarios
from simrl.worldmodel.stages.settings import TINY, StageName, StageSettings
from simrl.worldmodel.stages.trainee import NewModel, Trainee
from simrl.worldmodel.transcripts import Transcript

STEPS_FILE = "steps.jsonl"
Metrics = Mapping[str, float]
_RECORDED = {"learner", "batch", "lora_rank", "seed", "dtype", "verl"}


@dataclass(frozen=True)
class Job:
    scenarios: Scenarios
    settings: StageSettings
    data: Data
    trainee: Trainee
    earlier: Report | None

    @classmethod
    def of(
        cls,
        given: Scenario | Scenarios,
        settings: StageSettings,
        new_model: NewModel,
        recorded: Sequence[Transcript] = (),
    ) -> Self:
        scenarios = given if isinstance(given, Scenarios) else Scenarios([given])
        earlier = None if settings.model == TINY else read_report(Path(settings.model))
        if met := [each.name for each in scenarios.unseen if earlier and earlier.split_of(each.name)]:
            raise InputError(f"{settings.model} was trained on {met[0]!r}, which therefore cannot be held out")
        data = load_data(scenarios, settings, _inherited(earlier, scenarios, settings) if earlier else None, recorded)
        return cls(scenarios, settings, data, Trainee(settings, data.train, new_model), earlier)

    @property
    def scenario(self) -> Scenario:
        """The first."""
        return self.scenarios.trained[0]

    def fidelity(self, folder: Path | str) -> dict[str, Any]:
        """Of a mixture: on about `test_size` turns of its test split, and as many of the unseen scenarios."""
        sides = {"seen": self.data.test, "unseen": self.data.unseen} if self.scenarios.is_mixture else {}
        return {
            name: evaluate_held_out(
                folder, self.scenarios.by_name, self.data.train, _first(side, self.settings.test_size)
            )
            for name, side in sides.items()
            if side
        }

    def queries(self, most: int, fits: Callable[[Query], bool]) -> tuple[list[Query], list[Query]]:
        """For training and for testing: up to `most` turns of each trajectory, among those that fit."""
        train = list(queries(self.data.train, most, fits))
        unseen = queries(self.data.test, most, lambda query: not self.data.is_seen(query.messages) and fits(query))
        test = list(islice(unseen, self.settings.test_size))
        if empty := self.empty_split(train, test):
            raise self.too_long(empty)
        return train, test

    def too_long(self, split: str) -> InputError:
        return InputError(
            f"no new turn of the {split} split fits, with room for a reply, in {self.trainee.context:,} tokens; "
            "raise --context, or use a model with a longer one"
        )

    def empty_split(self, train: Sized, test: Sized) -> str | None:
        return "train" if not train else "test" if self.settings.test_size and not test else None

    def steps(self, examples: int, for_tiny: int) -> int:
        """By default one pass, which is too little for a tiny model."""
        one_pass = math.ceil(examples / self.settings.batch)
        return self.settings.steps or (max(one_pass, for_tiny) if self.trainee.is_tiny else one_pass)

    def follow(self, steps: Iterable[Metrics], total: int, shown: str) -> None:
        """Run the steps under a progress bar, and log each one's metrics."""
        recent: deque[float] = deque(maxlen=20)
        with progress_bars() as bars, (self.settings.work / STEPS_FILE).open("w", buffering=1) as log:
            bar = bars.add_task("training", total=total)
            for number, metrics in enumerate(steps, 1):
                print(json.dumps({"step": number, **metrics}), file=log)
                recent.append(metrics[shown])
                bars.update(bar, completed=metrics.get("step", number), description=f"{shown} {fmean(recent):.3f}")


@dataclass(frozen=True)
class Measurement:
    metrics: dict[str, float]
    rewards: Sequence[float | None] = ()
    """For each test turn, where the objective is sampled."""
    fidelity: dict[str, Any] = field(default_factory=dict)


class Stage(Protocol):
    name: StageName
    objective: Literal["loss", "reward"]
    settings: dict[str, Any]
    """Its own, and those whose defaults it has worked out."""
    data: dict[str, Any]
    notes: list[str]

    def measure(self, model: Any) -> Measurement: ...

    def train(self, folder: Path) -> None: ...


def run_stage(job: Job, stage: Stage) -> Report:
    settings, trainee, out = job.settings, job.trainee, job.settings.out.resolve()

    def measured(folder: Path | None) -> Measurement | None:
        if not settings.test_size:
            return None
        own, fidelity = stage.measure(trainee.load(folder)), job.fidelity(folder or trainee.source)
        matches = {f"{side}_exact_match": metrics["all"]["exact_match"] for side, metrics in fidelity.items()}
        return replace(own, metrics=own.metrics | matches, fidelity=fidelity)

    def report(after: Measurement | None) -> Report:
        return Report(
            stage=stage.name,
            scenario=job.scenarios.name,
            scenarios=[each.name for each in job.scenarios.trained if job.scenarios.is_mixture],
            model=settings.model,
            split=job.data.rule,
            settings=settings.model_dump(include=_RECORDED) | {"context": trainee.context} | stage.settings,
            data={"train_traces": len(job.data.train), "test_traces": len(job.data.test)} | stage.data,
            objective=stage.objective,
            before=before.metrics if before else None,
            after=after.metrics if after else None,
            change=_change(before, after) if before and after else None,
            fidelity=(after.fidelity or None) if after else None,
            notes=job.data.notes + stage.notes,
            files=files,
            earlier=job.earlier,
        )

    before = measured(None)
    # The model is put in place first, so that a judge that fails in the last measurement cannot lose it.
    with written_whole(out) as scratch:
        stage.train(scratch)
        files = sorted(path.name for path in scratch.iterdir())
        report(None).write(scratch)
        _make_way(scratch, settings)
    try:
        finished = report(measured(out))
    except RunFailure as failure:
        raise RunFailure(f"{failure}\nThe trained model is in {settings.out}, but has not been measured.") from None
    finished.write(out)
    return finished


def _inherited(earlier: Report, scenarios: Scenarios, settings: StageSettings) -> SplitRule | None:
    """Another scenario's rule may be overridden. It is still the default, since this may be that one renamed."""
    own = next(filter(None, (earlier.split_of(scenario.name) for scenario in scenarios.trained)), None)
    return own or (None if settings.split_by or settings.holdout else earlier.split)


def _first(transcripts: Sequence[Transcript], turns: int) -> Sequence[Transcript]:
    """As many as it takes to have so many turns."""
    return transcripts[: 1 + sum(total < turns for total in accumulate(len(each.turns) for each in transcripts))]


def _make_way(trained: Path, settings: StageSettings) -> None:
    """Hours may have passed since the destination was found free."""
    try:
        check_destination(settings.out, force=settings.force)
    except InputError:
        kept = trained.replace(mkdtemp(prefix="model-", dir=settings.work))
        raise RunFailure(f"something else was put in {settings.out} meanwhile, so the model is in {kept}") from None


def _change(before: Measurement, after: Measurement) -> dict[str, float] | None:
    change = difference(*(np.array([each.rewards], dtype=float) / BEST for each in (after, before)))
    return {end: BEST * getattr(change, end) for end in ("mean", "low", "high")} if change else None
