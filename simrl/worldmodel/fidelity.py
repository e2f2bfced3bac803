"""Fidelity: how well a simulator's replies agree with real ones, turn by turn and tool by tool."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from simrl.core.calls import Observation, json_or_text
from simrl.core.content import mentions, scalars
from simrl.core.errors import Place
from simrl.core.traces import Exchange
from simrl.scenario.builtin_tools import builtin_tools
from simrl.scenario.schema import Scenario, ToolSpec
from simrl.scenario.targets import only_reads
from simrl.scenario.wire import SCREEN_DOMAINS
from simrl.worldmodel.replay import Replay, real_observation
from simrl.worldmodel.similarity import exact_match, same_structure, similarity

MEASURES = ("exact_match", "structure", "error_agreement", "errors_reproduced", "read_after_write")
GOOD, POOR = 0.9, 0.5

_READING = {"get", "list", "read", "search", "find", "open", "query", "show", "view", "describe", "fetch", "tree"}
_WRITING = {"add", "append", "assign", "close", "create", "delete", "edit", "insert", "move", "post", "put"}
_WRITING |= {"remove", "rename", "save", "send", "set", "update", "write"}


@dataclass(frozen=True)
class Score:
    place: Place
    turn: int
    exchange: Exchange
    simulated: str | None
    marks: dict[str, bool | None]
    """By measure. None where one does not apply to the turn."""


def score(replay: Replay, scenario: Scenario) -> Iterator[Score]:
    written: set[str] | None = None
    for number, (exchange, simulated) in enumerate(zip(replay.trace.exchanges, replay.simulated, strict=True), 1):
        if any(tool.name == exchange.call.name for tool in builtin_tools(scenario)):
            continue  # It was replayed, so that time passes, but no simulator answered it.
        real = real_observation(exchange)
        reads, writes = tool_role(exchange.call.name, scenario)
        marks = _marks(simulated, real, written if reads else None)
        yield Score(replay.trace.place, number, exchange, simulated.text if simulated else None, marks)
        if writes and not real.is_error:
            written = (written or set()) | set(_lines(exchange.call.arguments))


def summarise(scores: Sequence[Score], worst: int) -> dict[str, Any]:
    overall = _shares(scores)
    tools = sorted({score.exchange.call.name for score in scores})
    misses = sorted((score for score in scores if not score.marks["exact_match"]), key=_badness, reverse=True)
    return overall | {
        "unanswered": sum(score.simulated is None for score in scores),
        "verdict": _verdict(overall),
        "tools": {tool: _shares([score for score in scores if score.exchange.call.name == tool]) for tool in tools},
        "worst": [
            {
                "trace": str(miss.place),
                "turn": miss.turn,
                "name": miss.exchange.call.name,
                "arguments": miss.exchange.call.arguments,
                "real": miss.exchange.observation,
                "simulated": miss.simulated,
                "missed": _missed(miss),
            }
            for miss in misses[:worst]
        ],
    }


def _marks(simulated: Observation | None, real: Observation, written: set[str] | None) -> dict[str, bool | None]:
    exact = exact_match(simulated.text if simulated else None, real.text)
    # Where the texts are one, a different status could only be a wrong guess at the unmarked real one.
    agrees = exact or (simulated is not None and simulated.is_error == real.is_error)
    remembers = exact
    if written and simulated and not exact and (shown := _shown(written, real.text)):
        remembers = agrees and shown == _shown(written, simulated.text)
    return {
        "exact_match": exact,
        "structure": exact or (simulated is not None and same_structure(simulated.text, real.text)),
        "error_agreement": agrees,
        "errors_reproduced": agrees if real.is_error else None,
        "read_after_write": None if written is None else remembers,
    }


def tool_role(name: str, scenario: Scenario) -> tuple[bool, bool]:
    """Whether a tool may read, and whether it may write. A shell or a click does both."""
    tool = next((tool for tool in scenario.tools if tool.name == name), ToolSpec.model_construct(name=name))
    if (known := only_reads(tool.read_only, tool.sql)) or tool.sql:
        return bool(known), not known
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+", name))
    verb = next((word for word in words if word in _READING | _WRITING), None)
    return verb not in _WRITING or scenario.domain in SCREEN_DOMAINS, verb not in _READING or known is False


def _lines(arguments: Any) -> Iterator[str]:
    return (line.strip() for value in scalars(arguments) for line in value.split("\n") if line.strip())


def _shown(written: set[str], observation: str) -> set[str]:
    text = "\n".join(scalars(json_or_text(observation)))
    return {value for value in written if value in text and mentions(text, value)}


def _shares(scores: Sequence[Score]) -> dict[str, Any]:
    shares: dict[str, Any] = {"turns": len(scores)}
    for measure in MEASURES:
        marks = [mark for score in scores if (mark := score.marks[measure]) is not None]
        shares[measure] = sum(marks) / len(marks) if marks else None
    return shares


def _verdict(shares: dict[str, Any]) -> str:
    lowest = min(shares[measure] for measure in MEASURES if shares[measure] is not None)
    return "good" if lowest >= GOOD else "fair" if lowest >= POOR else "poor"


def _missed(score: Score) -> list[str]:
    return [measure for measure, mark in score.marks.items() if mark is False]


def _badness(score: Score) -> tuple[int, float]:
    return len(_missed(score)), -similarity(score.simulated or "", score.exchange.observation)
