"""What `simrl eval` prints."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.table import Table

from simrl.core.console import out
from simrl.core.episode import Episode
from simrl.core.text import printable_line
from simrl.envs.world_model.metrics import simulation_metrics
from simrl.models.spending import rates
from simrl.rollout.chat_policy import AGENT_FAILURES
from simrl.runs.outcomes import outcome_notes
from simrl.runs.passes import score_tries
from simrl.runs.summary import nested, spending, total_counts


def metrics(results: Mapping[str, Sequence[Episode]], tries: int) -> dict[str, Any]:
    scores = nested({name: _score(episodes, tries) for name, episodes in results.items()})
    # Conditions that are the same share their episodes, which were spent once.
    episodes = list({id(episode): episode for group in results.values() for episode in group}.values())
    counts = total_counts(episodes)
    spent = {name: count for name, count in sorted(spending(counts).items()) if name != AGENT_FAILURES}
    return scores | {
        "per_perturbation": scores.get("per_perturbation", {}),
        "model_derived": any(episode.grade and episode.grade.model_derived for episode in episodes),
        "failures": dict(Counter(episode.failure for episode in episodes if episode.failure).most_common(5)),
        "spent": spent | rates(counts),
        "simulation": simulation_metrics(counts),
    }


def _score(episodes: Sequence[Episode], tries: int) -> dict[str, Any]:
    scores, lost = score_tries(episodes, tries), total_counts(episodes)[AGENT_FAILURES]
    fired = sum(bool(episode.perturbations) for episode in episodes) / len(episodes)
    return scores | {"env_failures": scores["env_failures"] - lost, "agent_failures": lost, "fired": fired}


def show(report: dict[str, Any]) -> None:
    k = str(report["tries"])
    rows: dict[str, Any] = {name: report[name] for name in ("clean", "perturbed", "heldout") if name in report}
    rows |= {f"only {name}": row for name, row in report["per_perturbation"].items()}
    table = Table("condition", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for heading in ("success", "95% interval", f"pass@{k}", f"pass^{k}", "episodes"):
        table.add_column(heading, justify="right", no_wrap=True)
    for name, row in rows.items():
        interval = "-" if row["success"] is None else f"{row['low']:.2f} to {row['high']:.2f}"
        passes = (_share(row[kind].get(k)) for kind in ("pass_at_k", "pass_hat_k"))
        table.add_row(printable_line(name), _share(row["success"]), interval, *passes, str(row["episodes"]))
    out.print(table)
    out.print()
    for note in _notes(report, rows):
        out.print(printable_line(note), soft_wrap=True)


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _notes(report: dict[str, Any], rows: Mapping[str, dict[str, Any]]) -> Iterator[str]:
    alike = f" ({report['distinct_tasks']} distinct)" if report["distinct_tasks"] < report["tasks"] else ""
    yield (
        f"{report['agent']} on {report['scenario']}, evaluated on {report['evaluated_on']}: "
        f"{report['tasks']}{alike}, with {report['tries']} tries at each."
    )
    measured = "Measured on" if report["env"] == "real" else "Measured in simulation only, on"
    yield f"{measured} {report['simulator']}."
    for condition in ("perturbed", "heldout"):
        for name, fired in rows.get(condition, {}).get("when_fired", {}).items():
            yield f"Where {name} fired, in {fired['fired']:.0%} of the episodes, success is {fired['success']:.2f}."
    yield from outcome_notes(rows.get("perturbed", {}))
    for whose in ("agent", "simulator"):
        if read := report["spent"].get(f"{whose}_prompt_tokens"):
            cached, written = (report["spent"][f"{whose}_{kind}_tokens"] for kind in ("cached", "completion"))
            yield f"The {whose} read {read:,.0f} tokens ({cached / read:.0%} cached) and wrote {written:,.0f}."
    for kind, whose in (("env_failures", "the environment"), ("agent_failures", "the agent's endpoint")):
        if lost := [f"{row[kind]} under {name}" for name, row in rows.items() if row[kind]]:
            yield f"Not scored, because {whose} failed: {', '.join(lost)}."
    for cause, count in report["failures"].items():
        yield f"  {count} x {cause}"
    if not any(row.get("calls") for row in rows.values()):
        yield "The agent never called a tool. Check that its server and chat template support tool calls."
