"""When a fault comes, and for how long: the schedule that explains the logs best.

A rate is not the share of calls that failed. The calls in an outage, or after a second failure where there is never a
third, are not chances for a fault to begin. So each schedule that a perturbation can have is followed through the
episodes as `envs.schedule` would draw it. It leaves some calls to chance, which give the rate, and foretells the
others. The likeliest wins, and each setting has to earn its place.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from simrl.scenario.importers.logged.calls import Episode, Seen

Shows = Callable[[Seen], bool | None]
"""Whether a call was hit. None where it could not have been, or another fault hides that."""

_SETTING = 3.0
"""In nats: a setting must make the logs twenty times as likely."""
_EXCEPTION = 4.6
"""A call that goes against a schedule counts as a chance of one in a hundred."""
_CALLS_TO_CHOOSE_BY = 3_000
_CLOCK_SLACK = 0.1
"""The share of a wait by which real clocks, and a reply's way to the log, may be off."""


@dataclass(frozen=True)
class Lasting:
    seconds: float | None = None
    calls: float | None = None
    """Infinite for the rest of the episode."""
    until: tuple[str, ...] = ()
    is_announced: bool = False
    """Each error says for how long."""

    def written(self) -> Any:
        if self.until:
            return {"until": list(self.until) if self.until[1:] else self.until[0]}
        if self.seconds:
            return {"seconds": self.seconds}
        return "episode" if self.calls == math.inf else {"calls": self.calls}


@dataclass(frozen=True)
class Schedule:
    per_episode: bool = False
    max_in_a_row: int | None = None
    lasts: Lasting | None = None
    quota: tuple[int, int] | None = None
    """So many calls get through in so many turns."""
    on_calls: tuple[int, ...] = ()

    @property
    def settings(self) -> int:
        return self.per_episode + bool(self.max_in_a_row) + bool(self.lasts) + 2 * bool(self.quota or self.on_calls)


@dataclass
class Tally:
    """`hits` and `draws` are by tool, and count the calls that were left to chance."""

    hits: Counter[str] = field(default_factory=Counter)
    draws: Counter[str] = field(default_factory=Counter)
    exceptions: int = 0
    foretold: Counter[str | None] = field(default_factory=Counter)
    """The calls that it was sure to hit, by the fault that refused them."""

    @property
    def score(self) -> float:
        return _log_likelihood(self.hits.total(), self.draws.total()) - _EXCEPTION * self.exceptions

    def of(self, tools: Collection[str]) -> "Tally":
        hits, draws = (Counter({tool: counts[tool] for tool in tools}) for counts in (self.hits, self.draws))
        return Tally(hits, draws)


def likeliest(
    episodes: Sequence[Episode],
    tools: Collection[str],
    shows: Shows,
    lastings: Iterable[Lasting] = (),
    expected: Lasting | None = None,
    *,
    sharing: Collection[str] = (),
) -> Schedule:
    """`expected` is how long the error's words say that it lasts, which holds unless the logs speak against it.

    `sharing` names the tools that may share a quota, if this could be one.
    """
    sample = _sample(episodes, tools, shows)
    if expected and expected.seconds and all(episode[0].time is None for episode in sample):
        return Schedule(lasts=expected)
    caps = (None, 1, 2, 3)
    candidates = [Schedule(per, cap) for per, cap in product((False, True), caps)]
    candidates += [Schedule(False, cap, lasts) for lasts, cap in product([*lastings, expected], caps[:2]) if lasts]
    if expected and expected.calls == math.inf:
        candidates.append(Schedule(True, None, expected))
    if 0 < len(numbers := _numbers_of_hits(sample, shows)) < 3:
        candidates += [Schedule(lasts=lasts, on_calls=numbers) for lasts in (None, expected)]
    if expected and numbers:
        candidates.append(Schedule(lasts=expected, on_calls=numbers[:1]))
    if sharing:
        quotas = ((calls, window) for window in range(2, 13) for calls in range(1, window))
        candidates += [Schedule(per, quota=quota) for quota, per in product(quotas, (False, True))]

    def merit(schedule: Schedule) -> float:
        is_expected = expected is not None and schedule.lasts == expected
        counted = tally(schedule, sample, sharing if schedule.quota else tools, shows)
        fires = counted.hits.total() or schedule.on_calls
        return counted.score - _SETTING * (schedule.settings - 2 * is_expected) if fires else -math.inf

    return max(dict.fromkeys(candidates), key=merit)


def tally(schedule: Schedule, episodes: Iterable[Episode], tools: Collection[str], shows: Shows) -> Tally:
    counted = Tally()
    for episode in episodes:
        _follow(schedule, episode, tools, shows, counted)
    return counted


def spares_others(own: Tally, everywhere: Tally) -> bool:
    """Whether the tools that a fault never hit were called too often for that to be luck."""
    return own.score - everywhere.score > _SETTING


def by_rate(counted: Tally, tools: Collection[str]) -> Iterator[list[str]]:
    """The tools in as few groups as have clearly different rates."""
    ranked = sorted(tools, key=lambda tool: (-counted.hits[tool] / (counted.draws[tool] or 1), tool))
    scores = {cut: counted.of(ranked[:cut]).score + counted.of(ranked[cut:]).score for cut in range(1, len(ranked))}
    cut = max(scores, key=scores.__getitem__, default=None)
    if cut and scores[cut] - counted.of(ranked).score > 2 * _SETTING + math.log(len(ranked)):
        yield from (group for part in (ranked[:cut], ranked[cut:]) for group in by_rate(counted, part))
    else:
        yield sorted(ranked)


def _follow(schedule: Schedule, episode: Episode, tools: Collection[str], shows: Shows, counted: Tally) -> None:
    lasts, cap = schedule.lasts or Lasting(calls=1), schedule.max_in_a_row or math.inf
    streaks: dict[str, tuple[int, int, int]] = {}
    admitted: list[int] = []
    drawn: bool | None = None
    calls_left, ends_at, is_unsure = 0.0, math.inf, False
    for seen in episode:
        tool = seen.tool
        if tool in lasts.until:
            calls_left *= seen.failed
        if tool in lasts.until or tool not in tools or not seen.is_valid:
            continue
        hit, (number, refusals, firings) = shows(seen), streaks.get(tool, (0, 0, 0))
        is_on = calls_left > 0 and (seen.time or 0) < ends_at
        is_due = max(refusals, firings) < cap
        if quota := schedule.quota:
            is_due = len(admitted) >= quota[0] and seen.turn - admitted[-quota[0]] < quota[1]
        foretold = (
            True if is_on else False if not is_due else number + 1 in schedule.on_calls if schedule.on_calls else drawn
        )
        if foretold:
            counted.foretold[seen.refusal] += 1
        is_taken = seen.refusal and not hit and (foretold or schedule.per_episode)
        if hit is None or is_unsure or is_taken:
            pass
        elif foretold is None:
            counted.draws[tool] += 1
            counted.hits[tool] += hit
            drawn = hit if schedule.per_episode else None
        elif hit != foretold:
            counted.exceptions += 1
            calls_left = 0
        # With no clock, there is no telling whether the agent waited before its next call.
        is_unsure = bool(hit and lasts.seconds and seen.time is None)
        if hit and not is_on and not is_unsure:
            calls_left, ends_at = lasts.calls or math.inf, _end(lasts, seen)
        calls_left -= 1
        admitted += [] if seen.refusal else [seen.turn]
        firings = firings + 1 if hit else firings if seen.refusal else 0
        streaks[tool] = number + 1, refusals + 1 if seen.refusal else 0, firings


def _end(lasts: Lasting, seen: Seen) -> float:
    if not lasts.seconds:
        return math.inf
    seconds = (seen.wait if lasts.is_announced else None) or lasts.seconds
    return (seen.time or 0) + seconds * (1 - _CLOCK_SLACK * lasts.is_announced) - 1e-6


def _sample(episodes: Sequence[Episode], tools: Collection[str], shows: Shows) -> list[Episode]:
    """Evenly spread, and large enough to hold a hundred hits where there are so many."""
    called = [episode for episode in episodes if any(seen.tool in tools for seen in episode)]
    hits = sum(bool(shows(seen)) for episode in called for seen in episode)
    sample = called[:: max(1, min(sum(map(len, called)) // _CALLS_TO_CHOOSE_BY, hits // 100))]
    return sample if any(shows(seen) for episode in sample for seen in episode) else called


def _numbers_of_hits(episodes: Iterable[Episode], shows: Shows) -> tuple[int, ...]:
    """Which calls to a tool were ever hit: its first, its second."""
    numbers = set()
    for episode in episodes:
        calls: Counter[str] = Counter()
        for seen in episode:
            calls[seen.tool] += seen.is_valid
            numbers |= {calls[seen.tool]} if shows(seen) and seen.is_valid else set()
    return tuple(sorted(numbers))


def _log_likelihood(hits: int, draws: int) -> float:
    return sum(count * math.log(count / draws) for count in (hits, draws - hits) if count)
