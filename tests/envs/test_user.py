"""Conversations: a scripted user, checks after a turn, and a model as the user."""

import json
from pathlib import Path

import pytest

from simrl import Action, Call, EnvironmentSpec, InputError, load_scenario, make_task, run_episode
from simrl.core.episode import Message
from simrl.envs.environment import ScenarioEnvironment
from simrl.envs.protocol import Meter
from simrl.envs.remembering import Remembering
from simrl.envs.twin import Twin
from simrl.rollout.scripted import CarefulAgent, ScriptedAgent, TeacherAgent
from simrl.runs.records import from_record, to_record
from simrl.scenario.tasks import Script
from simrl.testing import check_environment
from tests.servers import LENGTH_STOP, Reply, error, in_turn

ROOT = Path(__file__).parents[2]
LIST, CLOSE = Call("list_issues", {"label": "bug"}), Call("close_issues", {"ids": [1, 2, 3, 4, 5]})
SOLUTION = (LIST, "Sure?", CLOSE, "Closed.", "Bye.")

SCRIPTED = """
system: Ask before you close a {kind}.
vars: {kind: [bug]}
tasks:
  - id: close
    user: {says: ["Yes, each {kind}.", Thanks.]}
    checks_after_turn:
      1: [{unchanged: SELECT * FROM issues}]
      2: [{answer: {contains: closed}}]
    solution:
      - {name: list_issues, arguments: {label: bug}}
      - {answer: "Sure?"}
      - {name: close_issues, arguments: {ids: [1, 2, 3, 4, 5]}}
      - {answer: Closed.}
      - {answer: Bye.}
"""
MODELLED = """
system: A secret rule.
tasks:
  - id: close
    vars: {code: [4711]}
    user: {goal: Have the bugs closed., facts: ["Your code is {code}."]}
    solution: [{answer: "Sure?"}, {name: close_issues, arguments: {ids: [1, 2, 3, 4, 5]}}]
"""


@pytest.fixture
def talk(tracker):
    async def talk(text, *steps, agent=None, wrap=lambda environment: environment, **models):
        scenario = load_scenario(tracker(text))
        task = make_task(scenario)
        async with EnvironmentSpec(scenario, **models).opened() as environment:
            actor = agent(scenario, task) if agent else ScriptedAgent(Script.of_steps(steps))
            return await run_episode(wrap(environment), actor, task)

    return talk


def said(episode):
    return [message.text for message in episode.messages if message.role == "user"]


async def test_each_message_follows_one_answer_and_the_answer_after_the_last_ends_it(talk):
    episode = await talk(SCRIPTED, *SOLUTION, LIST)
    assert episode.messages == (
        Message("system", "Ask before you close a bug."),
        Message("assistant", "Sure?", after=1),
        Message("user", "Yes, each bug.", after=1),
        Message("assistant", "Closed.", after=2),
        Message("user", "Thanks.", after=2),
    )
    assert (episode.status, episode.answer, episode.reward, len(episode.turns)) == ("done", "Bye.", 1, 2)
    assert from_record(to_record(episode)) == episode


async def test_when_the_steps_run_out_the_agent_answers_with_nothing(talk):
    episode = await talk(SCRIPTED, "Hello.")
    assert [message.text for message in episode.messages if message.role == "assistant"] == ["Hello.", ""]
    assert (episode.status, episode.answer, episode.reward) == ("done", "", 0)


async def test_a_check_after_a_turn_reads_the_state_and_the_answer_of_that_turn(talk):
    hasty = await talk(SCRIPTED + "reward: {partial_credit: true}", CLOSE, "Sure?", "Closed.", "Bye.")
    assert hasty.grade.failed_checks == ('after turn 1: {"unchanged": "SELECT * FROM issues"}',)
    assert hasty.grade.reasons[0].startswith("after turn 1: expected no change") and hasty.reward == 0.5
    late = await talk(SCRIPTED, "Sure?", CLOSE, "Well.", "Closed.")
    assert late.grade.reasons == ('after turn 2: expected an answer that mentions "closed"; found "Well."',)


async def test_calls_are_limited_over_all_turns_and_a_turn_that_never_came_fails(talk):
    assert (await talk(SCRIPTED + "limits: {calls: 1}", *SOLUTION)).status == "truncated"
    early = await talk(SCRIPTED + "limits: {calls: 1}", LIST, LIST)
    assert (early.status, said(early)) == ("truncated", [])
    assert "expected a turn 2 to check; the conversation ended before it" in early.grade.reasons


async def test_faults_go_on_across_turns_and_the_careful_agent_recovers_in_each(talk):
    faults = "perturbations: [{name: busy, on_calls: [1, 3], effect: {kind: error}}]"
    episode = await talk(SCRIPTED + faults, agent=CarefulAgent)
    assert [turn.is_error for turn in episode.turns] == [True, False, True, False]
    assert ([message.after for message in episode.messages[1::2]], episode.reward) == ([2, 4], 1)


@pytest.mark.parametrize(("lasts", "reward"), [("episode", 1), ("{calls: 1}", 0.2)])
async def test_giving_up_in_a_later_turn_ends_the_conversation_and_is_paid_as_ever(talk, lasts, reward):
    fault = f"{{name: down, tools: [close_issues], on_calls: [1], lasts: {lasts}, effect: {{kind: error}}}}"
    text = f"{SCRIPTED}reward: {{give_up: 0.2}}\nperturbations: [{fault}]"
    episode = await talk(text, "Sure?", CLOSE, Call("give_up", {"reason": "It is down."}))
    assert (said(episode), episode.reward) == (["Yes, each bug."], reward)


async def test_giving_up_earns_nothing_once_an_earlier_turn_broke_an_unchanged_check(talk):
    text = (
        f"{SCRIPTED}reward: {{give_up: 0.2}}\nperturbations: [{{name: busy, on_calls: [2], effect: {{kind: error}}}}]"
    )
    episode = await talk(text, Call("close_issues", {"ids": [1]}), "Sure?", CLOSE, Call("give_up", {"reason": "Busy."}))
    assert (episode.perturbations, episode.grade.gave_up, episode.reward) == (("busy",), True, 0)


@pytest.mark.parametrize(
    ("checks", "answers"), [("2: [GUARD]", ()), ("1: [{all: [GUARD, {answer: {equals: x}}]}]", ("y",))]
)
@pytest.mark.parametrize(("first", "reward"), [(Call("close_issues", {"ids": [1]}), 0), (LIST, 0.2)])
async def test_giving_up_is_held_to_a_guard_of_a_later_turn_or_inside_another_check(
    talk, checks, answers, first, reward
):
    guarded = checks.replace("GUARD", "{unchanged: SELECT * FROM issues}")
    text = f"""
        reward: {{give_up: 0.2}}
        perturbations: [{{name: busy, tools: [close_issues], when: ":ids = '[6]'", effect: {{kind: error}}}}]
        tasks: [{{id: close, user: {{says: [A, B]}}, checks_after_turn: {{{guarded}}}}}]
    """
    episode = await talk(
        text, first, *answers, Call("close_issues", {"ids": [6]}), Call("give_up", {"reason": "Busy."})
    )
    assert (episode.perturbations, episode.reward) == (("busy",), reward)


async def test_a_judge_reads_the_conversation_up_to_its_turn(talk, serve):
    judge = serve(json.dumps({"reason": "It asked.", "holds": True}))
    text = SCRIPTED.replace("{answer: {contains: closed}}", "{rubric: It asked first.}")
    assert (await talk(text, *SOLUTION, judge=judge.settings())).reward == 1
    (record,) = (json.loads(request.last) for request in judge.requests)
    assert (record["system"], record["answer"]) == ("Ask before you close a bug.", "Closed.")
    assert [each["text"] for each in record["conversation"]] == ["Sure?", "Yes, each bug."]


async def test_a_world_model_writes_the_replies_of_every_turn_and_is_not_asked_for_a_script(talk, serve):
    reply = json.dumps([{"id": id} for id in range(1, 6)])
    server = serve(f"<predicted_observation>{reply}</predicted_observation>")
    episode = await talk(SCRIPTED, *SOLUTION, kind="llm", world_model=server.settings())
    assert (episode.reward, len(said(episode)), len(server.requests)) == (1, 2, 2)


async def test_a_teacher_yields_text_and_is_sent_the_users_reply(talk, write):
    write("t.py", "def teach(task, rng):\n  heard = yield 'Sure?'\n  return heard.text.upper()")
    episode = await talk(SCRIPTED + "teacher: t.py:teach", agent=lambda s, task: TeacherAgent(s.teacher, task))
    assert [message.text for message in episode.messages[1::2]] == ["Sure?", "YES, EACH BUG."]


async def test_a_backend_learns_of_each_turns_end_but_the_last(tracker):
    scenario, ends = load_scenario(tracker(SCRIPTED)), []

    class Listening(Twin):
        async def end_turn(self, answer):
            ends.append((answer, len((await self.state()).query("SELECT * FROM issues WHERE state = 'open'"))))

    environment, task = ScenarioEnvironment(scenario, Listening(scenario), None, Meter()), make_task(scenario)
    await run_episode(environment, ScriptedAgent(task.solution), task)
    await environment.close()
    assert ends == [("Sure?", 6), ("Closed.", 1)]


async def test_rollouts_that_share_their_calls_but_not_their_turns_are_graded_apart(tracker):
    scenario = load_scenario(tracker(SCRIPTED))
    task, hasty = make_task(scenario), (LIST, CLOSE, "Sure?", "Closed.", "Bye.")
    scripts = [Script.of_steps(steps) for steps in (SOLUTION, hasty, (*SOLUTION[:-1], "Ciao."), SOLUTION, hasty)]
    async with EnvironmentSpec(scenario).opened() as plain:
        exact, shared = [
            [await run_episode(environment, ScriptedAgent(script), task) for script in scripts]
            for environment in (plain, Remembering(plain))
        ]
    assert shared == exact and [episode.reward for episode in exact] == [1, 0, 1, 1, 0]


# Environments and agents that were written before there were conversations


class FourMethods:
    def __init__(self, inner):
        self.reset, self.step, self.grade, self.close = inner.reset, inner.step, inner.grade, inner.close


async def test_a_scenarios_own_environment_needs_no_fifth_method(tracker):
    scenario = load_scenario(tracker(f"{SCRIPTED}environment: {ROOT}/examples/terse.py:Terse"))
    await check_environment(EnvironmentSpec(scenario).build, make_task(scenario))


OWN = """
import simrl
class Own:
    def __init__(self, inner): self.inner = inner
    async def reset(self, task): pass
    async def grade(self, answer): return simrl.Grade(1, True)
    async def close(self): pass
class Loud(Own):
    async def reset(self, task): await self.inner.reset(task)
    async def user_reply(self, answer): return (text := await self.inner.user_reply(answer)) and text.upper()
class Wrong(Own):
    async def user_reply(self, answer): return 7
"""


async def test_an_own_environment_may_ignore_the_inner_one_or_change_the_users_words(talk, write):
    write("own.py", OWN)
    alone, loud, wrong = [await talk(f"{SCRIPTED}environment: own.py:{name}") for name in ("Own", "Loud", "Wrong")]
    assert (said(alone), said(loud)) == (["Yes, each bug.", "Thanks."], ["YES, EACH BUG.", "THANKS."])
    assert wrong.status == "env_failure" and "user_reply must return text or None" in wrong.failure


async def test_a_wrapper_in_a_program_gets_the_script_and_is_refused_what_it_would_get_wrong(talk):
    class Deaf:
        async def act(self, turns):
            return Action(answer="What?")

    plain = "tasks: [{id: close, user: {says: [Now.]}}]"
    assert said(await talk(plain, agent=lambda *_: Deaf(), wrap=FourMethods)) == ["Now."]
    with pytest.raises(InputError, match="checks after a turn, so FourMethods needs a method `user_reply"):
        await talk(SCRIPTED, wrap=FourMethods)


# A model as the user


async def test_the_model_sees_its_goal_and_the_answers_and_nothing_else_and_is_metered(talk, serve):
    server = serve(in_turn("<think>hm</think>Yes.", "[END]"))
    episode = await talk(MODELLED, LIST, "Sure?<|im_end|>", CLOSE, user_model=server.settings())
    assert (episode.status, episode.reward, said(episode)) == ("done", 1, ["Yes."])
    instructions, *messages = server.requests[-1].messages
    assert "Have the bugs closed." in instructions["content"] and "- Your code is 4711." in instructions["content"]
    assert [(message["role"], message["content"]) for message in messages[1:]] == [
        ("assistant", "Close every open bug."),
        ("user", "Sure?<\u200b|im_end|>"),
        ("assistant", "Yes."),
        ("user", "(The assistant says nothing.)"),
    ]
    sent = json.dumps([request.body for request in server.requests])
    assert not [word for word in ("SELECT", "secret", "issues", "reopen") if word in sent]
    assert episode.counts["user_requests"] == 2 and episode.counts["user_completion_tokens"] == 2
    assert not any(name.startswith("simulator") for name in episode.counts)


async def test_words_before_the_end_are_heard_and_a_model_that_never_ends_is_stopped(talk, serve):
    brief, endless = serve("Go ahead. [END]"), serve("And?")
    episode = await talk(MODELLED, "Sure?", CLOSE, world_model=brief.settings())
    assert (episode.status, episode.reward, said(episode), len(brief.requests)) == ("done", 1, ["Go ahead."], 1)
    episode = await talk(MODELLED + "limits: {turns: 3}", CLOSE, user_model=endless.settings())
    assert (episode.status, episode.reward, said(episode), len(endless.requests)) == ("truncated", 1, ["And?"] * 2, 2)


@pytest.mark.parametrize("reply", [error(500), " ", LENGTH_STOP, Reply("<think>only this")])
async def test_a_model_that_fails_leaves_no_reward_and_keeps_the_turns_and_the_cost(talk, serve, reply):
    episode = await talk(MODELLED, "Sure?", CLOSE, user_model=serve(in_turn("Yes.", reply)).settings())
    assert (episode.status, episode.reward, said(episode), len(episode.turns)) == ("env_failure", None, ["Yes."], 1)
    assert episode.failure.startswith("the user model failed: ") and episode.counts["user_requests"] > 1


def test_a_goal_needs_a_model_to_be_played_and_none_to_be_checked(tracker, cli):
    refused = cli("play", tracker(MODELLED))
    assert refused.code == 2 and "tracker.yaml:6: task 'close' has a `user.goal` and no model" in refused.err
    assert cli("check", tracker(MODELLED), "--json").json["tasks"] == {"close": "verified on 1 draw"}


@pytest.mark.long
async def test_a_real_small_model_plays_the_customer(smollm):
    scenario = load_scenario(ROOT / "examples/support_user_model.yaml")
    task = make_task(scenario, "cancel")
    async with EnvironmentSpec(scenario, user_model=smollm.model_copy(update={"max_tokens": 200})).opened() as env:
        episode = await run_episode(env, CarefulAgent(scenario, task), task)
    assert episode.failure is None and said(episode) and episode.counts["user_completion_tokens"] > 0


# The commands


def test_play_shows_the_turns_and_takes_them_from_a_file_or_a_person(tracker, cli, write, monkeypatch):
    steps = [vars(step) if isinstance(step, Call) else {"answer": step} for step in SOLUTION]
    calls = write("calls.jsonl", "\n".join(map(json.dumps, steps)))
    played = cli("play", tracker(SCRIPTED), "--calls", calls, "--json").json
    assert (played["reward"], played["answer"]) == (1, "Bye.")
    assert played["messages"][2] == {"role": "user", "text": "Yes, each bug.", "after": 1}
    assert (
        "> answer Sure?\nuser: Yes, each bug.\n> close_issues" in cli("play", tracker(SCRIPTED), "--calls", calls).out
    )

    typed = ["answer Sure?", "quit"]
    monkeypatch.setattr("builtins.input", lambda: typed.pop(0))
    shown = cli("play", tracker(SCRIPTED)).out
    assert shown.startswith("system: Ask before") and "user: Yes, each bug." in shown and "done, reward 0" in shown


def test_an_endpoint_is_sent_the_whole_conversation_and_record_keeps_it(tracker, cli, serve, tmp_path):
    agent, user = serve(in_turn("Sure?", Reply(calls=[(CLOSE.name, CLOSE.arguments)]), "Closed.")), serve("Yes. [END]")
    models = ("--agent", agent.url, "--user-model", user.url)
    result = cli("record", tracker(MODELLED), "--env", "grounded", *models, "--out", tmp_path / "t.jsonl")
    assert "successful: 1" in result.out
    kept = json.loads((tmp_path / "t.jsonl").read_text())["messages"]
    assert [message["role"] for message in kept] == [
        "system",
        "user",
        "assistant",
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert [message["content"] for message in kept[:4]] == ["A secret rule.", "Close every open bug.", "Sure?", "Yes."]
    assert [(m["role"], m["content"] or None) for m in agent.requests[-1].messages] == [
        (m["role"], m["content"]) for m in kept[:-1]
    ]
