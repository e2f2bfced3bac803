"""Search results and pages as the tools write them, and what the search effects do to that text."""

import re
from collections.abc import Iterable
from dataclasses import replace
from random import Random
from typing import NamedTuple

from simrl.worlds.pages import GAP, Page
from simrl.worlds.web import Web

NO_RESULTS = "No results."
OLD_COPY = "> An old copy of this page, from a cache. Its figures may have changed since."

_RESULT = re.compile(r"^(\[\d+\] (?P<url>\S+)\nTitle: .*\nSnippet: )(?P<snippet>.*)", re.MULTILINE)


class Result(NamedTuple):
    url: str
    title: str
    snippet: str
    date: str


def format_results(results: Iterable[Result]) -> str:
    """Each field is put on one line, so that none can pass for another result."""
    blocks = (
        "[{}] {}\nTitle: {}\nSnippet: {}\nDate: {}".format(number, *(" ".join(field.split()) for field in result))
        for number, result in enumerate(results, 1)
    )
    return "\n\n".join(blocks) or NO_RESULTS


def withhold(reply: str, web: Web | None) -> str:
    """Search results whose snippets keep their wording and lose their values; outside a world, their figures."""

    def tease(result: re.Match[str]) -> str:
        page = web.page(result["url"]) if web else None
        return result[1] + (
            page.snippet(reveal=False) if page else Page.foreign(result["snippet"]).rewritten(lambda _: GAP)
        )

    return _RESULT.sub(tease, reply)


def outdate(reply: str, page: Page | None, rng: Random) -> str:
    """A page's Markdown as an old copy of it, which says that it is one."""
    if page:
        return f"{OLD_COPY}\n\n{replace(page, text=page.aged(rng)).markdown}"
    return f"{OLD_COPY}\n\n{Page.foreign(reply).aged(rng)}"
