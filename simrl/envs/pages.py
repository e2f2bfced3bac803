"""Pagination: cursors, and the snapshots that they continue."""

from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from simrl.core.calls import Observation, json_or_text, to_json
from simrl.core.draws import seed_for
from simrl.envs.protocol import Fault
from simrl.scenario.effects import Paginate


@dataclass(frozen=True)
class Page:
    fault: Fault
    snapshot: Observation | None
    """The whole reply at the first call. None where only a world model knows it."""
    start: int = 0


class Pages:
    def __init__(self) -> None:
        self._pages: dict[tuple[str, str], Page] = {}
        self._parsed: dict[str, Any] = {}  # Or a long reply would be read again for each of its pages.

    def find(self, tool: str, cursor: Any) -> Page | None:
        return self._pages.get((tool, cursor)) if isinstance(cursor, str) else None

    def show(self, tool: str, page: Page) -> tuple[Observation | None, Fault] | None:
        """The page, and its fault with the facts filled in. None if the reply holds no list to page."""
        effect = page.fault.perturbation.effect
        assert isinstance(effect, Paginate)
        end = page.start + effect.page_size
        facts: dict[str, Any] = {"skip": page.start, "page_size": effect.page_size}
        if page.snapshot is None:
            facts["cursor_if_more"] = self._cursor(tool, replace(page, start=end))
            return None, replace(page.fault, facts=facts)

        if (text := page.snapshot.text) not in self._parsed:
            self._parsed[text] = json_or_text(text)
        whole = self._parsed[text]
        key = effect.items or "items"
        body = {key: whole} if isinstance(whole, list) else whole
        if not isinstance(body, dict) or not isinstance(items := body.get(key), list):
            return None
        # After our last page comes the tool's own next one, if it has any.
        cursor = self._cursor(tool, replace(page, start=end)) if end < len(items) else body.get(effect.next_cursor)
        shown = body | {key: items[page.start : end], effect.next_cursor: cursor}
        return Observation(to_json(shown)), replace(page.fault, facts=facts | {"next_cursor": cursor})

    def _cursor(self, tool: str, page: Page) -> str:
        # Short, so that a small policy can copy it; longer once the short ones run out.
        for attempt in count():
            low = 10 ** (1 + attempt // 20)
            cursor = f"c{low + seed_for(page.fault.seed, page.start, attempt) % (9 * low)}"
            if self._pages.setdefault((tool, cursor), page) == page:
                break
        return cursor
