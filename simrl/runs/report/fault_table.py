"""Each fault, how often it fired and the success then: a section of a run's page and of a profile's."""

from collections.abc import Iterator, Mapping

from simrl.core.episode import ONLY
from simrl.core.text import counted
from simrl.runs.faults import Impact, worst
from simrl.runs.report.parts import Finding, Score, ScoreRow, ScoreTable, Section, link
from simrl.runs.wording import percent

Impacts = Mapping[str, Mapping[str, Impact]]
"""By arm or agent, and by fault."""


def fault_section(impacts: Impacts, filters: Mapping[str, Mapping[str, str]], lead: str) -> Iterator[Section]:
    """`filters` find each label's episodes. The rows are in the order of `lead`."""
    names = dict.fromkeys([*impacts[lead], *(name for own in impacts.values() for name in own)])
    rows = []
    for name in names:
        found = {label: own[name] for label, own in impacts.items() if name in own}
        tags = ["held out"] * any(impact.held_out for impact in found.values())
        tags += sorted({f"under {own.condition}" for own in found.values() if not own.condition.startswith(ONLY)})
        rows.append(ScoreRow(name, [_score(label, name, found.get(label), filters[label]) for label in impacts], tags))
    if rows:
        intro = (
            "Success in only the episodes where a fault fired, with it on alone unless its row names a condition. "
            "A held-out fault is never trained on."
        )
        table = ScoreTable("Success where it fired", f"worst first for {lead}", rows, list(impacts))
        yield Section("faults", "Faults", intro, scores=[table])


def worst_fault(label: str, impacts: Mapping[str, Impact], filters: Mapping[str, str]) -> Iterator[Finding]:
    if name := worst(impacts):
        impact = impacts[name]
        assert impact.clean_success is not None
        evidence = (
            f"Where it fired, {label} succeeded in {impact.succeeded:,} of {counted(impact.fired, 'episode')}, "
            f"against {percent(impact.clean_success)} on the same tasks with no faults."
        )
        if name != next(other for other, own in impacts.items() if own.hurts):
            evidence += " Others did worse, but fired too seldom to tell."
        claim = f"The fault that hurts {label} most is {name}" + ", which is held out" * impact.held_out
        yield Finding(claim, evidence, link(**filters, condition=impact.condition, fault=name))
    elif any(impact.fired for impact in impacts.values()):
        yield Finding(f"No fault lowered the success of {label}", "It did no better on the same tasks with no faults.")


def _score(label: str, name: str, impact: Impact | None, filters: Mapping[str, str]) -> Score:
    if impact is None or not impact.fired:
        return Score(label, None, note="never fired")
    often = f"{share:.0%}" if (share := impact.fired / impact.episodes) >= 0.01 else "under 1%"
    note = f"{impact.succeeded:,} of {impact.fired:,} · fired in {often}"
    return Score(label, impact.success, link(**filters, condition=impact.condition, fault=name), note)
