"""Each kind of effect, with its `example` settings, over the twin, a real MCP server and a world model."""

import json
from dataclasses import replace

import pytest

from simrl import Call, EnvironmentSpec, load_scenario, make_task
from simrl.effects import KINDS
from simrl.envs.world_model.metrics import simulation_metrics
from simrl.scenario.wire import observation_message

SERVER = """
    import json, sqlite3, sys
    from mcp.server import MCPServer

    server, database = MCPServer("tracker", log_level="WARNING"), sqlite3.connect(sys.argv[1], isolation_level=None)

    def ids(sql, *values):
        return json.dumps([{"id": id} for (id,) in database.execute(sql, values)])

    @server.tool(structured_output=False)
    async def list_issues(label: str) -> str:
        return ids("SELECT id FROM issues WHERE label = ? AND state = 'open' ORDER BY id", label)

    async def close_issues(ids: list[int]) -> str:
        return closing(json.dumps(ids))

    def closing(chosen):
        among = "id IN (SELECT value FROM json_each(?))"
        return ids(f"UPDATE issues SET state = 'closed' WHERE {among} RETURNING id", chosen)

    @server.tool(structured_output=False)
    async def find(query: str) -> str:
        return "[1] https://a.example/\\nTitle: A\\nSnippet: It weighs 12 kg.\\nDate: unknown"

    server.tool(structured_output=False)(close_issues)
    server.run()
"""
TWIN = """
    class Twin:
        def __init__(self, state): pass
        def find(self, query=""): return "[1] https://a.example/\\nTitle: A\\nSnippet: It weighs 12 kg.\\nDate: unknown"
"""
LIST = Call("list_issues", {"label": "bug"})
CALLS = [LIST, Call("close_issues", {"ids": [1, 2]}), LIST, Call("find", {"query": "weight"})]


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def scenario(tracker, write):
    write("server.py", SERVER)
    write("twin.py", TWIN)
    entries = [{"name": kind, "effect": {"kind": kind, **effect.example}} for kind, effect in KINDS.items()]
    return load_scenario(
        tracker(f"""
            tools: [{{name: find, read_only: true, parameters: {{properties: {{query: {{type: string}}}}}}}}]
            twin: twin.py:Twin
            real: {{command: [python, server.py, "{{database}}"], reuse: true}}
            perturbations: {json.dumps(entries)}
        """)
    )


def under(scenario, kind):
    return make_task(scenario).under(p for p in scenario.perturbations if p.name == kind)


async def turns(environment, task):
    await environment.reset(task)
    return [replace(await environment.step(call), counts={}) for call in CALLS]


async def on_the_twin(scenario, kind):
    async with EnvironmentSpec(scenario).opened() as twin:
        return await turns(twin, under(scenario, kind))


async def test_it_fires_on_the_twin_and_the_policy_sees_a_difference(scenario, kind):
    faulty, clean = await on_the_twin(scenario, kind), await on_the_twin(scenario, None)
    assert any(turn.perturbations == (kind,) for turn in faulty)
    assert [turn.observation for turn in faulty] != [turn.observation for turn in clean]


@pytest.mark.slow
async def test_over_a_real_server_each_kind_gives_the_turns_that_it_gives_on_the_twin(scenario):
    async with EnvironmentSpec(scenario, "real").opened() as real:
        for kind in KINDS:
            assert await turns(real, under(scenario, kind)) == await on_the_twin(scenario, kind), kind


async def test_a_world_model_is_told_of_it_and_passes_the_guards_if_it_obeys(scenario, serve, kind):
    server, obeyed = serve(""), 0
    async with EnvironmentSpec(scenario, "llm", server.settings()).opened() as model:
        await model.reset(under(scenario, kind))
        for call, true in zip(CALLS, await on_the_twin(scenario, kind), strict=True):
            server.script = lambda request, true=true: observation_message(true.observation)
            told = await model.step(call)
            assert (told.observation, told.is_error) == (true.observation, true.is_error)
            assert (f"`{kind}`: " in server.requests[-1].last) == bool(true.perturbations)
            obeyed += simulation_metrics(told.counts).get("simulation/obedience", 0)
    assert obeyed


async def test_the_guards_catch_a_world_model_that_ignores_it(scenario, serve, kind):
    """It answers as a clean twin would. Where that is just what the fault asks for, it gives the fault away."""
    server = serve("")
    faulty, clean = await on_the_twin(scenario, kind), await on_the_twin(scenario, None)
    async with EnvironmentSpec(scenario, "llm", server.settings(), guards=False).opened() as model:
        await model.reset(under(scenario, kind))
        scores = []
        for call, right, turn in zip(CALLS, faulty, clean, strict=True):
            text = "Error: it did not happen" if right.observation == turn.observation else turn.observation
            server.script = lambda request, text=text: observation_message(text)
            scores.append(simulation_metrics((await model.step(call)).counts).get("simulation/obedience"))
    assert any(score == 0 and turn.perturbations for score, turn in zip(scores, faulty, strict=True))
