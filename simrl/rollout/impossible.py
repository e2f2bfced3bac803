"""Faults that make a task impossible, alone or together. The judge is the one that decides what `give_up` pays."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from simrl.core.errors import Problem
from simrl.envs.careful.route import Stop, route_of
from simrl.envs.environment import feasibility
from simrl.rollout.recoverable import frequent
from simrl.scenario.conditions import depends_on_state
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task

_DRAWS_TO_RULE_OUT_LUCK = 20
_REMEDY = "offer `reward: {give_up: SHARE}`"

_Draw = tuple[Task, Sequence[Stop]]


async def impossible(scenario: Scenario, sampled: Sequence[Sequence[Task]], others: Sequence[Task]) -> list[Problem]:
    """`sampled` holds several draws of some tasks. The `others` are tried only under the faults that never end."""
    faults = [
        perturbation
        for perturbation in scenario.perturbations
        if (perturbation.effect or perturbation.execution_chance < 1)
        and (scenario.has_twin or not depends_on_state(perturbation))
    ]
    if scenario.reward.give_up is not None or not faults:
        return []
    endless = [fault for fault in faults if fault.is_permanent and fault.execution_chance == 0]
    found: dict[str, Problem] = {}
    for position, tasks in enumerate([*sampled, *([task] for task in others if endless)]):
        draws = [(task, await route_of(scenario, task)) for task in tasks]
        for group in _groups(faults) if position < len(sampled) else ([fault] for fault in endless):
            if not any(fault.name in found for fault in group):
                found |= await _tried(scenario, group, draws)
    return list(found.values())


def _groups(faults: Sequence[Perturbation]) -> Iterator[list[Perturbation]]:
    """Each alone, and then those that an episode can meet together."""
    yield from ([fault] for fault in faults)
    for split in ("train", "test"):
        if len(together := [fault for fault in faults if fault.split == split]) > 1:
            yield together


async def _tried(scenario: Scenario, faults: Sequence[Perturbation], draws: Sequence[_Draw]) -> dict[str, Problem]:
    """One dead end is enough. Running out of calls may be bad luck, unless it happens whenever the faults are met."""
    attempt = feasibility(scenario).attempt
    attempts = [await attempt(task.under(map(frequent, faults)), route) for task, route in draws]
    for (task, _), each in zip(draws, attempts, strict=True):
        if each.blocked and each.blocked.for_good:
            advice = f"(seed {task.seed}): let it end, give it a `recovery`, or {_REMEDY}"
            return _problem(task, each.blocked.perturbation, each.met, advice)
    met = [(task, each) for (task, _), each in zip(draws, attempts, strict=True) if each.met]
    task, first = met[0] if met else (draws[0][0], attempts[0])
    if not (first.blocked and all(each.blocked for _, each in met)):
        return {}
    for seed in range(_DRAWS_TO_RULE_OUT_LUCK):  # Now at the rates that the author gave.
        drawn, route = draws[seed % len(draws)]
        each = await attempt(replace(drawn, seed=seed).under(faults), route)
        if not each.blocked and (each.met or len(faults) > 1):
            return {}
    advice = f"within {task.limits.calls} calls: raise limits.calls, shorten it, or {_REMEDY}"
    return _problem(task, first.blocked.perturbation, first.met, advice)


def _problem(task: Task, fault: Perturbation, met: Sequence[str], advice: str) -> dict[str, Problem]:
    others = ", ".join(repr(name) for name in met if name != fault.name)
    subject = f"perturbation {fault.name!r}{f', together with {others},' if others else ''}"
    return {fault.name: Problem(f"{subject} makes task {task.id!r} impossible {advice}", fault.place())}
