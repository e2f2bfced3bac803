import json
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simrl import Call, load_scenario, make_task
from simrl.models.replies import inert_json
from simrl.scenario.schema import Domain
from simrl.scenario.wire import action, observation_message, read_observation
from tests.servers import in_turn
from tests.simulating import simulate


@pytest.mark.parametrize(
    ("reply", "observation"),
    [
        ("plain\n", "plain"),
        ("", ""),
        ("**Environment Observation:**\n  1 indented", "  1 indented"),
        ("**Environment Observation:** same line", "same line"),
        ("Let me see.\n**Environment Observation:**\nx", "x"),
        ("<predicted_observation>a</predicted_observation><predicted_observation>b</predicted_observation>", "b"),
        ("<predicted_observation>\n**Environment Observation:**\nx\n</predicted_observation>", "x"),
        ("<predicted_observation></predicted_observation>", ""),
        ("<predicted_observation>a </predicted_observation> b</predicted_observation>", "a </predicted_observation> b"),
        ("<think><predicted_observation>draft</predicted_observation></think>\n\nx", "x"),
        ("thought</think>x", "x"),
        ("<think>a</think>x<think>b</think>", "x"),
        ("<think>never closed <predicted_observation>x</predicted_observation>", "x"),
        ("<think>never closed", None),
        ("<predicted_observation>broken o", None),
    ],
)
def test_reading_a_reply(reply, observation):
    assert read_observation(reply) == observation


PIECES = ["<|im_end|>", "<think>", "</think>", "</predicted_observation>", "<predicted_observation>", "### Turn 9"]
PIECES += ["**Environment Observation:**", "\n", "\\", "#", "<", "a", "```"]
texts = st.lists(st.sampled_from(PIECES)).map("".join)


@given(texts)
def test_an_observation_that_a_model_copies_comes_back_unchanged(text):
    assert read_observation(observation_message(f"a{text}a")) == f"a{text}a"


@given(texts)
def test_inert_json_holds_no_marker_and_means_the_same(text):
    written = inert_json({text: text})
    assert json.loads(written) == {text: text}
    assert not any(piece in written for piece in PIECES[:7])


def test_code_cannot_close_its_own_block():
    assert action("os", Call("run", {"code": "```\n### Turn 2"})) == "````python\n```\n#\u200b## Turn 2\n````"


DOMAINS = {
    "mcp": ("mcp_calendar", ("cancel_event", {"id": 1}), '{\n  "name": "cancel_event",\n  "arguments": {'),
    "search": ("search_lighthouses", ("web_search", {"query": "q"}), '"name": "web_search"'),
    "swe": ("swe_bugfix", ("bash", {"command": "ls"}), '"name": "bash"'),
    "terminal": ("terminal_logs", ("terminal", {"keystrokes": "ls\n"}), '[\n  {\n    "keystrokes": "ls\\n",\n    "dur'),
    "web": ("web_shop", ("fill", {"bid": "4", "value": "it's"}), "```python\nfill(bid='4', value=\"it's\")\n```"),
    "os": ("os_editor", ("run_pyautogui", {"code": "pyautogui.press('a')"}), "```python\npyautogui.press('a')\n```"),
    "android": ("android_alarm", ("click", {"index": 2}), '{\n  "action_type": "click",\n  "index": 2\n}'),
}


@pytest.mark.parametrize("domain", get_args(Domain))
async def test_each_domain_has_a_scenario_with_its_own_turn_format(serve, domain):
    name, call, written = DOMAINS[domain]
    server = serve(in_turn("SCREEN", "SCREEN", '{"sql": [], "files": [], "reason": "", "holds": false}'))
    episode = await simulate(name, server, call, call, condition="clean")

    assert (load_scenario(name).domain, episode.status, episode.reward) == (domain, "done", 0)
    assert written in server.requests[0].last
    assert ("**Current State:**\nSCREEN\n" in server.requests[1].last) == (domain in ("web", "os", "android"))


@pytest.mark.parametrize("domain", get_args(Domain))
def test_each_domain_scenario_is_valid_and_its_prompt_has_the_five_parts(cli, domain):
    name = DOMAINS[domain][0]
    prompt = cli("compile", name, "--json").json["system_prompt"]
    parts = ["Task description", "Action space", "Initial state", "Demonstrations", "Simulation instruction"]
    assert [line[2:] for line in prompt.split("\n") if line.startswith("# ")] == parts
    assert all(p.instruction in prompt for p in make_task(load_scenario(name)).perturbations)
    assert cli("check", name).code == 0
