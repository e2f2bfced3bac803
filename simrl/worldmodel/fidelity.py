"""Fidelity: how well a simulator's replies agree with real ones, turn by turn and tool by tool."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from simrl.core.calls import Observation, json_or_text
from simrl.core.content import mentions, scalars
from simrl.core.draws import digest
from simrl.core.errors import Place
from simrl.core.traces import Exchange, Trace
from simrl.scenario.builtin_tools import builtin_tools
from simrl.scenario.schema import Scenario, ToolSpec
from simrl.scenario.wire import SCREEN_DOMAINS
from simrl.worldmodel.replay import Replay, real_observation
from simrl.worldmodel.similarity import exact_match, same_structure, similarity

MEASURES = ("exact_match", "structure", "error_agreement", "errors_reproduced", "read_after_write", "repeated_writes")
GOOD, POOR = 0.9, 0.5

_RARE = ("errors_reproduced", "repeated_writes")
"""Faults lead a policy to these turns. One tool's misses there would vanish in the share over all tools."""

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
    probe: int | None = None
    """Which of its trace's probes the turn is in."""
    wrote: bool = False
    """The real call succeeded, and its tool may write."""


def with_probes(traces: Sequence[Trace]) -> list[tuple[Trace, int | None]]:
    """Each trace, and then each of its probes as a trace, with the probe's number."""
    found: list[tuple[Trace, int | None]] = []
    for trace in traces:
        probes = (replace(trace, exchanges=probe, answer="", perturbations=()) for probe in trace.probes)
        found += [(trace, None), *((probe, number) for number, probe in enumerate(probes, 1))]
    return found


def score(replay: Replay, scenario: Scenario, probe: int | None = None) -> Iterator[Score]:
    written: set[str] | None = None
    first_replies: dict[str, tuple[Observation | None, Observation]] = {}
    for number, (exchange, simulated) in enumerate(zip(replay.trace.exchanges, replay.simulated, strict=True), 1):
        if any(tool.name == exchange.call.name for tool in builtin_tools(scenario)):
            continue  # It was replayed, so that time passes, but no simulator answered it.
        real = real_observation(exchange)
        reads, writes = tool_role(exchange.call.name, scenario)
        marks = _marks(simulated, real, written if reads else None)
        same_call = digest(exchange.call.name, exchange.call.arguments)
        first = first_replies.get(same_call)
        marks["repeated_writes"] = first and bool(marks["error_agreement"]) and _changes_alike(first, simulated, real)
        wrote = writes and not real.is_error
        yield Score(replay.trace.place, number, exchange, simulated.text if simulated else None, marks, probe, wrote)
        if wrote:
            first_replies.setdefault(same_call, (simulated, real))
            written = (written or set()) | set(_lines(exchange.call.arguments))


def summarise(scores: Sequence[Score], worst: int, offered: Sequence[str] = ()) -> dict[str, Any]:
    """`offered` names the scenario's tools, so that those which no trace calls can be listed."""
    overall = _shares(scores)
    names = sorted({score.exchange.call.name for score in scores})
    tools = {name: _shares([score for score in scores if score.exchange.call.name == name]) for name in names}
    misses = sorted((score for score in scores if not score.marks["exact_match"]), key=_badness, reverse=True)
    unseen = _unseen(scores, offered)
    return overall | {
        "unanswered": sum(score.simulated is None for score in scores),
        "verdict": _verdict(overall, tools, unseen),
        "unseen": unseen,
        "tools": tools,
        "worst": [
            {
                "trace": str(miss.place),
                "probe": miss.probe,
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


def _changes_alike(
    first: tuple[Observation | None, Observation], simulated: Observation | None, real: Observation
) -> bool:
    """Whether both answer a repeat as they did the first call, or both in another way. Not every refusal is marked."""
    if simulated is None or first[0] is None:
        return False
    return exact_match(simulated.text, first[0].text) == exact_match(real.text, first[1].text)


def tool_role(name: str, scenario: Scenario) -> tuple[bool, bool]:
    """Whether a tool may read, and whether it may write. A shell or a click does both."""
    tool = next((tool for tool in scenario.tools if tool.name == name), ToolSpec.model_construct(name=name))
    if (known := tool.only_reads) or tool.sql:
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


def _unseen(scores: Sequence[Score], offered: Sequence[str]) -> dict[str, Any]:
    """What the traces say nothing about. A system that takes even a probe's wrong calls has no errors to show."""
    called = {score.exchange.call.name for score in scores}
    wrote = {score.exchange.call.name for score in scores if score.wrote}
    repeated = {score.exchange.call.name for score in scores if score.marks["repeated_writes"] is not None}
    return {
        "tools": [name for name in offered if name not in called],
        "repeated_writes": sorted(wrote - repeated),
        "errors": not any(score.probe or score.marks["errors_reproduced"] is not None for score in scores),
    }


def _verdict(overall: dict[str, Any], tools: dict[str, dict[str, Any]], unseen: dict[str, Any]) -> str:
    lowest = min(overall[measure] for measure in MEASURES if overall[measure] is not None)
    rare = [shares[measure] for shares in tools.values() for measure in _RARE if shares[measure] is not None]
    if min([lowest, *rare]) < GOOD:
        return "fair" if lowest >= POOR else "poor"
    return "untested" if unseen["errors"] or unseen["repeated_writes"] else "good"


def _missed(score: Score) -> list[str]:
    return [measure for measure, mark in score.marks.items() if mark is False]


def _badness(score: Score) -> tuple[int, float]:
    return len(_missed(score)), -similarity(score.simulated or "", score.exchange.observation)
