"""One step over all records: many at once, read as they are needed and written as they finish."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simrl.core.concurrency import together
from simrl.core.console import progress_bars
from simrl.core.errors import EnvironmentFailure, InputError, Place, RunFailure
from simrl.core.files import locked
from simrl.models.chat import ChatModel, ModelSettings
from simrl.models.clients.routing import Outage
from simrl.models.opening import open_model
from simrl.worldmodel.bench.records import read_records
from simrl.worldmodel.bench.results import ERROR, Results, expected_records, fingerprint
from simrl.worldmodel.bench.steps import R, Step

_OUTAGES_IN_A_ROW = 16


@dataclass
class Outcome:
    path: Path
    records: int
    resumed: int
    """How many were finished before this command."""
    failures: Counter[str] = field(default_factory=Counter)
    """By cause."""
    counts: Counter[str] = field(default_factory=Counter)


async def run_step(step: Step[R], inputs: Sequence[Path], folder: Path, settings: ModelSettings) -> Outcome:
    """Every record is checked before the first request, so that a mistake in the last costs nothing."""
    path, added = folder / step.file_name, {*step.on_failure, ERROR}
    if path.resolve() in map(Path.resolve, inputs):
        raise InputError.at(Place(str(path)), "the results would replace their own input; choose another --output-dir")
    expected = sum(map(expected_records, inputs))  # More than they hold, if an earlier step is unfinished.
    fingerprints, domains = [], set()
    for written, record in read_records(inputs, step.shape):
        fingerprints.append(fingerprint(written, added))
        domains.add(record.domain)
    fixed = settings.model_dump(include={"temperature", "max_tokens"}) | step.prepare(sorted(domains))
    if settings.path:
        from simrl.models.local.policy import weights_sha256

        fixed["weights"] = weights_sha256(Path(settings.path))  # Its name is only that of its folder.

    model = open_model(settings)
    try:
        with locked(folder):
            fixed = {"model": await model.name()} | fixed
            results = Results(path, fingerprints, added, fixed, max(expected, len(fingerprints)))
            outcome = Outcome(path, len(fingerprints), resumed=len(results))
            if outcome.resumed < outcome.records:
                records = enumerate(read_records(inputs, step.shape))
                waiting = ((position, *record) for position, record in records if position not in results)
                await _work_through(waiting, step, model, results, outcome, settings.concurrency)
                results.put_in_order()
            return outcome
    except EnvironmentFailure as error:
        raise RunFailure(f"cannot learn the model's name: {error}") from None
    finally:
        await model.close()


async def _work_through(
    waiting: Iterator[tuple[int, dict[str, Any], R]],
    step: Step[R],
    model: ChatModel,
    results: Results,
    outcome: Outcome,
    workers: int,
) -> None:
    outages = 0

    async def work() -> None:
        nonlocal outages
        for position, written, record in waiting:
            written.pop(ERROR, None)
            try:
                fields, outages = await step(model, record, outcome.counts), 0
            except EnvironmentFailure as error:
                fields = {**step.on_failure, ERROR: str(error)}
                outcome.failures[str(error)] += 1
                outages += isinstance(error, Outage)
            results.add(position, written | fields)
            bars.update(bar, advance=1, description=f"{outcome.failures.total()} failed")
            # One blip fails all that are in flight. Only if those begun after it fail too is the server down.
            if outages >= workers + _OUTAGES_IN_A_ROW:
                raise RunFailure(f"stopped after {outages} failures in a row; the last: {fields[ERROR]}")

    with progress_bars() as bars:
        bar = bars.add_task("", total=outcome.records, completed=outcome.resumed)
        try:
            await together(work() for _ in range(workers))
        except RunFailure as failure:
            raise RunFailure(
                f"{failure}\nWhat is finished stays in {outcome.path}; repeat the command to go on."
            ) from None
