"""The errors in logs: which are the system's faults and which the agent's mistakes, and how the faults behave."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from simrl.scenario.builtin_tools import WAIT
from simrl.scenario.dialects import validator, violation
from simrl.scenario.importers.logged.calls import Episode, Seen, grouped
from simrl.scenario.importers.logged.durations import Retries, guesses
from simrl.scenario.importers.logged.findings import Findings
from simrl.scenario.importers.logged.rules import rule_of
from simrl.scenario.importers.logged.schedules import Lasting, Schedule, Shows, by_rate, likeliest, spares_others, tally
from simrl.scenario.importers.logged.unmarked import mark_errors
from simrl.scenario.importers.logged.wordings import (
    MOST_WORDINGS,
    announced_wait,
    cause_of,
    messages,
    wording_key,
)
from simrl.scenario.schema import ToolSpec

_PASSING = ("rate_limited", "timeout", "server_error")
"""Nothing in a call brings these about."""
_CAUSES = ("rate_limited", "unauthorized", "server_error", "timeout", "spurious_error", "forbidden", "conflict", "gone")
"""In the order in which a request meets them, from the gateway to the service's own rules."""
_SEEN_OFTEN = 10
_OTHER_WAIT = 3
"""Wordings whose waits differ by more than this factor belong to different faults."""


@dataclass(eq=False)
class _Group:
    """The errors that become one perturbation."""

    name: str
    errors: list[Seen]
    expected: Lasting | None = None
    when: str | None = None
    schedule: Schedule = field(default_factory=Schedule)
    label: str = ""

    @property
    def tools(self) -> set[str]:
        return {seen.tool for seen in self.errors}

    def shows(self, hidden_by: Collection[str]) -> Shows:
        own = set(self.errors)
        return lambda seen: seen in own or (None if seen.refusal in hidden_by else False)


def find_errors(episodes: Sequence[Episode], tools: Sequence[ToolSpec], findings: Findings) -> None:
    calls, retries = [seen for episode in episodes for seen in episode], Retries(episodes)
    mark_errors(calls, findings)
    faults = _faults([seen for seen in calls if seen.failed], tools, retries, findings)
    groups = [group for cause, errors in faults.items() for group in _groups(cause, errors, calls, retries, findings)]
    for number, group in enumerate(groups):
        group.label = str(number)
        for seen in group.errors:
            seen.refusal = group.label
    for group in (group for group in groups if not group.when):
        shows = group.shows({other.label for other in groups})
        group.schedule = _schedule(group, episodes, shows, retries, {tool.name for tool in tools})
    earlier: set[str] = set()
    for group in _in_order(groups, episodes):
        _add(group, episodes, tools, group.shows(earlier), findings)
        earlier.add(group.label)


def _in_order(groups: Sequence[_Group], episodes: Sequence[Episode]) -> list[_Group]:
    """The first fault that is due takes the call, so each rate is of the calls that the earlier ones left.

    A fault that is seen to hold on comes before all that never break into it. Otherwise logs cannot tell.
    """
    labels = {group.label for group in groups}
    held = {group: tally(group.schedule, episodes, group.tools, group.shows(labels)).foretold for group in groups}
    order = sorted(groups, key=lambda g: (held[g][g.label] < _SEEN_OFTEN, _CAUSES.index(g.name), -len(g.errors)))
    for group in list(order):
        last = max((at for at, other in enumerate(order) if held[group][other.label]), default=0)
        if last > order.index(group):
            order.remove(group)
            order.insert(last, group)
    return order


def _faults(
    errors: list[Seen], tools: Sequence[ToolSpec], retries: Retries, findings: Findings
) -> dict[str, list[Seen]]:
    """The system's, by cause."""
    schemas = {tool.name: validator(tool.parameters) for tool in tools}
    faults: defaultdict[str, list[Seen]] = defaultdict(list)
    findings.leave_out([seen for seen in errors if not seen.is_known], "which failed on tools that the scenario lacks")
    for same in grouped((seen for seen in errors if seen.is_known), wording_key).values():
        cause = Counter(cause_of(seen.text) for seen in same).most_common(1)[0][0]
        unaided = sum(map(retries.passes_unaided, same))
        passes = unaided > sum(bool(seen.again) for seen in same) / 2
        for seen in same:
            seen.wait = announced_wait(seen.text)
            if cause in (None, "mistake") and violation(schemas[seen.tool], seen.call.arguments):
                seen.breaks_schema, name = True, "mistake"
            elif cause == "mistake":
                # One wording serves for a wrong id and for a replica that lags. Only a repeat tells them apart.
                name = "spurious_error" if retries.passes_unaided(seen) else "mistake"
            else:
                name = cause or ("rate_limited" if seen.wait else "server_error" if passes else "unexplained")
            faults[name].append(seen)
    findings.leave_out(faults.pop("mistake", []), "which are the agent's own mistakes, such as a wrong id or value")
    findings.leave_out(faults.pop("unexplained", []), "whose errors name no known cause, and do not pass on a retry")
    return faults


def _groups(
    cause: str, errors: list[Seen], calls: list[Seen], retries: Retries, findings: Findings
) -> Iterator[_Group]:
    if cause in _PASSING or cause == "spurious_error" or any(seen.wait for seen in errors):
        yield from _by_wait(cause, errors, retries)
    elif any(retries.success(seen) for seen in errors):
        yield _Group(cause, errors, retries.remedy(errors))
    elif when := rule_of(errors, calls):
        yield _Group(cause, errors, when=when)
    elif cause == "conflict" or sum(map(retries.tool_works_later, errors)) > len(errors) / 10:
        findings.leave_out(errors, "whose errors never pass and depend on the state or the arguments; write a `when`")
    else:
        yield _Group(cause, errors, Lasting(calls=math.inf))


def _by_wait(cause: str, errors: list[Seen], retries: Retries) -> Iterator[_Group]:
    """A limit that lifts in seconds is another fault than one that lifts in minutes, or one that names no wait."""
    wordings = grouped(errors, wording_key).values()
    timed: list[tuple[float, list[Seen]]] = []
    for seconds, same in sorted(((retries.median_wait(same), same) for same in wordings), key=lambda pair: pair[0]):
        if seconds and timed and seconds <= _OTHER_WAIT * timed[-1][0]:
            timed[-1][1].extend(same)
        elif seconds:
            timed.append((seconds, list(same)))
    largest = max(timed, key=lambda pair: len(pair[1]), default=None)
    untimed: list[Seen] = []
    for same in (same for same in wordings if not retries.median_wait(same)):
        joins = largest and retries.takes_as_long(same, largest[0])
        (largest[1] if largest and joins else untimed).extend(same)
    for _, same in timed:
        yield _Group(cause, same, Lasting(seconds=retries.median_wait(same), is_announced=True))
    if untimed:
        yield _Group(cause, untimed)


def _schedule(group: _Group, episodes: Sequence[Episode], shows: Shows, retries: Retries, names: set[str]) -> Schedule:
    # A scenario with a `wait` of its own cannot be offered simrl's, which is the only way that time passes.
    has_clock = WAIT.name not in names
    lastings = [each for each in guesses(episodes, group.tools, shows) if has_clock or not each.seconds]
    lastings += filter(None, [retries.remedy(group.errors)])
    expected = group.expected if has_clock or not (group.expected and group.expected.seconds) else None
    sharing = names if group.name == "rate_limited" and not expected else ()
    return likeliest(episodes, group.tools, shows, lastings, expected, sharing=sharing)


def _add(
    group: _Group, episodes: Sequence[Episode], tools: Sequence[ToolSpec], shows: Shows, findings: Findings
) -> None:
    schedule, arguments = group.schedule, {tool.name: set(tool.properties) for tool in tools}

    def worded(covered: Collection[str]) -> tuple[dict[str, Any], list[str], int]:
        errors = [seen for seen in group.errors if seen.tool in covered]
        return *_effect(group, errors, set.intersection(*(arguments[tool] for tool in covered))), len(errors)

    def fits(covered: Collection[str]) -> bool:
        """Each of these tools has every argument that their errors repeat."""
        errors = [seen for seen in group.errors if seen.tool in covered]
        return messages(errors, None) == messages(errors, set.intersection(*(arguments[tool] for tool in covered)))

    if group.when:
        effect, notes, hits = worded(group.tools)
        findings.add(
            group.name, {"tools": sorted(group.tools), "when": group.when, "effect": effect}, hits, None, notes
        )
        return
    counted, everywhere = (tally(schedule, episodes, covered, shows) for covered in (group.tools, arguments))
    # A fault that the tools meet together stays one, and an argument that not all of them have stays as it was logged.
    is_shared = schedule.lasts or schedule.per_episode or schedule.quota or schedule.on_calls
    parts = [sorted(group.tools)] if is_shared else list(by_rate(counted, group.tools))
    is_general = len(parts) == 1 and not spares_others(counted, everywhere) and (is_shared or fits(arguments))
    if is_general and (everywhere.hits.total() or schedule.on_calls):
        effect, notes, hits = worded(arguments)
        findings.add_measured(group.name, effect, None, schedule, everywhere, hits, notes)
        return
    parts = [each for part in parts for each in ([part] if is_shared or fits(part) else [[tool] for tool in part])]
    for part in parts:
        if counted.of(part).hits.total() or schedule.on_calls:
            effect, notes, hits = worded(part)
            findings.add_measured(group.name, effect, part, schedule, counted.of(part), hits, notes)


def _effect(group: _Group, errors: list[Seen], echoes: set[str]) -> tuple[dict[str, Any], list[str]]:
    """With what its author should know."""
    lasts, quota = group.schedule.lasts, group.schedule.quota
    texts = messages(errors, echoes, timed=bool(lasts and lasts.seconds))
    effect: dict[str, Any] = {"kind": "timeout" if group.name == "timeout" else "error"}
    if quota:
        effect = {"kind": "rate_limit", "calls": quota[0], "window": quota[1]}
    notes = []
    if len(texts) > MOST_WORDINGS:
        notes.append(f"Of its {len(texts):,} wordings, the {MOST_WORDINGS} commonest are kept.")
    if effect["kind"] == "timeout":
        notes.append("Logs do not show whether such a call went through. Half do, unless you set `executes`.")
    if lasts and lasts.calls == math.inf:
        notes.append("It is never seen to end. If a call or a wait would end it, change `lasts`.")
    if lasts and lasts.is_announced:
        notes.append("It lasts for the median of the waits that its errors name.")
    elif group.expected and group.expected.seconds:
        notes.append("Its errors name a wait, but it is not written as one that lasts so long.")
    return effect | {"message": texts[:MOST_WORDINGS] if texts[1:] else texts[0]}, notes
