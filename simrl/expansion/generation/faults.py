"""The perturbations of a generated scenario, each fitted to its tools."""

from collections.abc import Collection
from random import Random
from typing import Any

from simrl.expansion.generation.api import Api
from simrl.expansion.generation.wordings import Wordings

FAULTS = {
    "passing": 6.0,
    "pagination": 7.0,
    "partial_batch": 4.0,
    "incomplete": 2.5,
    "throttled": 1.5,
    "dead_end": 1.5,
    "lost_reply": 1.5,
    "broken_json": 1.0,
    "expired_token": 0.7,
    "conflict": 0.7,
}
"""How likely each is to be chosen, where it fits."""

_CURSORS = (
    *("cursor", "page token", "after", "from", "page", "start key", "position", "bookmark", "scroll id", "token"),
    *("continuation", "offset", "since", "starting at"),
)
_NEXT_CURSORS = ("next {}", "next {}", "{}", "{}", "next", "more", "last {}", "following page")
_HELD_OUT_CURSORS = (("marker", "next_marker"), ("resume", "resume_with"))
_RENEWALS = ("refresh token", "renew session", "refresh credentials")


def draw_faults(api: Api, words: Wordings, allowed: Collection[str], rng: Random) -> list[dict[str, Any]]:
    """Two to four. One may add a tool that its recovery needs."""
    needs = {
        "pagination": api.lists,
        "incomplete": api.lists,
        "partial_batch": api.batches,
        "lost_reply": api.writes,
        "conflict": api.writes,
        "broken_json": api.tools.keys() - api.writes,
    }
    fitting = [name for name in FAULTS if name in allowed and needs.get(name, True)]
    chosen = sorted(fitting, key=lambda name: rng.expovariate(FAULTS[name]))[: rng.randint(2, 4)]
    return [{"name": name, **_fault(name, api, words, rng)} for name in fitting if name in chosen]


def _fault(name: str, api: Api, words: Wordings, rng: Random) -> dict[str, Any]:
    def rate(low: float, high: float) -> dict[str, Any]:
        return {"probability": round(rng.uniform(low, high), 2)}

    def refusal(kind: str = "error") -> dict[str, Any]:
        return {"effect": {"kind": kind, "message": words.errors(name, 3)}}

    once = {"max_in_a_row": 1}
    reads = api.ways_to_read_back() if name in ("lost_reply", "conflict") else []
    match name:
        case "passing":
            return rate(0.2, 0.4) | {"max_in_a_row": 2} | refusal()
        case "throttled":
            return rate(0.1, 0.25) | once | {"lasts": {"seconds": rng.choice((5, 15, 30, 45, 60, 120))}} | refusal()
        case "dead_end":
            return rate(0.1, 0.2) | {"per": "episode", "lasts": "episode"} | refusal()
        case "expired_token":
            return rate(0.1, 0.25) | once | {"lasts": {"until": api.renewal(rng.choice(_RENEWALS))}} | refusal()
        case "conflict":
            return {"tools": "writes"} | rate(0.2, 0.35) | once | {"lasts": {"until": reads}} | refusal()
        case "lost_reply":
            return {"tools": "writes"} | rate(0.2, 0.4) | once | {"executes": 0.6} | refusal("timeout")
        case "broken_json":
            return {"tools": "reads"} | rate(0.15, 0.3) | once | {"effect": {"kind": "malformed"}}
        case "incomplete":
            return {"tools": sorted(api.lists)} | rate(0.2, 0.4) | once | {"effect": {"kind": "incomplete"}}
        case "pagination":
            argument, following = rng.choice(_HELD_OUT_CURSORS) if words.is_held_out else _cursor(api, rng)
            effect = {"kind": "paginate", "page_size": rng.choice((1, 2, 2)), "cursor_argument": argument}
            items = rng.choice(("items", "results", "data", "rows", "hits", api.style.key(api.table.entity.plural)))
            paged = {"per": "episode", "effect": effect | {"next_cursor": following, "items": items}}
            return {"tools": sorted(api.lists)} | rate(0.5, 0.8) | paged
    effect = {"kind": "partial_failure", "argument": next(iter(api.batches.values()))}
    return {"tools": sorted(api.batches)} | rate(0.3, 0.5) | {"max_in_a_row": 2, "effect": effect}


def _cursor(api: Api, rng: Random) -> tuple[str, str]:
    """Its name as an argument and in a reply. With few names, a policy learns those and overlooks any other."""
    words = rng.choice(_CURSORS)
    return api.style.key(words), api.style.key(rng.choice(_NEXT_CURSORS).format(words))
