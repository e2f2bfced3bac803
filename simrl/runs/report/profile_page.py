"""The page on one or more agents' robustness."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import attrgetter

from simrl.core.text import counted
from simrl.runs.finished import STAND_IN
from simrl.runs.intervals import Estimate
from simrl.runs.profile import Profile, Tries, paired
from simrl.runs.report.episodes import select_episodes
from simrl.runs.report.fault_table import fault_section, worst_fault
from simrl.runs.report.packs import Origin, Pack
from simrl.runs.report.parts import Chart, Finding, Line, Page, Score, ScoreRow, ScoreTable, Section, link
from simrl.runs.wording import contest, listed, percent, points

_Level = Callable[[Tries], Estimate | None]
_Metric = tuple[str, str, _Level, dict[str, str]]
"""Its title, what it means, how it is read, and the filters that find the episodes behind it."""
_CONDITIONS = {
    "clean": "with no faults",
    "perturbed": "under the scenario's faults",
    "heldout": "under held-out faults",
}


def profile_page(profile: Profile, episodes: int) -> Page:
    setup = next(iter(profile.agents.values())).setup
    filters = {label: {"agent": label} for label in profile.agents}
    metrics = list(_metrics(profile, setup.tries))
    simulators = dict.fromkeys(own.setup.simulator for own in profile.agents.values())
    return Page(
        subject=f"{setup.scenario}: the robustness of {listed(list(profile.agents))}",
        findings=list(_findings(profile)) or [Finding("No episode could be scored")],
        meanings={label: _meaning(profile, label) for label in profile.agents},
        results=[],
        charts=[_chart(profile, metric) for metric in metrics] if profile.rates else [],
        provenance=f"{setup.measured_on} {'; and on '.join(simulators)}; evaluated on {setup.evaluated_on}.",
        notes=list(_notes(profile)),
        sections=[
            *fault_section(profile.impacts, filters, next(iter(profile.agents))),
            Section(
                "conditions",
                "Conditions",
                "Each figure leads to the episodes behind it. Bars are 95% intervals over the distinct tasks.",
                scores=[_table(profile, metric) for metric in metrics],
            ),
        ],
        selection=select_episodes(list(_packs(profile)), {}, episodes),
        who="agent",
    )


def _metrics(profile: Profile, k: int) -> Iterator[_Metric]:
    yield "success", "of an episode", attrgetter("success"), {}
    if k > 1:
        yield f"pass^{k}", f"tasks where all {k} tries succeed", attrgetter("always"), {"tries": "any fails"}
    if any(tries.false_success for own in profile.tries.values() for tries in own.values()):
        meaning = "answered, with a failed check"
        yield "false success", meaning, attrgetter("false_success"), {"outcome": "false success"}


def _where(profile: Profile, condition: str) -> str:
    if condition in profile.rates:
        return f"at a fault rate of {profile.rates[condition]:g}"
    return _CONDITIONS.get(condition, f"under {condition}")


def _faulted(profile: Profile, *labels: str) -> list[str]:
    """The rates above 0 at which these agents were all scored. With none, `perturbed` or else `clean`."""
    scored = [{name for name, tries in profile.tries[label].items() if tries.success} for label in labels]
    shared = set.intersection(*scored)
    rated = [condition for condition, rate in profile.rates.items() if rate and condition in shared]
    return rated or sorted(shared & {"perturbed", "clean"})[-1:]


def _hardest(profile: Profile, label: str) -> str | None:
    return next(reversed(_faulted(profile, label)), None)


def _contest(profile: Profile, first: str, second: str) -> Iterator[Finding]:
    """Over all the rates, since two agents may both fail everything at the highest."""
    conditions = _faulted(profile, first, second)
    sides = ([profile.tries[label][condition] for condition in conditions] for label in (first, second))
    if conditions and (result := paired(*sides)):
        ours, theirs, change = result
        where = _where(profile, conditions[0])
        if len(conditions) > 1:
            where = f"over fault rates from {profile.rates[conditions[0]]:g} to {profile.rates[conditions[-1]]:g}"
        claim, interval = contest(first, second, change, where)
        yield Finding(claim, f"{first} {percent(ours)}, {second} {percent(theirs)}; {interval}, paired by task.")


def _findings(profile: Profile) -> Iterator[Finding]:
    first, *others = profile.agents
    for other in others:
        yield from _contest(profile, first, other)
    for label in profile.agents:
        if condition := _hardest(profile, label):
            yield _decline(profile, label, condition)
            yield from worst_fault(label, profile.impacts[label], {"agent": label})
            if not others:  # For several agents, the curves say it in less room.
                yield from _reliability(profile, label, condition)


def _decline(profile: Profile, label: str, condition: str) -> Finding:
    hard, clean = profile.tries[label][condition], profile.tries[label].get("clean")
    assert hard.success
    claim = f"{label} succeeds in {percent(hard.success.mean)} of episodes {_where(profile, condition)}"
    found = link(agent=label, condition=condition)
    if clean and clean.success and clean is not hard and (result := paired([hard], [clean])):
        claim += f", against {percent(clean.success.mean)} with no faults"
        *_, change = result
        doubt = ", so it may be chance" * (change.mean != 0 and change.low <= 0 <= change.high)
        return Finding(claim, f"The difference is {points(change)}{doubt}.", found)
    return Finding(claim, f"The 95% interval is {percent(hard.success.low)} to {percent(hard.success.high)}.", found)


def _reliability(profile: Profile, label: str, condition: str) -> Iterator[Finding]:
    tries, where = profile.tries[label][condition], _where(profile, condition)
    if tries.k > 1 and tries.always:
        claim = f"All {tries.k} tries succeed on {percent(tries.always.mean)} of the tasks {where}"
        found = link(condition=condition, tries="any fails") if tries.always.mean < 1 else ""
        yield Finding(claim, f"That is pass^{tries.k}.", found)
    if level := tries.false_success:
        claim = f"It claims a false success in {percent(level.mean)} of episodes {where}"
        found = link(condition=condition, outcome="false success") if level.mean else ""
        yield Finding(claim, "In those, its answer stands for a success that a check denies.", found)


def _meaning(profile: Profile, label: str) -> str:
    setup, tries = profile.agents[label].setup, max(profile.tries[label].values(), key=lambda own: len(own.tasks))
    distinct = len(set(tries.tasks))
    tasks = counted(len(tries.tasks), "task") + (f" ({distinct:,} distinct)" if distinct < len(tries.tasks) else "")
    model = f"{setup.agent}, " * (setup.agent != label)
    return f"{model}on {tasks}, {counted(tries.k, 'time')} each"


def _notes(profile: Profile) -> Iterator[str]:
    if profile.rates and (unrated := next(iter(profile.agents.values())).setup.unrated):
        yield f"A rate sets each `probability`. These have none, and fire as written at every rate: {listed(unrated)}."
    if not any(tries.false_success for own in profile.tries.values() for tries in own.values()):
        yield "False successes are not counted. That needs `reward.give_up` or `reward.judge_claims` in the scenario."
    for label, own in profile.tries.items():
        most = max(len(tries.tasks) for tries in own.values())
        on_every_task = (name for name in ("clean", "perturbed", *profile.rates) if name in own)
        if short := [name for name in on_every_task if len(own[name].tasks) < most]:
            yield f"{label} has played fewer tasks under {listed(short)}."
        lost = {name: sum(not episode.grade for episode in tries.episodes) for name, tries in own.items()}
        if places := [f"{number:,} under {name}" for name, number in lost.items() if number]:
            yield f"Not scored for {label}, because the environment or its endpoint failed: {listed(places)}."
        if not any(episode.turns for tries in own.values() for episode in tries.episodes):
            yield f"{label} never called a tool. Check that its server and chat template support tool calls."


def _chart(profile: Profile, metric: _Metric) -> Chart:
    title, meaning, level_of, _ = metric
    lines: list[Line] = []
    for label, own in profile.tries.items():
        levels = [level_of(own[condition]) if condition in own else None for condition in profile.rates]
        mean, low, high = ([getattr(level, key, None) for level in levels] for key in ("mean", "low", "high"))
        lines.append(Line(label, [mean], (low, high), dashed=len(lines) % 2 == 1))
    return Chart(title, "fault rate", list(profile.rates.values()), lines, is_share=True, subtitle=meaning)


def _table(profile: Profile, metric: _Metric) -> ScoreTable:
    title, meaning, level_of, filters = metric
    rows = []
    for condition in (*profile.rates, *_CONDITIONS):
        scores = [
            Score(label, level_of(own[condition]), link(agent=label, condition=condition, **filters))
            if condition in own
            else Score(label, None)
            for label, own in profile.tries.items()
        ]
        if any(score.level for score in scores):
            rows.append(ScoreRow(condition, scores))
    return ScoreTable(title, meaning, rows, list(profile.agents) if len(profile.agents) > 1 else ())


def _packs(profile: Profile) -> Iterator[Pack]:
    for label, own in profile.agents.items():
        environment = STAND_IN if own.setup.is_stand_in else own.setup.env
        clean, hardest = Origin(label, "", "", 0, environment, "clean"), _hardest(profile, label)
        # The page opens on the first episode.
        for condition in filter(None, dict.fromkeys([hardest, *own.conditions])):
            origin = replace(clean, condition=condition)
            yield Pack(origin, own.conditions[condition], None if origin == clean else clean)
