"""The calls of logged episodes, with what is known of each."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from simrl.core.calls import Call
from simrl.core.chats import parsed
from simrl.core.status import reads_as_error
from simrl.core.traces import Trace
from simrl.scenario.builtin_tools import BUILT_IN, WAIT
from simrl.scenario.schema import ToolSpec

_MOST_REPEATS = 30
"""Followed from each call, so that an agent that polls for hours costs no more than another."""
_PAGE = re.compile(r"\s*<(!doctype|html|\?xml)", re.IGNORECASE)


@dataclass(eq=False)
class Seen:
    trace: Trace
    call: Call
    text: str
    mark: bool | None
    """Whether the log calls it an error, where the log tells."""
    turn: int
    time: float | None
    """None for every call of an episode, or for none."""
    failed: bool
    is_known: bool
    """The scenario has its tool."""
    breaks_schema: bool = False
    refusal: str | None = None
    """Which of the system's faults refused it."""
    is_altered: bool = False
    """One of the system's other faults changed its reply."""
    wait: float | None = None
    """The seconds that its error said to wait."""
    again: "Seen | None" = None
    """The next time that the agent made the same call."""

    @property
    def tool(self) -> str:
        return self.call.name

    @property
    def arguments(self) -> dict[str, Any]:
        return self.call.arguments if isinstance(self.call.arguments, dict) else {}

    @property
    def is_valid(self) -> bool:
        """A simulator draws no fault for any other call."""
        return self.is_known and not self.breaks_schema

    @cached_property
    def body(self) -> Any:
        return parsed(self.text)

    @property
    def is_web_page(self) -> bool:
        return bool(_PAGE.match(self.text))

    def repeats(self) -> Iterator["Seen"]:
        later = self.again
        for _ in range(_MOST_REPEATS):
            if later:
                yield later
                later = later.again


Episode = list[Seen]


def grouped(calls: Iterable[Seen], key: Callable[[Seen], str]) -> dict[str, list[Seen]]:
    groups: defaultdict[str, list[Seen]] = defaultdict(list)
    for seen in calls:
        groups[key(seen)].append(seen)
    return groups


def episodes_of(traces: Sequence[Trace], tools: Sequence[ToolSpec]) -> list[Episode]:
    # Some programs mark every reply as a success.
    has_marks = any(exchange.is_error for trace in traces for exchange in trace.exchanges)
    known = {tool.name for tool in tools}
    return [episode for trace in traces if (episode := _episode(trace, known, has_marks))]


def _episode(trace: Trace, known: set[str], has_marks: bool) -> Episode:
    built_in = {tool.name for tool in BUILT_IN} - known
    stamps = [exchange.time for exchange in trace.exchanges]
    names = {*(tool.name for tool in trace.tools or ()), *(exchange.call.name for exchange in trace.exchanges)}
    episode: Episode = []
    latest: dict[str, Seen] = {}
    waited = 0.0
    for turn, exchange in enumerate(trace.exchanges):
        call, mark = exchange.call, exchange.is_error if has_marks else None
        match call:
            case Call(WAIT.name, {"seconds": int(seconds) | float(seconds)}) if 0 <= seconds < 10**9:
                waited += seconds
        if call.name in built_in:
            continue
        # With no timestamps, time passes only where the agent waits, if it can.
        time = exchange.time if None not in stamps else waited if WAIT.name in names else None
        seen = Seen(trace, call, exchange.observation, mark, turn, time, bool(mark), call.name in known)
        seen.failed |= mark is None and not seen.is_web_page and reads_as_error(seen.text)
        if earlier := latest.get(key := json.dumps([call.name, call.arguments], sort_keys=True)):
            earlier.again = seen
        latest[key] = seen
        episode.append(seen)
    return episode
