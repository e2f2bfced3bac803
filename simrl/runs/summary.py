"""Figures from episodes: a step's metrics, `summary.json`, and the table that closes a run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from rich.table import Table

from simrl.core.episode import ONLY, Episode
from simrl.runs.store import Batch


def score(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Means over the episodes that were graded. Environment failures are counted apart."""
    graded = [(episode, episode.grade) for episode in episodes if episode.grade]
    figures: dict[str, Any] = {"success": None, "episodes": len(graded), "env_failures": len(episodes) - len(graded)}
    if graded:
        figures["success"] = fmean(grade.success for _, grade in graded)
        figures["reward"] = fmean(grade.reward for _, grade in graded)
        figures["calls"] = fmean(len(episode.turns) for episode, _ in graded)
        figures["truncated"] = fmean(episode.status == "truncated" for episode, _ in graded)
        for name in sorted({name for _, grade in graded for name in grade.scores}):
            figures[name] = fmean(grade.scores[name] for _, grade in graded if name in grade.scores)
    return figures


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


def results(batches: Iterable[Batch], environment: str) -> dict[str, Any]:
    """One evaluation in one environment, as `summary.json` holds it."""
    scores = {batch.condition: score(batch.episodes) for batch in batches if batch.environment == environment}
    alone = {name.removeprefix(ONLY): scores.pop(name) for name in list(scores) if name.startswith(ONLY)}
    return scores | ({"per_perturbation": alone} if alone else {})


def closing_table(summary: dict[str, Any]) -> Table:
    table = Table("success", "before", "after", "episodes")
    for column in table.columns[1:]:
        column.justify = "right"

    def add_rows(before: dict[str, Any], after: dict[str, Any], label: str) -> None:
        for name in (name for name in after if name != "per_perturbation"):
            cells = (f"{side[name]['success']:.2f}" for side in (before, after))
            lost = after[name]["env_failures"]
            table.add_row(
                label.format(name), *cells, f"{after[name]['episodes']}" + (f" (+{lost} failed)" if lost else "")
            )
        table.add_section()

    before, after = summary["before"], summary["after"]
    add_rows(before, after, "{}")
    add_rows(before.get("per_perturbation", {}), after.get("per_perturbation", {}), "only {}")
    if simulated := summary.get("simulated"):
        add_rows(simulated["before"], simulated["after"], "{}, in simulation")
    return table


def closing_notes(summary: dict[str, Any]) -> list[str]:
    measured = (
        f"Measured {'in simulation only, ' if summary.get('stand_in') else ''}on {summary['evaluation_environment']}"
        if summary["evaluated_on"] == "real"
        else "Measured in simulation only: nothing has confirmed it on a real system"
    )
    variant = f", variant {summary['variant']}" if "variant" in summary else ""
    return [
        f"{summary['scenario']}{variant}, arm {summary['arm']}, seed {summary['seed']}, {summary['steps']} steps.",
        f"Trained on {summary['training_environment']}.",
        *_world_model_notes(summary),
        f"{measured}; {summary['tasks']}.",
    ]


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
