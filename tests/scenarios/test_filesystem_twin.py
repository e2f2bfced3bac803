"""Calls that could stall the `filesystem` twin, and so cost their episode its reward."""

import pytest

from simrl import load_scenario
from tests.real_servers import episodes, said


def search(pattern):
    return ("search_files", {"path": "/workspace", "pattern": pattern})


@pytest.mark.parametrize(
    "call",
    [
        search("{a,b}" * 25),
        search("{*,?}" * 25),
        search("[" * 50_000),
        ("directory_tree", {"path": ".", "excludePatterns": ["{a,{b,c}}" * 25]}),
        ("directory_tree", {"path": ".", "excludePatterns": [f"{n}" + "{a,b}" * 7 for n in range(1000)]}),
        ("create_directory", {"path": "a/" * 2000}),
    ],
    ids=range(6),
)
async def test_a_call_that_would_take_too_long_is_the_policys_mistake(call):
    (episode,) = await episodes(load_scenario("filesystem"), [call], kind="grounded")
    assert episode.turns[0].is_error and "too long" in said(episode)[0]


async def test_many_double_stars_in_a_deep_tree_are_matched():
    deep = "a/" * 39 + "a"
    calls = [("create_directory", {"path": deep}), search("**/" * 40 + "b"), search("**/" * 40 + "{b," + deep + "}")]
    (episode,) = await episodes(load_scenario("filesystem"), calls, kind="grounded")
    assert said(episode)[1:] == ["No matches found", f"/workspace/{deep}"]
