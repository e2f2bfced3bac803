"""Metrics from episodes: a step's metrics, `summary.json`, and the table that closes a run."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from rich.table import Table

from simrl.core.episode import ONLY, Episode
from simrl.runs.flat_groups import closing_note
from simrl.runs.outcomes import outcome_notes, outcome_rates, when_fired
from simrl.runs.store import Batch

RATE = "rate:"
"""Starts the name of a condition of `simrl eval` in which every probability is set to one rate."""
_Played = list[tuple[str, Episode]]
"""Episodes, each with its condition."""
_BREAKDOWNS = ("per_perturbation", "per_scenario", "per_task")
_SCENARIOS_SHOWN = 8


def score(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Means over the episodes that were graded. Environment failures are counted apart."""
    graded = [(episode, episode.grade) for episode in episodes if episode.grade]
    metrics: dict[str, Any] = {"success": None, "episodes": len(graded), "env_failures": len(episodes) - len(graded)}
    if graded:
        metrics["success"] = fmean(grade.success for _, grade in graded)
        metrics["reward"] = fmean(grade.reward for _, grade in graded)
        metrics["calls"] = fmean(len(episode.turns) for episode, _ in graded)
        metrics["truncated"] = fmean(episode.status == "truncated" for episode, _ in graded)
        metrics |= outcome_rates(episodes)
        for name in sorted({name for _, grade in graded for name in grade.scores}):
            metrics[name] = fmean(grade.scores[name] for _, grade in graded if name in grade.scores)
    return metrics


def evaluation_score(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Of one condition of an evaluation."""
    return score(episodes) | ({"when_fired": fired} if (fired := when_fired(episodes)) else {})


def total_counts(episodes: Iterable[Episode]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for episode in episodes:
        counts.update(episode.counts)
    return counts


def spending(counts: Mapping[str, float]) -> dict[str, float]:
    """Without a world model's tallies of its own conduct, whose names are paths."""
    return {name: count for name, count in counts.items() if "/" not in name}


def step_metrics(episodes: Sequence[Episode], tools: Iterable[str]) -> dict[str, float]:
    calls = Counter(turn.name for episode in episodes for turn in episode.turns)
    fired = Counter(name for episode in episodes for name in episode.perturbations)
    return (
        {f"train/{name}": value for name, value in score(episodes).items() if value is not None}
        | {f"calls/{tool}": calls[tool] / len(episodes) for tool in tools}
        | {f"fired/{name}": count / len(episodes) for name, count in fired.items()}
        | {f"spent/{name}": count for name, count in spending(total_counts(episodes)).items()}
    )


def results(batches: Iterable[Batch], environment: str | Mapping[str, str]) -> dict[str, Any]:
    """One evaluation as `summary.json` holds it: in one environment, or in the one named for each scenario."""
    played = [
        (batch.condition, episode)
        for batch in batches
        for episode in batch.episodes
        if batch.environment == (environment if isinstance(environment, str) else environment.get(episode.scenario))
    ]
    per_scenario = {}
    for name, its in _split(played, lambda episode: episode.scenario).items():
        main = [(condition, episode) for condition, episode in its if not condition.startswith(ONLY)]
        tasks = _split(main, lambda episode: episode.task)
        per_scenario[name] = _scores(its) | {"per_task": {task: _scores(own) for task, own in tasks.items()}}
    return _scores(played) | {"per_scenario": per_scenario}


def nested(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Scores by condition, with those of single perturbations set apart under `per_perturbation`."""
    alone = {name.removeprefix(ONLY): score for name, score in scores.items() if name.startswith(ONLY)}
    main = {name: score for name, score in scores.items() if not name.startswith(ONLY)}
    return main | ({"per_perturbation": alone} if alone else {})


def _split(played: _Played, key: Callable[[Episode], str]) -> dict[str, _Played]:
    parts: dict[str, _Played] = {}
    for condition, episode in played:
        parts.setdefault(key(episode), []).append((condition, episode))
    return parts


def _scores(played: _Played) -> dict[str, Any]:
    conditions = dict.fromkeys(condition for condition, _ in played)
    return nested({name: evaluation_score([episode for its, episode in played if its == name]) for name in conditions})


def closing_table(summary: dict[str, Any]) -> Table:
    table = Table("success", "before", "after", "episodes")
    for column in table.columns[1:]:
        column.justify = "right"

    def add_rows(before: dict[str, Any], after: dict[str, Any], label: Callable[[str], str]) -> None:
        for name in (name for name in after if name not in _BREAKDOWNS or "episodes" in after[name]):
            successes = (side.get(name, {}).get("success") for side in (before, after))
            cells = ("-" if success is None else f"{success:.2f}" for success in successes)
            lost = after[name].get("env_failures")
            table.add_row(label(name), *cells, f"{after[name]['episodes']}" + (f" (+{lost} failed)" if lost else ""))
        table.add_section()

    before, after = summary["before"], summary["after"]
    add_rows(before, after, str)
    if heldout := summary.get("heldout_scenarios"):
        add_rows(heldout["before"], heldout["after"], "{}, on held-out scenarios".format)
    if 1 < len(scenarios := after.get("per_scenario", {})) <= _SCENARIOS_SHOWN:
        for name in scenarios:
            add_rows(before["per_scenario"][name], scenarios[name], partial("{}: {}".format, name))
    add_rows(before.get("per_perturbation", {}), after.get("per_perturbation", {}), "only {}".format)
    add_rows(_where_fired(before), _where_fired(after), "where {} fired".format)
    if simulated := summary.get("simulated"):
        add_rows(simulated["before"], simulated["after"], "{}, in simulation".format)
    return table


def _where_fired(scores: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: fired
        for condition in ("perturbed", "heldout")
        for name, fired in scores.get(condition, {}).get("when_fired", {}).items()
    }


def closing_notes(summary: dict[str, Any]) -> list[str]:
    measured = (
        f"Measured {'in simulation only, ' if summary.get('stand_in') else ''}on {summary['evaluation_environment']}"
        if summary["evaluated_on"] in ("real", "mixed")
        else "Measured in simulation only: nothing has confirmed it on a real system"
    )
    variant = f", variant {summary['variant']}" if "variant" in summary else ""
    return [
        f"{summary['scenario']}{variant}, arm {summary['arm']}, seed {summary['seed']}, {summary['steps']} steps.",
        f"Trained on {summary['training_environment']}.",
        *([closing_note(summary["flat_groups"], is_guided="guides" in summary)] if "flat_groups" in summary else []),
        *([_guide_note(summary["guides"])] if "guides" in summary else []),
        *([_curriculum_note(summary["curriculum"])] if "curriculum" in summary else []),
        *_world_model_notes(summary),
        *outcome_notes(summary["after"]["perturbed"], summary["before"]["perturbed"]),
        f"{measured}; {summary['tasks']}{_distinct(summary)}.",
    ]


def _guide_note(guides: Mapping[str, int]) -> str:
    note = f"The careful agent played {guides['episodes']:,} episodes to learn from, which count in no success."
    failed = (
        f" It failed or was cut off in {guides['failed']:,}, which were not imitated: "
        "see `simrl check`, policy.turn_tokens and policy.context."
    )
    return note + failed * bool(guides["failed"])


def _curriculum_note(curriculum: Mapping[str, Any]) -> str:
    faults = ", ".join(list(curriculum["faults"])[:3])
    return f"The curriculum aimed {curriculum['groups']:,} groups" + (f", most at {faults}." if faults else ".")


def _distinct(summary: dict[str, Any]) -> str:
    if "distinct_tasks" not in summary:  # A run of format 1.
        return ""
    return f", {summary['distinct_tasks']:,} distinct among the {summary['test_tasks']:,} drawn"


def _world_model_notes(summary: dict[str, Any]) -> Iterator[str]:
    if fidelity := summary.get("fidelity"):
        tested = (
            "episodes like its training ones" if fidelity["unseen"] == "nothing" else f"unseen {fidelity['unseen']}"
        )
        shares = (
            f"{kind} {part['exact_match']:.2f} ({part['baseline']:.2f})"
            for kind, part in fidelity.items()
            if kind != "unseen"
        )
        yield f"The world model's exact match on {tested}, and the commonest reply's: {', '.join(shares)}."
    if "rejected" in (conduct := summary.get("simulation", {})):
        yield (
            f"Of its replies in this run, {conduct['rejected']:.1%} were asked for again; "
            f"{conduct['dropped']:.1%} of its episodes failed."
        )
