"""What `summary.json` says of a run that has ended."""

from collections.abc import Iterable
from typing import Any

from simrl.envs.world_model.metrics import simulation_metrics
from simrl.runs.flat_groups import flat_summary
from simrl.runs.store import RunStore
from simrl.runs.summary import results, spending
from simrl.train.curriculum import curriculum_summary
from simrl.train.plan import Plan


def summarise(plan: Plan, store: RunStore, weights: str) -> dict[str, Any]:
    config, spent = plan.config, store.facts().get("spent", {})
    ends = {"before": list(store.batches("before", 0)), "after": list(store.batches("after", config.train.steps))}
    scenarios = about_scenarios(plan)

    def distinct(key: str) -> list[Any]:
        return list(dict.fromkeys(about[key] for about in scenarios.values()))

    summary: dict[str, Any] = {
        "scenario": plan.mixture.name,
        "arm": config.arm,
        "seed": config.seed,
        "steps": config.train.steps,
        "simulator": config.simulator,
        "training_environment": _listed(distinct("training_environment")),
        "evaluated_on": "mixed" if len(kinds := distinct("evaluated_on")) > 1 else kinds[0],
        "evaluation_environment": _listed(distinct("evaluation_environment")),
        "tasks": _listed(distinct("tasks")),
        **{key: sum(about[key] for about in scenarios.values()) for key in ("test_tasks", "distinct_tasks")},
        "weights_sha256": weights,
        **{end: results(batches, plan.evaluated_on) for end, batches in ends.items()},
        "scenarios": scenarios,
    }
    if plan.mixture.is_large:
        summary["scenario_count"] = len(plan.mixture.parts)
    if held_out := {name: plan.evaluated_on[name] for name in scenarios if name not in plan.mixture.trained}:
        summary["heldout_scenarios"] = {"names": list(held_out)}
        for end, batches in ends.items():
            summary["heldout_scenarios"][end] = results(batches, held_out)
            del summary["heldout_scenarios"][end]["per_scenario"]
    if any(distinct("stand_in")):
        summary["stand_in"] = True
    evaluated = (part.scenario for part in plan.mixture.evaluated.values())
    if gap := {s.name: plan.training_kind for s in evaluated if plan.measures_the_gap(s)}:
        summary["simulated"] = {end: results(batches, gap) for end, batches in ends.items()}
    if flat := flat_summary(store.metrics().values()):
        summary["flat_groups"] = flat
    if config.train.is_guided:
        steps = store.metrics().values()
        summary["guides"] = {key: int(sum(step[f"guide/{key}"] for step in steps)) for key in ("episodes", "failed")}
    if config.train.curriculum:
        summary["curriculum"] = curriculum_summary(store.metrics().values())
    summary["spent"] = spending(spent)
    if simulation := simulation_metrics(spent):
        summary["simulation"] = {name.removeprefix("simulation/"): share for name, share in simulation.items()}
    return summary


def about_scenarios(plan: Plan) -> dict[str, dict[str, Any]]:
    return {name: _about(plan, name) for name in plan.mixture.evaluated}


def _about(plan: Plan, name: str) -> dict[str, Any]:
    part, kind = plan.mixture.parts[name], plan.evaluated_on[name]
    return {
        "share": plan.mixture.shares.get(name, 0),
        "training_environment": plan.specs[plan.training_kind][name].describe(),
        "evaluated_on": kind,
        "evaluation_environment": plan.specs[kind][name].describe(),
        "tasks": f"evaluated on {part.tasks.evaluated_on}",
        "test_tasks": len(part.tasks.evaluation),
        "distinct_tasks": len({task.fingerprint for task in part.tasks.evaluation}),
        "stand_in": bool(part.scenario.real and part.scenario.real.is_stand_in),
    }


def _listed(descriptions: Iterable[str]) -> str:
    first, *others = descriptions
    return "; and ".join([first, *others]) if len(others) < 3 else f"{first}; and {len(others)} others"
