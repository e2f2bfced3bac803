"""The scenarios that one world model learns, those that it is only tested on, and whose each trace is."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from simrl.core.errors import InputError, Problem
from simrl.core.traces import Trace
from simrl.scenario.builtin_tools import BUILT_IN
from simrl.scenario.mixtures import mixture_name
from simrl.scenario.schema import Scenario


@dataclass(frozen=True)
class Scenarios:
    trained: Sequence[Scenario]
    unseen: Sequence[Scenario] = ()

    @classmethod
    def of(cls, scenarios: Sequence[Scenario], unseen: Sequence[Scenario] = ()) -> "Scenarios":
        """Among several, one that has only test tasks is never trained on, as in a run."""
        held_out = {each.name: each for each in unseen}
        if len(scenarios) > 1:
            held_out |= {each.name: each for each in scenarios if each.is_held_out}
        if not (trained := [each for each in scenarios if each.name not in held_out]):
            raise InputError("every scenario is held out, and none is left to train on")
        return cls(sorted(trained, key=lambda each: each.name), [held_out[name] for name in sorted(held_out)])

    @cached_property
    def by_name(self) -> dict[str, Scenario]:
        return {each.name: each for each in (*self.trained, *self.unseen)}

    @property
    def is_mixture(self) -> bool:
        return len(self.by_name) > 1

    @property
    def name(self) -> str:
        return mixture_name([each.name for each in self.trained])

    def sort(self, traces: Iterable[Trace]) -> dict[str, list[Trace]]:
        """By the scenario that a trace names, or that its file is named after, or that alone has the tools it calls."""
        if not self.is_mixture:
            return {self.trained[0].name: list(traces)}
        takers: defaultdict[str, set[str]] = defaultdict(set)
        for scenario in self.by_name.values():
            for tool in scenario.tools:
                takers[tool.name].add(scenario.name)
        theirs: defaultdict[str, list[Trace]] = defaultdict(list)
        problems = []
        for trace in traces:
            called = {each.call.name for each in trace.exchanges} - {tool.name for tool in BUILT_IN}
            fitting = [takers[name] for name in called if name in takers]
            stem = Path(trace.place.file).stem
            named = trace.scenario or (stem if stem in self.by_name else None)
            names = {named} & self.by_name.keys() if named else set.intersection(*fitting) if fitting else set()
            if len(names) > 1:
                some = " or ".join(map(repr, sorted(names)[:2]))
                problems.append(Problem(f'this may be a trace of {some}; add "scenario": NAME to it', trace.place))
            theirs[min(names, default="")].append(trace)
        if problems:
            raise InputError(*problems[:20])
        return theirs
