"""The report's charts, as inline SVG. Titles and legends are the page's, so no user's text is drawn here."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import StringIO
from itertools import cycle
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from simrl.runs.comparison import START, Comparison
from simrl.runs.intervals import Estimate, Grid

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_ARM_COLOURS = {"controlled": "#0072b2", "uncontrolled": "#e69f00", "real_perturbed": "#009e73", "real": "#cc79a7"}
_SPARE_COLOURS = ("#56b4e9", "#d55e00", "#000000")
_START_COLOUR = "#7b8494"
_MOST_POINTS = 400
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "simrl",
    "font.size": 9.5,
    "text.color": "#1c2330",
    "lines.solid_capstyle": "butt",  # A bar must end where its interval does.
    "axes.edgecolor": "#d5d9e0",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.labelcolor": "#5b6472",
    "axes.axisbelow": True,
    "grid.color": "#eceef2",
    "xtick.color": "#5b6472",
    "ytick.color": "#5b6472",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
    "ytick.major.pad": 6,
}
_BESIDE_THE_CHART: dict[str, Any] = {"textcoords": "offset points", "ha": "right", "va": "center", "weight": "bold"}


def colours(labels: Iterable[str]) -> dict[str, str]:
    """The first label of an arm has that arm's colour, and its other simulators and variants take spare ones."""
    arms = {label: label.partition("/")[0] for label in labels}
    spare = cycle([*_SPARE_COLOURS, *(colour for arm, colour in _ARM_COLOURS.items() if arm not in arms.values())])
    unused = dict(_ARM_COLOURS)
    return {label: _START_COLOUR if arm == START else unused.pop(arm, "") or next(spare) for label, arm in arms.items()}


def smoothing(steps: int) -> int:
    """How many steps a point of a curve averages. It is odd, so that the window is centred."""
    return steps // 30 * 2 + 1


def interval_chart(estimates: Mapping[str, Estimate | None]) -> str:
    colour = colours(estimates)
    with _axes(height=0.4 + 0.3 * len(estimates)) as axes:
        for position, (label, level) in enumerate(estimates.items()):
            if level:
                axes.plot([level.low, level.high], [position] * 2, color=colour[label], linewidth=5, alpha=0.35)
                axes.plot(level.mean, position, "o", color=colour[label], markersize=6, clip_on=False)
                axes.annotate(f"{100 * level.mean:.1f}", (1, position), (40, 0), **_BESIDE_THE_CHART)
        axes.set_yticks(range(len(estimates)), list(estimates))
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", "25", "50", "75", "100%"])
        axes.set(xlim=(0, 1), ylim=(len(estimates) - 0.5, -0.5))
        axes.grid(axis="x")
        return _svg(axes, left=0.04 + 0.019 * max(map(len, estimates)), right=0.85, below=0.26)


def curve_chart(comparison: Comparison, metric: str, is_share: bool = False) -> str:
    """For each arm, the mean over its seeds within a band from its lowest seed to its highest."""
    last = comparison.example.summary["steps"]
    steps = np.arange(1, last + 1)
    drawn = np.unique(np.linspace(0, last - 1, _MOST_POINTS).round().astype(int))
    colour = colours(comparison.arms)
    with _axes(height=2.15) as axes:
        for label, arm in comparison.arms.items():
            raw = [[run.metrics[step].get(metric, np.nan) for step in range(1, last + 1)] for run in arm.values()]
            seeds = np.array([moving_mean(values, smoothing(last)) for values in raw])[:, drawn]
            band = seeds.min(axis=0), seeds.max(axis=0)
            axes.fill_between(steps[drawn], *band, color=colour[label], alpha=0.18, linewidth=0)
            marker = "o" if last == 1 else None
            axes.plot(steps[drawn], seeds.mean(axis=0), color=colour[label], linewidth=1.6, marker=marker)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axes.margins(x=0.01, y=0.1)
        if is_share:
            axes.set_ylim(0, 1.02)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        elif axes.dataLim.ymin >= 0:
            axes.set_ylim(bottom=0)
        axes.set_xlabel("step", labelpad=2)
        axes.grid(axis="y")
        return _svg(axes, left=0.13, right=0.97, below=0.42)


def moving_mean(values: Sequence[float], window: int) -> Grid:
    """Over the steps that have a value: near the ends, and where every episode of a step failed, there are fewer."""
    totals, counts = (np.convolve(part, np.ones(window), "same") for part in (np.nan_to_num(values), ~np.isnan(values)))
    return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)


@contextmanager
def _axes(height: float) -> Iterator[Axes]:
    with matplotlib.style.context(["default", _STYLE]):
        yield Figure(figsize=(3.9, height)).add_subplot()


def _svg(axes: Axes, left: float, right: float, below: float) -> str:
    """The margins are fixed, `below` in inches, so that charts side by side line up."""
    figure, text = axes.get_figure(root=True), StringIO()
    assert figure
    figure.subplots_adjust(left=left, right=right, bottom=below / figure.get_figheight(), top=0.97)
    figure.savefig(text, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]
