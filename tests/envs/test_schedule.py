import asyncio
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simrl import Call, load_scenario, make_task
from simrl.envs.faults import Faults
from simrl.scenario.perturbation import Perturbation

SCENARIO = load_scenario("mcp_perturb")
TASK = make_task(SCENARIO)
ERROR = {"kind": "error"}


def fired(perturbations, tools, seed=0, step=None):
    task = replace(TASK, seed=seed).under(map(Perturbation.model_validate, perturbations), step)
    faults = Faults(SCENARIO, task, None)

    async def drafts():
        return [await faults.answer(Call(tool)) for tool in tools]

    return ["+".join(fault.perturbation.name for fault in draft.faults) for draft in asyncio.run(drafts())]


@given(st.integers(0, 10**6), st.lists(st.sampled_from("ab"), max_size=30))
def test_a_tools_faults_do_not_depend_on_calls_to_other_tools(seed, tools):
    flaky = [{"name": "x", "probability": 0.5, "max_in_a_row": 2, "effect": ERROR}]
    mixed = [name for tool, name in zip(tools, fired(flaky, tools, seed), strict=True) if tool == "a"]
    assert mixed == fired(flaky, "a" * tools.count("a"), seed)


@given(st.integers(0, 10**6), st.floats(0, 1), st.integers(1, 4), st.text("ab", max_size=40))
def test_a_tool_is_never_refused_more_often_in_a_row_than_allowed(seed, probability, most, tools):
    flaky = [{"name": name, "probability": probability, "max_in_a_row": most, "effect": ERROR} for name in "xy"]
    names = fired(flaky, tools, seed)
    for tool in "ab":
        refusals = "".join("!" if name else " " for called, name in zip(tools, names, strict=True) if called == tool)
        assert "!" * (most + 1) not in refusals


@given(st.integers(1, 4), st.integers(1, 8), st.text("abc", max_size=40))
def test_a_rate_limit_refuses_exactly_when_its_window_is_full(calls, window, tools):
    effect = {"kind": "rate_limit", "calls": calls, "window": window}
    admitted = []
    for tool, name in zip(tools, fired([{"name": "x", "tools": ["a", "b"], "effect": effect}], tools), strict=True):
        is_full = sum(admitted[max(0, len(admitted) - window + 1) :]) >= calls
        assert bool(name) == (tool != "c" and is_full)
        admitted.append(tool != "c" and not name)


def test_a_probability_is_the_rate_of_firing():
    names = fired([{"name": "x", "probability": 0.3, "effect": ERROR}], "a" * 4000)
    assert names.count("x") / 4000 == pytest.approx(0.3, abs=0.02)


def test_on_calls_counts_each_tool_from_one():
    assert fired([{"name": "x", "on_calls": [1, 3], "effect": ERROR}], "aabaab") == ["x", "", "x", "x", "", ""]


def test_per_episode_fires_on_every_call_or_on_none():
    once = [{"name": "x", "probability": 0.5, "per": "episode", "effect": ERROR}]
    assert {tuple(fired(once, "aba", seed)) for seed in range(20)} == {("x", "x", "x"), ("", "", "")}


def test_the_first_refusal_wins_alone_and_otherwise_effects_come_before_sentences():
    perturbations = [
        {"name": "words", "instruction": "Be terse."},
        {"name": "cut", "effect": {"kind": "incomplete"}},
        {"name": "first", "on_calls": [1], "effect": ERROR},
        {"name": "second", "on_calls": [1, 2], "effect": {"kind": "timeout"}},
    ]
    assert fired(perturbations, "aaa") == ["first", "second", "cut+words"]


def test_max_in_a_row_counts_refusals_from_any_source():
    perturbations = [
        {"name": "other", "on_calls": [1], "effect": ERROR},
        {"name": "x", "max_in_a_row": 2, "effect": ERROR},
    ]
    assert fired(perturbations, "aaaaaa") == ["other", "x", "", "x", "x", ""]


def test_max_in_a_row_also_bounds_what_is_not_a_refusal():
    assert fired([{"name": "x", "max_in_a_row": 1, "effect": {"kind": "incomplete"}}], "aaaa") == ["x", "", "x", ""]


def test_a_rate_limit_spans_its_tools_and_refused_calls_use_none_of_it():
    limit = [{"name": "x", "tools": ["a", "b"], "effect": {"kind": "rate_limit", "calls": 2, "window": 4}}]
    assert fired(limit, "abacaba") == ["", "", "x", "", "", "", "x"]


@pytest.mark.parametrize(("step", "rate"), [(0, 0.0), (5, 0.4), (10, 0.8), (99, 0.8), (None, 0.8)])
def test_a_ramp_follows_the_step_and_ends_at_its_last_value(step, rate):
    ramp = [{"name": "x", "probability": {"start": 0, "end": 0.8, "steps": 10}, "effect": ERROR}]
    assert fired(ramp, "a" * 1000, step=step).count("x") / 1000 == pytest.approx(rate, abs=0.04)
