"""docs/python-api.md teaches the public API, and its examples run."""

import re
from pathlib import Path

import simrl

PAGE = (Path(__file__).parents[1] / "docs/python-api.md").read_text(encoding="utf-8")


def test_the_page_names_exactly_what_is_public():
    taught = set(re.findall(r"^\| `(\w+)", PAGE, re.MULTILINE))
    assert taught | {"Environment", "EnvironmentFailure", "InputError"} == set(simrl.__all__)


async def test_the_examples_run():
    names = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(block, names)
    episode = await names["one_episode"]()
    assert (episode.status, episode.reward, episode.answer) == ("done", 0, episode.turns[0].observation)
    await names["test_terse"]()
