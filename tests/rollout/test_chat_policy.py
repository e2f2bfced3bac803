from dataclasses import replace

from simrl import load_scenario, make_task
from simrl.core.calls import Tool
from simrl.models.opening import open_model
from simrl.rollout.chat_policy import ChatAgent


async def test_parameters_are_offered_as_an_object_and_spending_is_the_agents(tracker, serve):
    server, schema = serve("done"), {"properties": {"n": {"type": "integer"}}}
    task = replace(make_task(load_scenario(tracker())), tools=(Tool("count", "", schema),))
    agent = ChatAgent(model := open_model(server.settings()), task, seed=0)
    await agent.act([])
    await model.close()
    assert server.requests[0].body["tools"][0]["function"]["parameters"] == schema | {"type": "object"}
    assert agent.counts["agent_requests"] == 1
