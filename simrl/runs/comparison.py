"""What the runs of several arms show, as figures."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from simrl.core.episode import Episode
from simrl.runs.arms import Arms, sort_into_arms
from simrl.runs.finished import Evaluation, FinishedRun, read_runs
from simrl.runs.intervals import Estimate, Grid, difference, estimate

START = "start"
"""The label of the untrained policy."""
SUCCESS = "success"
UNKNOWN_TOOL = "(no such tool)"
_COSTS = ("real_calls", "simulator_prompt_tokens", "simulator_completion_tokens")

Results = Mapping[str, Mapping[str, Estimate | None]]
"""By figure, which is success or one of the checks' scores, and then by condition."""

_Episodes = Mapping[str, Sequence[Sequence[Episode]]]
"""By condition, the episodes of each seed."""


@dataclass(frozen=True)
class Row:
    """An arm, or the untrained start."""

    runs: Sequence[FinishedRun]
    results: Results
    simulated: Results
    """In the arm's simulator, where the result was measured elsewhere."""
    gap: Results
    """Simulated minus real."""
    calls: Mapping[str, Mapping[str, float]]
    """In an episode, by condition and tool."""
    env_failures: int
    spent: Mapping[str, float]
    """In training, the mean of a run."""


@dataclass(frozen=True)
class Difference:
    """An arm minus its baseline, on the seeds that both have."""

    arm: str
    baseline: str
    results: Results


@dataclass(frozen=True)
class Comparison:
    arms: Arms
    rows: Mapping[str, Row]
    """The start, any variant's own, and then each arm."""
    differences: Sequence[Difference]
    unfinished: Sequence[Path]

    @property
    def runs(self) -> list[FinishedRun]:
        return [run for arm in self.arms.values() for run in arm.values()]

    @property
    def example(self) -> FinishedRun:
        """Stands for all the runs in what they must share: scenario, settings, steps and evaluation tasks."""
        return self.runs[0]

    def gain(self, label: str) -> Results:
        """An arm minus its start."""
        return next(pair.results for pair in self.differences if pair.arm == label)

    @property
    def figures(self) -> list[str]:
        """Success, and the scores that are worth a table."""
        constants = self.constants
        return [figure for figure in self.rows[START].results if figure not in constants]

    @property
    def constants(self) -> dict[str, float]:
        """Scores that no arm or condition moves, such as a baseline's."""
        means = {
            figure: {round(e.mean, 9) for row in self.rows.values() for e in row.results[figure].values() if e}
            for figure in self.rows[START].results
        }
        return {figure: min(values) for figure, values in means.items() if figure != SUCCESS and len(values) == 1}


def compare(folders: Iterable[Path]) -> Comparison:
    """Each folder is a run, or holds runs. Raises `InputError` if they cannot be compared."""
    runs, unfinished = read_runs(folders)
    arms = sort_into_arms(runs)
    figures, tools = _figures(runs), _tools(runs)

    starts, start_of = _starts(arms)
    rows = {label: _row(list(start.values()), figures, tools, trained=False) for label, start in starts.items()}
    rows |= {label: _row(list(arm.values()), figures, tools, trained=True) for label, arm in arms.items()}

    differences = []
    for label, arm in arms.items():
        before = _before(starts[start_of[label]][seed] for seed in arm)
        differences.append(Difference(label, start_of[label], _paired(_after(arm.values()), before, figures)))
    for (label, arm), (baseline, other) in combinations(arms.items(), 2):
        if shared := [seed for seed in arm if seed in other]:
            first, second = (_after(side[seed] for seed in shared) for side in (arm, other))
            differences.append(Difference(label, baseline, _paired(first, second, figures)))
    return Comparison(arms, rows, differences, unfinished)


def _starts(arms: Arms) -> tuple[Arms, dict[str, str]]:
    """The untrained policies, and each arm's. A variant that began from other weights has one of its own."""
    starts: dict[str, dict[int, FinishedRun]] = {}
    start_of = {}
    for label, arm in arms.items():
        fitting = (
            name
            for name, start in starts.items()
            if all(start.get(seed, run).start == run.start for seed, run in arm.items())
        )
        name = start_of[label] = next(fitting, f"{START}/{next(iter(arm.values())).variant}" if starts else START)
        starts[name] = dict(sorted({**arm, **starts.get(name, {})}.items()))
    return starts, start_of


def _row(runs: Sequence[FinishedRun], figures: Sequence[str], tools: Sequence[str], trained: bool) -> Row:
    scored = _after(runs) if trained else _before(runs)
    simulator = runs[0].trained_on
    # The twin has no gap to itself.
    scored_there = simulator == runs[0].evaluated_on or (simulator == "grounded" and runs[0].stand_in)
    simulated = _after(runs, simulator) if trained and not scored_there else {}
    return Row(
        runs,
        results=_results(scored, figures),
        simulated=_results(simulated, figures),
        gap=_paired(simulated, scored, figures),
        calls={condition: _calls(seeds, tools) for condition, seeds in scored.items()},
        env_failures=sum(episode.grade is None for seeds in scored.values() for seed in seeds for episode in seed),
        spent={name: sum(run.spent[name] for run in runs) / len(runs) for name in _COSTS if trained},
    )


def _before(runs: Iterable[FinishedRun]) -> _Episodes:
    return _by_condition((run.before, run.evaluated_on) for run in runs)


def _after(runs: Iterable[FinishedRun], environment: str | None = None) -> _Episodes:
    return _by_condition((run.after, environment or run.evaluated_on) for run in runs)


def _by_condition(evaluations: Iterable[tuple[Evaluation, str]]) -> _Episodes:
    gathered: dict[str, list[Sequence[Episode]]] = {}
    for evaluation, wanted in evaluations:
        for (environment, condition), episodes in evaluation.items():
            if environment == wanted:
                gathered.setdefault(condition, []).append(episodes)
    return gathered


def _results(episodes: _Episodes, figures: Sequence[str]) -> Results:
    return {figure: {name: estimate(_grid(seeds, figure)) for name, seeds in episodes.items()} for figure in figures}


def _paired(first: _Episodes, second: _Episodes, figures: Sequence[str]) -> Results:
    return {
        figure: {name: difference(_grid(first[name], figure), _grid(second[name], figure)) for name in first}
        for figure in figures
    }


def _grid(seeds: Sequence[Sequence[Episode]], figure: str) -> Grid:
    def value(episode: Episode) -> float:
        if episode.grade is None:
            return np.nan
        return episode.grade.success if figure == SUCCESS else episode.grade.scores.get(figure, np.nan)

    return np.array([[value(episode) for episode in episodes] for episodes in seeds], dtype=np.float64)


def _calls(seeds: Sequence[Sequence[Episode]], tools: Sequence[str]) -> dict[str, float]:
    graded = [episode for episodes in seeds for episode in episodes if episode.grade]
    made = Counter(turn.name if turn.name in tools else UNKNOWN_TOOL for episode in graded for turn in episode.turns)
    return {tool: made[tool] / len(graded) for tool in (*tools, *made)} if graded else {}


def _evaluated(runs: Sequence[FinishedRun]) -> Iterator[Episode]:
    return (episode for run in runs for end in (run.before, run.after) for batch in end.values() for episode in batch)


def _figures(runs: Sequence[FinishedRun]) -> list[str]:
    """Success, and each score of the checks that is a share, which the intervals need."""
    scores = {score for episode in _evaluated(runs) if episode.grade for score in episode.grade.scores.items()}
    others = {name for name, value in scores if not 0 <= value <= 1}
    return [SUCCESS, *sorted({name for name, _ in scores} - others - {SUCCESS})]


def _tools(runs: Sequence[FinishedRun]) -> list[str]:
    """The scenario's, and not the names that a policy made up. A run of no steps has no metrics that list them."""
    listed = [key.removeprefix("calls/") for key in runs[0].metrics.get(1, {}) if key.startswith("calls/")]
    return listed or sorted({turn.name for episode in _evaluated(runs) for turn in episode.turns if turn.executed})
