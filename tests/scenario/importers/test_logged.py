import asyncio
import json
from pathlib import Path
from random import Random

import pytest

from benchmarks.logs_round_trip import PACKS, SHOP, matches, record
from simrl import load_scenario
from simrl.core.traces import read_traces
from simrl.scenario.importers.logged import find_faults
from simrl.scenario.importers.logged.wordings import announced_wait, cause_of

OK = '{"id": 1}'


def chat(calls, *, system=None):
    """Each call is its tool, its arguments, its reply, and perhaps when that came."""
    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": "Go."})
    for name, arguments, reply, *time in calls:
        text = reply if isinstance(reply, str) else json.dumps(reply)
        messages.append({"role": "assistant", "tool_calls": [{"name": name, "arguments": arguments}]})
        messages.append({"role": "tool", "content": text, "timestamp": time[0] if time else None})
    return {"messages": messages}


@pytest.fixture(autouse=True)
def in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def init(cli, write):
    """init(episode) logs episodes that each draw from one generator, and gives the checked scenario and the remarks."""

    def init(episode, count=150):
        rng = Random(0)
        chats = (episode(rng) for _ in range(count))
        lines = (json.dumps(each if isinstance(each, dict) else chat(each)) for each in chats)
        result = cli("init", "s.yaml", "--traces", write("log.jsonl", "\n".join(lines)))
        assert result.code == 0, result.err
        assert (checked := cli("check", "s.yaml", "--seeds", 1)).code == 0, checked.err
        return load_scenario("s.yaml"), result.err

    return init


def retried(rng, chance, error, name="get", reply=OK):
    arguments = {"id": rng.randrange(10**6)}
    while rng.random() < chance:
        yield name, arguments, error(arguments) if callable(error) else error
    yield name, arguments, reply


def round_trip(tmp_path, pack, episodes):
    scenario = load_scenario(SHOP, [pack])
    hits = asyncio.run(record(scenario, range(episodes), "careful", tmp_path / "log.jsonl"))
    found = find_faults(read_traces(tmp_path / "log.jsonl"), scenario.tools).found
    return list(matches(scenario, found, hits)), found


def assert_comes_back(tmp_path, pack, episodes):
    made, found = round_trip(tmp_path, pack, episodes)
    assert len(found) == len(made)
    for match in made:
        (finding,), true = match.found, match.true
        back, (low, high) = finding.perturbation, finding.rate.interval
        # `get_order` never has a second page, so its replies are not taken for pages.
        assert finding.hits == match.hits or pack == "pagination"
        # Half as wide again as the 95% interval, which one honest estimate in twenty misses.
        assert low - (high - low) / 4 <= true.chance <= high + (high - low) / 4
        assert (back.per, back.seconds, bool(back.until)) == (true.per, true.seconds, bool(true.until))
        assert set(back.effect.texts) <= set(true.effect.texts)
        settings = ("kind", "page_size", "fraction", "argument", "calls", "window")
        assert [getattr(back.effect, key, None) for key in settings] == [
            getattr(true.effect, key, None) for key in settings
        ]


@pytest.mark.parametrize("pack", ["flaky_api", "retry_after", "token_expiry", "pagination", "partial_batches"])
def test_logs_recorded_under_a_pack_give_it_back(tmp_path, pack):
    assert_comes_back(tmp_path, pack, 40)


@pytest.mark.long
@pytest.mark.parametrize("pack", [pack for pack in PACKS if pack != "assorted_errors"])
def test_every_pack_that_replies_show_comes_back(tmp_path, pack):
    assert_comes_back(tmp_path, pack, 200)


def test_simrls_own_recording_gives_a_scenario_without_its_built_in_tools(cli):
    options = ("--env", "grounded", "--condition", "perturbed", "--episodes", 30)
    assert cli("record", "payments", "--out", "t.jsonl", *options).code == 0
    assert cli("init", "s.yaml", "--traces", "t.jsonl").code == 0
    assert cli("check", "s.yaml", "--seeds", 1).code == 0
    scenario = load_scenario("s.yaml")
    assert [tool.name for tool in scenario.tools] == ["get_order", "refund", "refresh_token"]
    assert 30 in [each.seconds for each in scenario.perturbations]


def test_a_third_of_the_calls_refused_is_that_fault_and_not_the_stock_pack(init):
    scenario, said = init(lambda rng: [*retried(rng, 1 / 3, "429 Too Many Requests"), *retried(rng, 0, "", "put")])
    (fault,) = scenario.perturbations
    assert (fault.tools, fault.effect.message, fault.lasts) == (("get",), "429 Too Many Requests", None)
    refused = Path("log.jsonl").read_text().count("429 Too")
    assert fault.probability == round(refused / (refused + 150), 3)
    assert "Found: rate_limited on get" in said and "95%: 0." in said
    assert [shown.observation for shown in scenario.demonstrations] == [OK, OK]


def test_tools_with_clearly_different_rates_are_written_apart(init):
    error = "503 Service Unavailable"
    scenario, _ = init(lambda rng: [*retried(rng, 0.5, error), *retried(rng, 0.1, error, "put")])
    rates = {each.tools: each.probability for each in scenario.perturbations}
    assert rates == {("get",): pytest.approx(0.5, abs=0.06), ("put",): pytest.approx(0.1, abs=0.06)}


def test_a_wording_names_no_argument_that_one_of_its_tools_lacks(init):
    def episode(rng):
        yield from retried(rng, 0.3, lambda arguments: f"503: order {arguments['id']} is unavailable")
        yield from [("find", {"email": "a"}, "503 Service Unavailable")] * (rng.random() < 0.3)
        yield "find", {"email": "a"}, OK

    scenario, _ = init(lambda rng: list(episode(rng)), 60)
    assert {each.tools: each.effect.message for each in scenario.perturbations} == {
        ("get",): "503: order {args.id} is unavailable",
        ("find",): "503 Service Unavailable",
    }


def test_a_wrong_id_is_the_agents_mistake_and_a_404_that_passes_is_the_systems(init):
    def episode(rng):
        yield "get", {"id": -1}, "404 Not Found: no order -1"
        yield from retried(rng, 0.2, lambda arguments: f"404 Not Found: no order {arguments['id']}")

    scenario, said = init(lambda rng: list(episode(rng)))
    (fault,) = scenario.perturbations
    assert (fault.name, fault.effect.message) == ("spurious_error", "404 Not Found: no order {args.id}")
    assert "Left out: 150 of" in said and "the agent's own mistakes" in said
    assert scenario.demonstrations[1].arguments == {"id": -1}


def test_an_error_that_the_agent_mends_with_another_call_is_its_own(init):
    missing = ("get", {"id": 1}, "Error: not found")
    scenario, said = init(lambda rng: [missing, ("put", {"id": 1}, OK), ("get", {"id": 1}, OK)], 20)
    assert "stock pack" in said
    assert [each.name for each in scenario.perturbations] == ["service_unavailable", "gateway_timeout"]


def test_replies_that_only_speak_of_trouble_are_no_faults(init):
    def episode(rng):
        return [
            ("read", {"path": "a"}, "timeout = 30"),
            ("write", {"path": "a"}, "Done."),
            ("read", {"path": "a"}, "timeout = 60"),
            ("ticket", {}, {"id": 4, "title": "503 Service Unavailable on login"}),
            ("fetch", {}, "<html><body>Our busy week</body></html>"),
        ]

    assert "stock pack" in init(episode, 20)[1]


def test_request_ids_do_not_make_new_wordings_and_a_logged_placeholder_stays_text(init):
    def error(arguments):
        return f"Error 500 {{args.x}} {{retry_after}} (request req_{arguments['id'] * 7}ab)"

    (fault,) = init(lambda rng: list(retried(rng, 0.3, error)))[0].perturbations
    assert fault.effect.message.startswith("Error 500 { args.x} { retry_after} (request req_")


def test_an_outage_that_names_no_wait_is_timed_by_the_logs_clock(init):
    def episode(rng):
        now, ends = 1_800_000_000, 0
        for number in range(12):
            now += rng.choice([2, 5, 20])
            ends = now + 30 if now >= ends and rng.random() < 0.1 else ends
            yield "get", {"id": number}, "502 Bad Gateway" if now < ends else OK, now

    (fault,) = init(lambda rng: list(episode(rng)))[0].perturbations
    assert (fault.seconds, fault.probability) == (30, pytest.approx(0.1, abs=0.025))


def test_a_burst_with_no_clock_is_counted_in_calls(init):
    def episode(rng):
        for number in range(4):
            yield from [("get", {"id": number}, "502 Bad Gateway")] * 3 * (rng.random() < 0.2)
            yield "get", {"id": number}, OK

    (fault,) = init(lambda rng: list(episode(rng)))[0].perturbations
    assert (fault.lasts.calls, fault.probability) == (3, pytest.approx(0.2, abs=0.04))


def test_a_named_wait_is_believed_with_no_clock(init):
    (fault,) = init(lambda rng: list(retried(rng, 0.3, "Rate limit reached. Try again in 2 minutes.")))[0].perturbations
    assert (fault.seconds, fault.effect.message) == (120, "Rate limit reached. Try again in {retry_after} seconds.")
    assert fault.probability == pytest.approx(0.3, abs=0.08)


def test_a_named_wait_is_not_believed_where_calls_pass_sooner(init):
    error = "429. Retry-After: 60"
    scenario, said = init(lambda rng: [(*call, 1e9 + at) for at, call in enumerate(retried(rng, 0.3, error))])
    assert [(each.lasts, each.effect.message) for each in scenario.perturbations] == [(None, error)]
    assert "name a wait" in said


def test_a_refusal_that_follows_from_an_argument_becomes_a_condition(init):
    def episode(rng):
        amount = rng.randrange(0, 2000, 100)
        return [("refund", {"id": rng.randrange(99), "amount": amount}, "403 Forbidden" if amount > 1000 else OK)]

    scenario, _ = init(episode)
    assert [(each.when, each.probability) for each in scenario.perturbations] == [(":amount > 1000", None)]
    assert scenario.reward.give_up is not None


def test_a_refusal_that_follows_from_the_state_is_left_out_aloud(init):
    def episode(rng):
        return [
            ("get", {"id": rng.randrange(99)}, "403 Forbidden"),
            ("get", {"id": rng.randrange(99, 0, -1)} | {"v": 1}, OK),
        ]

    assert "write a `when`" in init(episode)[1]


def test_a_systems_own_pages_keep_their_size_and_names(init):
    def episode(rng):
        first = {"total": 7, "orders": [1, 2, 3, 4, 5], "nextPageToken": "t1"}
        return [("find", {}, first), ("find", {"pageToken": "t1"}, {"total": 7, "orders": [6, 7]})]

    (fault,) = init(episode, 20)[0].perturbations
    assert fault.probability == 1
    assert fault.effect.model_dump() == {
        "kind": "paginate",
        "page_size": 5,
        "items": "orders",
        "next_cursor": "nextPageToken",
        "cursor_argument": "pageToken",
    }


def test_pages_of_the_size_that_the_agent_asked_for_are_no_fault(init):
    _, said = init(lambda rng: [("find", {"limit": 2}, {"data": [1, 2], "has_more": True})], 5)
    assert "stock pack" in said and "size that the agent asked for" in said


def test_a_cut_list_is_measured_against_its_repeat(init):
    cut, whole = {"hits": [1, 2, 3], "incomplete_results": True}, {"hits": list(range(10))}
    (fault,) = init(lambda rng: list(retried(rng, 0.25, cut, reply=whole)))[0].perturbations
    assert (fault.effect.kind, fault.effect.fraction) == ("incomplete", 0.7)
    assert fault.probability == pytest.approx(0.25, abs=0.06)


def test_items_that_fail_are_a_fault_unless_they_were_wrong(init):
    def episode(rng):
        error = rng.choice([None, None, "backend busy", "no such user"])
        results = [{"id": id, "ok": True} for id in (1, 2, 3)] + [{"id": 4, "ok": not error, "error": error}]
        return [("invite", {"users": [1, 2, 3, 4]}, {"results": results})]

    scenario, said = init(episode)
    (fault,) = scenario.perturbations
    assert (fault.effect.argument, fault.effect.fraction) == ("users", 0.25)
    assert fault.probability == pytest.approx(0.25, abs=0.07)
    assert "items failed by the agent's own mistake" in said


def test_the_system_prompt_and_the_users_turns_are_kept(cli, request):
    logs = request.config.rootpath / "tests/core/logs/otel_spans.jsonl"
    assert cli("init", "s.yaml", "--traces", logs).code == 0
    assert cli("check", "s.yaml", "--seeds", 1).code == 0
    scenario = load_scenario("s.yaml")
    (task,) = scenario.tasks
    assert scenario.system == "You work for a bike shop."
    assert (task.prompt, task.user.says) == ("Where is my order?", ("It is 17.",))


def test_system_prompts_that_differ_stay_with_their_tasks_and_the_rest_is_counted(init):
    def episode(rng):
        made = chat([("get", {}, OK)], system=f"Desk {(number := rng.randrange(10**6))}.\nBe brief.")
        made["messages"][1]["content"] = f"I am {number}."
        return made

    scenario, said = init(episode, 25)
    assert not scenario.system
    assert all(task.system == f"Desk {task.prompt[5:]}\nBe brief." for task in scenario.tasks)
    assert "Left out: 5 of 25 different requests" in said


@pytest.mark.parametrize(
    ("text", "cause", "wait"),
    [
        ("Client error '429 Too Many Requests' for url 'https://example.com/orders/503'", "rate_limited", None),
        ("503 Server Error: Service Unavailable for url: https://example.com/404", "server_error", None),
        ("Request failed with status code 404", "mistake", None),
        ("Order 503 was not found", "mistake", None),
        ("409 Conflict: a label with this name already exists", "mistake", None),
        ("Read timed out after 30 seconds", "timeout", None),
        ('{"code": 429, "retry_after_ms": 1500, "retry_count": 3}', "rate_limited", 1.5),
        ("Rate limit reached. Please try again in 6.5s.", "rate_limited", 6.5),
        ("The moon is full", None, None),
    ],
)
def test_an_errors_words_give_its_cause_and_its_wait(text, cause, wait):
    assert (cause_of(text), announced_wait(text)) == (cause, wait)
