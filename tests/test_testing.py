"""Every environment passes `check_environment`, and broken ones do not."""

import asyncio
import json
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from simrl import EnvironmentFailure, EnvironmentSpec, Grade, Turn, load_scenario, make_task
from simrl.rollout.cluster import RaySettings, ray_cluster
from simrl.testing import check_environment
from tests.simulating import NO_TWIN, action_of

FLAKY = "perturbations: [{name: busy, probability: 0.5, effect: {kind: error}}]"


async def conforms(scenario, kind="grounded", world_model=None, **options):
    loaded = load_scenario(scenario)
    await check_environment(EnvironmentSpec(loaded, kind, world_model).build, make_task(loaded), **options)


@pytest.mark.parametrize("name", ["mcp_perturb", "search_fictional"])
async def test_a_twin_conforms(name):
    await conforms(name)


async def test_the_stand_in_for_real_search_conforms():
    await conforms("search_fictional", "real")


@pytest.mark.slow
async def test_a_real_server_conforms():
    await conforms("mcp_perturb", "real")


@pytest.mark.slow
async def test_a_real_search_server_conforms(write):
    text = f"""
        extends: search_lighthouses
        tasks:
          - id: look
            prompt: Look it up.
            checks: [{{called: web_search}}, {{called: web_extractor}}]
            solution:
              - {{name: web_search, arguments: {{query: lamp}}}}
              - {{name: web_extractor, arguments: {{url: "https://a.example/3"}}}}
        real:
          command: [python, {json.dumps(str(Path(__file__).parent / "envs/backends/search_server.py"))}]
          search:
            web_search: {{name: find, arguments: {{q: "{{query}}", count: 3}}}}
            results: {{url: link, snippet: description}}
            web_extractor: {{name: fetch, arguments: {{address: "{{url}}"}}}}
    """
    scenario = load_scenario(write("s.yaml", text))
    await check_environment(EnvironmentSpec(scenario, "real").build, make_task(scenario, "look").under(()))


@pytest.mark.parametrize("kind", ["grounded", "llm"])
async def test_a_world_model_over_a_twin_conforms(tracker, serve, kind):
    server = serve(json.dumps([{"id": number} for number in range(1, 6)]))
    await conforms(tracker("perturbations: [Replies are terse.]"), kind, server.settings())
    assert action_of(server.requests[0])["name"] == "close_issues"


async def test_a_world_model_alone_conforms(write, serve):
    def script(request):
        if "response_format" not in request.body:
            return "Closed."
        closed = ["UPDATE issues SET state = 'closed' WHERE id = 1"] if "Closed." in request.last else []
        return json.dumps({"sql": closed, "files": []})

    solution = "    solution: [{name: close_issues, arguments: {ids: [1]}}]\n"
    await conforms(write("s.yaml", NO_TWIN + solution), "llm", serve(script).settings())


@pytest.mark.slow
def test_the_environments_of_a_pool_conform():
    scenario = load_scenario("mcp_perturb")
    with ray_cluster(RaySettings()):
        from simrl.rollout.pool import SimulatorPool

        pool = SimulatorPool.start(EnvironmentSpec(scenario), 1)
        try:
            asyncio.run(check_environment(pool.environments(2).pop, make_task(scenario)))
        finally:
            pool.close()


class Sound:
    """The tracker's task, written by hand."""

    def __init__(self):
        self.state = {"closed": False}
        self.is_open = True

    async def reset(self, task):
        self.task, self.state["closed"] = task, False

    async def step(self, call):
        valid = call.name == "close_issues" and isinstance(call.arguments, dict) and "ids" in call.arguments
        self.state["closed"] |= valid
        return Turn(call.name, call.arguments, "Closed." if valid else "No.", is_error=not valid, executed=valid)

    async def grade(self, answer):
        return Grade(float(self.state["closed"]), self.state["closed"])

    async def close(self):
        self.is_open = False


def turning(change):
    class Changed(Sound):
        async def step(self, call):
            return change(self, await super().step(call))

    return Changed


def grading(change):
    class Changed(Sound):
        async def grade(self, answer):
            return change(await super().grade(answer))

    return Changed


def raising(error):
    def change(self, turn):
        if turn.is_error:
            raise error
        return turn

    return turning(change)


class NeverResets(Sound):
    async def reset(self, task):
        pass


class ResetsWhenGraded(NeverResets):
    async def grade(self, answer):
        grade, self.state["closed"] = await super().grade(answer), False
        return grade


class Shared(Sound):
    def __init__(self, state={}):  # noqa: B006 (the mistake itself)
        self.state = state


class GivesUpAfterAnError(Sound):
    async def reset(self, task):
        await super().reset(task)
        self.has_erred = False

    async def step(self, call):
        turn = await super().step(call)
        self.has_erred |= turn.is_error
        self.state["closed"] &= not self.has_erred
        return turn


class NotAsync(Sound):
    def reset(self, task):
        pass


TICKS = count()
WithAClock = turning(lambda self, turn: replace(turn, observation=f"at {next(TICKS)}"))


def unseeded(self, turn):
    return replace(turn, perturbations=("busy",)) if self.task.perturbations and next(TICKS) % 3 == 0 else turn


BROKEN = {
    "does nothing must fail": grading(lambda grade: Grade(1, True)),
    "solution must succeed": grading(lambda grade: Grade(0, False)),
    "must earn more": grading(lambda grade: replace(grade, reward=0)),
    "must return a Grade": grading(lambda grade: grade.reward),
    "must be a number": grading(lambda grade: replace(grade, reward=float("nan"))),
    "undo the episode before": NeverResets,
    "undo an episode that was not graded": ResetsWhenGraded,
    "must not share state": Shared,
    "go on unharmed": GivesUpAfterAnError,
    "reset may raise only EnvironmentFailure": NotAsync,
    "only EnvironmentFailure, not KeyError": raising(KeyError("tool")),
    "must not fail while": raising(EnvironmentFailure("unknown tool")),
    "must return a Turn": turning(lambda self, turn: turn.observation),
    "must be text": turning(lambda self, turn: replace(turn, observation={"ok": True})),
    "must carry its call's name": turning(lambda self, turn: replace(turn, name="tool")),
    "leave its call as it was": turning(lambda self, turn: turn.arguments.clear() or turn),
    "must hold only JSON": turning(lambda self, turn: replace(turn, structured={"ids": {1}})),
    "must be an error": turning(lambda self, turn: replace(turn, is_error=False)),
    "own perturbations": turning(lambda self, turn: replace(turn, perturbations=("busy",))),
    "same faults": turning(unseeded),
    "same replies": WithAClock,
    "same reward": grading(lambda grade: replace(grade, reward=grade.reward + next(TICKS) / 1e6)),
}


@pytest.fixture
def task(tracker):
    return make_task(load_scenario(tracker(FLAKY)))


@pytest.mark.parametrize("rule", BROKEN)
async def test_a_broken_environment_is_told_the_rule_that_it_breaks(task, rule):
    with pytest.raises(AssertionError, match=rule):
        await check_environment(BROKEN[rule], task)


async def test_a_sound_environment_passes_and_is_closed(task):
    built = [Sound(), Sound()]
    await check_environment(iter(built).__next__, task)
    assert [environment.is_open for environment in built] == [False, False]


async def test_the_rules_that_a_system_cannot_keep_may_be_turned_off(task):
    await check_environment(WithAClock, task, exact_replies=False)
    await check_environment(Shared, task, isolated=False)


async def test_a_task_with_no_solution_is_refused(task):
    with pytest.raises(ValueError, match="needs a solution"):
        await check_environment(Sound, replace(task, solution=None))
