"""docs/python-api.md teaches the public API, and its examples run."""

import re
from dataclasses import replace
from pathlib import Path

import simrl

PAGE = (Path(__file__).parents[1] / "docs/python-api.md").read_text(encoding="utf-8")


def test_the_page_names_exactly_what_is_public():
    tables = "".join(re.findall(r"^\| name \|.*?\n\n", PAGE, re.MULTILINE | re.DOTALL))
    taught = set(re.findall(r"^\| `(\w+)", tables, re.MULTILINE))
    assert taught | {"Environment", "EnvironmentFailure", "InputError"} == set(simrl.__all__)


def test_a_snapshot_still_goes_by_its_released_name():
    task = simrl.make_task(simrl.load_scenario("mcp_perturb"))
    with simrl.State(image=task.image) as state:
        state.query("CREATE TABLE extra (n)")
        changed = replace(task, image=state.image())
    with simrl.State(changed.initial_state) as state:
        assert state.query("SELECT count(*) AS n FROM extra") == [{"n": 0}]


async def test_the_examples_run():
    names = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(block, names)
    episode = await names["one_episode"]()
    assert (episode.status, episode.reward, episode.answer) == ("done", 0, episode.turns[0].observation)
    await names["test_terse"]()
