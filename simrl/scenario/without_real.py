"""A scenario as a run sees it that leaves its optional real system out."""

from simrl.scenario.checks import Check, settled
from simrl.scenario.schema import Scenario, TaskSpec


def without_optional_real(scenario: Scenario) -> Scenario:
    """As if the system had never been added, down to the fingerprint. So a run that began before then resumes."""
    if not (scenario.real and scenario.real.optional):
        return scenario
    return scenario.model_copy(update={"real": None, "tasks": tuple(map(_without_shell, scenario.tasks))})


def _without_shell(task: TaskSpec) -> TaskSpec:
    def each(checks: tuple[Check, ...]) -> tuple[Check, ...]:
        return tuple(settled(check, has_shell=False) for check in checks)

    after_turns = {turn: each(checks) for turn, checks in task.checks_after_turn.items()}
    return task.model_copy(update={"checks": each(task.checks), "checks_after_turn": after_turns})
