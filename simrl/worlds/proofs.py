"""Proof that facts can be found: the searches and pages that lead to them from what a question says."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from simrl.worlds.pages import Fact, Page
from simrl.worlds.web import Web, is_related


class Step(NamedTuple):
    query: str
    url: str
    in_snippet: bool
    """Where snippets reveal, this page need not be opened."""


class Unfair(Exception):
    """Why a question cannot be asked."""


class Prover:
    def __init__(self, pages: Sequence[Page], web: Web) -> None:
        self._pages = pages
        self._web = web
        self._rankings: dict[str, list[int]] = {}
        self._sources: defaultdict[Fact, set[int]] = defaultdict(set)
        for number, page in enumerate(pages):
            for mention in () if page.distractor else page.mentions:
                self._sources[mention.fact].add(number)

    def on_one_page(self, facts: set[Fact]) -> bool:
        return bool(set.intersection(*(self._sources[fact] for fact in facts)))

    def prove(self, facts: set[Fact], subject: str) -> tuple[Step, ...]:
        """Each query holds only the subject, or a name that an earlier step showed. Raises `Unfair`."""
        for table, _, column in sorted(fact for fact in facts if not self._sources[fact]):
            raise Unfair(f"no page states {column!r} for a row of {table!r} that it needs")
        pending, known, steps = set(facts), {subject, ""}, list[Step]()
        while pending:
            query, page = self._next(pending, known, [step.query for step in steps])
            used = [mention for mention in page.mentions if mention.fact in pending]
            steps.append(Step(query, page.url, used[-1].end <= page.snippet_end and is_related(query, page)))
            known |= {page.subject, *(page.at(mention) for mention in used if mention.kind == "name")}
            pending -= {mention.fact for mention in used}
        return tuple(steps)

    def _next(self, pending: set[Fact], known: set[str], asked: list[str]) -> tuple[str, Page]:
        worth = Counter(number for fact in pending for number in self._sources[fact])
        for number in sorted(worth, key=lambda number: (-worth[number], number)):
            page = self._pages[number]
            for query in _queries(page, known, asked):
                if query not in self._rankings:
                    self._rankings[query] = self._web.ranking(query)
                if number in self._rankings[query]:
                    return query, page
        table, _, column = min(pending)
        raise Unfair(f"no search for a name that is known by then finds {column!r} for a row of {table!r}")


def _queries(page: Page, known: set[str], asked: list[str]) -> Iterator[str]:
    yield from asked
    yield from (name for name in page.names if name in known)
    if page.subject in known:
        yield page.title
