"""The agent whose episodes warm up the tiny policy. It can read the pages of `tiny_fleet` only.

It opens a result half of the time, whether or not the snippet has already given the values. So the policy
starts with no habit either way, and RL can move the number of pages opened up or down.
"""

import re
from collections.abc import Generator
from random import Random

from simrl import Call, Observation, Task

CURIOSITY = 0.5


def careless(task: Task, rng: Random) -> Generator[Call, Observation, str]:
    found = yield Call("web_search", {"query": task.vars["subject"]})
    lines = ["| boat | crew | hull |", "| --- | --- | --- |"]
    for url, boat, text in re.findall(r"\] (\S+)\nTitle: (.*)\nSnippet: (.*)", found.text):
        if rng.random() < CURIOSITY:
            page = yield Call("web_extractor", {"url": url})
            text = text if page.is_error else page.text
        values = re.search(r"(\d+) (\w+),", text)
        lines.append(f"| {boat} | {values[1]} | {values[2]} |" if values else f"| {boat} | ? | ? |")
    return "\n".join(lines)
