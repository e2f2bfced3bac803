"""The wording that needs no model: English frames around requests, whose own words stay."""

import re
from collections.abc import Collection, Sequence
from random import Random

from simrl.scenario.schema import Scenario

_ORDERS = ("Please {}", "I need you to {}", "Go ahead and {}", "I would like you to {}", "Your job is to {}")
_ALONE = ("{}", "{}", "{}", "{}\n\nThanks.", "One request: {}", "Here is what I need. {}", "I could use some help. {}")
_OPENINGS = ("", "", "I have a few requests.", "Take care of all of these.", "Here is what I need, in any order.")
_LINKS = ("Also: ", "Next: ", "On top of that: ", "Separately: ")
_ORDER = re.compile(r"([A-Z][a-z]+) (?:a|all|an|any|each|every|my|our|the|these|this|those)\b")


def verbs_of(scenario: Scenario) -> set[str]:
    """The words that the tools' names and descriptions start with."""
    starts = (re.match(r"[A-Za-z][a-z]*", text) for tool in scenario.tools for text in (tool.name, tool.description))
    return {start[0].lower() for start in starts if start}


def framed(requests: Sequence[str], verbs: Collection[str], rng: Random) -> str:
    if len(requests) == 1:
        return rng.choice(_ALONE).format(_softened(requests[0], verbs, rng))
    parts = [_softened(request, verbs, rng) for request in requests]
    match rng.choice(("numbers", "dashes", "prose")):
        case "numbers":
            gap, parts = "\n", [f"{number}. {part}" for number, part in enumerate(parts, 1)]
        case "dashes":
            gap, parts = "\n", [f"- {part}" for part in parts]
        case _:
            gap = " " if all(part.endswith((".", "?", "!")) for part in parts) else "\n\n"
            parts = [parts[0], *(rng.choice(_LINKS) + part for part in parts[1:])]
    return gap.join(filter(None, [rng.choice(_OPENINGS), *parts]))


def _softened(request: str, verbs: Collection[str], rng: Random) -> str:
    """Only what is plainly an order: one of the verbs, and then a word such as `every`."""
    order = _ORDER.match(request)
    if order and order[1].lower() in verbs and rng.random() < 0.5:
        return rng.choice(_ORDERS).format(request[0].lower() + request[1:])
    return request
