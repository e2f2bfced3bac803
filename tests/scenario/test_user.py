"""`system`, `user` and `checks_after_turn` in a scenario file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simrl import Call, InputError, load_scenario, make_task
from simrl.scenario.tasks import Script


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("user: {}", "give either `says`"),
        ("user: {says: [Hi], goal: Win}", "give either `says`"),
        ("user: {says: [Hi], facts: [One]}", "`facts` are for a model with a `goal`"),
        ("user: {say: [Hi]}", "unknown key 'say'; did you mean 'says'"),
        ("user: {says: Hi}", "expected a list"),
        ("user: {says: ['']}", "must not be empty"),
        ("user: {goal: ' '}", "must not be blank"),
        pytest.param(f"user: {{says: [{'a,' * 1000}]}}", "at most 1,000 turns", id="too long"),
        ("user: {says: [Hi]}, solution: [{answer: a}, {answer: b}, {answer: c}]", "goes on after its last answer"),
        ("solution: [{answer: a}, {name: list_issues}]", "only the last step may be an answer"),
        ("user: {says: [Hi]}, checks_after_turn: {3: [{called: list_issues}]}", "names turn 3, but .* has 2 turns"),
        ("user: {goal: Win}, checks_after_turn: {11: [{called: list_issues}]}", "limits.turns is 10"),
        ("checks_after_turn: {0: [{called: list_issues}]}", "greater than 0"),
        ("checks_after_turn: {1: [{called: list_isues}]}", "there is no tool 'list_isues'"),
        ("checks_after_turn: {1: [{unchanged: SELECT * FROM nowhere}]}", "no such table"),
    ],
)
def test_a_mistake_is_named_at_its_line(tracker, keys, cause):
    with pytest.raises(InputError, match=rf"tracker.yaml:2: .*{cause}"):
        load_scenario(tracker(f"tasks: [{{id: close, {keys}}}]"))


def test_a_tasks_system_prompt_replaces_the_scenarios_and_a_user_one_of_the_other_kind(tracker, write):
    tracker("system: Be brief.\ntasks: [{id: close, user: {goal: Win, facts: [One]}}]")
    assert make_task(load_scenario(write("same.yaml", "extends: tracker.yaml"))).system == "Be brief."
    changed = write("new.yaml", "extends: tracker.yaml\ntasks: [{id: close, system: '', user: {says: [Hi]}}]")
    task = make_task(load_scenario(changed))
    assert (task.system, task.user.says, task.user.goal) == ("", ("Hi",), None)


def test_what_the_user_says_tells_tasks_apart_and_the_scenarios_system_prompt_does_not(tracker):
    changes = ["", "system: Be brief.", *(f"tasks: [{{id: close, user: {{says: [{word}]}}}}]" for word in "AB")]
    plain, with_system, *others = (make_task(load_scenario(tracker(text))).fingerprint for text in changes)
    assert plain == with_system and len({plain, *others}) == 3


@pytest.mark.parametrize("facts", ["['code: {code}']", "'code: {code}'", "{code: '{code}'}", "{code: 7}"])
def test_facts_are_a_list_one_text_or_a_mapping(tracker, facts):
    path = tracker(f"tasks: [{{id: close, vars: {{code: 7}}, user: {{goal: Win, facts: {facts}}}}}]")
    assert make_task(load_scenario(path)).user.facts == ("code: 7",)


def test_a_generator_may_write_the_conversation(tracker, write):
    write("g.py", "def task(rng): return {'user': {'says': ['{n}']}, 'vars': {'n': 7}, 'system': 'Be brief.'}")
    text = "tasks: [{id: close, generator: g.py:task, checks_after_turn: {2: [{called: list_issues}]}}]"
    task = make_task(load_scenario(tracker(text)))
    assert (task.system, task.user.says, task.checks[0].turn) == ("Be brief.", ("7",), 2)


@given(st.lists(st.sampled_from([Call("a"), Call("b"), "", "x", "y"])))
def test_a_script_keeps_its_steps_in_order_and_ends_with_an_answer(steps):
    assert Script.of_steps(steps).steps == (steps if steps and isinstance(steps[-1], str) else [*steps, ""])
