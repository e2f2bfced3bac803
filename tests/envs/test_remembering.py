from random import Random
from unittest.mock import AsyncMock

import pytest

from simrl import Call, EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.envs import remembering
from simrl.envs.remembering import Remembering
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.tasks import Script


async def test_episodes_that_share_calls_get_the_replies_and_grades_of_a_fresh_twin():
    spec, rng = EnvironmentSpec(load_scenario("payments")), Random(0)
    fresh, counted = spec.build(), AsyncMock(wraps=spec.build())
    shared, asked = Remembering(counted), 0
    for task in (make_task(spec.scenario, seed=seed) for seed in range(6)):
        calls = [*task.solution.calls, Call("wait", {"seconds": 30}), Call("give_up", {"reason": ""})]
        for script in (Script(tuple(rng.choices(calls, k=rng.randint(0, 3))), rng.choice("ab")) for _ in range(40)):
            episode = await run_episode(shared, ScriptedAgent(script), task)
            assert episode == await run_episode(fresh, ScriptedAgent(script), task)
            asked += len(episode.turns)
    assert counted.step.call_count < asked


async def test_what_is_remembered_goes_with_the_task():
    spec, before = EnvironmentSpec(load_scenario("payments")), set(remembering._histories)
    await Remembering(spec.build()).reset(make_task(spec.scenario))
    assert set(remembering._histories) <= before


@pytest.mark.parametrize(
    ("scenario", "kind", "is_exact"),
    [("mcp_perturb", "grounded", True), ("mcp_perturb", "real", False), ("memory", "grounded", False)],
)
def test_only_a_twin_of_sql_is_taken_to_repeat_itself(scenario, kind, is_exact):
    assert EnvironmentSpec(load_scenario(scenario), kind).is_exact == is_exact
