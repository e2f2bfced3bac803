"""A world's web. A page knows where in its text each value stands, so values can be hidden, aged or checked."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import Literal, NamedTuple, Self

from simrl.core.state import Row
from simrl.worlds.columns import day_between
from simrl.worlds.facts import Facts
from simrl.worlds.theme import PLACEHOLDER, PageTemplate, Selection

SNIPPET_CHARS = 200
GAP = "…"

_FIGURES = re.compile(r"\d+(?:[-.,:/]\d+)*")
_URL = re.compile(r"https?://\S+")

Fact = tuple[str, str, str]
"""A table, the name of one of its rows, and a column."""


class Mention(NamedTuple):
    start: int
    end: int
    kind: Literal["subject", "name", "value"]
    """The name of the row that the page is about, the name of another row, or anything else."""
    table: str = ""
    row: str = ""
    column: str = ""

    @property
    def fact(self) -> Fact:
        return self.table, self.row, self.column


@dataclass(frozen=True)
class Page:
    url: str
    title: str
    date: str
    text: str
    mentions: tuple[Mention, ...]
    subject: str = ""
    distractor: bool = False

    @classmethod
    def foreign(cls, text: str) -> Self:
        """Text from outside any world, in which figures are all that can be known to be values."""
        plain = _URL.sub(lambda url: " " * len(url[0]), text)
        return cls("", "", "", text, tuple(Mention(*found.span(), "value") for found in _FIGURES.finditer(plain)))

    @property
    def markdown(self) -> str:
        return f"# {self.title}\n\n{self.text}"

    @property
    def names(self) -> list[str]:
        """The rows that it names, its subject first."""
        others = (self.at(mention) for mention in self.mentions if mention.kind == "name")
        return list(dict.fromkeys(filter(None, (self.subject, *others))))

    @property
    def snippet_end(self) -> int:
        """Between words, and never inside a value: half of one would mislead."""
        if len(self.text) <= SNIPPET_CHARS:
            return len(self.text)
        end = max(self.text.rfind(space, 0, SNIPPET_CHARS) for space in " \n")
        end = end if end > 0 else SNIPPET_CHARS
        return next((mention.start for mention in self.mentions if mention.start < end < mention.end), end)

    def at(self, mention: Mention) -> str:
        return self.text[mention.start : mention.end]

    def snippet(self, *, reveal: bool) -> str:
        end = self.snippet_end
        text = self.rewritten(lambda m: self.at(m) if reveal or m.kind == "subject" else GAP, end)
        return " ".join(text.split()) + (f" {GAP}" if end < len(self.text) else "")

    def rewritten(self, replacement: Callable[[Mention], str], end: int | None = None) -> str:
        pieces, position = [], 0
        for mention in self.mentions:
            if end is None or mention.end <= end:
                pieces += [self.text[position : mention.start], replacement(mention)]
                position = mention.end
        return "".join(pieces) + self.text[position:end]

    def aged(self, rng: Random) -> str:
        """The text as it might once have been, with every number a little off."""
        return self.rewritten(lambda m: _drifted(self.at(m), rng) if m.kind == "value" else self.at(m))


def membership(selection: Selection) -> str:
    """Stands for a column in the fact that a row is on a list which has no subject."""
    return f"listed where {' '.join((selection.where or 'true').lower().split())}"


def write_pages(facts: Facts, rng: Random) -> list[Page]:
    pages: dict[str, Page] = {}
    for template in facts.theme.pages:
        for row, draft in _drafts(facts, template, rng):
            subject = facts.name(template.about, row) if template.about else ""
            slug = re.sub(r"[\W_]+", "-", subject.lower()).strip("-")
            url = first = slug.join(_pieces(template.url)[::2])
            while address(url) in pages:
                url = f"{first}-{rng.randrange(10**6)}"
            title = " ".join(subject.join(_pieces(template.title)[::2]).split())
            date = day_between(*facts.theme.published, rng)
            pages[address(url)] = Page(
                url, title, date, draft.text, tuple(draft.mentions), subject, template.distractor
            )
    return list(pages.values())


def address(url: str) -> str:
    """What the spellings of one URL have in common."""
    return re.sub(r"^(https?://)?(www\.)?", "", url.strip().lower().partition("#")[0]).rstrip("/")


class _Draft:
    def __init__(self, facts: Facts, wrong: Random | None) -> None:
        self.text = ""
        self.mentions: list[Mention] = []
        self._facts = facts
        self._wrong = wrong

    def write(self, template: str, table: str, row: Row, listed_by: str | None = None) -> None:
        """With `listed_by`, the row is an entry of a list, and naming it states that column."""
        spec, name, pieces = self._facts.theme.tables[table], self._facts.name(table, row), _pieces(template)
        self.text += pieces[0]
        for column, wording in zip(pieces[1::2], pieces[2::2], strict=True):
            start = len(self.text)
            value = name if column == spec.name else self._value(table, row, column)
            self.text += value or "unknown"
            span = start, len(self.text)
            if column == spec.name:
                self.mentions.append(
                    Mention(*span, "name" if listed_by else "subject", table, name, listed_by or column)
                )
            elif value:
                self.mentions.append(
                    Mention(*span, "name" if column in spec.references else "value", table, name, column)
                )
            self.text += wording

    def _value(self, table: str, row: Row, column: str) -> str:
        true = self._facts.cell(table, row, column)
        if self._wrong is None:
            return true
        others = (self._facts.cell(table, self._wrong.choice(self._facts.tables[table]), column) for _ in range(10))
        return next((other for other in others if other != true), "")


def _drafts(facts: Facts, template: PageTemplate, rng: Random) -> Iterator[tuple[Row, _Draft]]:
    about, listing = template.about, template.listing
    link = facts.theme.links(listing, about)[0] if listing and about else None
    entries = facts.select(listing, link, listing.order) if listing else {}
    rows = facts.tables[about] if about else [{}]
    for row in rows if template.share == 1 else rng.sample(rows, max(1, round(template.share * len(rows)))):
        draft = _Draft(facts, rng if template.distractor else None)
        if about:
            draft.write(template.text.strip(), about, row)
        else:
            draft.text = template.text.strip()
        if listing:
            for entry in entries.get(row[facts.theme.tables[about].key] if about else None, ()):
                draft.text += "\n"
                draft.write(listing.line, listing.of, entry, link or membership(listing))
        yield row, draft


@cache
def _pieces(template: str) -> list[str]:
    """Wording and column names, by turns."""
    return PLACEHOLDER.split(template)


def _drifted(value: str, rng: Random) -> str:
    if not re.fullmatch(r"-?\d{1,15}(\.\d{1,15})?", digits := value.replace(",", "")):
        return value
    decimals = len(digits.partition(".")[2])
    change = max(abs(float(digits)) * rng.uniform(0.05, 0.25), 10**-decimals)
    return f"{float(digits) + (rng.choice((-change, change)) if float(digits) > change else change):.{decimals}f}"
