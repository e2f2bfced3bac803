"""Puts the report together, and writes it."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from simrl.core.errors import InputError, Place
from simrl.core.files import read_text, written_whole
from simrl.runs.comparison import START, Comparison, compare
from simrl.runs.comparison_notes import headline, notes, provenance
from simrl.runs.comparison_tables import lone_conditions, main_conditions, tables
from simrl.runs.grids import SUCCESS
from simrl.runs.report.charts import colours, curve_chart, interval_chart, smoothing
from simrl.runs.report.episodes import select_episodes

_HERE = Path(__file__).parent
_MARK = b'<meta name="generator" content="simrl report">'
_MOST_TOOLS = 18
_MOST_SCENARIOS = 12
_MOST_PERTURBATIONS = 36
_CONDITIONS = {"clean": "no faults", "perturbed": "the training faults", "heldout": "faults never trained on"}


@dataclass(frozen=True)
class _Chart:
    title: str
    subtitle: str
    svg: str


def write_report(folders: Iterable[Path], path: Path, episodes: int) -> None:
    _check_replaceable(path)
    page = _render(compare(folders), episodes)
    try:
        with written_whole(path) as scratch:
            scratch.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError.at(Place(str(path)), f"cannot write the report: {error.strerror}") from None


def _check_replaceable(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if _MARK in file.read(512):
                return
    if path.exists():
        raise InputError.at(Place(str(path)), "this exists and is not a simrl report; name another file with --out")


def _render(comparison: Comparison, episodes: int) -> str:
    script, steps = read_text(_HERE / "browser.js"), comparison.example.summary["steps"]
    tools, lone = _tools_by_use(comparison), list(lone_conditions(comparison).items())
    scenarios = list(comparison.rows[START].per_scenario)
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return jinja.from_string(read_text(_HERE / "page.html.j2")).render(
        style=read_text(_HERE / "style.css"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        headline=headline(comparison),
        provenance=provenance(comparison),
        notes=list(notes(comparison)),
        colours=colours(comparison.rows),
        arms=comparison.arms,
        results=list(_intervals(comparison, {name: name for name in main_conditions(comparison)})),
        scenarios=list(_scenarios(comparison, scenarios[:_MOST_SCENARIOS])) if len(scenarios) > 1 else [],
        scenarios_left_out=len(scenarios[_MOST_SCENARIOS:]),
        perturbations=list(_intervals(comparison, dict(lone[:_MOST_PERTURBATIONS]))),
        perturbations_left_out=len(lone[_MOST_PERTURBATIONS:]),
        window=smoothing(steps),
        learning=list(_learning(comparison)) if steps else [],
        tools=[_Chart(tool, "", curve_chart(comparison, f"calls/{tool}")) for tool in tools[:_MOST_TOOLS]],
        tools_left_out=len(tools[_MOST_TOOLS:]),
        tables=tables(comparison),
        selection=select_episodes(comparison, episodes),
    )


def _intervals(comparison: Comparison, conditions: Mapping[str, str]) -> Iterator[_Chart]:
    for metric in comparison.metrics:
        for title, condition in conditions.items():
            chart = interval_chart({label: row.results[metric][condition] for label, row in comparison.rows.items()})
            yield _Chart(title, f"{metric} with {_CONDITIONS[title]}" if title == condition else metric, chart)


def _scenarios(comparison: Comparison, names: Iterable[str]) -> Iterator[_Chart]:
    for name in names:
        success = {label: row.per_scenario[name][SUCCESS] for label, row in comparison.rows.items()}
        for condition in (condition for condition in main_conditions(comparison) if condition in success[START]):
            chart = interval_chart({label: estimates[condition] for label, estimates in success.items()})
            yield _Chart(name, f"{SUCCESS} with {_CONDITIONS[condition]}", chart)


def _learning(comparison: Comparison) -> Iterator[_Chart]:
    yield _Chart(SUCCESS, "", curve_chart(comparison, "train/success", is_share=True))
    yield _Chart("reward", "", curve_chart(comparison, "train/reward"))
    yield _Chart("calls", "in an episode", curve_chart(comparison, "train/calls"))
    for metric in comparison.metrics[1:]:
        yield _Chart(metric, "", curve_chart(comparison, f"train/{metric}", is_share=True))


def _tools_by_use(comparison: Comparison) -> list[str]:
    use: dict[str, float] = {}
    for metrics in (metrics for run in comparison.runs for metrics in run.metrics.values()):
        for name, calls in metrics.items():
            if name.startswith("calls/") and calls:
                use[name] = use.get(name, 0) + calls
    return [name.removeprefix("calls/") for name in sorted(use, key=lambda name: -use[name])]
