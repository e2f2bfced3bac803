"""What a world model is told of a world: all of a small one up front, and of a large one what each call needs."""

from typing import Any
from urllib.parse import urlsplit

from simrl.core.calls import Call, to_json
from simrl.core.state import Row, State
from simrl.worlds.guards import pages_for, queries_in, relevant_rows, rows_called
from simrl.worlds.pages import Page
from simrl.worlds.web import Web, is_related

MAX_PROMPT_CHARS = 24_000
"""Of rows and pages. Past this, a model would have to rank and copy from too far back to be trusted."""


def fits_a_prompt(state: State) -> bool:
    (pages,) = state.query("SELECT total(length(url) + length(title) + length(text)) AS size FROM simrl_pages")
    return bool(pages["size"] <= MAX_PROMPT_CHARS and pages["size"] + len(to_json(state.tables())) <= MAX_PROMPT_CHARS)


def overview(state: State) -> dict[str, Any]:
    """For the system prompt. It never holds the world's questions."""
    (about,) = state.query("SELECT description FROM simrl_world")
    if fits_a_prompt(state):
        return {**about, "whole": True, "sites": [], "pages": list(map(_described, Web(state).pages()))}
    sites = {urlsplit(row["url"]).netloc for row in state.query("SELECT url FROM simrl_pages")}
    return {**about, "whole": False, "sites": sorted(filter(None, sites)), "pages": []}


def facts_for(state: State, call: Call) -> dict[str, Any]:
    """For the turn of a search or an opened page, in a world that the system prompt does not hold."""
    if call.name not in ("web_search", "web_extractor") or fits_a_prompt(state):
        return {}
    if call.name == "web_extractor":
        pages = pages_for(state, call)
        return {"page": _described(pages[0]) if pages else None, "rows": relevant_rows(state, call)}
    # What a query does not name stays out of the turn, so that no model can give it away.
    found = {query: [(p, is_related(query, p)) for p in Web(state).search(query)] for query in queries_in(call)}
    results = {
        query: [_described(page) | {"text": page.snippet(reveal=related)} for page, related in hits]
        for query, hits in found.items()
    }
    # Only the rows that the results are about: all that they name would soon fill the context.
    subjects = {page.subject for hits in found.values() for page, related in hits if related}
    return {"results": results, "rows": rows_called(state, subjects)}


def _described(page: Page) -> Row:
    return {"url": page.url, "title": page.title, "date": page.date, "text": page.text}
