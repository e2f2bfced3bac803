"""The twin of a search scenario: `web_search`, `web_extractor` and `dict_memory`, over a world's database."""

from collections.abc import Sequence
from typing import Any

from simrl.core.calls import text_or_json, to_json
from simrl.core.errors import ToolError
from simrl.core.state import State
from simrl.worlds.results import Result, format_results
from simrl.worlds.web import Web, has_web, is_related

MAX_QUERIES = 10


def queries_of(query: str | None = None, queries: Sequence[str] = ()) -> list[str]:
    asked = [*([] if query is None else [query]), *queries]
    if not 0 < len(asked) <= MAX_QUERIES:
        raise ToolError(f"Give a `query`, or a list of up to {MAX_QUERIES} `queries`.")
    return asked


class SearchTools:
    def __init__(self, state: State) -> None:
        if not has_web(state):
            raise ValueError("this task has no `state.world` to search; give it one, or run it against `real`")
        self._state = state
        self._web = Web(state)

    def web_search(self, query: str | None = None, queries: Sequence[str] = ()) -> str:
        asked = queries_of(query, queries)
        if len(asked) == 1:
            return self._search(asked[0])
        return "\n\n".join(f"Results for {to_json(text)}:\n\n{self._search(text)}" for text in asked)

    def web_extractor(self, url: str) -> str:
        if page := self._web.page(url):
            return page.markdown
        raise ToolError("404 Not Found.")

    def dict_memory(self, action: str, key: str | None = None, value: Any = None) -> str:
        if action == "list":
            return to_json([row["key"] for row in self._state.query("SELECT key FROM simrl_memory ORDER BY key")])
        if key is None or (action == "set" and value is None):
            raise ToolError(f"`{action}` needs a `key`{' and a `value`' if action == 'set' else ''}.")
        sql = {
            "set": "REPLACE INTO simrl_memory VALUES (:key, :value) RETURNING 'Saved.' AS reply",
            "get": "SELECT value AS reply FROM simrl_memory WHERE key = :key",
            "delete": "DELETE FROM simrl_memory WHERE key = :key RETURNING 'Deleted.' AS reply",
        }[action]
        for row in self._state.query(sql, {"key": key, "value": text_or_json(value)}):
            return str(row["reply"])
        raise ToolError(f"Nothing is saved under {to_json(key)}.")

    def _search(self, query: str) -> str:
        # A query that names nothing on a page may still find it by its wording, but learns no value from it.
        return format_results(
            Result(page.url, page.title, page.snippet(reveal=is_related(query, page)), page.date)
            for page in self._web.search(query)
        )
