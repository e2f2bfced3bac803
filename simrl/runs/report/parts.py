"""What a page is made of. Every text here is plain, and the template escapes it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Literal
from urllib.parse import urlencode

from simrl.runs.comparison import START
from simrl.runs.comparison_tables import Table
from simrl.runs.intervals import Estimate

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_ARM_COLOURS = {"controlled": "#0072b2", "uncontrolled": "#e69f00", "real_perturbed": "#009e73", "real": "#cc79a7"}
_SPARE_COLOURS = ("#56b4e9", "#d55e00", "#8c6bd1")
_START_COLOUR = "#7b8494"


@dataclass(frozen=True)
class Finding:
    claim: str
    evidence: str = ""
    link: str = ""


@dataclass(frozen=True)
class Score:
    """A share with its interval, drawn as a dot on a bar."""

    label: str
    """The arm or agent, which gives it its colour."""
    level: Estimate | None
    link: str = ""
    note: str = ""


@dataclass(frozen=True)
class ScoreRow:
    name: str
    scores: Sequence[Score]
    tags: Sequence[str] = ()


@dataclass(frozen=True)
class ScoreTable:
    title: str
    subtitle: str
    rows: Sequence[ScoreRow]
    columns: Sequence[str] = ()
    """With none, each row has one score, and the table is a small card."""


@dataclass(frozen=True)
class Line:
    label: str
    seeds: Sequence[Sequence[float | None]]
    """The line is their mean."""
    interval: tuple[Sequence[float | None], Sequence[float | None]] | None = None
    """The band's edges. Without it, the band spans the seeds."""
    dashed: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    axis: Literal["step", "fault rate"]
    positions: Sequence[float]
    lines: Sequence[Line]
    """Each is drawn over those before it."""
    is_share: bool = False
    subtitle: str = ""


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    intro: str
    scores: Sequence[ScoreTable] = ()
    charts: Mapping[str, Sequence[Chart]] = field(default_factory=dict)
    """Under a heading, which may be empty."""
    choices: Sequence[Chart] = ()
    """Charts of which the reader picks one at a time."""


@dataclass(frozen=True)
class Selection:
    """The episodes in the page."""

    packs: Sequence[str]
    included: int
    total: int


@dataclass(frozen=True)
class Page:
    subject: str
    findings: Sequence[Finding]
    """The first is the page's title."""
    meanings: Mapping[str, str]
    """What each arm or agent is."""
    results: Sequence[ScoreTable]
    provenance: str
    notes: Sequence[str]
    sections: Sequence[Section]
    """Those before the episodes."""
    selection: Selection
    charts: Sequence[Chart] = ()
    """Among the results."""
    appendix: Sequence[Section] = ()
    tables: Sequence[Table] = ()
    who: Literal["arm", "agent"] = "arm"


def link(**filters: str) -> str:
    """To the episodes that pass these filters."""
    return f"#episodes?{urlencode(filters, errors='replace')}"


def colours(labels: Iterable[str]) -> dict[str, str]:
    """The first label of an arm has that arm's colour, and any other label takes a spare one."""
    arms = {label: label.partition("/")[0].partition(" ")[0] for label in labels}
    spare = cycle([*(colour for arm, colour in _ARM_COLOURS.items() if arm not in arms.values()), *_SPARE_COLOURS])
    unused = dict(_ARM_COLOURS)
    return {label: _START_COLOUR if arm == START else unused.pop(arm, "") or next(spare) for label, arm in arms.items()}
