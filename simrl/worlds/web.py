"""A world's pages in its database, and the FTS5 index that ranks them."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from simrl.core.calls import Call
from simrl.core.state import Row, State
from simrl.worlds.pages import Mention, Page, address

T = TypeVar("T")

RESULTS = 8
MAX_QUERY_WORDS = 32

_WORD = re.compile(r"[^\W_]+")
_FILLERS = frozenset(
    "a an and are as at be by do does for from has have how i in is it its of on or that the this to was were "  # noqa: SIM905
    "what when where which who with".split()
)
_TABLES = (
    "CREATE TABLE simrl_pages (id INTEGER PRIMARY KEY, address TEXT NOT NULL UNIQUE, url TEXT, title TEXT, date TEXT,"
    " text TEXT, mentions TEXT, subject TEXT, distractor INTEGER)",
    "CREATE VIRTUAL TABLE simrl_index USING fts5(title, text, content='',"
    " tokenize='porter unicode61 remove_diacritics 2')",
)
_RANKED = (
    "SELECT rowid AS id, bm25(simrl_index, 8, 1) AS score FROM simrl_index WHERE simrl_index MATCH :words"
    f" ORDER BY score, rowid LIMIT {RESULTS}"
)


class Web:
    def __init__(self, state: State) -> None:
        self._state = state

    def publish(self, pages: Sequence[Page]) -> None:
        """The index gets wording and names but no values, or a guess could be confirmed by searching for it."""
        with self._state.transaction():
            for statement in _TABLES:
                self._state.define(statement)
            self._state.insert("simrl_pages", [_stored(number, page) for number, page in enumerate(pages)])
            self._state.insert("simrl_index", [_indexed(number, page) for number, page in enumerate(pages)])

    def ranking(self, query: str) -> list[int]:
        """The best pages for any text, by their number in the order of publication."""
        return [row["id"] for row in self._matching(_RANKED, query)]

    def search(self, query: str) -> list[Page]:
        sql = f"SELECT simrl_pages.* FROM ({_RANKED}) JOIN simrl_pages USING (id) ORDER BY score, id"
        return list(map(_page, self._matching(sql, query)))

    def page(self, url: str) -> Page | None:
        rows = self._state.query("SELECT * FROM simrl_pages WHERE address = :address", {"address": address(url)})
        return _page(rows[0]) if rows else None

    def pages(self) -> list[Page]:
        return list(map(_page, self._state.query("SELECT * FROM simrl_pages ORDER BY id")))

    def _matching(self, sql: str, query: str) -> list[Row]:
        # Each word goes in quotes and holds letters and digits alone, so no query is FTS5 syntax.
        found = list(dict.fromkeys(_WORD.findall(unicodedata.normalize("NFC", query).lower())))
        telling = [word for word in found if word not in _FILLERS] or found
        match = " OR ".join(f'"{word}"' for word in telling[:MAX_QUERY_WORDS])
        return self._state.query(sql, {"words": match}) if match else []


def has_web(state: State) -> bool:
    return bool(state.query("SELECT 1 FROM sqlite_master WHERE name = 'simrl_pages'"))


def is_related(query: str, page: Page) -> bool:
    """Whether a query names a row that is on the page or, for a page with no subject, asks for it by title."""
    asked = _words(query)
    names: Iterable[str] = page.names if page.subject else (page.title, *page.names)
    return any((wanted := _words(name)) and wanted <= asked for name in names)


def _words(text: str) -> set[str]:
    letters = (c for c in unicodedata.normalize("NFD", text) if not unicodedata.combining(c))
    return set(_WORD.findall((text if text.isascii() else "".join(letters)).lower()))


def _stored(number: int, page: Page) -> Row:
    return {"id": number, "address": address(page.url), **vars(page)}


def _indexed(number: int, page: Page) -> Row:
    text = page.rewritten(lambda mention: " " if mention.kind == "value" else page.at(mention))
    return {"rowid": number, "title": page.title, "text": text}


def _page(row: Row) -> Page:
    mentions = tuple(Mention(*mention) for mention in json.loads(row["mentions"]))
    return Page(row["url"], row["title"], row["date"], row["text"], mentions, row["subject"], bool(row["distractor"]))


def in_world(snapshot: bytes, ask: Callable[[State], T]) -> T | None:
    """None where the state holds no world."""
    with State(snapshot) as state:
        return ask(state) if has_web(state) else None


def url_of(call: Call) -> str:
    url = call.arguments.get("url")
    return url if isinstance(url, str) else ""
