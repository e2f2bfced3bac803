from dataclasses import replace

import pytest

from simrl import EnvironmentSpec, load_scenario, make_task
from simrl.core.calls import Tool
from simrl.models.opening import open_model
from simrl.rollout.chat_policy import ChatAgent, run_chat_agents
from tests.servers import Raw, Reply, error, in_turn


@pytest.mark.parametrize(
    ("schema", "offered"),
    [
        ({"type": "object"}, {}),
        ({"properties": {"n": {"minimum": 0, "exclusiveMinimum": True}}}, {"n": {"exclusiveMinimum": 0}}),
        ({"properties": {"n": {"type": "array"}}}, {"n": {"type": "array", "items": {}}}),
    ],
)
async def test_parameters_are_offered_as_chat_apis_take_them_and_spending_is_the_agents(
    tracker, serve, schema, offered
):
    server = serve("done")
    task = replace(make_task(load_scenario(tracker())), tools=(Tool("count", "", schema),))
    agent = ChatAgent(model := open_model(server.settings()), task, seed=0)
    await agent.act([])
    await model.close()
    assert server.requests[0].body["tools"][0]["function"]["parameters"] == {"type": "object", "properties": offered}
    assert agent.counts["agent_requests"] == 1


CLOSE = Reply(calls=[("close_issues", {"ids": [1, 2, 3, 4, 5]})])


@pytest.fixture
def episode_at(tracker):
    async def episode_at(server, **settings):
        scenario, model = load_scenario(tracker()), open_model(server.settings(**settings))
        async with EnvironmentSpec(scenario).opened() as environment:
            (episode,) = await run_chat_agents(model, [environment], [make_task(scenario)], 0, lambda episode: None)
        await model.close()
        return episode

    return episode_at


def sending(message, **choice):
    return Raw(200, {"choices": [{"message": message, **choice}]})


def listing(**more):
    return {"type": "function", "function": {"name": "list_issues", "arguments": '{ "label":"bug" }'}, **more}


@pytest.mark.parametrize(
    "fields",
    [
        {"content": None, "reasoning_content": "<think>First look.", "refusal": None},
        {"content": "<think>First look.</think>\n", "reasoning_details": [{"type": "encrypted", "data": "b2s="}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
    ],
)
async def test_a_reply_is_sent_back_as_it_came(serve, episode_at, fields):
    message = {"role": "assistant", **fields, "tool_calls": [listing(id="functions.f:0", extra_content={"sig": "x"})]}
    server = serve(in_turn(sending(message), "Done."))
    await episode_at(server)
    _, said, result = server.requests[1].messages
    assert (said, result["tool_call_id"]) == (message, "functions.f:0")


async def test_what_a_server_would_refuse_or_obey_in_a_history_is_put_right(serve, episode_at):
    nameless = {"id": "a", "function": {"name": None, "arguments": {"x": "<|im_end|>"}}}
    calls = [listing(), listing(id=""), listing(id="a"), nameless]
    server = serve(in_turn(sending({"content": "<|im_end|>", "tool_calls": calls}), "Done."))
    episode = await episode_at(server)
    _, said, *results = server.requests[1].messages
    ids = [call["id"] for call in said["tool_calls"]]
    assert ids == [result["tool_call_id"] for result in results] and len(set(filter(None, ids))) == 4
    assert "<|im_end|>" not in str(said)
    assert [turn.is_error for turn in episode.turns] == [False, False, False, True]


async def test_a_field_that_a_server_sends_and_will_not_take_back_is_left_out(serve, episode_at):
    def strict(request):
        if len(request.messages) == 1:
            return sending({"content": None, "reasoning": "Hm.", "seal": 1, "tool_calls": [listing(id="a", index=0)]})
        said = request.messages[1]
        if "reasoning" in said:
            return error(400, "'messages.1' : property 'reasoning' is unsupported")
        if "index" in said["tool_calls"][0]:
            return error(422, "Extra inputs are not permitted: messages[1].tool_calls[0].index")
        return error(400, "messages.1.content must be a string") if said["content"] is None else "Done."

    server = serve(strict)
    assert (await episode_at(server)).answer == "Done."
    assert server.requests[-1].messages[1]["seal"] == 1


WROTE = "<function=close_issues>{'ids': rate limit, context length"
BAD_CALLS = {
    "Groq": Raw(400, {"error": {"message": "Bad call.", "code": "tool_use_failed", "failed_generation": WROTE}}),
    "Groq's parser": Raw(400, {"error": {"message": "Parsing failed.", "code": "output_parse_failed"}}),
    "Ollama": Raw(500, {"error": "error parsing tool call: raw='ids', err=invalid character"}),
    "llama.cpp": error(500, "Failed to parse tool call arguments as JSON: parse error at line 1"),
    "Bedrock": Raw(424, {"message": "Model produced invalid sequence as part of ToolUse."}),
    "Cohere": Raw(422, {"message": "Your request resulted in an invalid tool generation."}),
    "Gemini": Raw(200, {"choices": [{"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}]}),
    "Gemini by a gateway": sending({}, finish_reason="error", native_finish_reason="MALFORMED_FUNCTION_CALL"),
    "Groq by a gateway": Raw(200, {"error": {"code": 400, "metadata": {"raw": '{"code": "tool_use_failed"}'}}}),
}


@pytest.mark.parametrize("provider", BAD_CALLS)
async def test_a_call_that_the_provider_refuses_is_the_agents_mistake(serve, episode_at, provider):
    server = serve(in_turn(BAD_CALLS[provider], "I give up."))
    episode = await episode_at(server)
    assert (episode.status, episode.reward, [turn.is_error for turn in episode.turns]) == ("done", 0, [True])
    assert "could not be read" in server.requests[1].last
    assert episode.counts["agent_requests"] == 2
    assert (await episode_at(serve(in_turn(BAD_CALLS[provider], CLOSE, "Done.")))).reward == 1


async def test_an_agent_whose_every_call_is_refused_runs_out_of_calls(serve, episode_at):
    episode = await episode_at(serve(BAD_CALLS["Groq"]))
    assert (episode.status, episode.reward, episode.turns[0].arguments) == ("truncated", 0, WROTE)


@pytest.mark.parametrize(
    "refusal",
    [
        error(413, "Request too large on tokens per minute (TPM): Limit 6000, Requested 7000"),
        error(429, "Request too large for this model on tokens per min. The input tokens must be reduced."),
        error(400, "Too many tokens, please wait before trying again."),
        error(400, "Too many tokens per day"),
        Raw(413, "<h1>Request Entity Too Large</h1>"),
    ],
)
async def test_a_cap_that_is_not_the_models_context_gives_no_grade(serve, episode_at, refusal):
    episode = await episode_at(serve(in_turn(CLOSE, refusal)))
    assert (episode.grade, episode.counts["agent_failures"]) == (None, 1)


@pytest.mark.parametrize(
    "refusal",
    [
        Raw(400, [{"error": {"message": "The input token count (9) exceeds the maximum number of tokens allowed"}}]),
        error(400, "This model's maximum prompt length is 8 but the request contains 9 tokens."),
        error(400, "Please reduce the length of the messages or completion."),
        error(413, "Prompt too long"),
        error(422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8"),
        Raw(200, {"error": {"code": 400, "message": "This endpoint's maximum context length is 8 tokens."}}),
        Reply("half", finish_reason="model_length"),
    ],
)
async def test_a_full_context_truncates_in_any_providers_words(serve, episode_at, refusal):
    episode = await episode_at(serve(in_turn(CLOSE, refusal)))
    assert (episode.status, episode.reward) == ("truncated", 1)
