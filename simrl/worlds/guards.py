"""What a world model needs in order to answer a search call, and whether its answer keeps to the world."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from simrl.core.calls import Call
from simrl.core.state import Row, State, quote
from simrl.worlds.facts import shown
from simrl.worlds.pages import Page
from simrl.worlds.questions import says
from simrl.worlds.web import Web

_RESULT_FRAME = re.compile(r"^\[\d+\] |^Date: \S+$", re.MULTILINE)


def pages_for(state: State, call: Call) -> list[Page]:
    """The pages that a valid call finds or opens."""
    web = Web(state)
    if call.name == "web_extractor":
        return list(filter(None, [web.page(call.arguments["url"])]))
    return list(dict.fromkeys(page for query in _queries(call) for page in web.search(query)))


def relevant_rows(state: State, call: Call) -> dict[str, list[Row]]:
    """By table, the rows that those pages name."""
    return _rows_named(state, pages_for(state, call))


def withheld_values(state: State, call: Call) -> set[str]:
    """What the results of a search may not show under `withhold`.

    That is every value of the relevant rows, less what the query and the twin's own results say anyway.
    """
    pages = pages_for(state, call)
    allowed = "\n".join([*_queries(call), *(f"{p.url} {p.title} {p.snippet(reveal=False)}" for p in pages)])
    return {value for value in _values(state, pages) if not says(allowed, value)}


def leaks(results: str, withheld: Iterable[str]) -> list[str]:
    """The withheld values that search results show."""
    text = _RESULT_FRAME.sub("", results)
    return sorted(value for value in withheld if says(text, value))


def contradictions(state: State, url: str, text: str) -> list[str]:
    """How a page, in any wording, departs from the database. Values must be spelt as the database spells them."""
    page = Web(state).page(url)
    if page is None:
        return ["there is no page at this URL"]
    stated = dict.fromkeys(page.at(mention) for mention in page.mentions)
    known = "\n".join([page.markdown, page.url, page.date, *_values(state, [page])])
    unlisted = Page.foreign(re.sub(r"^\s*\d+[.)] ", "", text, flags=re.MULTILINE))
    in_words = set(re.findall(r"\d+", " ".join([page.title, *page.names])))
    figures = dict.fromkeys(re.sub(r"\.0+$|(?<=\.\d)0+$", "", unlisted.at(mention)) for mention in unlisted.mentions)
    return [f"it leaves out {value}" for value in stated if not says(text, value)] + [
        f"{figure} is not in the database" for figure in figures if figure not in in_words and not says(known, figure)
    ]


def _queries(call: Call) -> list[str]:
    asked = [call.arguments.get("query"), *call.arguments.get("queries", ())] if call.name == "web_search" else []
    return [query for query in asked if query]


def _rows_named(state: State, pages: Sequence[Page]) -> dict[str, list[Row]]:
    named = {name for page in pages for name in page.names}
    found = {
        table: [row for row in state.query(f"SELECT * FROM {quote(table)}") if shown(row[layout["name"]]) in named]
        for table, layout in _layout(state).items()
    }
    return {table: rows for table, rows in found.items() if rows}


def _values(state: State, pages: Sequence[Page]) -> set[str]:
    """All that these pages state, and all else about their rows that any page states."""
    values = {page.at(mention) for page in pages for mention in page.mentions}
    published = _layout(state)
    for table, rows in _rows_named(state, pages).items():
        values |= {shown(row[name]) for row in rows for name in published[table]["values"] if row[name] is not None}
    return values


def _layout(state: State) -> Any:
    return json.loads(state.query("SELECT layout FROM simrl_world")[0]["layout"])
