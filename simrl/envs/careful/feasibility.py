"""Whether a task can be done under its faults, which decides what `give_up` pays."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from simrl.core.calls import Call, Observation
from simrl.core.episode import Turn
from simrl.envs.careful.agent import Blocked, Careful
from simrl.envs.careful.route import route_of
from simrl.envs.protocol import Backend, Environment
from simrl.envs.twin import Twin
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task


async def blocking_perturbation(
    scenario: Scenario, task: Task, turns: Sequence[Turn], environment_on: Callable[[Backend], Environment]
) -> Perturbation | None:
    """What stops the careful agent at this seed: from the start, or for good once it takes over after these turns.

    Calls that an agent has used up do not count against the task. One with no solution counts as possible.
    """
    route = await route_of(scenario, task)
    environment = environment_on(Twin(scenario) if scenario.has_twin else _Mute(scenario))

    async def blocked_after(earlier: Sequence[Turn]) -> Blocked | None:
        await environment.reset(task)
        history = [await environment.step(Call(t.name, t.arguments)) for t in earlier if not t.ends_episode]
        agent = Careful(scenario, task, route)
        calls = agent.play(history)
        with suppress(StopIteration):
            call = next(calls)
            while True:
                call = calls.send(await environment.step(call))
        return agent.blocked

    try:
        if blocked := await blocked_after(()):
            return blocked.perturbation
        blocked = await blocked_after(turns)
        return blocked.perturbation if blocked and blocked.for_good else None
    finally:
        await environment.close()


class _Mute(Twin):
    """Where no twin can answer, every call succeeds and says nothing. The faults are drawn all the same."""

    async def call(self, call: Call) -> Observation:
        return Observation("")

    async def rehearse(self, call: Call) -> Observation:
        return Observation("")
