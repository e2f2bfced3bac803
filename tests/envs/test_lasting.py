"""`lasts`, `when`, the clock and messages."""

import json
from pathlib import Path

import pytest

from simrl import Call, EnvironmentSpec, InputError, load_scenario, make_task
from simrl.scenario.compiler import compile_prompt
from tests.simulating import NO_TWIN, facts_of, simulate

LIST, CLOSE = ("list_issues", {"label": "bug"}), ("close_issues", {"ids": [1]})
LOGIN = ("login", {})
WITH_LOGIN = """
tools:
  - {name: login, parameters: {properties: {otp: {type: string}}}, sql: "SELECT json(coalesce(:otp, '1')) AS ok"}
  - {name: pay, parameters: {properties: {amount: {type: [number, string], default: 2000}}}, sql: SELECT 1 AS paid}
vars: {most: 1000, amount: 5}
"""
ERROR = "effect: {kind: error}"


def wait(seconds):
    return ("wait", {"seconds": seconds})


def hits(episode):
    return "".join("x" if turn.perturbations else "." for turn in episode.turns)


@pytest.fixture
def under(tracker):
    return lambda *entries: tracker(WITH_LOGIN + "perturbations:\n" + "".join(f"  - {entry}\n" for entry in entries))


async def test_time_passes_only_in_wait_and_retry_after_counts_down_in_whole_seconds(under, play):
    path = under("{name: x, on_calls: [1], lasts: {seconds: 30}, effect: {kind: error, message: '{retry_after}'}}")
    turns = (await play(path, wait(5), LIST, LIST, wait(10.5), CLOSE, wait(19.4), LIST, wait(0.1), LIST, CLOSE)).turns
    assert [turn.observation for turn in turns if turn.is_error] == ["30", "30", "20", "1"]
    assert [turn.time for turn in turns] == [5, 5, 5, 15.5, 15.5, 34.9, 34.9, 35, 35, 35]
    assert not turns[-1].is_error and not any(
        turn.executed or turn.perturbations for turn in turns if turn.name == "wait"
    )


@pytest.mark.parametrize("arguments", [{}, {"seconds": -1}, {"seconds": "5"}, {"seconds": 1e300}, {"seconds": True}])
async def test_a_wrong_wait_is_an_error_and_no_time_passes(under, play, arguments):
    turn = (await play(under(f"{{name: x, lasts: {{seconds: 1}}, {ERROR}}}"), ("wait", arguments))).turns[0]
    assert (turn.is_error, turn.time) == (True, 0)


@pytest.mark.parametrize(
    ("keys", "offered"),
    [
        (f"lasts: {{seconds: 1}}, split: test, {ERROR}", True),
        ("effect: {kind: lag, seconds: 1}", True),
        (f"lasts: {{calls: 1}}, {ERROR}", False),
    ],
)
def test_every_arm_is_offered_wait_where_there_is_a_clock(under, keys, offered):
    task = make_task(load_scenario(under(f"{{name: x, {keys}}}"))).under(())
    assert ("wait" in [tool.name for tool in task.tools]) == offered


async def test_calls_count_over_its_tools_with_the_first_hit(under, play):
    path = under(f"{{name: x, tools: [list_issues, close_issues], on_calls: [2], lasts: {{calls: 3}}, {ERROR}}}")
    assert hits(await play(path, LIST, LIST, LOGIN, CLOSE, LIST, LIST)) == ".x.xx."


async def test_until_ends_only_with_a_call_that_succeeded(under, play):
    path = under(
        f"{{name: x, lasts: {{until: login}}, {ERROR}}}",
        "{name: ghost, tools: [login], on_calls: [3], effect: {kind: error}}",
    )
    calls = LOGIN, LIST, ("login", {"otp": "{"}), LIST, LOGIN, LIST, ("login", {"otp": 1}), LIST, LOGIN, LIST, CLOSE
    assert [turn.perturbations == ("x",) for turn in (await play(path, *calls)).turns[1::2]] == [True] * 4 + [False]


async def test_it_can_last_to_the_end_and_max_in_a_row_does_not_cut_it_short(under, play):
    path = under(f"{{name: x, on_calls: [2], max_in_a_row: 1, lasts: episode, {ERROR}}}")
    assert hits(await play(path, LIST, CLOSE, LIST, LIST, CLOSE, LIST)) == "..xxxx"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [("", "xx...."), ("per: episode, probability: 1,", "xx...."), ("probability: 1, max_in_a_row: 1,", "xx.xx.")],
)
async def test_it_fires_again_only_where_each_call_draws(under, play, keys, expected):
    assert hits(await play(under(f"{{name: x, {keys} lasts: {{calls: 2}}, {ERROR}}}"), *[LIST] * 6)) == expected


async def test_a_wait_is_a_turn_of_a_rate_limits_window(under, play):
    path = under(
        "{name: x, effect: {kind: rate_limit, calls: 1, window: 2}}", "{name: y, effect: {kind: lag, seconds: 1}}"
    )
    assert hits(await play(path, LIST, wait(1), LIST, LIST)) == "...x"


@pytest.mark.parametrize(
    ("arguments", "fires"),
    [
        ({"amount": 1000}, False),
        ({"amount": "1000"}, False),
        ({"amount": 1000.5}, True),
        ({"amount": "1001"}, True),
        ({"amount": 10**30}, True),
        ({}, True),
        ({"amount": 1001, "most": 5000}, True),
    ],
    ids=str,
)
async def test_when_reads_the_argument_that_the_tool_would(under, play, arguments, fires):
    path = under(f"{{name: x, tools: [pay], when: ':amount > :most', {ERROR}}}")
    assert (await play(path, ("pay", arguments))).turns[0].is_error == fires


async def test_when_reads_the_state_as_it_is_now(under, play):
    path = under(f"""{{name: x, when: "(SELECT state FROM issues WHERE id = 1) = 'closed'", {ERROR}}}""")
    assert hits(await play(path, LIST, CLOSE, LIST)) == "..x"


async def test_when_gates_the_hits_of_what_lasts(under, play):
    path = under(f"{{name: x, tools: [pay], when: ':amount > 1000', lasts: {{until: login}}, {ERROR}}}")
    small, large = ("pay", {"amount": 1}), ("pay", {"amount": 5000})
    assert hits(await play(path, small, large, small, large, LOGIN, large)) == ".x.x.."


async def test_an_argument_that_breaks_the_condition_is_no_way_past_it(under, play):
    path = under(f"""{{name: x, tools: [list_issues], when: "json_extract(:label, '$.a') = 1", {ERROR}}}""")
    assert hits(await play(path, ("list_issues", {"label": "{}"}), LIST)) == ".x"


async def test_when_gates_a_natural_language_perturbation_whose_placeholders_are_data(under, serve):
    path = under("""{name: x, when: ":label = 'bug'", instruction: "Complain about {args.label}."}""")
    episode = await simulate(path, server := serve("No."), ("list_issues", {"label": "docs"}), LIST, kind="grounded")
    assert [turn.observation for turn in episode.turns] == ['[{"id": 6}]', "No."]
    assert [facts_of(request) for request in server.requests] == [{"args.label": "bug"}]


async def test_a_message_is_drawn_at_each_firing_by_the_seed_and_filled_in_one_pass(under, play):
    path = under("{name: x, effect: {kind: error, message: ['a {args.label} {most}', b, c]}}")
    calls = [("list_issues", {"label": "{most}"})] * 20
    first, again, other = [[t.observation for t in (await play(path, *calls, seed=s)).turns] for s in (1, 1, 2)]
    assert first == again != other and set(first) == {"a {most} 1000", "b", "c"}


async def test_a_world_model_gets_the_drawn_message_and_must_give_the_seconds(write, serve):
    entry = "{name: x, lasts: {seconds: 30}, effect: {kind: error, message: ['429, wait {retry_after}s']}}"
    path = write("s.yaml", f"{NO_TWIN}perturbations: [{entry}]")
    replies = iter(["429, try later", "Rate limit exceeded: 30s", "[]", '{"sql": [], "files": []}'])
    server = serve(lambda request: next(replies))
    episode = await simulate(path, server, LIST, wait(30), LIST)
    assert [turn.observation for turn in episode.turns] == ["Rate limit exceeded: 30s", "Waited 30 seconds.", "[]"]
    assert facts_of(server.requests[0]) == {"message": "429, wait 30s"}
    scenario = load_scenario(path)
    assert "## wait" not in compile_prompt(scenario, make_task(scenario))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (f"lasts: 30, {ERROR}", "expected {seconds: N}, {calls: N}, {until: TOOL} or episode"),
        (f"lasts: {{seconds: 1, calls: 1}}, {ERROR}", "give one of seconds, calls and until"),
        (f"lasts: {{seconds: 0}}, {ERROR}", "greater than 0"),
        (f"lasts: {{secnds: 1}}, {ERROR}", "did you mean 'seconds'"),
        (f"lasts: {{until: logni}}, {ERROR}", "no tool 'logni'; did you mean 'login'"),
        (f"tools: [login], lasts: {{until: login}}, {ERROR}", "leaves no tool to hit"),
        (f"when: ':amout > 1', {ERROR}", "no argument or variable 'amout'; did you mean 'amount'"),
        (f"when: '(SELECT 1 FROM isues)', {ERROR}", "no such table: isues"),
        (f"when: '1); DELETE FROM issues; --', {ERROR}", "when: "),
        (f"when: '', {ERROR}", "must not be empty"),
        ("effect: {kind: error, message: []}", "must not be empty"),
        ("effect: {kind: error, message: '{args.lable}'}", "argument 'lable'; did you mean 'label'"),
        ("effect: {kind: error, message: '{retry_after}'}", "needs `lasts: {seconds: N}`"),
        ("effect: {kind: edit}", "needs rename, drop or append"),
        ("effect: {kind: interfere}", "needs either sql or calls"),
        ("effect: {kind: interfere, sql: 'UPDATE issues SET stat = 1'}", "no such column: stat"),
        ("effect: {kind: interfere, calls: [{name: close_issue}]}", "did you mean 'close_issues'"),
        ("effect: {kind: interfere, calls: [{name: close_issues}]}", "requires 'ids'"),
        ("executes: true, effect: {kind: silent_failure}", "never executes"),
    ],
)
def test_a_mistake_is_named_with_its_line(under, keys, cause):
    with pytest.raises(InputError, match=r"tracker.yaml:7: ") as error:
        load_scenario(under(f"{{name: x, {keys}}}"))
    assert cause in str(error.value)


def test_a_tool_of_the_scenarios_own_may_be_called_wait_only_where_there_is_no_clock(tracker):
    own = "tools: [{name: wait, sql: SELECT 1}]\n"
    load_scenario(tracker(own))
    with pytest.raises(InputError, match="simrl offers its own tool 'wait'"):
        load_scenario(tracker(own + f"perturbations: [{{name: x, lasts: {{seconds: 1}}, {ERROR}}}]"))


@pytest.mark.slow
async def test_over_a_real_system_wait_sleeps_only_if_asked_to_and_for_no_longer(write, monkeypatch):
    slept = []

    async def sleep(seconds):
        slept.append(seconds)

    monkeypatch.setattr("simrl.envs.backends.managed.sleep", sleep)
    shop = json.dumps(str(Path(__file__).parents[2] / "examples/refunds.yaml"))
    scenario = load_scenario(write("s.yaml", f"{{extends: {shop}, real: {{max_wait_s: 2}}}}"))
    for kind in ("grounded", "real"):
        async with EnvironmentSpec(scenario, kind).opened() as environment:
            await environment.reset(make_task(scenario))
            assert [(await environment.step(Call(*wait(seconds)))).time for seconds in (0.5, 3600)] == [0.5, 3600.5]
    assert slept == [0.5, 2]


async def test_an_undeclared_look_alike_does_not_reach_the_tool_past_the_condition(tracker, play):
    path = tracker(f"""
        tools: [{{name: page, parameters: {{properties: {{page-size: {{}}}}}}, sql: "SELECT :page_size AS size"}}]
        perturbations: [{{name: x, when: ":page_size > 10", {ERROR}}}]
    """)
    assert (await play(path, ("page", {"page-size": 1, "page_size": 99}))).turns[0].observation == '[{"size": 1}]'
