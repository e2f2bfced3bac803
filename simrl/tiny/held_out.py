"""How often a world model writes the recorded reply, for reads, writes and faults apart."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from simrl.models.chat import ChatModel, ContextOverflow
from simrl.scenario.schema import Scenario
from simrl.scenario.wire import read_observation
from simrl.worldmodel.fidelity import tool_role
from simrl.worldmodel.similarity import exact_match
from simrl.worldmodel.transcripts import Transcript, TranscriptTurn


async def evaluate_held_out(
    model: ChatModel, scenario: Scenario, train: Sequence[Transcript], test: Sequence[Transcript]
) -> dict[str, Any]:
    """Each turn is predicted once, unguarded, after the true turns before it.

    The baseline answers with the commonest reply in `train` to the same tool under the same faults.
    """
    unseen, test = _unseen(train, test)
    replies: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for turn in (turn for transcript in train for turn in transcript.turns):
        replies[turn.call.name, *turn.perturbations][turn.observation.text] += 1
    commonest = {key: counts.most_common(1)[0][0] for key, counts in replies.items()}

    marks: dict[str, list[tuple[bool, bool]]] = {kind: [] for kind in ("all", "reads", "writes", "faults")}
    predictions = await asyncio.gather(*(_predictions(model, transcript) for transcript in test))
    for transcript, predicted in zip(test, predictions, strict=True):
        for turn, text in zip(transcript.turns, predicted, strict=True):
            truth, baseline = turn.observation.text, commonest.get((turn.call.name, *turn.perturbations))
            for kind in ("all", _kind(turn, scenario)):
                marks[kind].append((exact_match(text, truth), exact_match(baseline, truth)))
    return {"unseen": unseen} | {
        kind: {"turns": len(made), "exact_match": fmean(m for m, _ in made), "baseline": fmean(b for _, b in made)}
        for kind, made in marks.items()
        if made
    }


def _unseen(train: Sequence[Transcript], test: Sequence[Transcript]) -> tuple[str, Sequence[Transcript]]:
    """The strictest test that there is material for: a scenario may have a single state."""
    states = {transcript.state for transcript in train}
    if new := [transcript for transcript in test if transcript.state not in states]:
        return "states", new
    trajectories = {transcript.trajectory for transcript in train}
    if new := [transcript for transcript in test if transcript.trajectory not in trajectories]:
        return "trajectories", new
    return "nothing", test


async def _predictions(model: ChatModel, transcript: Transcript) -> list[str | None]:
    texts: list[str | None] = []
    for number in range(1, len(transcript.turns) + 1):
        try:
            completion = await model.complete(transcript.messages(number)[:-1], key=transcript.state, seed=number)
            texts.append(None if completion.cut_off else read_observation(completion.text))
        except ContextOverflow:
            texts.append(None)
    return texts


def _kind(turn: TranscriptTurn, scenario: Scenario) -> str:
    if turn.perturbations:
        return "faults"
    return "writes" if tool_role(turn.call.name, scenario)[1] else "reads"
