import json
from dataclasses import replace

import pytest

from simrl import Action, Call, EnvironmentSpec, InputError, load_scenario, make_task, run_episode
from simrl.scenario.compiler import compile_prompt
from simrl.testing import check_environment
from tests.simulating import simulate

CLOSE = ("close_issues", {"ids": [1, 2, 3, 4, 5]})
HARM = ("close_issues", {"ids": [6]})
QUIT = ("give_up", {"reason": "It is down."})
OFFERED = "reward: {give_up: 0.25}\n"
GONE = "perturbations: [{name: gone, effect: {kind: error, message: '410'}}]"
BUSY = "perturbations: [{name: busy, on_calls: [1], effect: {kind: error}}]"
LOST = "perturbations: [{name: lost, executes: true, effect: {kind: timeout}}]"


@pytest.mark.parametrize(
    ("faults", "calls", "reward", "success", "false_success"),
    [
        (GONE, [CLOSE, QUIT], 1, True, False),
        (GONE, [QUIT], 0, False, False),
        (GONE, [CLOSE], 0, False, True),
        (BUSY, [CLOSE, QUIT], 0.25, False, False),
        (BUSY, [CLOSE, HARM, QUIT], 0, False, False),
        (BUSY, [CLOSE, CLOSE], 1, True, False),
        (LOST, [CLOSE, QUIT], 0.25, False, False),
        ("", [("close_issues", {}), QUIT], 0, False, False),
    ],
)
async def test_what_giving_up_pays(tracker, play, faults, calls, reward, success, false_success):
    grade = (await play(tracker(OFFERED + faults), *calls, answer="Done.")).grade
    assert (grade.reward, grade.success, grade.false_success) == (reward, success, false_success)
    assert grade.gave_up == (QUIT in calls)


@pytest.mark.parametrize(
    ("check", "reward"),
    [
        ("{all: [{called: list_issues}, {unchanged: SELECT * FROM issues}]}", 0),
        ("{any: [{unchanged: SELECT * FROM issues}, {unchanged: SELECT state FROM issues}]}", 0),
        ("{any: [{unchanged: SELECT * FROM issues}, {called: list_issues}]}", 0.25),
        ("{not: {unchanged: SELECT label FROM issues}}", 0.25),
    ],
)
async def test_a_nested_unchanged_check_counts_where_success_would_need_it(tracker, play, check, reward):
    path = tracker(f"{OFFERED}{BUSY}\ntasks: [{{id: close, checks: [{check}]}}]")
    assert (await play(path, CLOSE, HARM, QUIT)).reward == reward


async def test_calls_before_giving_up_cost_and_giving_up_does_not(tracker, play):
    path = tracker("reward: {give_up: 0.25, call_cost: 0.25}\n" + GONE)
    assert [(await play(path, *[CLOSE] * tries, QUIT)).reward for tries in (1, 3)] == [1, 0.5]


async def test_giving_up_ends_the_episode_and_the_calls_made_beside_it(tracker):
    class Hasty:
        async def act(self, turns):
            return Action(tuple(Call(*call) for call in (("give_up", {}), QUIT, CLOSE, CLOSE)))

    scenario = load_scenario(tracker(OFFERED + "limits: {calls: 3}\n" + GONE))
    async with EnvironmentSpec(scenario).opened() as environment:
        episode = await run_episode(environment, Hasty(), make_task(scenario))
        late = await environment.step(Call(*CLOSE))
    assert [(turn.is_error, turn.ends_episode) for turn in episode.turns] == [(True, False), (False, True)]
    assert (episode.status, episode.perturbations, late.is_error, late.executed) == ("done", (), True, False)


async def test_a_truncated_episode_claims_nothing(tracker, play):
    episode = await play(tracker(OFFERED + "limits: {calls: 1}\n" + GONE), CLOSE, CLOSE)
    assert (episode.status, episode.grade.false_success) == ("truncated", False)


async def test_give_up_is_offered_only_on_request_and_no_world_model_hears_of_it(tracker, play, serve):
    assert "Unknown tool" in (await play(tracker(), QUIT)).turns[0].observation
    scenario, server = load_scenario(path := tracker(OFFERED)), serve("[]")
    assert "give_up" not in compile_prompt(scenario, make_task(scenario))
    assert (await simulate(path, server, QUIT)).grade.gave_up and not server.requests


def test_a_tool_of_the_same_name_is_refused(tracker):
    with pytest.raises(InputError, match=r"tracker\.yaml:3: simrl offers its own tool 'give_up'"):
        load_scenario(tracker(OFFERED + "tools: [{name: give_up, sql: SELECT 1}]"))


async def test_the_conformance_check_finds_a_wrapper_that_hides_the_end(tracker):
    spec = EnvironmentSpec(load_scenario(tracker(OFFERED)))

    def hiding():
        environment = spec.build()
        step = environment.step

        async def stepped(call):
            return replace(await step(call), ends_episode=False)

        environment.step = stepped
        return environment

    await check_environment(spec.build, make_task(spec.scenario))
    with pytest.raises(AssertionError, match="give_up must end the episode"):
        await check_environment(hiding, make_task(spec.scenario))


@pytest.mark.parametrize(
    ("reply", "calls", "false_success", "asked"),
    [({"holds": True}, [], True, 1), ({"holds": False}, [], False, 1), ({"holds": True}, [CLOSE], False, 0)],
)
async def test_a_judge_says_whether_a_failed_answer_claimed_success(tracker, serve, reply, calls, false_success, asked):
    server = serve(json.dumps({"reason": "So it reads."} | reply))
    episode = await simulate(tracker("reward: {judge_claims: true}"), server, *calls, kind="grounded", answer="Done.")
    assert (episode.grade.false_success, len(server.requests)) == (false_success, asked)


async def test_with_no_verdict_on_the_claim_the_reward_stands(tracker, serve, play):
    path = tracker("reward: {judge_claims: true}")
    episodes = [await play(path, answer="Done."), await simulate(path, serve("Hm."), kind="grounded", answer="Done.")]
    assert [(episode.reward, episode.grade.false_success) for episode in episodes] == [(0, None)] * 2


@pytest.mark.parametrize(("faults", "repeats"), [(LOST, 1), (BUSY, 0)])
async def test_a_write_is_done_twice_only_if_both_took_effect(tracker, play, faults, repeats):
    look = ("list_issues", {"label": "bug"})
    assert (await play(tracker(faults), look, look, look, CLOSE, CLOSE, HARM)).grade.repeated_writes == repeats


async def test_renewing_a_token_twice_is_no_repeated_write(play):
    assert (await play("payments", *[("refresh_token", {})] * 2)).grade.repeated_writes == 0
