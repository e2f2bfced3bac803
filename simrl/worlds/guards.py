"""Whether a world model's search results and pages keep to the world, in any wording."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

import dateutil.parser

from simrl.core.calls import Call
from simrl.core.state import Row, State, quote
from simrl.worlds.facts import shown
from simrl.worlds.pages import Page
from simrl.worlds.questions import says
from simrl.worlds.web import Web

_LINK = re.compile(r"""https?://[^\s<>"\]]*[^\s<>"\]).,;:*`']""")
_COUNTERS = re.compile(r"^[\s*#]*(?:\[\d+\]|\d+[.)](?=[\s*])|result \d+)|\b\d+ results?\b", re.MULTILINE | re.I)
_RESULT_DATE = re.compile(r"^Date: \S+$", re.MULTILINE)
_SNIPPET = re.compile(r"^\W*Snippet\W*:(.*)", re.MULTILINE)
_MONTH, _DAY = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?", r"\d{1,2}(?:st|nd|rd|th)?"
_WORDED_DATE = re.compile(rf"\b(?:{_DAY} (?:of )?{_MONTH}|{_MONTH} {_DAY}),? \d{{4}}\b", re.IGNORECASE)
_SCALES = {"thousand": 3, "million": 6, "billion": 9}
_SCALED = re.compile(rf"(?<![\w.,])(\d{{1,9}}(?:\.\d{{1,9}})?) ({'|'.join(_SCALES)})\b")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def queries_in(call: Call) -> list[str]:
    several = call.arguments.get("queries")
    asked = [call.arguments.get("query"), *(several if isinstance(several, list) else ())]
    return [query for query in asked if query and isinstance(query, str)] if call.name == "web_search" else []


def pages_for(state: State, call: Call, results: str = "") -> list[Page]:
    """The pages that a valid call finds or opens, and any others that `results` link to."""
    web, url = Web(state), call.arguments.get("url")
    urls = [url] if call.name == "web_extractor" and isinstance(url, str) else _LINK.findall(results)
    found = [page for query in queries_in(call) for page in web.search(query)]
    return list(dict.fromkeys([*found, *filter(None, map(web.page, urls))]))


def relevant_rows(state: State, call: Call) -> dict[str, list[Row]]:
    """By table, the rows that those pages name."""
    return rows_called(state, {name for page in pages_for(state, call) for name in page.names})


def rows_called(state: State, names: Collection[str]) -> dict[str, list[Row]]:
    found = {
        table: [row for row in state.query(f"SELECT * FROM {quote(table)}") if shown(row[layout["name"]]) in names]
        for table, layout in _layout(state).items()
    }
    return {table: rows for table, rows in found.items() if rows}


def withheld_values(state: State, call: Call, results: str = "") -> set[str]:
    """What the results of a search may not show under `withhold`.

    That is every value of the relevant rows, less what the query and the twin's own results say anyway.
    """
    pages = pages_for(state, call, results)
    teasers = (f"{page.url} {page.title} {page.snippet(reveal=False)} {page.date}" for page in pages)
    allowed = "\n".join([*queries_in(call), *teasers])
    return {value for value in _values(state, pages) if not _states(allowed, value)}


def leaks(results: str, withheld: Iterable[str]) -> list[str]:
    """The withheld values that search results show."""
    text = _COUNTERS.sub("", _RESULT_DATE.sub("", results))
    return sorted(value for value in withheld if _states(text, value))


def snippet_figures(call: Call, results: str) -> list[str]:
    """Outside a world, what `withhold` should have hidden: the figures that the queries and titles do not hold."""
    around = _RESULT_DATE.sub("", _COUNTERS.sub("", _SNIPPET.sub("", results)))
    return _unknown_figures("\n".join(_SNIPPET.findall(results)), [*queries_in(call), around])


def inventions(state: State, call: Call, results: str) -> list[str]:
    """The URLs and figures in search results that the world does not have. Which pages they list is free."""
    web, queries, pages = Web(state), queries_in(call), pages_for(state, call, results)
    links = dict.fromkeys(_LINK.findall(results))
    known = [*queries, *_known(state, pages)]
    return [
        *(f"there is no page at {url}" for url in links if not web.page(url) and not any(url in k for k in known)),
        *(f"{figure} is not in the database" for figure in _unknown_figures(results, known)),
    ]


def contradictions(state: State, url: str, text: str) -> list[str]:
    """How a page departs from the database: the names and values that it leaves out, and the figures that it adds."""
    page = Web(state).page(url)
    if page is None:
        return ["there is no page at this URL"]
    stated = dict.fromkeys(page.at(mention) for mention in page.mentions)
    return [f"it leaves out {value}" for value in stated if not _states(text, value)] + [
        f"{figure} is not in the database" for figure in _unknown_figures(text, _known(state, [page]))
    ]


def states_current_figures(state: State, url: str, text: str) -> bool:
    """Whether the page has numbers, and the text gives all of them as they are today."""
    page = Web(state).page(url)
    values = [page.at(mention) for mention in page.mentions if mention.kind == "value"] if page else []
    numbers = [value for value in values if _NUMBER.fullmatch(value)]
    return bool(numbers) and all(_states(text, number) for number in numbers)


def _states(text: str, value: str) -> bool:
    return says(text, value) or says(_standardised(text), value)


@lru_cache(maxsize=16)
def _standardised(text: str) -> str:
    """With dates and numbers as a database writes them: 5 March 2029, 1.2 million, 5200mAh, 3rd."""

    def iso(date: re.Match[str]) -> str:
        with suppress(ValueError):
            return dateutil.parser.parse(date[0]).date().isoformat()
        return date[0]

    text = _SCALED.sub(lambda n: f"{Decimal(n[1]).scaleb(_SCALES[n[2]]).normalize():f}", _WORDED_DATE.sub(iso, text))
    return re.sub(r"\b(\d+)(?=[^\W\d])", r"\1 ", text.replace("_", " "))


def _unknown_figures(text: str, known: Sequence[str]) -> list[str]:
    source = _figures("\n".join(known))
    allowed = {*source, *(figure[:4] for figure in source if re.fullmatch(r"\d{4}-\d\d-\d\d", figure))}
    return [figure for figure in _figures(_COUNTERS.sub("", text)) if figure not in allowed]


def _figures(text: str) -> list[str]:
    page = Page.foreign(_standardised(text))
    plain = (re.sub(r",(?=\d{3}\b)", "", page.at(mention)) for mention in page.mentions)
    return list(dict.fromkeys(re.sub(r"(\.\d*[1-9])0+$|\.0+$", r"\1", figure) for figure in plain))


def _known(state: State, pages: Sequence[Page]) -> list[str]:
    """All that a reply about these pages may draw on, with how many entries each one lists."""
    entries = (sum(m.kind == "name" and m.row != page.subject for m in page.mentions) for page in pages)
    texts = (f"{page.markdown}\n{page.url}\n{page.date}" for page in pages)
    return [*texts, *map(str, entries), *_values(state, pages)]


def _values(state: State, pages: Sequence[Page]) -> set[str]:
    """All that these pages state, and all else about their rows that any page states."""
    values = {page.at(mention) for page in pages for mention in page.mentions}
    published = _layout(state)
    for table, rows in rows_called(state, {name for page in pages for name in page.names}).items():
        values |= {shown(row[name]) for row in rows for name in published[table]["values"] if row[name] is not None}
    return values


def _layout(state: State) -> Any:
    return json.loads(state.query("SELECT layout FROM simrl_world")[0]["layout"])
