"""What came after an error: whether the same call passed later, how much later, and after what."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from statistics import median_high

from simrl.scenario.importers.logged.calls import Episode, Seen
from simrl.scenario.importers.logged.schedules import Lasting, Shows

_MOST_GUESSES = 6
_NEARLY_ALL = 0.9


class Retries:
    def __init__(self, episodes: Sequence[Episode]) -> None:
        self._places = {seen: (episode, at) for episode in episodes for at, seen in enumerate(episode)}

    def success(self, error: Seen) -> Seen | None:
        return next((later for later in error.repeats() if not later.failed), None)

    def passes_unaided(self, error: Seen) -> bool:
        """The same call succeeded, and the agent had done nothing in between that could have made it right."""
        return bool(self.success(error)) and not self._between(error)

    def tool_works_later(self, error: Seen) -> bool:
        episode, at = self._places[error]
        return any(later.tool == error.tool and not later.failed for later in episode[at:])

    def remedy(self, errors: Sequence[Seen]) -> Lasting | None:
        """The fewest tools of which one succeeded before nearly each of these errors passed."""
        hit = {error.tool for error in errors}
        passed = [self._between(error) - hit for error in errors if self.success(error)]
        left, tools = passed, []
        while len(left) > (1 - _NEARLY_ALL) * len(passed) and any(left):
            tools.append(Counter(tool for between in left for tool in sorted(between)).most_common(1)[0][0])
            left = [between for between in left if tools[-1] not in between]
        return Lasting(until=tuple(sorted(tools))) if tools and len(left) <= (1 - _NEARLY_ALL) * len(passed) else None

    def median_wait(self, errors: Sequence[Seen]) -> float:
        """As the first error of a run names it, since the later ones count down. 0 if they name none."""
        named = [error for error in errors if error.wait]
        fresh = [error for error in named if not ((before := self._before(error)) and before.failed)]
        return _round(median_high(error.wait or 0 for error in fresh or named)) if named else 0

    def takes_as_long(self, errors: Sequence[Seen], seconds: float) -> bool:
        """Whether these belong to a fault that lasts so long: they mostly follow its errors, or pass no sooner."""
        votes = []
        for error in errors:
            before, success = self._before(error), self.success(error)
            if success and success.time is not None and error.time is not None:
                is_part = bool(before and before.failed and before.wait)
                votes.append(is_part or success.time - self._start(error) >= _NEARLY_ALL * seconds)
        return sum(votes) > len(votes) / 2

    def _start(self, error: Seen) -> float:
        while (before := self._before(error)) and before.failed:
            error = before
        return error.time or 0

    def _before(self, seen: Seen) -> Seen | None:
        episode, at = self._places[seen]
        return episode[at - 1] if at else None

    def _between(self, error: Seen) -> set[str]:
        """The tools that succeeded between an error and the success of the same call."""
        (episode, start), success = self._places[error], self.success(error)
        return {seen.tool for seen in episode[start : self._places[success or error][1]] if not seen.failed}


def guesses(episodes: Sequence[Episode], tools: Collection[str], shows: Shows) -> Iterator[Lasting]:
    """Durations worth trying: those of the runs of hits that the logs hold."""
    lengths: Counter[int] = Counter()
    spans = set()
    for episode in episodes:
        calls = (seen for seen in episode if seen.tool in tools and shows(seen) is not None)
        runs = [list(run) for _, run in groupby(calls, shows)]
        for run, after in zip(runs, [*runs[1:], []], strict=False):
            if shows(run[0]) and len(run) > 1:
                lengths[len(run)] += 1
                if after and (span := (after[0].time or 0) - (run[0].time or 0)) > 0:
                    spans.add(_round(span))
    yield from (Lasting(calls=length) for length, _ in lengths.most_common(_MOST_GUESSES))
    # A run ends no later than the first success after it, so the shortest spans are the nearest.
    ranked = sorted(spans)
    for seconds in dict.fromkeys(ranked[:_MOST_GUESSES] + ranked[:: len(ranked) // _MOST_GUESSES + 1]):
        yield Lasting(seconds=seconds)
    if lengths:
        yield Lasting(calls=math.inf)  # Last, so that it wins no tie.


def _round(seconds: float) -> float:
    seconds = min(seconds, 10**6)
    return round(seconds) if seconds >= 1 else float(f"{seconds:.1g}")
