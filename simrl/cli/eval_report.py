"""What `simrl eval` prints and draws."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.table import Table

from simrl.cli.commands.report import MOST_EPISODES
from simrl.cli.eval_profile import ProfileOptions
from simrl.core.calls import to_json
from simrl.core.console import err, out, say
from simrl.core.episode import Episode
from simrl.core.text import counted, printable_line
from simrl.envs.world_model.metrics import simulation_metrics
from simrl.models.spending import rates
from simrl.rollout.chat_policy import AGENT_FAILURES
from simrl.runs.evaluation_file import Evaluation, Setup
from simrl.runs.faults import worst
from simrl.runs.outcomes import outcome_notes
from simrl.runs.passes import score_tries
from simrl.runs.profile import Profile, fault_impacts
from simrl.runs.report.page import write_page
from simrl.runs.report.profile_page import profile_page
from simrl.runs.summary import RATE, nested, spending, total_counts
from simrl.runs.wording import listed

_MOST_FAULTS = 20
_ABOUT = ("scenario", "env", "simulator", "agent", "evaluated_on", "tries", "unrated")


def report_on(evaluation: Evaluation, about: Mapping[str, Any], options: ProfileOptions, as_json: bool) -> list[str]:
    """Prints the scores and writes the page. Returns, in words, each that is under its threshold."""
    setup, results = evaluation.setup, evaluation.conditions
    scores = {name: _score(episodes, setup.tries) for name, episodes in results.items()}
    report = {key: getattr(setup, key) for key in _ABOUT} | dict(about) | _metrics(results, scores)
    misses = list(options.misses(results))
    if options.thresholds:
        report |= {"passed": report["complete"] and not misses, "misses": misses}
    if as_json:
        say(to_json(report))
    else:
        _show(report, setup)
    if options.report:
        write_page(profile_page(Profile({setup.agent: evaluation}), MOST_EPISODES), options.report)
        err.print(f"The profile is in {options.report}.", soft_wrap=True)
    return [
        f"success under {miss['condition']} is "
        + ("unknown" if miss["success"] is None else f"{miss['success']:.4g}")
        + f" with {counted(miss['lost'], 'unscored episode')} counted as failed" * bool(miss["lost"])
        + f", and --fail-under asks for {miss['fail_under']:g}"
        for miss in misses
    ]


def _metrics(results: Mapping[str, Sequence[Episode]], by_condition: Mapping[str, Any]) -> dict[str, Any]:
    scores = nested({name: row for name, row in by_condition.items() if not name.startswith(RATE)})
    rated = [
        {"rate": float(name.removeprefix(RATE))} | row for name, row in by_condition.items() if name.startswith(RATE)
    ]
    # Conditions that are the same share their episodes, which were spent once.
    episodes = list({id(episode): episode for group in results.values() for episode in group}.values())
    counts = total_counts(episodes)
    spent = {name: count for name, count in sorted(spending(counts).items()) if name != AGENT_FAILURES}
    return scores | {
        "per_perturbation": scores.get("per_perturbation", {}),
        **({"rates": rated} if rated else {}),
        "worst_fault": _worst_fault(results),
        "model_derived": any(episode.grade and episode.grade.model_derived for episode in episodes),
        "failures": dict(Counter(episode.failure for episode in episodes if episode.failure).most_common(5)),
        "spent": spent | rates(counts),
        "simulation": simulation_metrics(counts),
    }


def _worst_fault(results: Mapping[str, Sequence[Episode]]) -> dict[str, Any] | None:
    impacts = fault_impacts(results)
    if (name := worst(impacts)) is None:
        return None
    impact = impacts[name]
    successes = {"success": impact.succeeded / impact.fired, "clean_success": impact.clean_success}
    return {"name": name, "condition": impact.condition, "episodes": impact.fired} | successes


def _score(episodes: Sequence[Episode], tries: int) -> dict[str, Any]:
    scores, lost = score_tries(episodes, tries), total_counts(episodes)[AGENT_FAILURES]
    fired = sum(bool(episode.perturbations) for episode in episodes) / len(episodes)
    return scores | {"env_failures": scores["env_failures"] - lost, "agent_failures": lost, "fired": fired}


def _show(report: dict[str, Any], setup: Setup) -> None:
    k = str(report["tries"])
    rows: dict[str, Any] = {name: report[name] for name in ("clean", "perturbed", "heldout") if name in report}
    rows |= {f"rate {row['rate']:g}": row for row in report.get("rates", ())}
    alone = report["per_perturbation"]
    shown = sorted(alone, key=lambda name: alone[name]["success"] or 0)[:_MOST_FAULTS]
    rows |= {f"only {name}": row for name, row in alone.items() if name in shown}
    table = Table("condition", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    told = ["false_success"] * any("false_success" in row for row in rows.values())
    for heading in ("success", "95% interval", f"pass@{k}", f"pass^{k}", *["false\nsuccess"] * len(told), "episodes"):
        table.add_column(heading, justify="right", no_wrap=True)
    for name, row in rows.items():
        interval = "-" if row["success"] is None else f"{row['low']:.2f} to {row['high']:.2f}"
        shares = (*(row[kind].get(k) for kind in ("pass_at_k", "pass_hat_k")), *map(row.get, told))
        cells = (_share(row["success"]), interval, *map(_share, shares), str(row["episodes"]))
        table.add_row(printable_line(name), *cells)
    out.print(table)
    out.print()
    for note in _notes(report, setup, rows):
        out.print(printable_line(note), soft_wrap=True)


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _notes(report: dict[str, Any], setup: Setup, rows: Mapping[str, dict[str, Any]]) -> Iterator[str]:
    alike = f" ({report['distinct_tasks']} distinct)" if report["distinct_tasks"] < report["tasks"] else ""
    tries = "1 try" if report["tries"] == 1 else f"{report['tries']} tries"
    spread = f" from {report['scenarios']:,} scenarios" if report["scenarios"] > 1 else ""
    yield (
        f"{report['agent']} on {report['scenario']}, evaluated on {report['evaluated_on']}: "
        f"{report['tasks']}{alike}{spread}, with {tries} at each."
    )
    yield f"{setup.measured_on} {setup.simulator}."
    met = [item for name in ("perturbed", "heldout") for item in rows.get(name, {}).get("when_fired", {}).items()]
    for name, fired in sorted(met, key=lambda item: item[1]["success"])[:_MOST_FAULTS]:
        yield f"Where {name} fired, in {fired['fired']:.0%} of the episodes, success is {fired['success']:.2f}."
    if max(len(met), len(report["per_perturbation"])) > _MOST_FAULTS:
        yield f"These are the {_MOST_FAULTS} worst faults; --json and --report have all."
    if fault := report["worst_fault"]:
        yield (
            f"The fault that hurts most is {fault['name']}: success is {fault['success']:.2f} in the "
            f"{counted(fault['episodes'], 'episode')} where it fired, and {fault['clean_success']:.2f} on those tasks "
            "with no faults."
        )
    if "rates" in report and report["unrated"]:
        yield f"These have no probability, and fire as written at every rate: {listed(report['unrated'])}."
    yield from outcome_notes(rows.get("perturbed", {}))
    for whose in ("agent", "simulator", "user"):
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
