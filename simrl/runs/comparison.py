"""What the runs of several arms show, as estimates with intervals."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from operator import attrgetter
from pathlib import Path

from simrl.core.episode import ONLY, Episode
from simrl.runs.arms import Arms, sort_into_arms
from simrl.runs.finished import FinishedRun, read_runs
from simrl.runs.grids import SUCCESS, EpisodeGrid, Grids, TaskKeys, grids, split, task_keys
from simrl.runs.intervals import Estimate
from simrl.runs.outcomes import OUTCOMES, outcome_rates, when_fired

START = "start"
"""The label of the untrained policy."""
UNKNOWN_TOOL = "(no such tool)"
_COSTS = ("real_calls", "simulator_prompt_tokens", "simulator_completion_tokens")

Results = Mapping[str, Mapping[str, Estimate | None]]
"""By metric, which is success, an outcome or one of the checks' scores, and then by condition."""

_SCENARIO = attrgetter("scenario")


@dataclass(frozen=True)
class Fired:
    """The episodes of a condition in which one perturbation fired."""

    fired: float
    """Their share."""
    episodes: int
    success: Estimate | None


@dataclass(frozen=True)
class Row:
    """An arm, or the untrained start."""

    runs: Sequence[FinishedRun]
    scored: Grids
    results: Results
    per_scenario: Mapping[str, Results]
    per_task: Mapping[str, Mapping[str, Results]]
    """Success, by scenario and task id."""
    when_fired: Mapping[str, Mapping[str, Fired]]
    """By condition and perturbation."""
    simulated: Results
    """In the arm's simulator, on the scenarios whose result was measured elsewhere."""
    real: Results
    """The result on those scenarios."""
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
    per_scenario: Mapping[str, Results]


@dataclass(frozen=True)
class TaskCount:
    """Of the tasks that each run was scored on."""

    tasks: int
    distinct_tasks: int | None
    """None where prompts repeat, and the runs do not record whether the initial states do too."""


@dataclass(frozen=True)
class Comparison:
    arms: Arms
    rows: Mapping[str, Row]
    """The start, any variant's own, and then each arm."""
    differences: Sequence[Difference]
    unfinished: Sequence[Path]
    count: TaskCount
    count_per_scenario: Mapping[str, TaskCount]

    @property
    def runs(self) -> list[FinishedRun]:
        return [run for arm in self.arms.values() for run in arm.values()]

    @property
    def example(self) -> FinishedRun:
        """Stands for all the runs in what they must share: scenario, settings, steps and evaluation tasks."""
        return self.runs[0]

    def gain(self, label: str) -> Difference:
        """An arm minus its start."""
        return next(pair for pair in self.differences if pair.arm == label)

    @property
    def metrics(self) -> list[str]:
        """Success, and the scores that are worth a table."""
        constants = self.constants
        return [metric for metric in self.rows[START].results if metric not in constants and metric not in OUTCOMES]

    @property
    def outcomes(self) -> list[str]:
        """Those that were measured."""
        return [outcome for outcome in OUTCOMES if outcome in self.rows[START].results]

    @property
    def constants(self) -> dict[str, float]:
        """Scores that no arm or condition moves, such as a baseline's."""
        means = {
            metric: {round(e.mean, 9) for row in self.rows.values() for e in row.results[metric].values() if e}
            for metric in self.rows[START].results
            if metric != SUCCESS and metric not in OUTCOMES
        }
        return {metric: min(values) for metric, values in means.items() if len(values) == 1}


def compare(folders: Iterable[Path]) -> Comparison:
    """Each folder is a run, or holds runs. Raises `InputError` if they cannot be compared."""
    return compare_runs(*read_runs(folders))


def compare_runs(runs: Sequence[FinishedRun], unfinished: Sequence[Path]) -> Comparison:
    arms = sort_into_arms(runs)
    metrics, tools, keys = _metrics(runs), _tools(runs), task_keys(runs)

    starts, start_of = _starts(arms)
    rows = {
        label: _row(list(by_seed.values()), keys, metrics, tools, trained=label in arms)
        for label, by_seed in {**starts, **arms}.items()
    }

    differences = []
    for label, arm in arms.items():
        after = grids((run.scored for run in arm.values()), keys)
        before = grids((starts[start_of[label]][seed].scored_before for seed in arm), keys)
        differences.append(_difference(label, start_of[label], after, before, metrics))
    for (label, arm), (baseline, other) in combinations(arms.items(), 2):
        if shared := [seed for seed in arm if seed in other]:
            first, second = (grids((side[seed].scored for seed in shared), keys) for side in (arm, other))
            differences.append(_difference(label, baseline, first, second, metrics))

    test = EpisodeGrid([runs[0].scored["clean"]], keys)
    counts = {name: _count(part) for name, part in test.split(_SCENARIO).items()}
    return Comparison(arms, rows, differences, unfinished, _count(test), counts)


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


def _row(
    runs: Sequence[FinishedRun], keys: TaskKeys, metrics: Sequence[str], tools: Sequence[str], trained: bool
) -> Row:
    scored = grids((run.scored if trained else run.scored_before for run in runs), keys)
    simulated = grids((run.simulated for run in runs if trained), keys)
    with_a_gap = {episode.scenario for grid in simulated.values() for episode in grid.seeds[0]}
    real = split(scored, lambda episode: episode.scenario in with_a_gap).get(True, {})
    scenarios = split(scored, _SCENARIO)
    return Row(
        runs,
        scored,
        results=_results(scored, metrics),
        per_scenario={name: _measured(_results(part, metrics)) for name, part in scenarios.items()},
        per_task={name: _per_task(part) for name, part in scenarios.items()},
        when_fired={condition: _when_fired(grid) for condition, grid in scored.items()},
        simulated=_results(simulated, metrics),
        real=_results({condition: real[condition] for condition in simulated}, metrics),
        gap=_paired(simulated, real, metrics),
        calls={condition: _calls(grid.episodes, tools) for condition, grid in scored.items()},
        env_failures=sum(episode.grade is None for grid in scored.values() for episode in grid.episodes),
        spent={name: sum(run.spent[name] for run in runs) / len(runs) for name in _COSTS if trained},
    )


def _difference(arm: str, baseline: str, first: Grids, second: Grids, metrics: Sequence[str]) -> Difference:
    ours, theirs = split(first, _SCENARIO), split(second, _SCENARIO)
    per_scenario = {name: _measured(_paired(ours[name], theirs[name], metrics)) for name in ours}
    return Difference(arm, baseline, _paired(first, second, metrics), per_scenario)


def _results(scored: Grids, metrics: Sequence[str]) -> Results:
    return {metric: {name: grid.estimate(metric) for name, grid in scored.items()} for metric in metrics}


def _paired(first: Grids, second: Grids, metrics: Sequence[str]) -> Results:
    return {metric: {name: first[name].minus(second[name], metric) for name in first} for metric in metrics}


def _measured(results: Results) -> Results:
    """Without the metrics that only other scenarios have."""
    return {metric: own for metric, own in results.items() if metric == SUCCESS or any(own.values())}


def _per_task(scored: Grids) -> dict[str, Results]:
    main = {condition: grid for condition, grid in scored.items() if not condition.startswith(ONLY)}
    return {task: _results(part, [SUCCESS]) for task, part in split(main, attrgetter("task")).items()}


def _when_fired(grid: EpisodeGrid) -> dict[str, Fired]:
    def success(name: str) -> Estimate | None:
        return met[name].estimate(SUCCESS, where=lambda episode: name in episode.perturbations)

    met, counted = grid.by_fault(), when_fired(grid.episodes)
    return {name: Fired(own["fired"], int(own["episodes"]), success(name)) for name, own in counted.items()}


def _count(test: EpisodeGrid) -> TaskCount:
    prompts = {(episode.scenario, episode.prompt) for episode in test.episodes}
    is_known = bool(test.keys) or len(prompts) == len(test.tasks)
    return TaskCount(len(test.tasks), len(set(test.tasks)) if is_known else None)


def _calls(episodes: Sequence[Episode], tools: Sequence[str]) -> dict[str, float]:
    graded, known = [episode for episode in episodes if episode.grade], set(tools)
    made = Counter(turn.name if turn.name in known else UNKNOWN_TOOL for episode in graded for turn in episode.turns)
    return {tool: made[tool] / len(graded) for tool in (*tools, *made)} if graded else {}


def _evaluated(runs: Sequence[FinishedRun]) -> Iterator[Episode]:
    return (episode for run in runs for end in (run.before, run.after) for batch in end.values() for episode in batch)


def _metrics(runs: Sequence[FinishedRun]) -> list[str]:
    """Success, the outcomes that were measured, and each score of the checks that is a share, as intervals need."""
    episodes = list(_evaluated(runs))
    scores = {score for episode in episodes if episode.grade for score in episode.grade.scores.items()}
    others = {name for name, value in scores if not 0 <= value <= 1}
    return [SUCCESS, *outcome_rates(episodes), *sorted({name for name, _ in scores} - others - {SUCCESS, *OUTCOMES})]


def _tools(runs: Sequence[FinishedRun]) -> list[str]:
    """The scenarios', and not the names that a policy made up. A run's metrics list those that it trained with."""
    listed = (key for metrics in runs[0].metrics.values() for key in metrics if key.startswith("calls/"))
    ran = sorted({turn.name for episode in _evaluated(runs) for turn in episode.turns if turn.executed})
    return list(dict.fromkeys([*(key.removeprefix("calls/") for key in listed), *ran]))
