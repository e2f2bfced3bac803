"""A scripted agent for fictional worlds. It knows how a theme words its pages, and nothing of any world.

All that it learns comes from the question and the tools: it never sees the database, the answer or the proof.
"""

import re
from collections.abc import Awaitable, Callable

from simrl import Call, State, Turn
from simrl.core.documents import scalar
from simrl.worlds.questions import markdown_table
from simrl.worlds.theme import PLACEHOLDER, PageTemplate, Selection, Theme


def read(template: str, text: str, *, whole: bool = True) -> dict[str, str] | None:
    """The values that turn a template into this text."""
    pieces = PLACEHOLDER.split(template.strip())
    pattern = "(.+?)".join(map(re.escape, pieces[::2]))
    found = (re.fullmatch if whole else re.match)(pattern, text)
    return dict(zip(pieces[1::2], found.groups(), strict=True)) if found else None


class Reader:
    def __init__(self, theme: Theme, step: Callable[[Call], Awaitable[Turn]]) -> None:
        self._theme = theme
        self._step = step
        self._pages: dict[str, str] = {}

    async def answer(self, prompt: str) -> str:
        question, named = next(
            (q, found) for q in self._theme.questions if (found := read(q.text, prompt, whole=False)) is not None
        )
        names = list(named.values())
        if question.rows and question.about:
            table, anchor = await self._follow(question.about, names[0], question.through)
            names = [
                n for n in await self._members(question.rows, table, anchor) if await self._holds(question.rows, n)
            ]
        elif question.rows:
            names = await self._members(question.rows, None, "")
        rows = [[(await self._follow(question.table, n, path))[1] for path in question.columns.values()] for n in names]
        return markdown_table(question.columns, rows)

    async def _follow(self, table: str, value: str, path: str | None) -> tuple[str, str]:
        for column in path.split(".") if path else ():
            if column != self._theme.tables[table].name:
                value = await self._value(table, value, column)
                table = self._theme.tables[table].references.get(column, table)
        return table, value

    async def _value(self, table: str, name: str, column: str) -> str:
        for page in self._sources(table):
            if column in PLACEHOLDER.findall(page.text) and (text := await self._open(page, name)):
                return (read(page.text, text.partition("\n")[0]) or {}).get(column, "?")
        return "?"

    async def _members(self, rows: Selection, table: str | None, name: str) -> list[str]:
        key = self._theme.tables[rows.of].name
        for page in self._sources(table):
            if page.listing and page.listing.of == rows.of and (table or page.listing.where == rows.where):
                lines = (read(page.listing.line, line) for line in (await self._open(page, name)).split("\n")[1:])
                return [line[key] for line in lines if line]
        # No page lists them, so they are among the pages that mention the name.
        link, titles = self._theme.links(rows, str(table))[0], await self._search(name)
        found = (read(page.title, title) for page in self._sources(rows.of) for title in titles)
        return [row[key] for row in found if row and await self._value(rows.of, row[key], link) == name]

    async def _holds(self, rows: Selection, name: str) -> bool:
        columns = set(re.findall(r"\w+", rows.where or "")) & set(self._theme.tables[rows.of].column_names)
        values = {column: scalar(await self._value(rows.of, name, column)) for column in columns}
        row = ", ".join(["1", *(f":{column} AS {column}" for column in values)])
        with State() as state:
            return bool(state.query(f"SELECT 1 FROM (SELECT {row}) WHERE {rows.where or 1}", values))

    def _sources(self, table: str | None) -> list[PageTemplate]:
        return [page for page in self._theme.pages if page.about == table and not page.distractor]

    async def _search(self, query: str) -> dict[str, str]:
        results = await self._step(Call("web_search", {"query": query}))
        return {title: url for url, title in re.findall(r"^\[\d+\] (\S+)\nTitle: (.*)", results.observation, re.M)}

    async def _open(self, page: PageTemplate, name: str) -> str:
        title = PLACEHOLDER.sub(lambda _: name, page.title)
        if title not in self._pages:
            url = (await self._search(title)).get(title)
            opened = await self._step(Call("web_extractor", {"url": url})) if url else None
            self._pages[title] = opened.observation.partition("\n\n")[2] if opened else ""
        return self._pages[title]
