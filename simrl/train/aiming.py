"""Finding a training task on which a given fault fires.

Faults are drawn from the task's seed, so it is enough to choose the seed. No probability is raised, which would change
what is right: an error that always fires is no longer worth a retry.
"""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from simrl.core.draws import seed_for, stream
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.schedule import Schedule
from simrl.rollout.episode import run_episode
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task, make_task
from simrl.tiny.demonstrations import Ungraded
from simrl.train.parts import Part

MOST_SEEDS = 2_000
"""Tried on the schedule, which takes a few hashes."""
_MOST_DRAWS = 24
"""Of those, how many are drawn as tasks, which builds a state."""
_MOST_ENTRIES = 16


def aimed_task(part: Part, fault: str | None, key: int, varied: Callable[[Task], Task]) -> Task:
    """One that meets the fault, or else any. `varied` puts a task under the perturbations that training gives it."""
    entries = range(min(len(part.scenario.tasks), _MOST_ENTRIES))
    examples = (part.tasks.training("curriculum", key, position, 1)[0] for position in entries)
    if fault is not None:
        for example in examples:
            seeds = _due_seeds(part.scenario, example, fault, seed_for(key, example.id), varied)
            for task in (make_task(part.scenario, example.id, seed) for seed in islice(seeds, _MOST_DRAWS)):
                if part.tasks.fits(task, "train") and _holds(part.scenario, varied(task), fault):
                    return varied(task)
    return varied(part.tasks.training("curriculum", key, 0, 1)[0])


def _due_seeds(
    scenario: Scenario, example: Task, fault: str, key: int, varied: Callable[[Task], Task]
) -> Iterator[int]:
    """Those under which the fault is due on a call of the solution or, with none, on the first call to some tool."""
    called = (each.name for each in (example.solution.calls if example.solution else example.tools))
    tools = [name for name in called if any(tool.name == name for tool in scenario.tools)]  # Not `wait` or `give_up`.
    rng = stream(key)
    for seed in (rng.randrange(2**31) for _ in range(MOST_SEEDS)):
        task = varied(replace(example, seed=seed))
        if not (own := tuple(p for p in task.perturbations if p.name == fault)):
            continue
        schedule = Schedule(replace(task, perturbations=own))
        if any(schedule.draw(tool, 0) for tool in tools):
            yield seed
        elif own[0].on_calls or own[0].chance == 0 or not any(map(own[0].covers, tools)):
            return  # No seed would change that.


def _holds(scenario: Scenario, task: Task, fault: str) -> bool:
    """A fault's `when` reads the arguments and the state, so only playing the solution on the twin tells."""
    own = [p for p in task.perturbations if p.name == fault and p.when and p.effect]
    if not (own and scenario.has_twin and (solution := task.solution)):
        return True

    async def fires() -> bool:
        async with EnvironmentSpec(scenario).opened() as twin:
            alone = task.under(own).without_user_model()
            return bool((await run_episode(Ungraded(twin), ScriptedAgent(solution), alone)).perturbations)

    return asyncio.run(fires())
