import asyncio
import logging
import pickle
import subprocess
import sys
import time
import traceback
from collections import Counter
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from simrl.core.calls import Call
from simrl.core.errors import EnvironmentFailure, RunFailure
from simrl.models.chat import ContextOverflow, ModelSettings
from simrl.models.clients import failures, replica, routing
from simrl.models.opening import open_model
from simrl.models.spending import RoleMeter, check_budget, rates
from tests.servers import (
    GARBAGE,
    HANG,
    LENGTH_STOP,
    NULL_CONTENT,
    OVERFLOW,
    Raw,
    Reply,
    error,
    in_turn,
    rate_limited,
)

HELLO = [{"role": "user", "content": "hello there"}]
TOOLS = [{"type": "function", "function": {"name": "f", "description": "", "parameters": {"type": "object"}}}]
KEY = "sk-live-4f9a/Zq81+mmTT07xw"


@pytest.fixture
async def opened():
    models = []

    def opened(settings):
        models.append(open_model(settings))
        return models[-1]

    yield opened
    for model in models:
        await model.close()


@pytest.fixture
def ask(opened):
    return lambda settings, key="k", **options: opened(settings).complete(HELLO, key=key, **options)


@pytest.fixture
def timing_out(fast_forward):
    """Like `in_turn`, and a request that is left hanging has used up its 60 s at once."""

    def timing_out(*replies):
        def script(request):
            if (reply := in_turn(*replies)(request)) is HANG:
                fast_forward(60)
            return reply

        return script

    return timing_out


def together(*servers, **changes):
    return servers[0].settings(urls=[server.url for server in servers], **changes)


async def test_only_what_was_set_is_sent(serve, ask):
    server = serve("hi")
    assert (await ask(server.settings())).text == "hi"
    await ask(server.settings(temperature=0, top_k=20, thinking=False, extra_body={"min_p": 0.1}), seed=2**40 + 3)
    assert server.requests[0].body == {"model": "scripted", "messages": HELLO}
    assert server.requests[1].body == server.requests[0].body | {
        "temperature": 0,
        "top_k": 20,
        "chat_template_kwargs": {"enable_thinking": False},
        "min_p": 0.1,
        "seed": 3,
    }


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (Reply("ok", extra={"reasoning": "hmm"}), "ok"),
        (Reply("ok", extra={"reasoning_content": "hmm"}), "ok"),
        (Reply([{"type": "thinking", "text": "hmm"}, {"type": "text", "text": "ok"}]), "ok"),
        (Reply("<think>hmm</think>ok"), "<think>hmm</think>ok"),
        (Reply(""), ""),
        (Reply("half \ud83d"), "half ?"),
    ],
)
async def test_the_text_leaves_out_thoughts_sent_apart(serve, ask, reply, text):
    server = serve(reply)
    assert (await ask(server.settings())).text == text
    assert len(server.requests) == 1


async def test_calls_are_read_whatever_their_arguments(serve, ask):
    server = serve(Reply(calls=[("f", {"a": 1}), ("f", ""), ("f", '{"a": 1')]))
    completion = await ask(server.settings(), tools=TOOLS)
    assert completion.calls == (Call("f", {"a": 1}), Call("f", {}), Call("f", '{"a": 1'))


async def test_a_length_stop_is_left_to_the_caller(serve, ask):
    for reply in (LENGTH_STOP, Reply(None, finish_reason="length", extra={"reasoning": "hmm"})):
        assert (await ask(serve(reply).settings())).cut_off


@pytest.mark.parametrize(
    ("reason", "written", "cut_off"), [("repetition", 5, True), ("tool_calls", 9, True), ("tool_calls", 8, False)]
)
async def test_a_reply_that_vllm_ends_early_under_another_name_is_cut_off(serve, ask, reason, written, cut_off):
    server = serve(Reply("", calls=[("f", {})], finish_reason=reason, usage={"completion_tokens": written}))
    assert (await ask(server.settings(max_tokens=9), tools=TOOLS)).cut_off is cut_off


FAULTS = {
    "answered 500: something broke": error(500),
    "answered 502: <h1>Bad gateway</h1>": Raw(502, "<h1>Bad gateway</h1>"),
    "answered 429: slow down": rate_limited("soon"),
    "gave no answer in 60 s": HANG,
    "not an OpenAI reply: <html>": GARBAGE,
    'not an OpenAI reply: {"choices": []}': Raw(200, {"choices": []}),
    "not an OpenAI reply: [[[": Raw(200, "[" * 100_000),
    "null content": NULL_CONTENT,
    "broke off its reply: abort": Reply("half", finish_reason="abort"),
}


@pytest.mark.parametrize("cause", FAULTS)
async def test_a_passing_fault_is_retried(serve, ask, timing_out, cause):
    meter = Counter()
    server = serve(timing_out(FAULTS[cause], "ok"))
    assert (await ask(server.settings(timeout_s=60), meter=meter)).text == "ok"
    assert (meter["simulator_requests"], meter["simulator_retries"]) == (2, 1)


@pytest.mark.parametrize("cause", FAULTS)
async def test_a_lasting_fault_is_an_environment_failure_that_names_it(serve, ask, timing_out, cause):
    server = serve(timing_out(FAULTS[cause]))
    with pytest.raises(EnvironmentFailure) as failure:
        await ask(server.settings(timeout_s=60, retries=1))
    assert cause in str(failure.value)
    assert server.url in str(failure.value)
    assert len(server.requests) == 2


async def test_null_content_is_retried_with_another_seed(serve, ask):
    server = serve(lambda request: NULL_CONTENT if request.body["seed"] == 7 else "ok")
    assert (await ask(server.settings(), seed=7)).text == "ok"


async def test_waits_double(serve, ask):
    server = serve(in_turn(error(503), error(503), error(503), "ok"))
    await ask(server.settings(retries=3, backoff_s=0.1))
    times = [request.at for request in server.requests]
    assert all(times[n + 1] - times[n] >= 0.05 * 2**n for n in range(3))


async def test_retry_after_holds_back_every_request_to_that_server(serve, ask):
    server = serve(in_turn(rate_limited(0.5), "ok"))
    await asyncio.gather(*(ask(server.settings(concurrency=1)) for _ in range(3)))
    first, *later = server.requests
    assert [request.at - first.at >= 0.5 for request in later] == [True] * 3


def test_retry_after_is_read_in_each_of_its_forms():
    assert failures.retry_after({"retry-after": "2"}) == 2
    assert failures.retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert failures.retry_after({"retry-after": formatdate(time.time() + 3600, usegmt=True)}) == pytest.approx(
        3600, 0.1
    )
    assert [failures.retry_after({"retry-after": text}) for text in ("", "nan", "inf", "-1", "soon")] == [0] * 5


@pytest.mark.parametrize(
    ("body", "seconds"),
    [("Please try again in 1m2.5s.", 62.5), ("try again in 20ms", 0.02), ('"retryDelay": "34s"', 34), ("later", 0)],
)
def test_a_wait_that_is_named_only_in_the_body_is_read(body, seconds):
    assert failures.retry_after({}, body) == seconds


@pytest.mark.parametrize(
    "refusal",
    [
        error(429, "slow down"),
        Raw(200, {"error": {"code": 429, "message": "slow down"}}),
        error(400, "ThrottlingException: Too many tokens"),
        error(403, "API rate limit exceeded"),
    ],
)
async def test_a_rate_limit_with_no_retry_after_is_waited_on_for_over_a_minute(serve, ask, monkeypatch, refusal):
    waits = []

    async def note(seconds):
        waits.append(seconds)

    monkeypatch.setattr(routing, "asyncio", SimpleNamespace(sleep=note))
    with pytest.raises(EnvironmentFailure, match="the last of 6 tries"):
        await ask(ModelSettings(urls=serve(refusal).url))
    assert 60 < sum(waits) <= 136


async def test_output_that_the_server_refuses_is_sampled_again_where_no_agent_is_scored(serve, ask):
    refusal = Raw(400, {"error": {"code": "json_validate_failed", "failed_generation": "{"}})
    server = serve(lambda request: refusal if request.body["seed"] == 7 else "{}")
    assert (await ask(server.settings(), seed=7, json_schema={})).text == "{}"


async def test_a_wait_of_hours_is_not_sat_out(serve, ask):
    with pytest.raises(EnvironmentFailure, match="a wait of 86400 s"):
        await ask(serve(rate_limited(86400)).settings())


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (error(401, "who are you?"), "no key was sent"),
        (Raw(400, [{"error": {"message": "API key not valid."}}]), "400: API key not valid.; no key was sent"),
        (error(400, "Your credit balance is too low"), "credit balance"),
        (error(404, "no such model"), "check the model's name"),
        (Raw(429, {"error": {"message": "pay up", "code": "insufficient_quota"}}), "pay up"),
        (error(400, "Unrecognized request argument supplied: top_k"), "change or unset top_k"),
        (error(400, '"auto" tool choice requires --enable-auto-tool-choice'), "tool calling on"),
    ],
)
async def test_a_refusal_that_would_meet_every_request_stops_the_run(serve, ask, reply, advice):
    server = serve(reply)
    with pytest.raises(RunFailure, match=advice):
        await ask(server.settings(top_k=20), tools=TOOLS)
    assert len(server.requests) == 1


@pytest.mark.parametrize(("reply", "kind"), [(OVERFLOW, ContextOverflow), (error(400, "rude"), EnvironmentFailure)])
async def test_a_refusal_of_one_request_fails_its_episode_without_a_retry(serve, ask, reply, kind):
    server = serve(reply)
    with pytest.raises(kind, match="answered 400") as failure:
        await ask(server.settings())
    assert len(server.requests) == 1
    assert str(pickle.loads(pickle.dumps(failure.value))) == str(failure.value)


@pytest.mark.parametrize("reply", [error(501, "not built"), error(500, x_should_retry="false")])
async def test_an_error_that_the_server_marks_as_lasting_is_not_retried(serve, ask, reply):
    with pytest.raises(EnvironmentFailure, match="answered 50"):
        await ask((server := serve(reply)).settings())
    assert len(server.requests) == 1


@pytest.mark.parametrize("words", ["widen the context window", "set the seed", "lower the temperature"])
async def test_a_prompt_that_a_refusal_quotes_is_not_taken_for_its_reason(serve, ask, words):
    mistakes = [{"type": "missing", "msg": "Field required", "input": {"content": words}}]
    for refusal in (error(400, f"1 validation error: {mistakes}"), Raw(422, {"detail": mistakes})):
        with pytest.raises(replica.Rejection, match="Field required"):
            await ask((server := serve(refusal)).settings(temperature=1), seed=1)
        assert len(server.requests) == 1


async def test_a_prompt_that_fits_only_with_a_shorter_reply_gets_the_room_that_is_left(serve, ask):
    server = serve(lambda request: OVERFLOW if "max_tokens" in request.body else "ok")
    assert (await ask(server.settings(max_tokens=20))).text == "ok"


async def test_optional_fields_that_a_server_refuses_are_not_sent_again(serve, ask):
    def strict(request):
        if "max_tokens" in request.body:
            return error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        unknown = [field for field in ("seed", "response_format") if field in request.body]
        return error(422, f"unknown field {unknown[0]}") if unknown else "ok"

    server = serve(strict)
    for _ in range(2):
        await ask(server.settings(max_tokens=9), seed=1, json_schema={"type": "object"})
    assert len(server.requests) == 5
    assert server.requests[-1].body == {"model": "scripted", "messages": HELLO, "max_completion_tokens": 9}


async def test_a_key_stays_on_one_replica_in_every_process_and_keys_spread(serve, ask):
    servers = [serve(str(number)) for number in range(3)]
    homes = [(await ask(together(*servers), key=str(key))).text for key in range(40)]
    assert set(homes) == {"0", "1", "2"}
    program = f"""
import asyncio
from simrl.models.chat import ModelSettings
from simrl.models.opening import open_model
async def main():
    model = open_model(ModelSettings(urls={[server.url for server in reversed(servers)]}))
    print(*[(await model.complete([], key=str(key))).text for key in range(40)])
    await model.close()
asyncio.run(main())"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == homes


async def test_a_replica_killed_in_mid_run_loses_no_request_and_gets_its_keys_back(serve, ask, monkeypatch):
    monkeypatch.setattr(replica, "COOL_DOWN_S", 0.2)
    first, second = serve("first"), serve("second")
    settings, meter = together(first, second, retries=0), Counter()

    async def homes():
        return [c.text for c in await asyncio.gather(*(ask(settings, key=str(key), meter=meter) for key in range(30)))]

    before = await homes()
    first.script = lambda request: HANG
    during = asyncio.create_task(homes())
    while len(first.requests) < 2 * before.count("first"):
        await asyncio.sleep(0.01)
    first.kill()
    assert set(await during) == {"second"}
    assert meter["simulator_failovers"] == before.count("first")

    first.script = lambda request: "first"
    first.revive()
    await asyncio.sleep(0.25)
    await homes()
    assert await homes() == before


@pytest.mark.parametrize(("fault", "most"), [(HANG, 1), (error(500), 3), (GARBAGE, 3)])
async def test_a_broken_replica_is_passed_over(serve, ask, timing_out, monkeypatch, fault, most):
    monkeypatch.setattr(replica, "COOL_DOWN_S", 1000)
    broken, sound = serve(timing_out(fault)), serve("ok")
    settings = together(broken, sound, timeout_s=60, name="scripted")
    assert {(await ask(settings, key=str(key))).text for key in range(40)} == {"ok"}
    assert len(broken.requests) == most


async def test_a_dead_server_fails_each_episode_apart_and_is_used_once_it_is_back(serve, ask):
    server = serve("ok")
    server.kill()
    failures = await asyncio.gather(ask(server.settings()), ask(server.settings()), return_exceptions=True)
    assert all(isinstance(failure, EnvironmentFailure) and "cannot be reached" in str(failure) for failure in failures)
    assert failures[0] is not failures[1]
    server.revive()
    assert (await ask(server.settings())).text == "ok"


async def test_all_users_share_one_bound_and_waiting_for_it_is_no_timeout(serve, ask, fast_forward):
    three = asyncio.Barrier(3)

    async def slow(request):
        if await three.wait() == 0:
            fast_forward(10)  # Twelve rounds take twice the timeout.
        await asyncio.sleep(0.02)
        return "ok"

    server = serve(slow)
    await asyncio.gather(*(ask(server.settings(concurrency=3, timeout_s=60, retries=0)) for _ in range(36)))
    assert server.most_in_flight == 3


async def test_one_user_closing_leaves_the_others_connected(serve, opened):
    settings = serve("ok").settings(retries=0)
    leaving, staying = opened(settings), opened(settings)
    await leaving.complete(HELLO, key="k")
    pending = asyncio.create_task(staying.complete(HELLO, key="k"))
    await asyncio.sleep(0)
    await leaving.close()
    assert (await pending).text == "ok"


async def test_spending_is_counted_on_failed_tries_too(serve, ask):
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 80}}
    meter = Counter()
    await ask(serve(in_turn(Reply(None, usage=usage), Reply("ok", usage=usage))).settings(), meter=meter)
    assert [meter[f"simulator_{kind}_tokens"] for kind in ("prompt", "cached", "completion")] == [200, 160, 14]
    assert rates(meter) == {"simulator_cache_hit_rate": 0.8, "simulator_latency_s": meter["simulator_seconds"] / 2}
    assert rates({}) == {}


@pytest.mark.parametrize("usage", [{"prompt_tokens": 10, "completion_tokens": 5}, None])
async def test_the_budget_outlasts_a_user_and_holds_where_no_usage_is_reported(serve, usage):
    server = serve(Raw(200, {"choices": [{"message": {"content": "ok"}}], "usage": usage}))
    with pytest.raises(RunFailure, match=r"token budget is spent: \d+ of 30"):
        for _ in range(10):
            model = open_model(server.settings(token_budget=30))
            try:
                await model.complete(HELLO, key="k")
            finally:
                await model.close()
    assert len(server.requests) == 2


def test_the_budget_is_checked_against_the_counts_of_a_whole_run():
    counts = {"simulator_prompt_tokens": 900, "simulator_cached_tokens": 800, "simulator_completion_tokens": 100}
    check_budget(ModelSettings(), counts)
    check_budget(ModelSettings(token_budget=1001), counts)
    with pytest.raises(RunFailure, match="1,000 of 1,000"):
        check_budget(ModelSettings(token_budget=1000), counts)


async def test_a_meter_counts_under_its_role_and_a_budget_covers_the_roles_that_a_model_plays(serve, ask):
    meter = RoleMeter(role="judge")
    await ask(serve(in_turn(error(500), "ok")).settings(), meter=meter)
    assert (meter["judge_requests"], meter["judge_retries"]) == (2, 1)
    assert all(name.startswith("judge_") for name in meter)
    check_budget(ModelSettings(token_budget=3), meter)
    with pytest.raises(RunFailure, match="3 of 3"):
        check_budget(ModelSettings(token_budget=3), meter, ("simulator", "judge"))


async def test_the_server_says_its_model_context_and_token_counts_where_it_can(serve, opened):
    async def facts(settings):
        model = opened(settings)
        return await model.name(), await model.context_length(), await model.count_tokens(HELLO)

    assert await facts(serve("", context_length=64).settings()) == ("scripted", 64, 2)
    assert await facts(serve("", context_length=64).settings(context_length=9)) == ("scripted", 9, 2)
    assert await facts(serve("").settings()) == ("scripted", None, None)
    assert await facts(serve("", models=error(404)).settings(name="mine")) == ("mine", None, None)


async def test_a_system_prompt_alone_is_counted_by_a_template_that_needs_a_user(serve, opened):
    model = opened(serve("", context_length=64).settings())
    assert await model.count_tokens([{"role": "system", "content": "three words here"}]) == 3


async def test_a_server_with_several_models_needs_a_name(serve, ask):
    server = serve("ok", models=("a", "b"))
    with pytest.raises(RunFailure, match=r"lists 2 models \(a, b\)"):
        await ask(server.settings())
    await ask(server.settings(name="b"))
    assert server.requests[0].body["model"] == "b"


@pytest.mark.parametrize("status", [200, 400, 401, 429, 500])
async def test_a_key_that_the_server_echoes_reaches_no_error_or_log(serve, ask, monkeypatch, caplog, status):
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    for name in (None, "httpx2"):  # The REST backend quiets the second.
        caplog.set_level(logging.DEBUG, name)
    for name in list(logging.root.manager.loggerDict):
        monkeypatch.setattr(logging.getLogger(name), "disabled", False)  # Hydra, in an earlier test, disables them all.
    server = serve(lambda request: error(status, f"bad {request.headers['authorization']}, or {KEY[:14]}***"))
    with pytest.raises((EnvironmentFailure, RunFailure), match=r"bad Bearer \[key\]") as failure:
        await ask(server.settings(api_key_env="MY_KEY"))
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert "chat/completions" in caplog.text
    assert KEY[:14] not in "".join(traceback.format_exception(failure.value)) + caplog.text


async def test_a_key_that_the_server_echoes_reaches_no_reply(serve, ask, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    server = serve(Reply(KEY, calls=[("f", {"token": KEY})]))
    completion = await ask(server.settings(api_key_env="MY_KEY"))
    assert (completion.text, completion.calls[0].arguments) == ("[key]", {"token": "[key]"})


@pytest.mark.parametrize("key", ["anything", "not-needed", "Placeholder", "12345678", "function", "to"])
async def test_a_placeholder_key_rewrites_no_word_of_a_reply_or_an_error(serve, ask, monkeypatch, key):
    monkeypatch.setenv("MY_KEY", key)
    server = serve(in_turn(Reply(f"say {key}", calls=[("f", {"text": key})]), error(400, f"say {key}, Bearer {key}")))
    completion = await ask(server.settings(api_key_env="MY_KEY"))
    assert (completion.text, completion.calls[0].arguments) == (f"say {key}", {"text": key})
    with pytest.raises(EnvironmentFailure, match=rf"say {key}, Bearer \[key\]"):
        await ask(server.settings(api_key_env="MY_KEY"))


async def test_a_key_that_the_prompt_holds_may_be_copied(serve, opened, monkeypatch):
    monkeypatch.setenv("MY_KEY", "token-abc123")
    model = opened(serve(lambda request: request.last).settings(api_key_env="MY_KEY"))
    assert (await model.complete([{"role": "user", "content": "token-abc123"}], key="k")).text == "token-abc123"


async def test_openai_credentials_go_only_to_the_server_they_are_for(serve, ask, monkeypatch):
    meant, other = serve("ok"), serve("ok")
    monkeypatch.setenv("OPENAI_BASE_URL", meant.url)
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway-Key: {KEY}")
    await ask(meant.settings())
    await ask(other.settings())
    assert meant.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in str(other.requests[0].headers)


async def test_a_redirect_is_not_followed(serve, ask):
    other = serve("ok")
    with pytest.raises(RunFailure, match="answered 307"):
        await ask(serve(error(307, location=f"{other.url}/chat/completions")).settings())
    assert not other.requests


@pytest.mark.parametrize(("value", "cause"), [("", "MY_KEY is not set"), ("sk-first\nsk-second", "MY_KEY holds")])
async def test_a_missing_or_mangled_key_is_named_and_not_quoted(serve, ask, monkeypatch, value, cause):
    monkeypatch.setenv("MY_KEY", value)
    with pytest.raises(RunFailure, match=cause) as failure:
        await ask(serve("ok").settings(api_key_env="MY_KEY"))
    assert "sk-" not in str(failure.value)


@pytest.mark.slow
async def test_a_real_server_answers_stops_at_the_limit_and_reports_usage(smollm, opened):
    model, meter = opened(smollm.model_copy(update={"max_tokens": 12})), Counter()
    question = [{"role": "user", "content": "What is the capital of France?"}]
    answer = await model.complete(question, key="k", seed=1, meter=meter)
    assert "Paris" in answer.text
    assert not answer.cut_off
    assert meter["simulator_prompt_tokens"] == answer.prompt_tokens > 20
    story = [{"role": "user", "content": "Tell a long story."}]
    cut = await model.complete(story, key="k", json_schema={"type": "object"})
    assert (cut.cut_off, cut.completion_tokens) == (True, 12)
    assert await model.count_tokens(question) is None
