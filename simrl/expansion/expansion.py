"""An expansion from start to end: the usable seeds, the tasks made from them, and the scenario that holds those."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import Any

from simrl.core.errors import EnvironmentFailure, InputError, Place, Problem
from simrl.core.files import MAX_JSON_LINES_BYTES
from simrl.core.state import SqlError
from simrl.core.traces import Trace
from simrl.expansion.dry_runs import DryRunner
from simrl.expansion.plans import Unfit
from simrl.expansion.seeds import Seed, task_seed, with_splits
from simrl.expansion.synthesis import Difficulty, Synthesizer
from simrl.expansion.trace_seeds import grouped, read, trace_seed
from simrl.expansion.variety import GeneratedTask, measures
from simrl.scenario.importers.starter import as_yaml
from simrl.scenario.schema import FORMAT_VERSION, Scenario

_MAX_CALLS = 10_000


async def find_seeds(
    scenario: Scenario, traces: Sequence[Trace] | None, holdout: float
) -> tuple[list[Seed], list[Problem]]:
    """From the traces, or else the tasks; and why each of the others cannot be expanded."""
    if not scenario.has_twin:
        tool = next(tool for tool in scenario.tools if not tool.sql)
        cause = f"tool {tool.name!r} has no sql and there is no twin, so no solution could be verified; write one"
        raise InputError.at(tool.place(), f"cannot expand {scenario.name}: {cause}")
    seeds, readings = [], []
    skipped: list[Problem] = []

    @contextmanager
    def skipping(what: str, *places: Place | None) -> Iterator[None]:
        try:
            yield
        except (Unfit, EnvironmentFailure, SqlError) as error:
            skipped.extend(Problem(f"cannot expand {what}: {error}", place) for place in places)

    async with aclosing(DryRunner(scenario)) as runner:
        for spec in scenario.tasks if traces is None else ():
            with skipping(f"task {spec.id!r}", spec.place()):
                seeds.append(await task_seed(runner, spec))
        for trace in traces or ():
            with skipping("this trace", trace.place):
                readings.append(read(trace, scenario))
        for name, group in grouped(readings):
            with skipping("this trace", *(reading.place for reading in group)):
                seeds.append(await trace_seed(runner, name, group))
    if not seeds:
        raise InputError(*skipped[:20])
    return with_splits(seeds, holdout), skipped


@dataclass(frozen=True)
class Expansion:
    scenario: Scenario
    """The source, with the limit on calls that the generated tasks have."""
    seeds: Sequence[Seed]
    tasks: Sequence[GeneratedTask]
    dropped: Counter[str]

    def tasks_text(self) -> str:
        return "".join(f"{each.line}\n" for each in self.tasks)

    def scenario_text(self, source: str, tasks_file: str) -> str:
        """Both paths are as the new file is to name them."""
        lines = [
            "# Written by `simrl expand`. Tools, perturbations and the real server are those of the source.",
            f"version: {FORMAT_VERSION}",
            f"extends: {as_yaml(source)}",
            "holdout: 0  # A share drawn here would put generated tasks of one seed on both sides of the split.",
            f"limits: {{calls: {self.scenario.limits.calls}}}",
            *(["teacher: null  # That of the source knows only the source's tasks."] if self.scenario.teacher else []),
            "tasks:",
            *(f"  - {as_yaml({'id': task.id, 'remove': True})}" for task in self.scenario.tasks),
            f"  - from: {as_yaml(tasks_file)}",
        ]
        return "\n".join(lines) + "\n"

    def report(self) -> dict[str, Any]:
        uses = Counter(seed for each in self.tasks for seed in set(each.seeds))
        seeds = {
            seed.spec.id: {
                "split": seed.split or "train",
                "environments": uses[seed.spec.id],
                "wordings": list(seed.wordings),
                "note": seed.note,
            }
            for seed in self.seeds
        }
        return measures(self.tasks) | {"seeds": seeds, "dropped": dict(self.dropped.most_common())}


async def expand(
    scenario: Scenario,
    seeds: Sequence[Seed],
    count: int,
    difficulty: Difficulty,
    key: int,
    on_kept: Callable[[], object] = lambda: None,
) -> Expansion:
    """With fewer than `count` tasks if the seeds run out of different ones, or their file would be too large."""
    limits = scenario.limits.model_copy(update={"calls": min(scenario.limits.calls * difficulty.goals, _MAX_CALLS)})
    scenario = scenario.model_copy(update={"limits": limits})
    kept: list[GeneratedTask] = []
    size = 0
    async with aclosing(DryRunner(scenario)) as runner:
        synthesizer = Synthesizer(runner, seeds, difficulty)
        async for generated in synthesizer.generate(key):
            if (size := size + len(generated.line.encode(errors="backslashreplace")) + 1) > MAX_JSON_LINES_BYTES:
                synthesizer.dropped["the file of tasks is full"] += 1
                break
            kept.append(generated)
            on_kept()
            if len(kept) == count:
                break
    if not kept:
        causes = "; ".join(f"{times} as {reason}" for reason, times in synthesizer.dropped.most_common())
        raise InputError.at(scenario.place("tasks"), f"every candidate was dropped: {causes}")
    return Expansion(scenario, seeds, kept, synthesizer.dropped)
