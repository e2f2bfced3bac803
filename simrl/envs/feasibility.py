"""Whether a task can be done under its faults, which decides what `give_up` pays."""

from simrl.effects.protocol import Draft
from simrl.envs.faults import Faults
from simrl.envs.twin import Twin
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task


async def blocking_perturbation(scenario: Scenario, task: Task) -> Perturbation | None:
    """The perturbation that makes the task impossible at its seed, if one does.

    It follows the task's solution, and repeats each refused call. The task is impossible if a call is still refused
    at the call limit. It does not look for another way, and a task with no solution counts as possible.
    """
    twin = Twin(scenario) if scenario.has_twin else None
    faults, room = Faults(scenario, task, twin), task.limits.calls
    try:
        if twin:
            await twin.reset(task)
        blocker = None
        for call in task.solution.calls if task.solution else ():
            while True:
                if (room := room - 1) < 0:
                    return blocker
                if (refusal := _refusal(await faults.answer(call))) is None:
                    break
                blocker = refusal
        return None
    finally:
        if twin:
            await twin.close()


def _refusal(draft: Draft) -> Perturbation | None:
    return next((fault.perturbation for fault in draft.faults if fault.stops_the_call and not draft.executed), None)
