"""A world model that says just what the twin would is never rejected, and gives the twin's episodes."""

import pytest

from simrl import Call, EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.core.traces import read_traces
from simrl.envs.world_model.metrics import simulation_metrics
from simrl.rollout.scripted import ScriptedAgent, TeacherAgent
from simrl.scenario.tasks import Script
from simrl.scenario.wire import observation_message
from simrl.worldmodel.replay import relocated


@pytest.fixture
def retell(serve):
    """await retell(scenario, task, agent) plays the agent on the twin, and then its calls on a faithful model."""
    server = serve("")

    async def retell(scenario, task, agent):
        async with EnvironmentSpec(scenario).opened() as twin:
            true = await run_episode(twin, agent, task)
        async with EnvironmentSpec(scenario, "llm", server.settings()).opened() as model:
            await model.reset(task)
            for turn in true.turns:
                server.script = lambda request, turn=turn: observation_message(turn.observation)
                told = await model.step(Call(turn.name, turn.arguments))
                assert told.observation == turn.observation.rstrip()
                assert (told.is_error, told.applied, told.perturbations) == (
                    turn.is_error,
                    turn.applied,
                    turn.perturbations,
                )
                assert not any(simulation_metrics(told.counts).get(f"simulation/{m}") for m in ("drift", "rejected"))
            assert (await model.grade(true.answer)).reward == true.reward
        return true

    return retell


async def test_under_every_fault_of_the_tracker(retell):
    scenario, met = load_scenario("mcp_perturb"), set()
    for seed in range(18):
        task = make_task(scenario, scenario.tasks[seed % 3].id, seed).under(scenario.perturbations)
        met.update((await retell(scenario, task, TeacherAgent(scenario.teacher, task))).perturbations)
    assert met == {perturbation.name for perturbation in scenario.perturbations}


@pytest.mark.parametrize("name", ["filesystem", "memory"])
async def test_on_the_calls_of_real_traces(retell, corpus, name):
    scenario = load_scenario(name)
    effects = [perturbation for perturbation in scenario.perturbations if perturbation.effect]
    for seed, trace in enumerate(read_traces(corpus / "traces" / f"{name}.jsonl")):
        calls = tuple(exchange.call for exchange in relocated(trace, "/tmp/workspace/project").exchanges)
        for perturbations in ((), effects):
            await retell(scenario, make_task(scenario, seed=seed).under(perturbations), ScriptedAgent(Script(calls)))
