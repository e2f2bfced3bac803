"""The bundled twins against the servers that they stand in for."""

import asyncio
import json

import pytest

from benchmarks.twin_match import SCENARIOS, compare
from simrl import Call, EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.envs.backends import real_system
from simrl.envs.backends.mcp_system import list_tools
from simrl.rollout.episode import Action
from simrl.rollout.scripted import ScriptedAgent, TeacherAgent
from simrl.scenario.tasks import Script
from tests.real_servers import no_process_left, official, said  # noqa: F401

pytestmark = pytest.mark.slow


def constraints(schema):
    """A schema without its prose."""
    if not isinstance(schema, dict):
        return schema
    return {key: constraints(value) for key, value in schema.items() if key not in ("description", "title", "$schema")}


@pytest.mark.parametrize("name", SCENARIOS)
async def test_the_twin_matches_the_server_on_95_percent_of_500_turns(name):
    turns = await compare(official(name), episodes=28)
    assert len(turns) >= 500
    assert {turn.call.name for turn in turns if not turn.server.is_error} == {t.name for t in official(name).tools}
    assert sum(turn.breaks_schema for turn in turns) >= 20
    assert sum(turn.matches() for turn in turns) >= 0.95 * len(turns), [turn for turn in turns if not turn.matches()]


@pytest.mark.parametrize("name", ["filesystem", "memory"])
async def test_the_scenario_has_the_servers_tools_and_parameters(name):
    scenario = official(name)
    assert {tool.name: (constraints(tool.parameters), tool.read_only) for tool in scenario.tools} == {
        tool["name"]: (constraints(tool["inputSchema"]), tool["annotations"]["readOnlyHint"])
        for tool in await list_tools(scenario.real)
    }


@pytest.mark.parametrize("kind", ["grounded", "real"])
@pytest.mark.parametrize("name", SCENARIOS)
async def test_each_solution_scores_1_and_doing_nothing_0(name, kind):
    scenario = official(name) if kind == "real" else load_scenario(name)
    EnvironmentSpec(scenario, kind).check(scenario.perturbations)
    async with EnvironmentSpec(scenario, kind).opened() as environment:
        for task in (make_task(scenario, spec.id, seed).under(()) for spec in scenario.tasks for seed in range(3)):
            assert (await run_episode(environment, ScriptedAgent(task.solution), task)).reward == 1
            assert (await run_episode(environment, ScriptedAgent(Script()), task)).reward == 0


@pytest.mark.parametrize("name", SCENARIOS)
async def test_faults_play_out_the_same_over_the_server_as_over_the_twin(name):
    scenario, fired = official(name), set()
    real_system(scenario).check()
    async with EnvironmentSpec(scenario).opened() as twin, EnvironmentSpec(scenario, "real").opened() as server:
        for seed in range(40):
            task = make_task(scenario, scenario.tasks[seed % len(scenario.tasks)].id, seed).under(
                scenario.perturbations
            )
            simulated, real = [
                await run_episode(
                    environment,
                    TeacherAgent(scenario.teacher, task) if scenario.teacher else ScriptedAgent(task.solution),
                    task,
                )
                for environment in (twin, server)
            ]
            assert (said(real), real.reward) == (said(simulated), simulated.reward)
            fired |= set(real.perturbations)
    assert fired == {perturbation.name for perturbation in scenario.perturbations}


async def test_eight_writes_in_one_turn_are_all_kept_and_no_episode_sees_anothers():
    class Hasty:
        def __init__(self, names):
            entities = ([{"name": name, "entityType": "probe", "observations": []}] for name in names)
            writes = tuple(Call("create_entities", {"entities": batch}) for batch in entities)
            self.actions = [Action(writes), Action((Call("search_nodes", {"query": "probe"}),)), Action()]

        async def act(self, turns):
            return self.actions.pop(0)

    scenario = official("memory")

    async def environment(prefix):
        async with EnvironmentSpec(scenario, "real").opened() as environment:
            for episode_number in range(2):
                names = [f"{prefix}{episode_number}{n}" for n in range(8)]
                episode = await run_episode(environment, Hasty(names), make_task(scenario).under(()))
                assert [entity["name"] for entity in json.loads(said(episode)[-1])["entities"]] == names

    await asyncio.gather(environment("a"), environment("b"))
